"""The searches of a model for repeated measures, by row and by subject."""
