"""`fovjax predict` forecasts one viewer's next ten seconds."""

import argparse
import json
from typing import Any

import numpy as np
import tabulate

import fovjax
from fovjax._runtime.compilation import tune_process
from fovjax.cli.reading import printable, read
from fovjax.errors import InputError, unknown
from fovjax.geometry.tiles import area


def run(arguments: argparse.Namespace) -> None:
    """Print the forecast as a table or as JSON, and draw the pictures that are asked for."""
    tune_process()
    traces, video = read(arguments).traces, arguments.video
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
    predictor = fovjax.load(arguments.model, compass=arguments.compass)
    forecast = predictor.predict(me, audience, arguments.now)

    answer = {"times": forecast.times, "mean": forecast.mean, "std": forecast.std}
    answer["centers"] = forecast.centers(arguments.alpha)
    if arguments.tiles:
        rows, columns = arguments.tiles
        answer["tiles"] = forecast.tiles(rows, columns, arguments.fov)
        answer["selected"] = forecast.select_tiles(rows, columns, arguments.coverage, arguments.fov)
    who = "A new viewer" if me is None else f"Viewer {arguments.viewer}"
    title = printable(f"{who} of {video} from {forecast.times[0]:g} s, with {len(others)} others")
    if arguments.attention or arguments.plot:
        from fovjax.report import drawing, pictures  # Matplotlib is slow to import.
    if arguments.attention:
        attention = predictor.attention(me, audience, arguments.now)
        figure = fovjax.draw_attention(attention, others, me, title)
        drawing.save(figure, arguments.attention, dpi=200)
    if arguments.plot:
        figure = pictures.draw_forecast(title, me, others.values(), forecast, arguments.alpha)
        drawing.save(figure, arguments.plot, dpi=110)
    if arguments.json:
        request = {"video": video, "viewer": arguments.viewer, "alpha": arguments.alpha}
        print(json.dumps(request | {key: x.tolist() for key, x in answer.items()}))
    else:
        print(f"{title}\n\n{_format_forecast(answer, arguments.coverage)}")


def _format_forecast(answer: dict[str, Any], coverage: float) -> str:
    """Return a table with a row for each second, and maps of the selected tiles if it has any."""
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
