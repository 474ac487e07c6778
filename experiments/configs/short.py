"""Forecast 5 s ahead from 1 s of history, with a test window every second, as later papers do.

python -m experiments.launch --config=short --config.data.raw_dir=DIR
"""

from ml_collections import ConfigDict

from experiments.configs import defaults


def get_config() -> ConfigDict:
    """Return a config that trains two seeds on Shanghai, and tests on it."""
    config = defaults("persistence", "knn", "seq2seq", "ame_location", "crowd")
    config.protocol.update(history=1, ahead=5, stride=1)
    config.data.train_set = "shanghai"
    config.eval.test_sets = ("shanghai",)
    config.eval.audiences = ()  # There are over ten times as many test windows as in the paper.
    config.sweep.seeds = (0, 1)
    config.per_model.crowd.steps = 4000
    return config
