"""`fovjax evaluate` scores models and baselines on a user's own traces."""

import argparse
import collections
import json
import sys
from pathlib import Path
from typing import Any

from fovjax.cli.arguments import MODEL_HELP, add_path, add_traces, reading_of
from fovjax.errors import InputError

_MARKER = ".fovjax-evaluate"  # Marks a folder whose files this command may replace.
_OPTIONS = ("history", "ahead", "stride", "saliency", "allow_seen")  # Go to `fovjax.evaluate`.

HELP = "score models on your traces"
DESCRIPTION = """Score models beside the baselines on every video of TRACES, with each viewing as
the target in turn. Writes results.csv, report.html and figures/."""
EXAMPLE = "fovjax evaluate traces.csv --out scores --model crowd runs/a/export/crowd"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `fovjax evaluate` to its parser."""
    add_traces(parser)
    add = parser.add_argument
    add_path(parser, "--out", "DIR", required=True)
    add("--model", nargs="+", action="extend", help=f"{MODEL_HELP} (crowd)")
    add("--history", type=int, default=10, choices=range(1, 11), metavar="S", help="seconds (10)")
    add("--ahead", type=int, default=10, choices=range(1, 11), metavar="S", help="seconds (10)")
    add("--stride", type=int, default=10, metavar="S", help="seconds between two windows (10)")
    add_path(parser, "--saliency", "DIR", help="maps by video, if a model reads them")
    add("--allow-seen", action="store_true", help="score a model on videos that it was trained on")


def run(arguments: argparse.Namespace) -> None:
    """Score the models, write the report and print its main table.

    Raises:
        InputError: If `--out` holds results that this command did not write, or if the models or
            the traces cannot be read or scored.
    """
    import fovjax
    from fovjax._runtime import compilation, devices, files
    from fovjax.report.page import Context, write_report

    compilation.tune_process()
    devices.split_cpu()
    print(f"Running on {devices.describe()}.", file=sys.stderr)
    out = arguments.out
    taken = [name for name in ("results.csv", "report.html", "figures") if (out / name).exists()]
    if out.is_file() or (taken and not (out / _MARKER).exists()):
        raise InputError(f"{Path(out, *taken[:1])} would be overwritten. Choose another --out.")
    predictors, (traces, notes) = _load_models(arguments.model or ["crowd"]), reading_of(arguments)
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    table = fovjax.evaluate(predictors, traces, **options)

    seen = (x.export.description["data"] for x in predictors.values())
    credits = {name: record for records in seen for name, record in records.items()}
    given = {key: value for key, value in vars(arguments).items() if value and key != "run"}
    settings = json.dumps(given, indent=1, default=str)
    print("Writing the report", file=sys.stderr)
    files.write_text(out / _MARKER, "")
    context = Context(table["protocol"][0], credits, settings, notices=notes)
    print(f"{write_report(out, table.results, context)}\n\nReport: {out / 'report.html'}")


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
