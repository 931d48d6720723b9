"""Build design matrices from a formula and a data frame, for fitting and prediction."""
