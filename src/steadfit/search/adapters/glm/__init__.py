"""The search of a generalized linear model."""
