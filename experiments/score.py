"""Score predictions from any framework, and add them to a workdir's results and report.

    python -m experiments.score --config=table1 --config.data.raw_dir=DIR \\
        --test_set=shanghai --predictions=p.npz --name=mine --workdir=OUT

`python -m experiments.windows` writes what to predict from. docs/predictions.md has the format.
"""

import argparse
import dataclasses
import json
import re
from pathlib import Path

from experiments._config.schema import DATA_SETS, Config
from experiments._run import command
from experiments._run.datasets import DataSet
from experiments._run.workdir import FROM_FILE, Index, Workdir
from fovjax import models
from fovjax.cli.arguments import path_argument
from fovjax.errors import InputError
from fovjax.evaluation import exchange, scoring, stored
from fovjax.evaluation.results import ModelInfo, Result, ScoreKey, on
from fovjax.evaluation.scores import columns_for
from fovjax.report.page import Context


def add_predictions(config: Config, workdir: Workdir, test_set: str, path: Path, name: str) -> None:
    """Score a file, in place of any earlier one of this name on this test set."""
    if not re.fullmatch(r"[^\W_][\w.-]{0,63}", name) or name in models.MODELS:
        raise InputError(
            f"--name={name} must be up to 64 letters, digits, '_', '-' and '.', begin with a "
            "letter or digit, and not be one of fovjax's models."
        )
    data_set, columns = DataSet(test_set, config), columns_for(config.eval.alphas)
    windows, condition = data_set.windows("test"), data_set.conditions("test")
    scores = scoring.score_forecasts(exchange.read_predictions(path, windows), windows, columns)
    added = [Result(name, ModelInfo(name), {ScoreKey(test_set): scores})]

    with workdir.locked():
        names, conditions, context = _index(config, workdir, test_set, condition)
        earlier = workdir.from_files()
        if name not in earlier and (name in names or workdir.checkpoints(name).exists()):
            raise InputError(f"{workdir.path} has a model named {name}. Choose another --name.")
        conditions = {**conditions, test_set: condition}
        results = {n: stored.load(workdir.scores(n)).under(n, conditions) for n in names}
        if not on([result for result in results.values() if result.name != name], test_set):
            for baseline in (b for b in models.YARDSTICKS if b not in results or b in earlier):
                model = models.build(baseline)
                scores = scoring.score(model, [{}], windows, columns)
                added.insert(
                    -1, Result(baseline, ModelInfo.of(model), {ScoreKey(test_set): scores})
                )
        for result in added:
            before = earlier.get(result.name, stored.Stored(result, FROM_FILE, {}))
            result = dataclasses.replace(result, parts={**before.result.parts, **result.parts})
            kept = stored.Stored(result, FROM_FILE, {**before.conditions, test_set: condition})
            stored.save(workdir.scores(result.name), kept)
            results[result.name] = kept.under(result.name, conditions)
        credits = {**context.credits, test_set: data_set.credit()}
        workdir.report(list(results.values()), conditions, context._replace(credits=credits))


def _index(config: Config, workdir: Workdir, test_set: str, condition: str) -> Index:
    """What the workdir's report has, if these scores may stand beside it."""
    index = workdir.index()
    if index is None and workdir.fingerprints():
        raise InputError(f"{workdir.path} has no stored scores. Run its launch command to the end.")
    index = index or Index(
        [], {}, Context(config.protocol.name, {}, config.model_dump_json(indent=1))
    )
    if index.context.protocol != config.protocol.name:
        raise InputError(
            f"{workdir.path} has the protocol {index.context.protocol}, and this config has "
            f"{config.protocol.name}. A report never mixes protocols: choose another --workdir."
        )
    alphas = json.loads(index.context.config)["eval"]["alphas"]
    if (
        index.conditions.get(test_set, condition) != condition
        or tuple(alphas) != config.eval.alphas
    ):
        raise InputError(
            f"{workdir.path} was scored with other data, data.max_others or eval.alphas. "
            "Give the flags that it was made with, or choose another --workdir."
        )
    return index


def main(config: Config, arguments: argparse.Namespace) -> None:
    """Score the file that the flags name."""
    workdir = command.workdir_of(arguments)
    add_predictions(config, workdir, arguments.test_set, arguments.predictions, arguments.name)


def _flags() -> argparse.ArgumentParser:
    flags = command.parser(__doc__)
    command.add_workdir(flags)
    flags.add_argument("--test_set", required=True, choices=DATA_SETS)
    flags.add_argument("--predictions", required=True, type=path_argument, metavar="FILE.npz")
    flags.add_argument("--name", required=True, help="of the row in the tables")
    return flags


if __name__ == "__main__":
    command.run(main, _flags())
