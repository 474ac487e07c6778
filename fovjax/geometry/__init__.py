"""Defines frames and seconds, fields of view, and the geometry that metrics and tiles need."""
