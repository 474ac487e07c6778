"""Defines what a model returns for one window: a trajectory, heatmaps or a distribution."""
