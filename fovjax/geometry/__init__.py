"""Frames and seconds, fields of view, and the shapes on the sphere that scores are made of."""
