"""The search of a reduced monotonic fit."""
