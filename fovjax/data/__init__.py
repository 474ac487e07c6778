"""Turns samples into a model's inputs: `Viewing` -> `Corpus` -> `Window`.

The package also chooses the windows to train and score on, augments them, and simulates viewers.
"""
