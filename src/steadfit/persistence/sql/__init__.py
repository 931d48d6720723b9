"""Translation of a predictor to one SQL expression."""
