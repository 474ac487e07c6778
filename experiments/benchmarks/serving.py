"""Times `Predictor` with the shipped model, as a streaming server would call it."""

import os

import numpy as np

from experiments.benchmarks.measure import Figures, peak_host_bytes, rates, timed

OTHERS, CALLS, VIEWERS = 50, 400, 256


def predict(seconds: int) -> Figures:
    """Time forecasts on one core, at random moments of a video that is `seconds` long.

    Returns:
        Under `latency`, the milliseconds that `predict` and `tiles(6, 12)` take together, as the
        `median` and the 5th (`low`) and 95th (`high`) percentiles, with the seconds of the first
        call as `compile_s`. Under `batched`, the `median`, `low` and `high` forecasts a second of
        `predict_batch` for 256 viewers. Also the peak memory (`peak_bytes`) and JAX's `version`.
    """
    if hasattr(os, "sched_setaffinity"):  # This must happen before JAX counts the cores.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    import jax

    import fovjax
    from experiments.benchmarks import workload
    from fovjax import sphere

    time = np.arange(30 * seconds) / 30
    viewings = workload.viewings(0, OTHERS + 1, seconds)
    me, *others = (
        fovjax.Trace(time, *sphere.to_lonlat(v.track.directions), v.viewer) for v in viewings
    )
    predictor, audience = fovjax.load(), fovjax.Audience(others)
    moments = np.random.default_rng(0).uniform(10, seconds - 10, CALLS).tolist()
    first, *warm = (
        timed(lambda now=now: predictor.predict(me, audience, now).tiles(6, 12))[1]  # type: ignore[misc]
        for now in moments
    )

    def batch() -> None:
        predictor.predict_batch([me] * VIEWERS, audience, moments[:VIEWERS])

    batch()
    low, median, high = np.percentile(1e3 * np.array(warm), [5, 50, 95]).tolist()
    return {
        "latency": {"median": median, "low": low, "high": high, "compile_s": first},
        "batched": rates(batch, VIEWERS),
        "peak_bytes": peak_host_bytes(),
        "version": f"jax {jax.__version__}",
    }
