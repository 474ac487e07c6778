"""Briefly train every model of Table I on the simulated audience. This needs no download.

python -m experiments.launch --config=quickstart --workdir=runs/quickstart
"""

from ml_collections import ConfigDict

from experiments.configs import defaults


def get_config() -> ConfigDict:
    """Return a config that trains each learned model with two seeds, at a width of 32 units."""
    config = defaults()
    config.sweep.seeds = (0, 1)
    config.sweep.learning_rates = (1e-2,)
    for name in ("single_lstm", "seq2seq", "mlp_mixing", "ame_location", "ame_hidden"):
        config.per_model[name].update(width=32, steps=400, batch=64, validations=8)
    config.per_model.ame_hidden.targets_per_moment = 8
    return config
