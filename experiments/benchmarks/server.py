"""Times the plans of `fovjax serve` over HTTP, beside single calls in Python."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

import fovjax
from experiments.benchmarks import serving
from experiments.benchmarks.bench import Bench, Row
from experiments.benchmarks.timing import summary, timed
from fovjax.streaming.options import TileOptions
from fovjax.streaming.stream import MEDIA, Stream

CLIENTS, ROUNDS, SECONDS = 200, 5, 60  # The last is the video's length.
REQUESTS = 10  # Each client makes so many in a round, one after another.


def server(bench: Bench) -> Iterator[Row]:
    """Time `fovjax serve` on one core with 200 clients, which run on another."""
    yield from bench.measure("server", _rows, {"JAX_PLATFORMS": "cpu"}, device="1 CPU core")


def _rows() -> Iterator[Row]:
    own, rng = psutil.Process(), np.random.default_rng(0)
    first, *_, last = own.cpu_affinity() * 2
    own.cpu_affinity([last])  # The server inherits this.
    *others, live = serving.simulated(serving.OTHERS + 1, SECONDS)
    stream, audience = _stream(rng), fovjax.Audience(others)
    table = np.c_[live.time, live.lon, live.lat].round(3)
    ends = rng.integers(
        10 * serving.RATE, (SECONDS - 8) * serving.RATE, CLIENTS * REQUESTS
    ).tolist()
    budgets = stream.untiled_bits[0, 1] * 2 ** rng.uniform(0, 4, len(ends))
    requests = [
        {"viewer": f"v{k}", "segment": end // stream.segment_frames + 2, "budget": budget}
        for k, (end, budget) in enumerate(zip(ends, budgets.tolist(), strict=True))
    ]
    model, sizes = fovjax.load(), np.tile(2.0 ** np.arange(5), (*serving.TILES, 1))

    def in_python(end: int, segment: int) -> None:
        trace = fovjax.Trace(*table[end - 10 * serving.RATE : end].T)
        model.predict(trace, audience).during(*stream.span(segment)).plan(sizes, 300)

    calls = [timed(in_python, end, x["segment"])[1] for end, x in zip(ends, requests, strict=True)]
    yield {"work": "Python, one at a time", "unit": "plans/s", "median": 1 / np.median(calls)}
    with _served(stream, audience) as port:
        own.cpu_affinity([first])
        for rate in (10, serving.RATE):
            recent = (table[end - 10 * serving.RATE : end : serving.RATE // rate] for end in ends)
            bodies = [x | {"samples": y.tolist()} for x, y in zip(requests, recent, strict=True)]
            encoded = [json.dumps(body).encode() for body in bodies]
            for clients, used in ((CLIENTS, encoded), (1, encoded[:200])):
                rounds = [asyncio.run(_round(port, used, clients)) for _ in range(1 + ROUNDS)][1:]
                work = f"10 s at {rate} Hz, {clients} at once"
                rates = [len(used) / seconds for seconds, _ in rounds]
                yield {"work": work, "unit": "plans/s"} | summary(rates)
                for percent in (50, 99):
                    waited = 1e3 * np.percentile([waits for _, waits in rounds], percent)
                    yield {"work": f"{work}, percentile {percent}", "unit": "ms", "median": waited}


def _stream(rng: np.random.Generator) -> Stream:
    """Return the record of a made-up stream, with the default tiles and plausible ladders."""
    options, segments = TileOptions(), SECONDS // 2
    tiles, steps = options.rectangles(4096), np.arange(len(options.crf))
    detail = rng.lognormal(0, 0.5, (segments, len(tiles), 1))
    payload, errors = (3e4 * detail * 1.6**steps).round(), 60 * detail / 1.9**steps
    untiled = np.c_[payload[:, :, 0].sum(axis=1) // 8, payload.sum(axis=1)]
    behind = np.concatenate([3 * errors[..., :1], errors], axis=-1).swapaxes(1, 2)
    shape = 4096, 2048, 30.0, 30 * SECONDS, 60, tiles, options.crf, False
    return Stream(*shape, payload + 12_000, errors, untiled, behind)


@contextlib.contextmanager
def _served(stream: Stream, audience: fovjax.Audience) -> Iterator[int]:
    """Run `fovjax serve` on a site with one video, and yield its port."""
    with tempfile.TemporaryDirectory() as site:
        stream.save(Path(site, "video", MEDIA))
        audience.save(Path(site, "video", "audience.npz"))
        command = [sys.executable, "-c", "from fovjax.cli import main; main()", "serve", site]
        with subprocess.Popen([*command, "--port=0"], stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout
                yield int(re.findall(rb"\d+", process.stdout.readline())[-1])
            finally:
                process.terminate()


async def _round(port: int, bodies: list[bytes], clients: int) -> tuple[float, list[float]]:
    """Send some requests from several clients, and return the seconds in all and for each."""
    head = b"POST /videos/video/plan HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    waits = []

    # An HTTP library would take longer for a request than the server does.
    async def client(own: list[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in own:
            began = time.perf_counter()
            writer.write(b"%s\r\nContent-Length: %d\r\n\r\n%s" % (head, len(body), body))
            header = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", header)[0]))
            assert header.startswith(b"HTTP/1.1 200"), answer
            waits.append(time.perf_counter() - began)
        writer.close()

    began = time.perf_counter()
    await asyncio.gather(*(client(bodies[k::clients]) for k in range(clients)))
    return time.perf_counter() - began, waits
