"""Joins training, scoring and serving: a sweep is trained, and its best member exported."""
