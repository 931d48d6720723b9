"""Summaries, charts and report sections of searches."""
