"""Train or fine-tune `crowd` on your own trace tables, split by video.

python -m experiments.launch --config=custom --config.data.raw_dir=TRACES \\
    --config.init_from=pretrained

The options that say how the tables are read are under `data.tables`.
"""

from ml_collections import ConfigDict

from experiments.configs import defaults
from fovjax.models import BASELINES


def get_config() -> ConfigDict:
    """Return a config with two learning rates, one for fine-tuning and one for a fresh start.

    Validation chooses between them.
    """
    config = defaults(*BASELINES, "crowd")
    config.data.train_set = "custom"
    config.eval.test_sets = ("custom",)
    config.sweep.seeds = (0,)
    config.sweep.learning_rates = (3e-4, 3e-3)
    config.per_model.crowd.update(steps=1500, validations=15, validation_windows=2048)
    return config
