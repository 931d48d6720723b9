"""Rendering of tables and arrays as text, figures, HTML and files."""
