"""Writes a trajectory model as one ONNX graph, from a player's samples to directions and tiles.

`writer` is the entry point. `function` and `history` say in JAX what the graph computes, and
`vectors` makes the requests on which it is checked. The other modules know nothing of viewers.
`translation` turns any JAX function into a `graph`: `steps` flattens the function into primitives,
`rewrites` replaces those that ONNX lacks, and `rules` translates the rest.
"""

from fovjax.errors import require_extra

require_extra("onnx", "onnx", "onnxruntime")
