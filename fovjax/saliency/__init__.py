"""Computes saliency maps from a video's optical flow (section IV-D of the paper).

Nothing here imports JAX. Only `options` and `maps`, which stores and loads the result, work without
the package's optional video dependencies.
"""
