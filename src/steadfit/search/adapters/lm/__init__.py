"""The search of a linear model."""
