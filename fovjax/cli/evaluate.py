"""`fovjax evaluate`: models and baselines scored on a user's own traces."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from fovjax.cli.arguments import MODEL_HELP, add_traces, path_argument, read_traces
from fovjax.errors import InputError

_MARK = ".fovjax-evaluate"  # In a folder whose files this command may replace.
_TEST_SET = "custom"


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
    """Score, write the report and print its table."""
    from fovjax import exports, models
    from fovjax._runtime import compilation, devices, files
    from fovjax.data import protocol, provenance, saliency
    from fovjax.evaluation.evaluator import Evaluator
    from fovjax.evaluation.results import ModelInfo, Result
    from fovjax.report.page import Context, write_report
    from fovjax.traces import reader
    from fovjax.training.recipe import BASELINE, Member

    compilation.tune_process()
    devices.split_cpu()
    print(f"Running on {devices.describe()}.", file=sys.stderr)
    out = arguments.out
    _check(arguments, out)
    loaded = _named(
        {x: exports.load(x) for x in (*models.YARDSTICKS, *(arguments.model or ["crowd"]))}
    )
    for name, export in loaded.items():
        if (history := export.description["history"]) < arguments.history:
            raise InputError(
                f"{name} was trained on {history} s of history: give --history {history}."
            )
    traces, notes = read_traces(arguments)
    viewings = reader.as_viewings(traces)
    rule = protocol.WindowRule(arguments.stride, history=arguments.history, ahead=arguments.ahead)
    max_others = max(x.description["config"]["data"]["max_others"] for x in loaded.values())
    windows = protocol.window_set(viewings, rule, max_others)
    if readers := [name for name, x in loaded.items() if "saliency" in x.model.reads]:
        if arguments.saliency is None:
            raise InputError(f"{readers[0]} needs saliency maps: give --saliency DIR.")
        windows = windows.with_maps(saliency.for_videos(arguments.saliency, viewings, True))

    marks, way_out = provenance.marks(viewings), None if arguments.allow_seen else "--allow-seen"
    seen = [
        name
        for name, x in loaded.items()
        if x.model.learned
        and not provenance.check_unseen(name, x.description["data"], _TEST_SET, marks, way_out)
    ]
    evaluator, results = Evaluator({_TEST_SET: windows}), []
    with compilation.background() as pool:
        for export in reversed(loaded.values()):  # The baselines come first, and compile quickest.
            evaluator.compile_in(pool, export.model, members=1)
        for name, export in loaded.items():
            print(f"{name}: scoring {windows.size:,} windows", file=sys.stderr)
            description, model = export.description, export.model
            member = Member(*map(description.get, Member._fields)) if model.learned else BASELINE
            about = ModelInfo.of(model, description.get("label", ""), "+".join(description["data"]))
            result = Result(name, about, members=[member], seen=[_TEST_SET] * (name in seen))
            results.append(evaluator.scored(result, model, [export.params], export.spread))

    credits = {k: v for x in loaded.values() for k, v in x.description["data"].items()}
    given = {key: value for key, value in vars(arguments).items() if value and key != "run"}
    name = protocol.name_of(arguments.history, arguments.ahead, arguments.stride)
    print("Writing the report", file=sys.stderr)
    files.write_text(out / _MARK, "")
    context = Context(name, credits, json.dumps(given, indent=1, default=str), notices=notes)
    print(f"{write_report(out, results, context)}\n\nReport: {out / 'report.html'}")


def _check(arguments: argparse.Namespace, out: Path) -> None:
    if arguments.stride < 1:
        raise InputError("--stride must be at least 1 s.")
    taken = [name for name in ("results.csv", "report.html", "figures") if (out / name).exists()]
    if out.is_file() or (taken and not (out / _MARK).exists()):
        raise InputError(f"{Path(out, *taken[:1])} would be overwritten. Choose another --out.")


def _named(by_source: dict[str, Any]) -> dict[str, Any]:
    """Exports under their models' names. Of two with one name, the later gets a number."""
    named: dict[str, Any] = {}
    for source, export in by_source.items():
        name = export.description["model"]
        if export.model.learned or name not in named:
            count = sum(other.description["model"] == name for other in named.values())
            named[f"{name}@{count + 1}" if count else name] = export
            if count:
                print(f"{name}@{count + 1} is {source}", file=sys.stderr)
    return named
