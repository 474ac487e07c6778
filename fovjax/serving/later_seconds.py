"""Supplies the seconds of a session's forecast that lie past the model's horizon."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax.data.model_input import Others
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.viewing import frame_at
from fovjax.forecasts import beyond_horizon
from fovjax.forecasts.spans import Second
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.serving.requests import Request


class LaterSeconds:
    """Forecasts the seconds after a model's last one, from that one and from the audience.

    They are computed ten at a time, when a segment first needs one of them, and then kept.

    Args:
        request: The request that the model has answered.
        seconds: The model's answer, with a row from `Second.pack` for each second.
    """

    def __init__(self, request: Request, seconds: Float[np.ndarray, "rows size"]) -> None:
        self._request, self._seconds = request, seconds
        self._blocks: dict[int, np.ndarray] = {}  # By the index of their first second.

    def second(self, index: int) -> Float[np.ndarray, " size"]:
        """Return the packed `Second` that begins `index` seconds after the request's `now`."""
        within = (index - len(self._seconds)) % FUTURE
        if (lead := index - within) not in self._blocks:
            me, audience, now, *_ = self._request
            frame = frame_at(now + lead)
            others = np.zeros((MAX_OTHERS, PAST + FUTURE, 7), np.float32)
            chosen = audience.others(me, self._request.recent(PAST)[0], frame, MAX_OTHERS)
            chosen.seconds(frame, out=others[: len(chosen.indices)])
            times = np.array([now, lead - len(self._seconds), lead], np.float32)
            self._blocks[lead] = np.asarray(_packed_seconds(others, self._seconds[-1], times))
        return self._blocks[lead][within]


@jax.jit
def _packed_seconds(
    others: Float[Array, "others 20 7"], last: Float[Array, " packed"], times: Float[Array, " 3"]
) -> Float[Array, "10 size"]:
    audience = Others(others[..., :6], others[..., 6] > 0, jnp.ones(len(others), bool))
    return beyond_horizon.seconds(audience, Second.unpacked(last).mixture, *times).pack()
