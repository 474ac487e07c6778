"""`fovjax predict` forecasts one viewer's next ten seconds."""

import argparse
import json
from typing import Any

from fovjax.cli.arguments import (
    MODEL_HELP,
    add_path,
    add_traces,
    add_viewport,
    printable,
    reading_of,
)
from fovjax.errors import InputError, unknown

HELP = "forecast where one viewer will look"
DESCRIPTION = """Forecast from a viewer's samples up to --now, with the video's other viewers as the
audience."""
EXAMPLE = (
    "fovjax predict traces.csv --video coaster --viewer 007 --now 20 --tiles 6x12 --plot out.png"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `fovjax predict` to its parser."""
    add_traces(parser)
    add = parser.add_argument
    add("--video", help="may be left out if there is only one")
    add("--viewer", help="left out: a viewer with no history. A later viewing is VIEWER#VIEWING")
    add("--now", type=float, metavar="SECONDS", help="by default, the viewer's last time")
    add("--model", default="pretrained", help=MODEL_HELP)
    add_path(parser, "--saliency", "FILE", help="the video's maps, if the model reads them")
    add_viewport(parser, tiles=None)
    add("--coverage", type=float, default=0.9, help="the share of the view for tiles to hold (0.9)")
    add("--json", action="store_true", help="print JSON in place of a table")
    add_path(parser, "--plot", "FILE.png", help="draw history, audience and forecast")
    add_path(parser, "--attention", "FILE.png", help="draw which other viewers the model follows")


def run(arguments: argparse.Namespace) -> None:
    """Print the forecast as a table or as JSON, and draw the pictures that are asked for.

    Raises:
        InputError: If the traces or the model cannot be read, the video or the viewer is unknown,
            `--video` is needed and missing, the model cannot serve the request, or it has no
            attention to draw.
    """
    import fovjax
    from fovjax._runtime.compilation import tune_process

    tune_process()
    traces, video = reading_of(arguments).traces, arguments.video
    if video is None and len(traces) > 1:
        raise InputError(f"There are {len(traces)} videos. Give --video, such as {min(traces)!r}.")
    video = next(iter(traces)) if video is None else video
    if video not in traces:
        raise unknown("video", video, traces)
    if arguments.viewer not in (None, *traces[video]):
        raise unknown("viewer of this video", arguments.viewer, traces[video])
    me = traces[video].get(arguments.viewer)
    others = {k: trace for k, trace in traces[video].items() if not me or trace.viewer != me.viewer}
    audience = fovjax.Audience(traces[video], saliency=arguments.saliency)
    predictor = fovjax.load(arguments.model)
    forecast = predictor.predict(me, audience, arguments.now)

    answer = {"times": forecast.times, "mean": forecast.mean, "std": forecast.std}
    answer["centers"] = forecast.centers(arguments.alpha)
    if arguments.tiles:
        rows, columns = arguments.tiles
        answer["tiles"] = forecast.tiles(rows, columns, arguments.fov)
        answer["selected"] = forecast.select_tiles(rows, columns, arguments.coverage, arguments.fov)
    who = "A new viewer" if me is None else f"Viewer {arguments.viewer}"
    title = printable(f"{who} of {video} from {forecast.times[0]:g} s, with {len(others)} others")
    if arguments.attention:
        from fovjax.report import pictures

        attention = predictor.attention(me, audience, arguments.now)
        figure = fovjax.draw_attention(attention, others, me, title)
        pictures.save(figure, arguments.attention, dpi=200)
    if arguments.plot:
        from fovjax.report import pictures

        figure = pictures.draw_forecast(title, me, others.values(), forecast, arguments.alpha)
        pictures.save(figure, arguments.plot)
    if arguments.json:
        request = {"video": video, "viewer": arguments.viewer, "alpha": arguments.alpha}
        print(json.dumps(request | {key: x.tolist() for key, x in answer.items()}))
    else:
        print(f"{title}\n\n{_format_forecast(answer, arguments.coverage)}")


def _format_forecast(answer: dict[str, Any], coverage: float) -> str:
    import numpy as np
    import tabulate

    from fovjax.geometry.tiles import area

    lon, lat = answer["centers"].T
    columns = {"From (s)": answer["times"], "Lon (°)": lon, "Lat (°)": lat}
    columns["Certainty"] = np.linalg.norm(answer["mean"], axis=-1)
    if "selected" not in answer:
        return tabulate.tabulate(columns, "keys", floatfmt=(".2f", ".1f", ".1f", ".2f"))
    selected = answer["selected"]
    columns["Tiles"] = selected.sum(axis=(1, 2)).tolist()
    columns["Of the sphere"] = (selected * area(*selected.shape[1:])).sum(axis=(1, 2))
    table = tabulate.tabulate(columns, "keys", floatfmt=(".2f", ".1f", ".1f", ".2f", "g", ".0%"))
    grids = {
        f"{k} s ahead": ["".join(".#"[int(x)] for x in row) for row in selected[k - 1]]
        for k in sorted({1, (len(selected) + 1) // 2, len(selected)})
    }
    maps = tabulate.tabulate(grids, "keys", tablefmt="plain", disable_numparse=True)
    return f"{table}\n\nTiles to fetch for {coverage:.0%} of the view:\n{maps}"
