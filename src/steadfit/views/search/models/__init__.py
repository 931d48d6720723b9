"""The views of the searches of particular models, which their adapters name in `view_path`."""
