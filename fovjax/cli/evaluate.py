"""`fovjax evaluate` scores models and baselines on a user's own traces."""

import argparse
import collections
import json
import sys
from pathlib import Path

import fovjax
from fovjax import exports, models
from fovjax._runtime import compilation, devices
from fovjax.cli.reading import read
from fovjax.evaluation import intervals, own_metrics
from fovjax.report import api

# These flags go to `fovjax.evaluate` as they are.
_OPTIONS = (
    *("history", "ahead", "stride", "audience_lead", "audience_leads"),
    *("saliency", "allow_seen", "per_window"),
)


def run(arguments: argparse.Namespace) -> None:
    """Score the models, write the report and print its main table."""
    compilation.tune_process()
    devices.split_cpu()
    print(f"Running on {devices.describe()}.", file=sys.stderr)
    out = arguments.out
    api.check_folder(out, "--out")
    predictors = _load_models(arguments.model or ["crowd"], arguments.compass)
    intervals.check_reference(arguments.reference, list(predictors))
    if arguments.metric:  # Unlike `python -m`, an installed command does not look in this folder.
        sys.path.append(str(Path.cwd()))
    metrics = own_metrics.imported(arguments.metric or ())
    traces, notes, _ = read(arguments)
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    table = fovjax.evaluate(predictors, traces, metrics=metrics, **options)

    seen = (x.export.description["data"] for x in predictors.values())
    credits = {name: record for records in seen for name, record in records.items()}
    given = {k: x for k, x in vars(arguments).items() if k != "command" and x not in (None, ())}
    settings = json.dumps(given, indent=1, default=str)
    print("Writing the report", file=sys.stderr)
    text = api.write_scores(
        table, out, reference=arguments.reference, credits=credits, config=settings, notices=notes
    )
    print(f"{text}\n\nReport: {out / 'report.html'}")


def _load_models(sources: list[str], compass: bool | None) -> dict[str, "fovjax.Predictor"]:
    """Load the baselines and then the user's models. A repeated name gets a number, as knn@2."""
    folders = {exports.locate(x).resolve(): x for x in (*models.BASELINES, *sources)}
    named, counts = {}, collections.Counter[str]()
    for source in folders.values():
        predictor = fovjax.load(source)
        if (name := predictor.export.description.model) == "crowd":
            predictor = fovjax.Predictor(predictor.export.with_compass(compass))
        counts[name] += 1
        if counts[name] > 1:
            name = f"{name}@{counts[name]}"
            print(f"{name} is {source}", file=sys.stderr)
        named[name] = predictor
    return named
