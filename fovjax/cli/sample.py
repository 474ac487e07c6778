"""`fovjax sample` writes a simulated trace table to try the other commands on."""

import argparse

from fovjax import sphere
from fovjax._runtime import files
from fovjax.data.simulation import simulate
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS

_VIDEOS = ("coaster", "concert", "dive", "forest", "museum", "street")
_VIEWERS, _SECONDS, _EVERY = 20, 60, 3  # Every third frame gives 10 Hz.
_SEED = 360  # No shipped config trains on these scenes.


def run(arguments: argparse.Namespace) -> None:
    """Simulate the viewers and write their table, unless `--out` already has other content."""
    lines = ["video,viewer,time,lon,lat"]
    for number, video in enumerate(_VIDEOS):
        for viewer, viewing in enumerate(simulate(_SEED, number, _VIEWERS, _SECONDS), 1):
            angles = zip(*sphere.to_lonlat(viewing.track.directions[::_EVERY]), strict=True)
            lines += (
                f"{video},{viewer:03},{k * _EVERY / FPS:.1f},{lon:.2f},{lat:.2f}"
                for k, (lon, lat) in enumerate(angles)
            )
    text, out = "\n".join(lines) + "\n", arguments.out
    if out.exists() and not (out.is_file() and out.read_bytes() in (b"", text.encode())):
        raise InputError(f"{out} exists. Remove it, or choose another --out.")
    files.write_text(out, text)
    print(f"{out}: {len(_VIDEOS)} videos with {_VIEWERS} simulated viewers each, named 001 and on")
