"""Summaries, charts and report sections of fits and searches."""
