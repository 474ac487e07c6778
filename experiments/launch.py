"""Train, score, report and export. The same command and workdir resume.

    python -m experiments.launch --config=quickstart
    python -m experiments.launch --config=table1 --workdir=runs/t1 --config.data.raw_dir=DIR \\
        --config.models='("seq2seq","ame_location")' --config.sweep.seeds='(0,1,2,3)'

Any key of the config can be set with --config.KEY=VALUE; docs/configs.md lists them.
"""

import os
import sys
from pathlib import Path

import jax
import tensorflow_datasets as tfds
from absl import app, flags, logging

from experiments.flags import SHIPPED, load_config
from experiments.pipeline import run_experiment
from experiments.workdir import Workdir
from fovjax.errors import InputError
from fovjax.training.sweep import cpu_devices_for

_CONFIG = flags.DEFINE_string("config", None, f"One of {', '.join(SHIPPED)}, or a Python file.")
_WORKDIR = flags.DEFINE_string("workdir", None, "Where everything goes. Default: runs/<config>.")


def main(argv: list[str]) -> None:
    """Run the experiment. A fault that the user can mend ends it with one message."""
    logging.set_verbosity(logging.ERROR)  # Orbax and TFDS log every step that they take.
    tfds.disable_progress_bar()
    try:
        if _CONFIG.value is None:
            raise InputError(f"Give --config: one of {', '.join(SHIPPED)}, or a Python file.")
        config = load_config(_CONFIG.value, argv[1:])
        if not os.getenv("JAX_NUM_CPU_DEVICES") and "device_count" not in os.getenv(
            "XLA_FLAGS", ""
        ):
            jax.config.update("jax_num_cpu_devices", cpu_devices_for(len(config.sweep.members)))
        default = Path("runs", Path(_CONFIG.value).name.replace(".py", "").replace(":", "_"))
        run_experiment(config, Workdir(Path(_WORKDIR.value or default)))
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command resumes from the last checkpoint.")


def _parse(argv: list[str]) -> list[str]:
    try:
        return flags.FLAGS(argv, known_only=True)
    except flags.Error as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    app.run(main, flags_parser=_parse)
