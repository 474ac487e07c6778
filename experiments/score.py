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
from fovjax.evaluation import exchange, stored
from fovjax.evaluation.evaluate import Contender, evaluate
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import ModelInfo, Result, TestSet, on
from fovjax.report.page import Context


def add_predictions(config: Config, workdir: Workdir, test_set: str, path: Path, name: str) -> None:
    """Score a file of predictions, and write the workdir's report again with its scores.

    The scores appear under `name`, and replace any earlier ones of that name on this test set.

    Raises:
        InputError: If the name is taken or malformed, if the file does not match the windows, or if
            the workdir was scored with other data, another protocol or other spanning factors.
    """
    if not re.fullmatch(r"[^\W_][\w.-]{0,63}", name) or name in models.MODELS:
        raise InputError(
            f"--name={name} must be up to 64 letters, digits, '_', '-' and '.', begin with a "
            "letter or digit, and not be one of fovjax's models."
        )
    data_set, scored = DataSet(test_set, config), TestSet(test_set, config.eval.split)
    windows, alphas = data_set.windows(scored.split), config.eval.alphas
    condition = {scored.name: data_set.conditions(scored.split, alphas)}
    forecasts = {scored: exchange.read_predictions(path, windows)}
    contenders = {name: Contender(Result(name, ModelInfo(name)), forecasts=forecasts)}

    with workdir.locked():
        index, earlier = _index(workdir, config, condition), workdir.from_files()
        if name not in earlier and (name in index.names or workdir.checkpoints(name).exists()):
            raise InputError(f"{workdir.path} has a model named {name}. Choose another --name.")
        conditions = {**index.conditions, **condition}
        results = {n: stored.load(workdir.scores(n)).under(n, conditions) for n in index.names}
        if not on([result for result in results.values() if result.name != name], scored):
            free = [b for b in models.YARDSTICKS if b not in results or b in earlier]
            built = zip(free, map(models.build, free), strict=True)
            baselines = {b: Contender(Result(b, ModelInfo.of(x)), x) for b, x in built}
            contenders = baselines | contenders
        evaluator = Evaluator({scored: windows}, alphas, (), protocol=config.protocol.name)
        for result in evaluate(contenders, evaluator).results:
            before = earlier.get(result.name, stored.Stored(result, FROM_FILE, {}))
            result = dataclasses.replace(result, parts={**before.result.parts, **result.parts})
            kept = stored.Stored(result, FROM_FILE, {**before.conditions, **condition})
            stored.save(workdir.scores(result.name), kept)
            results[result.name] = kept.under(result.name, conditions)
        credits = {**index.context.credits, test_set: data_set.credit()}
        workdir.report(list(results.values()), conditions, index.context._replace(credits=credits))


def _index(workdir: Workdir, config: Config, conditions: stored.Conditions) -> Index:
    """Return what the workdir's report holds, after checking that new scores may join it."""
    index = workdir.index()
    if index is None and workdir.fingerprints():
        raise InputError(f"{workdir.path} has no stored scores. Run its launch command to the end.")
    context = Context(config.protocol.name, {}, config.model_dump_json(indent=1))
    index = index or Index(names=[], conditions={}, context=context)
    if index.context.protocol != config.protocol.name:
        raise InputError(
            f"{workdir.path} has the protocol {index.context.protocol}, and this config has "
            f"{config.protocol.name}. A report never mixes protocols: choose another --workdir."
        )
    alphas = json.loads(index.context.config)["eval"]["alphas"]
    same = all(stored.agree(index.conditions.get(name, x), x) for name, x in conditions.items())
    if not same or tuple(alphas) != config.eval.alphas:
        raise InputError(
            f"{workdir.path} was scored with other data, data.max_others or eval.alphas. "
            "Give the flags that it was made with, or choose another --workdir."
        )
    return index


def main(config: Config, arguments: argparse.Namespace) -> None:
    """Score the file `--predictions` on `--test_set`, and add it to the report as `--name`."""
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
