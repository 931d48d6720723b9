"""The adapter of each model, which its declaration names in `adapter_path`."""
