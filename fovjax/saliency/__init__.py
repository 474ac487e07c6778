"""Computes saliency maps from a video's optical flow (section IV-D of the paper).

Nothing here imports JAX. Only `maps`, which stores and loads the result, works without the
package's optional video dependencies.
"""
