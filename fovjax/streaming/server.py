"""Serves a `Site` over HTTP: its streams, its plans and forecasts, and the page that plays them."""

import asyncio
import contextlib
import importlib.metadata
import re
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

import pydantic_core
from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from fovjax.errors import InputError
from fovjax.streaming import messages, viewings
from fovjax.streaming.site import Site, Video

_PAGE = Path(__file__).parent / "page"
# Only these files of a stream's folder are ever served.
_PUBLIC = re.compile(r"manifest\.mpd|stream\.json|[0-9]{1,9}/(init\.mp4|[0-9]{1,9}\.m4s)")
_TYPES = {".mpd": "application/dash+xml", ".json": "application/json"}
_SWEEP_SECONDS = 5  # How often the server looks for viewings that have ended.


def application(site: Site, hosts: Sequence[str], origins: Sequence[str] = ()) -> FastAPI:
    """Return the ASGI application of a site.

    Args:
        site: The videos.
        hosts: The names by which clients may call the server, or ["*"] for any. This keeps a
            foreign page from reaching a server on loopback through a name that points there.
        origins: The origins of other pages that may call it.
    """
    refusals: Any = {code: {"model": messages.Refusal} for code in (400, 404, 422)}
    app = FastAPI(
        title="fovjax",
        version=importlib.metadata.version("fovjax"),
        docs_url=None,  # These two pages would load their scripts from the network.
        redoc_url=None,
        responses=refusals,
        lifespan=lambda _: _ending_viewings(site),
        exception_handlers={InputError: _refusal, RequestValidationError: _refusal},
        generate_unique_id_function=lambda route: route.name,
    )

    app.router.route_class = _Route

    def video_of(name: str) -> Video:
        if name not in site.videos:
            raise HTTPException(404, "There is no such video. /videos lists them.")
        return site.videos[name]

    @app.post("/videos/{name}/plan")
    async def plan(name: str, request: messages.PlanRequest) -> messages.Plan:
        """Choose what a viewer should fetch for one segment, within a budget of bits."""
        return await video_of(name).plan(request)

    @app.post("/videos/{name}/forecast")
    async def forecast(name: str, request: messages.ForecastRequest) -> messages.Forecast:
        """Forecast where a viewer will look in each of the coming seconds."""
        return await video_of(name).forecast(request)

    @app.api_route("/videos/{name}/dash/{path:path}", methods=["HEAD"], include_in_schema=False)
    @app.get("/videos/{name}/dash/{path:path}", response_class=FileResponse)
    async def file(name: str, path: str) -> FileResponse:
        """Get `manifest.mpd`, a segment that it names, or the sizes and errors in `stream.json`."""
        found = video_of(name).media / path
        if not (_PUBLIC.fullmatch(path) and found.is_file() and found.resolve() == found):
            raise HTTPException(404, "The stream has no such file.")
        kind = _TYPES.get(found.suffix, "video/mp4")
        return FileResponse(found, media_type=kind, headers={"Cache-Control": "no-cache"})

    @app.get("/videos/{name}")
    async def video(name: str) -> messages.Video:
        """Describe a video and its tiles."""
        return video_of(name).description

    @app.get("/videos")
    async def videos() -> list[str]:
        """List the names of the videos."""
        return list(site.videos)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html")

    app.mount("/page", StaticFiles(directory=_PAGE))
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=messages.MOST_BYTES)
    app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["GET", "POST"])
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    return app


class _Request(Request):
    async def json(self) -> Any:
        try:
            return pydantic_core.from_json((await self.body()).decode("utf-8-sig"))
        except ValueError as error:
            raise HTTPException(400, f"The body is not JSON: {error}.") from None


class _Route(APIRoute):
    """Reads a request's samples with Pydantic's parser, in a third of the time of Python's."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        handler = super().get_route_handler()

        async def handle(request: Request) -> Any:
            return await handler(_Request(request.scope, request.receive))

        return handle


async def _refusal(_: Request, error: Any) -> JSONResponse:
    """Answer a faulty request with one sentence, which never repeats the request's content."""
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))[:100]
        hint = " Send JSON with the Content-Type application/json." * (place == "body")
        error = f"{place}: {fault['msg']}.{hint}"
    return JSONResponse({"detail": str(error)}, 422)


@contextlib.asynccontextmanager
async def _ending_viewings(site: Site) -> AsyncIterator[None]:
    """End the idle viewings while the server runs, and all the others when it stops."""

    async def sweep() -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await site.end_viewings(viewings.IDLE_SECONDS)

    sweeping = asyncio.create_task(sweep())
    yield
    sweeping.cancel()
    await site.end_viewings(0)
