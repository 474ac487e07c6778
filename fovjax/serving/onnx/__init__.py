"""Writes a trajectory model as one ONNX graph, from a player's samples to directions and tiles.

`writer` is the entry point. `function` and `history` say in JAX what the graph computes, and
`vectors` makes the requests on which it is checked. The other modules know nothing of viewers.
`translation` turns any JAX function into a `graph`, with the help of `rewrites` and `rules`.
"""

from fovjax.errors import require_extra

require_extra("onnx", "onnx", "onnxruntime")
