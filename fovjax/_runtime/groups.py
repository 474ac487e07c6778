"""Maps a function over an axis in groups, which is a middle way between `vmap` and a loop."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fovjax._runtime import devices


def in_groups(function: Callable[[Any], Any], xs: Any, size: int) -> Any:
    """Map a function over the first axis of a pytree, with `vmap` over up to `size` rows at a time.

    `jax.lax.map` would compile the function a second time for a last group that is smaller. Here
    the groups are made equal, with repeated rows for padding.
    """
    count = len(jax.tree.leaves(xs)[0])
    if count == 1:
        return jax.tree.map(lambda y: y[None], function(jax.tree.map(lambda x: x[0], xs)))
    if size == 1:
        return jax.lax.map(function, xs)
    if size >= count:
        return jax.vmap(function)(xs)
    size = evened(count, size)
    if padding := -count % size:
        xs = jax.tree.map(lambda x: x[np.arange(count + padding) % count], xs)
    ys = jax.lax.map(function, xs, batch_size=size)
    return jax.tree.map(lambda y: y[:count], ys)


def in_cached_groups(function: Callable[[Any], Any], xs: Any, size: int) -> Any:
    """Run `in_groups` on a CPU, so that the work fits in its cache, and one `vmap` elsewhere."""
    return in_groups(function, xs, size) if devices.platform() == "cpu" else jax.vmap(function)(xs)


def evened(count: int, most: int) -> int:
    """Return the size of the most even groups of up to `most` items, in as few groups as can be.

    For example, 10 items in groups of up to 8 need two groups, so the size is 5.
    """
    return -(-count // -(-count // most))
