"""The paper's Table I and Figure 4: trained on Shanghai, tested on Shanghai and Tsinghua.

python -m experiments.launch --config=table1 --config.data.raw_dir=DIR --workdir=runs/table1
"""

from ml_collections import ConfigDict

from experiments.configs import defaults


def get_config() -> ConfigDict:
    """Three seeds. Sizes, steps and the learning rate were chosen on validation videos."""
    config = defaults()
    config.data.train_set = "shanghai"
    config.eval.test_sets = ("shanghai", "tsinghua")
    config.per_model.ame_hidden.update(width=32, targets_per_moment=8)
    return config
