"""`fovjax serve` serves a folder of tiled videos, with plans and a page that plays them."""

import argparse
import asyncio
import ipaddress
import socket
import urllib.parse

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
    require_extra("serve", "fastapi", "uvicorn")
    import uvicorn

    from fovjax.streaming import server, site

    tune_process()
    predictor = fovjax.load(arguments.model, compass=arguments.compass)
    videos = site.Site(arguments.site, predictor, arguments.fov, arguments.live, arguments.record)
    asyncio.run(videos.warm_up())
    tune_process()  # The compiled programs are exempted from garbage collection too.

    family = socket.AF_INET6 if ":" in arguments.host else socket.AF_INET
    with socket.create_server((arguments.host, arguments.port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        address, port = listener.getsockname()[:2]
        host = f"[{address}]" if family == socket.AF_INET6 else address
        names = [host, arguments.host, "localhost", *(str(x.hostname) for x in origins)]
        hosts = names if ipaddress.ip_address(address).is_loopback else ["*"]
        app = server.application(videos, hosts, [f"{x.scheme}://{x.netloc}" for x in origins])
        print(f"Serving {', '.join(videos.videos)} at http://{host}:{port}/", flush=True)
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])
