"""Answers the requests for one video of a site, and finds a site's videos."""

import asyncio
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fovjax.errors import InputError
from fovjax.geometry.layouts import tiling_of
from fovjax.serving.audience import Audience
from fovjax.serving.batches import tiles_batch
from fovjax.serving.ladders import NO_LEVEL
from fovjax.serving.prediction import Prediction
from fovjax.serving.predictor import Predictor
from fovjax.streaming import messages, viewings
from fovjax.streaming.batching import Batcher
from fovjax.streaming.stream import MEDIA, RECORD, Stream, Wish, bits_for, psnr, segment_name
from fovjax.traces.trace import Trace

AUDIENCE = "audience.npz"

_LEAST_BATCH = 5  # Fewer forecasts are made faster one by one.

_log = logging.getLogger(__name__)


class Site:
    """The videos in a folder's subfolders, with one model for all of them.

    Args:
        folder: The folder. Links to folders elsewhere are not followed.
        predictor: The model.
        fov: The field of view that plans are made for, in degrees.
        live: Whether clients join a video's audience while they watch.
        record: Whether their viewings are saved, and join it for good.

    Attributes:
        videos: Each video, by its folder's name.

    Raises:
        InputError: If there is no video, or a video's record or audience is damaged.
    """

    def __init__(
        self,
        folder: Path,
        predictor: Predictor,
        fov: Sequence[float],
        live: bool = False,
        record: bool = False,
    ) -> None:
        self.predictor, self.fov, self.videos = predictor, tiling_of(1, 1, fov, None).fov, {}
        self.forecasts = Batcher(self._forecasts)
        for path in sorted(folder.resolve().glob(f"*/{MEDIA}/{RECORD}")):
            home = path.parents[1]
            if path.resolve() != path:
                _log.warning("%s is not served, because it is reached through a link.", home)
            else:
                self.videos[home.name] = Video(self, home, live, record)
        if not self.videos:
            raise InputError(
                f"{folder} has no tiled video in a subfolder. Make one: fovjax tile VIDEO --out "
                f"{folder / 'NAME'}"
            )

    async def warm_up(self) -> None:
        """Compile every program that a request can need, with requests that leave no trace."""
        other = Audience([Trace(np.arange(60), np.arange(60) * 5, np.zeros(60))])
        for video in {x.stream.layout: x for x in self.videos.values()}.values():
            sessions = [self.predictor.session(other) for _ in range(_LEAST_BATCH)]
            for session in sessions:
                session.add([0.5, 1.0], [10, 20], [0, 0])
            await asyncio.gather(*(self.forecasts((x, None)) for x in sessions))
            forecast = await self.forecasts((sessions[0], None))
            await video.plans((forecast.during(2, 20), Wish(0, 0.0)))

    async def end_viewings(self, idle: int) -> None:
        """End the viewings whose clients have sent nothing for `idle` seconds."""
        for video in self.videos.values():
            while video.viewings and video.viewings.end_one(idle):
                await asyncio.sleep(0)  # Requests are answered in between.

    def _forecasts(self, items: Sequence[Any]) -> list[Prediction]:
        if len(items) < _LEAST_BATCH:
            return [session.predict(now) for session, now in items]
        sessions, nows = zip(*items, strict=True)
        return self.predictor.predict_batch(sessions, now=nows)


