"""The model-independent algorithm: the initial subset, the steps and their record."""
