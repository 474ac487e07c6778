"""Write a test set's windows as plain arrays, for a model in any framework.

    python -m experiments.windows --config=table1 --config.data.raw_dir=DIR \\
        --test_set=shanghai --out=w.npz

`python -m experiments.score` scores what is predicted from them: see docs/predictions.md.
"""

import argparse

from experiments._config.schema import DATA_SETS, Config
from experiments._run import command
from experiments._run.data_set import DataSet
from fovjax.cli.arguments import path_argument
from fovjax.evaluation import exchange


def main(config: Config, arguments: argparse.Namespace) -> None:
    """Write the windows of `--test_set` to `--out`. Test windows omit the target's future."""
    split = arguments.split or config.eval.split
    windows = DataSet(arguments.test_set, config).windows(split)
    exchange.write_windows(arguments.out, windows, config.protocol.name, split != "test")
    print(f"{arguments.out}: {windows.size:,} windows under the protocol {config.protocol.name}")


def _flags() -> argparse.ArgumentParser:
    flags = command.parser(__doc__)
    flags.add_argument("--test_set", required=True, choices=DATA_SETS)
    flags.add_argument("--split", choices=("test", "validation", "train"), help="(eval.split)")
    flags.add_argument("--out", required=True, type=path_argument, metavar="FILE.npz")
    return flags


if __name__ == "__main__":
    command.run(main, _flags())
