"""`fovjax evaluate`: models and baselines scored on a user's own traces."""

import argparse
import collections
import json
import sys
from pathlib import Path
from typing import Any

from fovjax.cli.arguments import MODEL_HELP, add_traces, path_argument, reading_of
from fovjax.errors import InputError

_MARK = ".fovjax-evaluate"  # In a folder whose files this command may replace.
_OPTIONS = ("history", "ahead", "stride", "saliency", "allow_seen")  # Of `fovjax.evaluate`.


def add_to(commands: Any) -> None:
    """Declare the subcommand."""
    parser = commands.add_parser(
        "evaluate",
        help="score models on your traces",
        description="Score models beside the baselines on every video of TRACES, with each viewing "
        "as the target in turn. Writes results.csv, report.html and figures/.",
        epilog="Example: fovjax evaluate traces.csv --out scores --model crowd runs/a/export/crowd",
    )
    add_traces(parser)
    add = parser.add_argument
    add("--out", required=True, type=path_argument, metavar="DIR")
    add("--model", nargs="+", action="extend", help=f"{MODEL_HELP} (crowd)")
    add("--history", type=int, default=10, choices=range(1, 11), metavar="S", help="seconds (10)")
    add("--ahead", type=int, default=10, choices=range(1, 11), metavar="S", help="seconds (10)")
    add("--stride", type=int, default=10, metavar="S", help="seconds between two windows (10)")
    add(
        "--saliency", type=path_argument, metavar="DIR", help="maps by video, if a model reads them"
    )
    add("--allow-seen", action="store_true", help="score a model on videos that it was trained on")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Score the models, write the report and print its table."""
    import fovjax
    from fovjax._runtime import compilation, devices, files
    from fovjax.report.page import Context, write_report

    compilation.tune_process()
    devices.split_cpu()
    print(f"Running on {devices.describe()}.", file=sys.stderr)
    out = arguments.out
    taken = [name for name in ("results.csv", "report.html", "figures") if (out / name).exists()]
    if out.is_file() or (taken and not (out / _MARK).exists()):
        raise InputError(f"{Path(out, *taken[:1])} would be overwritten. Choose another --out.")
    predictors, (traces, notes) = _loaded(arguments.model or ["crowd"]), reading_of(arguments)
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    table = fovjax.evaluate(predictors, traces, **options)

    seen = (x.export.description["data"] for x in predictors.values())
    credits = {name: record for records in seen for name, record in records.items()}
    given = {key: value for key, value in vars(arguments).items() if value and key != "run"}
    settings = json.dumps(given, indent=1, default=str)
    print("Writing the report", file=sys.stderr)
    files.write_text(out / _MARK, "")
    context = Context(table["protocol"][0], credits, settings, notices=notes)
    print(f"{write_report(out, table.results, context)}\n\nReport: {out / 'report.html'}")


def _loaded(sources: list[str]) -> dict[str, Any]:
    """Load the baselines and then the user's models. A name that is taken gets a number."""
    import fovjax
    from fovjax import exports, models

    folders = {
        exports.locate(source).resolve(): source for source in (*models.YARDSTICKS, *sources)
    }
    named, counts = {}, collections.Counter[str]()
    for source in folders.values():
        predictor = fovjax.load(source)
        counts[name := predictor.export.description.model] += 1
        if counts[name] > 1:
            name = f"{name}@{counts[name]}"
            print(f"{name} is {source}", file=sys.stderr)
        named[name] = predictor
    return named
