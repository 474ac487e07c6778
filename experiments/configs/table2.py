"""Reproduce the paper's Table II and Figures 5 and 6, which compare heatmap models on Shanghai.

python -m experiments.launch --config=table2 --config.data.raw_dir=DIR        # For a GPU.
python -m experiments.launch --config=table2:small --config.data.raw_dir=DIR  # For a CPU.
python -m experiments.launch --config=table2:simulated  # With saliency, and nothing to download.
python -m experiments.launch --config=table2:rcqoea --config.data.raw_dir=DIR  # On real videos.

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
_NETWORKS["rcqoea"] = _NETWORKS["simulated"]


def get_config(variant: str = "full") -> ConfigDict:
    """Return a config that trains and scores the heatmap models of Table II.

    Args:
        variant: "full" has networks of the paper's size, and "small" has fewer channels.
            "simulated" trains the small networks on simulated viewers. "rcqoea" does so for
            `convlstm` and the saliency models, and also scores on that set's three real videos.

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
    if variant in ("small", "rcqoea"):
        config.sweep.seeds = (0, 1)
    if variant == "small":
        # Without others, a network has more to learn before it beats the last heatmap.
        config.per_model.convlstm.steps = config.per_model.convlstm_saliency.steps = 2000
    if variant == "rcqoea":
        with_maps = (name for name, model in TABLE_2.items() if "saliency" in model.reads)
        config.models = ("last_heatmap", "others_heatmap", "convlstm", *with_maps)
        config.eval.test_sets = ("rcqoea", "simulated")
    if variant in ("simulated", "rcqoea"):
        config.data.simulated.saliency = True
        config.eval.swap_saliency = True
    else:
        config.data.train_set = "shanghai"
        config.eval.test_sets = ("shanghai",)
    return config
