"""The forward search: its engine, detection rules, model adapters and results."""