class Video:
    """One video of a `Site`, in the folder `home`. `live` and `record` are as for the site.

    Attributes:
        media: The folder of its public files.
        stream: Its sizes and errors.
        audience: Its other viewers.
        viewings: The viewings that are under way, or None if clients do not join the audience.
        plans: It takes a segment's forecast and a `Wish`, and returns the plan.
    """

    def __init__(self, site: Site, home: Path, live: bool, record: bool) -> None:
        self._site, self.media, self.stream = site, home / MEDIA, Stream.load(home / MEDIA)
        self.audience = Audience.load(home / AUDIENCE) if (home / AUDIENCE).exists() else Audience()
        for trace in viewings.recorded(home / viewings.FOLDER):
            self.audience.add(trace)
        sharing = site.predictor, self.audience, live, home / viewings.FOLDER if record else None
        self.viewings = viewings.Viewings(*sharing) if live or record else None
        self.plans = Batcher(self._plans)

    @functools.cached_property
    def description(self) -> messages.Video:
        """What a player must know of the video."""
        stream = self.stream
        rates = stream.rates.round().tolist()
        sound = stream.representation(len(stream.tiles), 0) if stream.has_sound else None
        known = {k: x for k, x in vars(stream).items() if k in messages.Video.model_fields}
        return messages.Video(**known, rates=rates, fov=self._site.fov, sound=sound)

    async def forecast(self, request: messages.ForecastRequest) -> messages.Forecast:
        """Return a viewer's forecast, or raise an `InputError` for their samples."""
        forecast = await self._predicted(request)
        return messages.Forecast(
            times=forecast.times.tolist(),
            centers=forecast.at(forecast.times + 0.5).round(2).tolist(),
            tiles=_rounded(forecast.tiles(self.stream.layout, fov=self._site.fov)),
        )

    async def plan(self, request: messages.PlanRequest) -> messages.Plan:
        """Return a viewer's plan for a segment, or raise an `InputError` that names the fault."""
        segments, tiles, levels = self.stream.bits.shape
        if request.segment >= segments:
            raise InputError(f"`segment` is from 0 to {segments - 1}, not {request.segment}.")
        if request.have is not None and (len(request.have) != tiles or max(request.have) >= levels):
            raise InputError(f"`have` must be {tiles} levels, each from -1 to {levels - 1}.")
        if request.have_untiled > levels:
            raise InputError(f"`have_untiled` must be a level from -1 to {levels}.")
        segment = (await self._predicted(request)).during(*self.stream.span(request.segment))
        wish = Wish(request.segment, request.budget, request.have, request.have_untiled)
        return await self.plans((segment, wish))

    async def _predicted(self, request: messages.ForecastRequest) -> Prediction:
        viewer = None if request.viewer is None else str(request.viewer)
        samples = np.array(request.samples, float).reshape(-1, 3)
        session = self._site.predictor.session(self.audience, viewer, **viewings.UNITS)
        session.add(*samples.T)
        forecast = await self._site.forecasts((session, request.now))
        if self.viewings and viewer:
            # Times outside the video would help nobody, and could make a trace of 24 hours.
            time, end = samples[:, 0], self.stream.frames / self.stream.frame_rate
            if len(inside := samples[(time >= 0) & (time <= end)]):
                self.viewings.add(viewer, inside)
        return forecast

    def _plans(self, items: Sequence[Any]) -> list[messages.Plan]:
        (segments, wishes), stream, answers = zip(*items, strict=True), self.stream, []
        in_view = np.concatenate(tiles_batch(segments, stream.layout, fov=self._site.fov))
        planned = zip(wishes, in_view, stream.plans(in_view, wishes), strict=True)
        for wish, shares, (untiled, plan) in planned:
            levels = plan.levels.tolist()
            files = [(None, untiled)] * (untiled not in (NO_LEVEL, wish.have_untiled))
            files += [(tile, levels[tile]) for tile in plan.order.tolist()]
            ladder = stream.untiled_bits[wish.segment], stream.untiled_in_view(wish.segment, shares)
            answer = messages.Plan(
                levels=levels,
                untiled=untiled,
                fetch=[self._file(tile, level, wish.segment) for tile, level in files],
                bits=round(plan.bits),
                psnr=round(psnr(-plan.quality), 2),
                untiled_bits=round(bits_for(-plan.quality, *ladder)),
                in_view=_rounded(shares),
            )
            answers.append(answer)
        return answers

    def _file(self, tile: int | None, level: int, segment: int) -> messages.File:
        index = self.stream.representation(tile, level)
        paths = {"init": f"{index}/init.mp4", "media": segment_name(index, segment)}
        return messages.File(tile=tile, level=level, **paths)


def _rounded(shares: np.ndarray) -> Any:
    return shares.astype(float).round(3).tolist()
