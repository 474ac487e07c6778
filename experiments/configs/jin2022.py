"""Train and score on Jin et al. 2022, with the videos, viewers and windows of NetLLM.

python -m experiments.launch --config=jin2022 --config.data.raw_dir=DIR
"""

from ml_collections import ConfigDict

from experiments.configs import later_protocol


def get_config() -> ConfigDict:
    """Return a config that forecasts 20 samples from 10, with a window at every 15th sample."""
    return later_protocol("jin2022")
