"""Row-free predictors, which fits and saved models share. Nothing here imports numba."""
