"""`fovjax serve` serves a folder of tiled videos, with plans and a page that plays them."""

import argparse
import asyncio
import ipaddress
import signal
import socket
import urllib.parse
import warnings
from typing import Any

import fovjax
from fovjax._runtime.compilation import tune_process
from fovjax.errors import InputError, require_extra


def run(arguments: argparse.Namespace) -> None:
    """Warm up, print the address, and serve until the process is stopped."""
    if not 0 <= arguments.port < 2**16:
        raise InputError(f"A port is a number from 0 to {2**16 - 1}, not {arguments.port}.")
    origins = [urllib.parse.urlsplit(x) for x in arguments.origin]
    if not all(x.scheme and x.hostname and "*" not in x.hostname for x in origins):
        raise InputError("Give each --origin as in https://example.org.")
    require_extra("serve", "fastapi", "uvicorn", "httptools")
    import uvicorn

    from fovjax.streaming import server
    from fovjax.streaming.connections import Connection
    from fovjax.streaming.site import Site

    family = socket.AF_INET6 if ":" in arguments.host else socket.AF_INET
    with socket.socket(family) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        listener.bind((arguments.host, arguments.port))  # A port that is taken is reported at once.
        address, port = listener.getsockname()[:2]
        host = f"[{address}]" if family == socket.AF_INET6 else address
        names = [host, arguments.host, "localhost", *(str(x.hostname) for x in origins)]
        hosts = names if ipaddress.ip_address(address).is_loopback else ["*"]

        predictor = fovjax.load(arguments.model, compass=arguments.compass)
        site = Site(arguments.site, predictor, arguments.fov, arguments.live, arguments.record)
        app = server.application(site, hosts, [f"{x.scheme}://{x.netloc}" for x in origins])
        asyncio.run(site.warm_up())
        tune_process()
        warnings.filterwarnings("ignore", "Dropped samples")  # They are a client's, and usual.
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))

        listener.listen()
        print(f"Serving {', '.join(site.videos)} at http://{host}:{port}/", flush=True)
        options: Any = {"log_level": "warning", "ws": "none", "timeout_graceful_shutdown": 1}
        try:
            uvicorn.Server(uvicorn.Config(app, http=Connection, **options)).run([listener])
        finally:  # After a second Ctrl-C, uvicorn skips the application's own shutdown.
            asyncio.run(site.end_viewings(idle=0))
