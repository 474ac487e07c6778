"""Reproduce the paper's Table II and Figures 5 and 6, which compare heatmap models on Shanghai.

python -m experiments.launch --config=table2 --config.data.raw_dir=DIR        # For a GPU.
python -m experiments.launch --config=table2:small --config.data.raw_dir=DIR  # For a CPU.
python -m experiments.launch --config=table2:simulated  # With saliency, and nothing to download.
python -m experiments.launch --config=table2:rcqoea --config.data.raw_dir=DIR  # On real videos.
python -m experiments.launch --config=table2:david --config.data.raw_dir=DIR \\
    --config.data.saliency_dir=MAPS  # Trained on real viewers with maps of real motion.

On Shanghai, the three models that read saliency maps run only if
--config.data.saliency_dir is given.
"""

from ml_collections import ConfigDict

from experiments.configs import defaults
from fovjax.errors import unknown
from fovjax.models import TABLE_2

_NARROW = {"channels": (16, 8, 8), "kernel": 3, "fcn": 16, "dtype": "float32", "batch": 4}
_NETWORKS = {
    "full": {"steps": 2000, "batch": 32, "validation_windows": 1024},
    "small": _NARROW | {"steps": 1000, "validations": 10, "validation_windows": 128},
    "simulated": _NARROW | {"steps": 400, "validations": 4, "validation_windows": 64},
}
_NETWORKS |= {"rcqoea": _NETWORKS["simulated"], "david": _NETWORKS["small"]}


def get_config(variant: str = "full") -> ConfigDict:
    """Return a config that trains and scores the heatmap models of Table II.

    Args:
        variant: "full" has networks of the paper's size, and "small" has fewer channels.
            "simulated" trains the small networks on simulated viewers. "rcqoea" does so for
            `convlstm` and the saliency models, and also scores on that set's three real videos.
            "david" trains them on David's videos, and scores every fifth of its published windows.

    Raises:
        InputError: If the variant is unknown.
    """
    if variant not in _NETWORKS:
        raise unknown("variant of table2", variant, _NETWORKS)
    config = defaults("table2")
    for name, model in TABLE_2.items():
        if model.learned:
            config.per_model[name].update(_NETWORKS[variant])
    config.sweep.learning_rates = (1e-3,) if variant == "full" else (1e-2,)
    if variant != "full":
        config.eval.audiences = ()  # Scoring each audience size would take minutes.
    if variant in ("small", "rcqoea", "david"):
        config.sweep.seeds = (0, 1)
    if variant == "small":
        # Without others, a network has more to learn before it beats the last heatmap.
        config.per_model.convlstm.steps = config.per_model.convlstm_saliency.steps = 2000
    if variant in ("rcqoea", "david"):
        with_maps = (name for name, model in TABLE_2.items() if "saliency" in model.reads)
        config.models = ("last_heatmap", "others_heatmap", "convlstm", *with_maps)
    if variant == "rcqoea":
        config.eval.test_sets = ("rcqoea", "simulated")
    if variant in ("simulated", "rcqoea"):
        config.data.simulated.saliency = True
        config.eval.swap_saliency = True
    elif variant == "david":
        config.protocol.update(history=1, ahead=5, stride=1)
        config.data.train_set, config.eval.test_sets = "david", ("david",)
        config.eval.swap_saliency = True
    else:
        config.data.train_set = "shanghai"
        config.eval.test_sets = ("shanghai",)
    return config
