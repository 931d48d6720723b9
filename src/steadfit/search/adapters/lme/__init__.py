"""The searches of a linear mixed model, by row and by group."""
