"""Train `crowd`, fovjax's own model, and score it beside the baselines on the paper's protocol.

python -m experiments.launch --config=crowd --config.data.raw_dir=DIR          # On Shanghai alone.
python -m experiments.launch --config=crowd:shipped --config.data.raw_dir=DIR  # What is shipped.
"""

from ml_collections import ConfigDict

from experiments.configs import defaults
from fovjax.errors import unknown
from fovjax.models import BASELINES, MODELS

_VARIANTS = ("shanghai", "shipped")


def get_config(variant: str = "shanghai") -> ConfigDict:
    """Return the config of a variant.

    Args:
        variant: "shanghai" trains three seeds on Shanghai. "shipped" trains one seed on Shanghai,
            Tsinghua and Nasrabadi, beside every shipped baseline.

    Raises:
        InputError: If the variant is unknown.
    """
    if variant not in _VARIANTS:
        raise unknown("variant of crowd", variant, _VARIANTS)
    config = defaults(*BASELINES, "crowd")
    config.data.train_set = "shanghai"
    config.eval.test_sets = ("shanghai", "tsinghua")
    config.eval.audience_leads = (0, 2, 5)
    if variant == "shipped":
        config.models = (*(name for name, model in MODELS.items() if not model.learned), "crowd")
        config.data.train_set = "shanghai+tsinghua+nasrabadi"
        config.data.true_rates = True
        config.eval.test_sets = ("shanghai", "tsinghua", "nasrabadi")
        config.eval.audiences = (0,)
        config.sweep.seeds = (0,)
        config.per_model.crowd.update(compass=False, compass_dropout=0.7, caution=1.05)
        config.per_model.crowd.update(steps=40000, weight_decay=0.1)
        config.per_model.crowd.augment += ("recent",)
    return config
