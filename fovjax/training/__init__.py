"""Trains models: one run as a pure function, a sweep of runs, and the loop that checkpoints it."""
