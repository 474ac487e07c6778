"""Reproduce the paper's Table I and Figure 4: train on Shanghai, and test on it and Tsinghua.

python -m experiments.launch --config=table1 --config.data.raw_dir=DIR --workdir=runs/table1
"""

from ml_collections import ConfigDict

from experiments.configs import defaults


def get_config() -> ConfigDict:
    """Return a config that trains the models of Table I on Shanghai, with three seeds each.

    The models' sizes, steps and learning rate were chosen on the validation videos.
    """
    config = defaults()
    config.data.train_set = "shanghai"
    config.eval.test_sets = ("shanghai", "tsinghua")
    config.per_model.ame_hidden.update(width=32, targets_per_moment=8)
    return config
