"""`fovjax evaluate` scores models and baselines on a user's own traces."""

import argparse
import collections
import json
import sys
from pathlib import Path
from typing import Any

from fovjax.cli.arguments import MODEL_HELP, add_path, add_traces, reading_of

# These flags go to `fovjax.evaluate` as they are.
_OPTIONS = ("history", "ahead", "stride", "saliency", "allow_seen", "per_window")

HELP = "score models on your traces"
DESCRIPTION = """Score models beside the baselines on every video of TRACES, with each viewing as
the target in turn. Writes results.csv, results_by_video.csv, report.html, figures/ and tables/."""
EXAMPLE = "fovjax evaluate traces.csv --out scores --model crowd runs/a/export/crowd"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `fovjax evaluate` to its parser."""
    add_traces(parser)
    add = parser.add_argument
    add_path(parser, "--out", "DIR", required=True)
    add("--model", nargs="+", action="extend", help=f"{MODEL_HELP} (crowd)")
    add("--history", type=float, default=10, metavar="S", help="seconds (10)")
    add("--ahead", type=int, default=10, choices=range(1, 11), metavar="S", help="seconds (10)")
    add("--stride", type=float, default=10, metavar="S", help="seconds between two windows (10)")
    add_path(parser, "--saliency", "DIR", help="maps by video, if a model reads them")
    add("--allow-seen", action="store_true", help="score a model on videos that it was trained on")
    own = "your own metrics, each as package.module:function"
    add("--metric", nargs="+", action="extend", help=own)
    add("--per-window", action="store_true", help="also write results_by_window.csv")
    add("--reference", metavar="NAME", help="the model to compare with (that of the lowest MSE)")


def run(arguments: argparse.Namespace) -> None:
    """Score the models, write the report and print its main table.

    Raises:
        InputError: If `--out` holds results that this command did not write, if the reference
            is unknown, or if the models, the metrics or the traces cannot be read or scored.
    """
    import fovjax
    from fovjax._runtime import compilation, devices
    from fovjax.evaluation import intervals, own_metrics
    from fovjax.report import api

    compilation.tune_process()
    devices.split_cpu()
    print(f"Running on {devices.describe()}.", file=sys.stderr)
    out = arguments.out
    api.check_folder(out, "--out")
    predictors = _load_models(arguments.model or ["crowd"])
    intervals.check_reference(arguments.reference, list(predictors))
    if arguments.metric:  # Unlike `python -m`, an installed command does not look in this folder.
        sys.path.append(str(Path.cwd()))
    metrics = own_metrics.imported(arguments.metric or ())
    traces, notes, _ = reading_of(arguments)
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    table = fovjax.evaluate(predictors, traces, metrics=metrics, **options)

    seen = (x.export.description["data"] for x in predictors.values())
    credits = {name: record for records in seen for name, record in records.items()}
    given = {key: value for key, value in vars(arguments).items() if value and key != "run"}
    settings = json.dumps(given, indent=1, default=str)
    print("Writing the report", file=sys.stderr)
    text = api.write_scores(
        table, out, reference=arguments.reference, credits=credits, config=settings, notices=notes
    )
    print(f"{text}\n\nReport: {out / 'report.html'}")


def _load_models(sources: list[str]) -> dict[str, Any]:
    """Load the baselines and then the user's models. A name that is taken gets a number."""
    import fovjax
    from fovjax import exports, models

    folders = {exports.locate(x).resolve(): x for x in (*models.YARDSTICKS, *sources)}
    named, counts = {}, collections.Counter[str]()
    for source in folders.values():
        predictor = fovjax.load(source)
        counts[name := predictor.export.description.model] += 1
        if counts[name] > 1:
            name = f"{name}@{counts[name]}"
            print(f"{name} is {source}", file=sys.stderr)
        named[name] = predictor
    return named
