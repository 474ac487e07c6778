"""Train and score on David et al. 2018, with the videos, viewers and windows of TRACK and DVMS.

python -m experiments.launch --config=david --config.data.raw_dir=DIR
"""

from ml_collections import ConfigDict

from experiments.configs import later_protocol


def get_config() -> ConfigDict:
    """Return a config that forecasts 25 samples from 6, with a window at every sample."""
    config = later_protocol("david")
    config.data.input_rates.flow = 5  # The optical flow of these videos is published at this rate.
    return config
