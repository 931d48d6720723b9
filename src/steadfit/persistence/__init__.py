"""The saved-model format and SQL export."""
