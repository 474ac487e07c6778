"""Holds the shipped configs. Each has a `get_config` that changes what differs from `defaults`."""

from ml_collections import ConfigDict

from experiments._config.schema import Config
from fovjax.geometry.instants import PER_SECOND
from tfds_builders import RECORDED


def defaults(*models: str) -> ConfigDict:
    """Return a config with every key at its default.

    Keys and types are not checked until all changes have been made.

    Args:
        *models: If given, these become `config.models`, and each gets its keys under `per_model`.
    """
    values = Config.defaults(models)
    return ConfigDict(values | {"models": models or values["models"]}, type_safe=False)


def later_protocol(data_set: str) -> ConfigDict:
    """Return a config that trains and scores as the papers since 2019 do, on logs of 5 Hz.

    Every model is scored without other viewers. The trained `crowd` and the shipped one, which has
    seen neither `david` nor `jin2022`, are also scored with the audience.

    Args:
        data_set: The data set to train and to test on. Its builder has the published splits
            and windows.
    """
    rule = RECORDED[data_set].TEST_PROTOCOL
    config = defaults("persistence", "velocity", "dvms", "dvms_5", "track", "crowd")
    config.pretrained = ("crowd",)
    config.protocol.update(history=rule.history, ahead=rule.ahead, stride=rule.stride)
    config.data.train_set = data_set
    config.eval.test_sets, config.eval.audiences = (data_set,), (0,)
    # Both kinds of model were tuned on David's validation videos, in the same number of trials.
    changes = ("mirror", "retime", "reverse", "sampling")
    config.per_model.crowd.update(steps=2500, live=False, augment=(*changes, "audience", "alone"))
    samples = round(rule.history * PER_SECOND) + 1
    for name in ("dvms", "dvms_5", "track", "track_saliency"):
        config.per_model[name].update(samples=samples, seconds=rule.ahead)
    # At its paper's width of 256, a CPU takes five times as long. At 64, Muon is quick and better.
    for name in ("track", "track_saliency"):
        config.per_model[name].update(width=config.per_model.dvms.width, optimizer="muon")
    return config
