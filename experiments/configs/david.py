"""Train and score on David et al. 2018, with the videos, viewers and windows of TRACK and DVMS.

python -m experiments.launch --config=david --config.data.raw_dir=DIR
"""

from ml_collections import ConfigDict

from experiments.configs import later_protocol


def get_config() -> ConfigDict:
    """Return a config that forecasts 25 samples from 6, with a window at every sample."""
    return later_protocol("david", samples=6, ahead=5, stride=0.2)
