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
from experiments._run import command, report
from experiments._run.data_set import DataSet
from experiments._run.workdir import FROM_FILE, Workdir
from fovjax import models
from fovjax.cli.arguments import path_argument
from fovjax.errors import InputError
from fovjax.evaluation import exchange, stored
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.intervals import check_reference
from fovjax.evaluation.model_to_score import ModelToScore
from fovjax.evaluation.results import ModelInfo, Result, TestSet, on
from fovjax.report.page import Context


def add_predictions(
    config: Config, workdir: Workdir, test_set: str, path: Path, name: str, alone: bool = False
) -> None:
    """Score a file of predictions, and write the workdir's report again with its scores.

    The scores appear under `name`, and replace any earlier ones of that name on this test set.
    `alone` says that the predictions were made without the other viewers.

    Raises:
        InputError: If the name is taken, malformed or was scored with another `alone`, if the file
            does not match the windows, or if the workdir was scored with other data, another
            protocol, other spanning factors or a metric that the config lacks.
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
    extras = config.eval.extras()

    with workdir.locked():
        index, earlier = _index(workdir, config, condition), workdir.scored_predictions()
        if name not in earlier and (name in index.names or workdir.checkpoints(name).exists()):
            raise InputError(f"{workdir.path} has a model named {name}. Choose another --name.")
        has_other_sets = name in earlier and set(earlier[name].result.scores) - {scored}
        if has_other_sets and earlier[name].result.info.reads_audience == alone:
            raise InputError(
                f"{name} was scored on another test set {'without' if alone else 'with'} --alone. "
                "Do the same, or choose another --name."
            )
        conditions = {**index.conditions, **condition}
        loaded = (stored.load(workdir.scores(n)).under(n, conditions) for n in index.names)
        results = {result.name: extras.current(result) for result in loaded}

        # A test set with no other model gets the baselines, so that there is something to compare
        # with. Those that were added in this way are kept up to date, and the launcher's are not.
        baselines = [x for x in models.BASELINES if x not in results or x in earlier]
        if others := on([result for result in results.values() if result.name != name], scored):
            baselines = [x.name for x in others if x.name in baselines and extras.missing(x)]
        check_reference(config.eval.reference, list({*results, *baselines, name}))
        built = {baseline: models.build(baseline) for baseline in baselines}
        new = [
            ModelToScore(Result(key, ModelInfo.of(model)), model) for key, model in built.items()
        ]
        info = ModelInfo(name, reads_audience=not alone)
        new.append(ModelToScore(Result(name, info), forecasts=forecasts))

        evaluator = Evaluator({scored: windows}, alphas=alphas, audiences=(), extras=extras)
        for result in evaluator.score(new):
            before = earlier.get(result.name, stored.Stored(result, FROM_FILE, {}))
            result = dataclasses.replace(result, parts={**before.result.parts, **result.parts})
            kept = stored.Stored(result, FROM_FILE, {**before.conditions, **condition})
            stored.save(workdir.scores(result.name), kept)
            results[result.name] = extras.current(kept.under(result.name, conditions))
        credits = {**index.context.credits, test_set: data_set.credit()}
        reference = config.eval.reference or index.context.reference
        context = index.context._replace(credits=credits, reference=reference)
        report.write(workdir, list(results.values()), conditions, context, extras)


def _index(workdir: Workdir, config: Config, conditions: stored.Conditions) -> report.Index:
    """Return what the workdir's report holds, after checking that new scores may join it."""
    index = report.read_index(workdir)
    if index is None and workdir.fingerprints():
        raise InputError(f"{workdir.path} has no stored scores. Run its launch command to the end.")
    context = Context(config.protocol.name, {}, config.model_dump_json(indent=1))
    index = index or report.Index(names=[], conditions={}, context=context)
    if index.context.protocol != config.protocol.name:
        raise InputError(
            f"{workdir.path} has the protocol {index.context.protocol}, and this config has "
            f"{config.protocol.name}. A report never mixes protocols: choose another --workdir."
        )
    before = json.loads(index.context.config)["eval"]
    same = all(stored.agree(index.conditions.get(name, x), x) for name, x in conditions.items())
    if not same or tuple(before["alphas"]) != config.eval.alphas:
        raise InputError(
            f"{workdir.path} was scored with other data, data.max_others or eval.alphas. "
            "Give the flags that it was made with, or choose another --workdir."
        )
    # The report is written again in full, so it would lose whatever this config does not ask for.
    lost = [f"eval.metrics={x}" for x in before.get("metrics", ()) if x not in config.eval.metrics]
    if before.get("per_window") and not config.eval.per_window:
        lost.append("eval.per_window=True")
    if lost:
        raise InputError(
            f"{workdir.path} was scored with {lost[0]}, which this config lacks. "
            "Give the flags that it was made with, or choose another --workdir."
        )
    return index


def main(config: Config, arguments: argparse.Namespace) -> None:
    """Score the file `--predictions` on `--test_set`, and add it to the report as `--name`."""
    workdir = command.workdir_of(arguments)
    given = arguments.test_set, arguments.predictions, arguments.name, arguments.alone
    add_predictions(config, workdir, *given)


def _flags() -> argparse.ArgumentParser:
    flags = command.parser(__doc__)
    command.add_workdir(flags)
    flags.add_argument("--test_set", required=True, choices=DATA_SETS)
    flags.add_argument("--predictions", required=True, type=path_argument, metavar="FILE.npz")
    flags.add_argument("--name", required=True, help="of the row in the tables")
    flags.add_argument("--alone", action="store_true", help="the model used no other viewers")
    return flags


if __name__ == "__main__":
    command.run(main, _flags())
