"""The capabilities and command-line options of each model. Nothing here imports NumPy."""
