"""Readers of data files, and conversion of data frames."""
