"""Declares the subcommands of `fovjax`, with their flags and their help."""

import argparse
import importlib.metadata
import re
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fovjax._runtime.files import local_path
from fovjax.errors import InputError, OptionError
from fovjax.geometry.views import ALPHA, HEADSET_FOV, VIEWPORT_FOV
from fovjax.saliency.options import LEFT_EYE
from fovjax.streaming.options import MOST_WIDTH, TileOptions
from fovjax.tables.options import TableOptions

_COMPASS_HELP = "tell `crowd` that longitude 0 is certain to be the picture's centre"
_MODEL_HELP = "an export's folder, or a shipped model: crowd, persistence, knn, average, ..."
_TRACES_HELP = """a table with the columns video, viewer, time, lon, lat; a folder or a zip archive
of them; or a pattern such as 'logs/video{video}/user{viewer}.csv'"""


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Parse a command line. The subcommand's name is returned as `command`.

    Each subcommand has a function below that adds its flags, and whose docstring is its help.
    """
    purpose = "Predict where a viewer of 360° video will look."
    parser = argparse.ArgumentParser(prog="fovjax", description=purpose)
    parser.add_argument("--version", action="version", version=importlib.metadata.version("fovjax"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, declare, summary in (
        ("predict", _predict, "forecast where one viewer will look"),
        ("evaluate", _evaluate, "score models on your traces"),
        ("inspect", _inspect, "show what is read from trace tables"),
        ("export", _export, "write a model as StableHLO or ONNX"),
        ("sample", _sample, "write a simulated trace table"),
        ("saliency", _saliency, "make saliency maps from equirectangular videos"),
        ("tile", _tile, "encode an equirectangular video as a tiled DASH stream"),
        ("serve", _serve, "serve tiled streams, their plans and a page that plays them"),
    ):
        description, _, example = str(declare.__doc__).partition("Example:")
        epilog = f"Example: fovjax {name} {example}"
        declare(commands.add_parser(name, help=summary, description=description, epilog=epilog))
    words = list(argv)
    if "--axes" in words[:-1]:  # argparse would take a value like -z,+x,+y for a flag.
        at = words.index("--axes")
        words[at : at + 2] = [f"--axes={words[at + 1]}"]
    return parser.parse_args(words)


def _predict(parser: argparse.ArgumentParser) -> None:
    """Forecast from a viewer's samples up to --now, with the video's other viewers as the audience.

    Example: traces.csv --video coaster --viewer 007 --now 20 --tiles 6x12 --plot out.png
    """
    _add_traces(parser)
    add = parser.add_argument
    add("--video", help="may be left out if there is only one")
    add("--viewer", help="left out: a viewer with no history. A later viewing is VIEWER#VIEWING")
    add("--now", type=float, metavar="SECONDS", help="by default, the viewer's last time")
    add("--model", default="pretrained", help=_MODEL_HELP)
    add("--compass", action="store_const", const=True, help=_COMPASS_HELP)
    _add_path(parser, "--saliency", "FILE", help="the video's maps, if the model reads them")
    _add_viewport(parser, tiles=None)
    add("--coverage", type=float, default=0.9, help="the share of the view for tiles to hold (0.9)")
    add("--json", action="store_true", help="print JSON in place of a table")
    _add_path(parser, "--plot", "FILE.png", help="draw history, audience and forecast")
    _add_path(parser, "--attention", "FILE.png", help="draw which other viewers the model follows")


def _evaluate(parser: argparse.ArgumentParser) -> None:
    """Score models and the baselines on every video of TRACES, with each viewing as the target.

    Writes results.csv, results_by_video.csv, report.html, figures/ and tables/.

    Example: traces.csv --out scores --model crowd runs/a/export/crowd
    """
    _add_traces(parser)
    add = parser.add_argument
    _add_path(parser, "--out", "DIR", required=True)
    add("--model", nargs="+", action="extend", help=f"{_MODEL_HELP} (crowd)")
    add("--compass", action="store_const", const=True, help=_COMPASS_HELP)
    add("--history", type=float, default=10, metavar="S", help="seconds (10)")
    add("--ahead", type=int, default=10, choices=range(1, 11), metavar="S", help="seconds (10)")
    add("--stride", type=float, default=10, metavar="S", help="seconds between two windows (10)")
    add("--audience-lead", type=float, metavar="S", help="as if live: others S seconds ahead")
    add("--audience-leads", type=float, nargs="+", default=(), metavar="S", help="also these leads")
    _add_path(parser, "--saliency", "DIR", help="maps by video, if a model reads them")
    add("--allow-seen", action="store_true", help="score a model on videos that it was trained on")
    add("--metric", nargs="+", action="extend", help="your own, each as package.module:function")
    add("--per-window", action="store_true", help="also write results_by_window.csv")
    add("--reference", metavar="NAME", help="the model to compare with (that of the lowest MSE)")


def _inspect(parser: argparse.ArgumentParser) -> None:
    """List videos, viewers, sampling rates, breaks and dropped rows, and show where people look.

    If the angles were read correctly, most people look near the horizon and the picture's centre.

    Example: logs --preset unity-skybox --plot where.png
    """
    _add_traces(parser)
    _add_path(parser, "--plot", "FILE.png", help="draw where people look")


def _export(parser: argparse.ArgumentParser) -> None:
    """Write a model so that it runs without fovjax, and check the result against the live model.

    StableHLO is one function from masked window arrays to mean, centres and tiles, for any batch
    and audience size. ONNX is one graph from a player's samples and a slice of an audience to
    directions and tiles, and comes with test vectors.

    Example: crowd --format onnx --out crowd_onnx --tiles 6x12
    """
    add = parser.add_argument
    add("model", metavar="MODEL", help=_MODEL_HELP)
    add("--compass", action="store_const", const=True, help=_COMPASS_HELP)
    _add_path(parser, "--out", "DIR", required=True)
    add("--format", default="stablehlo", choices=("stablehlo", "onnx"), help="(%(default)s)")
    _add_viewport(parser, tiles="6x12")
    add("--platform", choices=("cpu", "cuda", "tpu"), help="where StableHLO will run (cpu)")


def _sample(parser: argparse.ArgumentParser) -> None:
    """Write 20 simulated viewers of each of 6 videos, for 60 s at 10 Hz. No person was recorded.

    The videos are coaster, concert, dive, forest, museum and street.

    Example: --out traces.csv
    """
    _add_path(parser, "--out", "FILE", required=True)


def _saliency(parser: argparse.ArgumentParser) -> None:
    """Write DIR/<name>.npz for each video: one saliency map for each frame, from its optical flow.

    Training reads them through --config.data.saliency_dir=DIR.

    Example: videos/*.mp4 --out maps
    """
    _add_path(parser, "videos", "VIDEO", nargs="+", help="a video, or .npy maps")
    _add_path(parser, "--out", "DIR", required=True, help="the folder for the maps")
    _add_path(parser, "--model", "FILE.onnx", help="a network to replace spectral residual")
    parser.add_argument("--fps", type=float, metavar="RATE", help="maps a second in the .npy files")
    _add_video_options(parser)


def _tile(parser: argparse.ArgumentParser) -> None:
    """Write DIR/dash: tiles and an untiled ladder in H.264, with each file's size and error.

    Example: coaster.mp4 --out site/coaster
    """
    _add_path(parser, "video", "VIDEO")
    _add_path(parser, "--out", "DIR", required=True, help="the video's folder in a site")
    add, usual = parser.add_argument, TileOptions()
    rows = f"a grid such as 4x8, or the tiles in each row ({','.join(map(str, usual.tiles))})"
    add("--tiles", type=_tiles, default=usual.tiles, metavar="ROWSxCOLS", help=rows)
    levels = f"x264's rate factor for each level ({' '.join(map(str, usual.crf))})"
    add("--crf", type=int, nargs="+", default=usual.crf, help=levels)
    add("--segment", type=float, default=usual.segment, metavar="S", help="seconds (%(default)s)")
    add("--width", type=int, metavar="PIXELS", help=f"by default the video's, up to {MOST_WIDTH}")
    presets = "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower"
    add("--preset", default=usual.preset, choices=presets, help="x264's (%(default)s)")
    _add_video_options(parser)


def _serve(parser: argparse.ArgumentParser) -> None:
    """Serve each video that `fovjax tile` wrote into SITE, with plans and forecasts as JSON.

    A video's audience is SITE/NAME/audience.npz, and the viewings in SITE/NAME/viewings.

    Example: site --port 8000
    """
    _add_path(parser, "site", "SITE")
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")
    add("--port", type=int, default=8000, help="0 takes any that is free (%(default)s)")
    add("--model", default="pretrained", help=_MODEL_HELP)
    add("--compass", action="store_const", const=True, help=_COMPASS_HELP)
    _add_fov(parser)
    pages = "the origins of other pages that may call the server, or of a proxy before it"
    add("--origin", nargs="+", action="extend", default=[], metavar="URL", help=pages)
    add("--live", action="store_true", help="let clients join the audience while they watch")
    add(
        "--record", action="store_true", help="save clients' viewings, and add them to the audience"
    )


def _add_video_options(parser: argparse.ArgumentParser) -> None:
    """Add one flag for each field of `VideoOptions`."""
    add = parser.add_argument_group("for videos whose tags are missing or wrong").add_argument
    add("--stereo", choices=LEFT_EYE, help="the layout of the eyes, with the left eye named first")
    whole = "each eye is a whole equirectangular picture, whatever the tags and the shape suggest"
    add("--equirectangular", action="store_true", help=whole)
    add("--ignore-pose", action="store_true", help="leave out the tagged yaw, pitch and roll")


def path_argument(text: str) -> Path:
    """Convert an argument to a local path, and refuse a URL in a way that argparse prints."""
    try:
        return local_path(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(error) from None


def error_line(error: Exception) -> str:
    """Return the line that a command prints for an error, with any option spelled as a flag."""
    if not isinstance(error, OptionError):
        return f"Error: {error}"
    cause, option, value = error.args
    return f"Error: {cause} --{option.replace('_', '-')}{f' {value}' * (value is not True)}."


def _add_path(parser: argparse.ArgumentParser, name: str, metavar: str, **options: Any) -> None:
    parser.add_argument(name, type=path_argument, metavar=metavar, **options)


def _add_traces(parser: argparse.ArgumentParser) -> None:
    """Add the TRACES argument, and one flag for each field of `TableOptions`.

    A flag may be spelled with hyphens or underscores, because error messages use the latter.
    """
    _add_path(parser, "traces", "TRACES", help=_TRACES_HELP)
    group = parser.add_argument_group("how the tables are read")
    for name, field in TableOptions.model_fields.items():
        kind = typing.get_args(field.annotation)[0]
        choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else None
        flags = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        group.add_argument(*flags, choices=choices, help=field.description)


def _add_viewport(parser: argparse.ArgumentParser, tiles: str | None) -> None:
    """Add `--alpha`, `--tiles` and `--fov`. `tiles` is the default tile grid, such as "6x12"."""
    add = parser.add_argument
    width = f"the viewport's width, in units of {VIEWPORT_FOV:g}° (%(default)s)"
    add("--alpha", type=float, default=ALPHA, help=width)
    add("--tiles", type=_pair(int), default=tiles, metavar="ROWSxCOLS", help="a grid, such as 6x12")
    _add_fov(parser)


def _add_fov(parser: argparse.ArgumentParser) -> None:
    view, usual = (
        "the headset's field of view in degrees (%(default)s)",
        "{:g}x{:g}".format(*HEADSET_FOV),
    )
    parser.add_argument("--fov", type=_pair(float), default=usual, metavar="WxH", help=view)


def _tiles(text: str) -> tuple[int, ...]:
    """Parse a grid such as 4x8, or a list such as 1,8,8,1, into the tiles of each row."""
    if "," in text:
        return tuple(map(int, text.split(",")))
    rows, columns = _pair(int)(text)
    return (columns,) * min(rows, 1000)


def _pair(kind: type) -> Any:
    """Return a parser for two numbers that are joined by an x, as in 6x12."""

    def pair(text: str) -> tuple[Any, Any]:
        first, second = re.split("[xX×]", text)
        return kind(first), kind(second)

    return pair
