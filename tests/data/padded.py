"""Windows from corpora that all have one shape, so that tests share their compiled programs."""

import functools

import jax
import numpy as np

from fovjax.data import saliency, windows
from fovjax.data.corpus import in_corpus_order, pack, with_one_shape
from fovjax.data.viewing import Track, Viewing
from tests.helpers import still

_SECONDS = 200  # The viewings of a test must not add up to more.
_READS = "others", "others_heatmap", "saliency"

gather_window = jax.jit(lambda corpus, address: windows.gather_window(corpus, address, _READS))
gather_truth = jax.jit(windows.gather_truth)


def _packed(viewings, max_others=64):
    """Pack viewings, followed by a video that nobody watched and that fills the corpus."""
    frames = 30 * (_SECONDS - sum(-(-len(x.track.valid) // 30) + 1 for x in viewings))
    empty = Track(np.zeros((frames, 3), np.float32), np.zeros(frames, bool), np.zeros(frames, int))
    corpus = pack([*in_corpus_order(viewings), Viewing("z", "z", 0, empty)], max_others)
    return corpus._replace(inputs={"saliency": saliency.as_input({}).packed("abcdefghz")})


@functools.cache
def _largest():
    """The corpus whose shape all others get: 8 videos with 5 slots for other viewers."""
    viewings = (still(f"p{k}", 0, frames=30) for k in range(5))
    return _packed([x._replace(video=video) for x in viewings for video in "abcdefgh"])


def locate(viewings, now=300, max_others=64):
    """A corpus, and the address in it of the first viewing given."""
    index = [x[:3] for x in in_corpus_order(viewings)].index(viewings[0][:3])
    video = sorted({x.video for x in viewings}).index(viewings[0].video)
    corpus, _ = with_one_shape([_packed(viewings, max_others), _largest()])
    return jax.device_put((corpus, windows.Address(*np.int32([video, now, index]))))


def window_of(viewings, now=300, max_others=64):
    return gather_window(*locate(viewings, now, max_others))


def truth_of(viewings, now=300):
    return gather_truth(*locate(viewings, now))
