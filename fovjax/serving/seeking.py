"""Decides whether a live viewer's samples lead up to the time of a request.

A request need not be for the time at which playback stands: a player also prefetches for the target
of a seek, or for the start of a loop. The rule takes Python's numbers or JAX's, so that
`Predictor` and the ONNX graph decide alike.
"""

from fovjax.data.columns import Scalar
from fovjax.serving.clock import FLOAT64_SLACK
from fovjax.traces.passes import JITTER
from fovjax.traces.playback import LATE


def is_seek(now: Scalar, shown: Scalar, history: Scalar, log: tuple[Scalar, ...]) -> Scalar:
    """Return whether a live viewer's samples do not lead up to the time of a request.

    The head then points where the newest sample says, and the model is shown that, held still.

    Args:
        now: The time of the request.
        shown: The time of the last sample up to both `now` and the newest one, or -infinity.
        history: The seconds of the past that the model reads.
        log: The time at which playback last resumed, that of the newest sample, the time at which
            playback stands, and the longest step between two samples that is no gap.
    """
    resumed, newest, clock, longest = log
    is_too_old = shown <= now - history + FLOAT64_SLACK
    is_ahead = now > clock + longest + LATE
    is_jitter = (shown < resumed) & (now > resumed - JITTER)
    return is_too_old | is_ahead | is_jitter | (clock < newest)
