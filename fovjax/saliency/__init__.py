"""Computes saliency maps from a video's optical flow (section IV-D of the paper).

Nothing here imports JAX. All modules but `options` and `maps` need the extra `saliency`.
"""
