"""1 s of history and 5 s ahead, with a test window every second: the span that later papers use.

python -m experiments.launch --config=short --config.data.raw_dir=DIR
"""

from ml_collections import ConfigDict

from experiments.configs import defaults


def get_config() -> ConfigDict:
    """Trained and tested on Shanghai."""
    config = defaults("persistence", "knn", "seq2seq", "ame_location", "crowd")
    config.protocol.update(history=1, ahead=5, stride=1)
    config.data.train_set = "shanghai"
    config.eval.test_sets = ("shanghai",)
    config.eval.audiences = ()  # There are over ten times as many test windows as in the paper.
    config.sweep.seeds = (0, 1)
    config.per_model.crowd.steps = 4000
    return config
