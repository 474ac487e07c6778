"""Presents results to people, as tables, figures and an HTML page."""
