"""Video -> optical flow -> saliency maps (section IV-D).

Nothing here imports JAX. Only `maps`, which stores and loads the result, works without the extra.
"""
