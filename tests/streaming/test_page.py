"""The page in a real browser, against a server that runs from the built wheel."""

import base64
import http.client
import os
import shutil
import subprocess
import sys
import urllib.parse
import zipfile

import av
import cv2
import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder
from playwright.sync_api import sync_playwright

from tests import docs
from tests.arrays import assert_allclose
from tests.streaming import clip

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: apt install chromium"),
]

WIDTH, HEIGHT = 640, 400
OPEN = "async () => { Object.assign(window, await (await import('./page/main.js')).opened); }"
# The frame on the picture is due, and has every file of a plan for about the present direction.
SETTLED = """() => {
  const segment = player.segments.get(player.index);
  return player.shown === player.frame && segment?.plannedFor.length && !segment.hasNews
    && Math.abs(segment.plannedFor[0] - view.lon) <= 20;
}"""
# This keeps each picture that is drawn, with its frame and its number of parts.
RECORD = """() => {
  const tick = player.tick.bind(player);
  window.pictures = [];
  player.tick = () => {
    const parts = player.segments.get(player.index)?.parts.size, isDrawn = tick();
    if (isDrawn) pictures.push([player.shown, parts, player.picture.toDataURL()]);
    return isDrawn;
  };
}"""


@pytest.fixture(scope="module")
def address(site, tmp_path_factory):
    home = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(docs.ROOT)).build(directory=str(home), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(home)
    main = "import fovjax.cli as x; print(x.__file__); x.main()"
    command = [sys.executable, "-c", main, "serve", site, "--port=0", "--fov=90x90"]
    options = {"env": os.environ | {"PYTHONPATH": str(home)}, "cwd": home, "encoding": "utf-8"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            assert process.stdout.readline().startswith(str(home))
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader"]  # WebGL then needs no GPU.
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def page(browser, address):
    page, faults = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}, has_touch=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda x: x.url.startswith((address, "blob:")) or faults.append(x.url))
    page.goto(address)
    page.evaluate(OPEN)
    yield page
    page.close()
    assert not faults


def wait(page, condition):
    for _ in range(600):
        if page.evaluate(condition):
            return
        page.wait_for_timeout(50)
    pytest.fail(f"The page never reached {condition}: {page.evaluate('player.problem')}")


def decoded(png):
    return cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


def viewport(frame, lon, lat):
    """What FFmpeg's v360 makes of the source."""
    tall = 2 * np.rad2deg(np.arctan(HEIGHT / WIDTH))
    options = f"e:flat:h_fov=90:v_fov={tall}:yaw={lon}:pitch={lat}:w={WIDTH}:h={HEIGHT}"
    large = cv2.resize(clip.picture(frame), None, fx=4, fy=4)
    graph = av.filter.Graph()
    source = graph.add_buffer(format="rgb24", width=large.shape[1], height=len(large), time_base=1)
    graph.link_nodes(source, graph.add("v360", options), graph.add("buffersink")).configure()
    graph.push(av.VideoFrame.from_ndarray(large, "rgb24"))
    return graph.pull().to_ndarray(format="rgb24")


def assert_in_step(page):
    """Every part of every recorded picture is nearer to its own frame than to a neighbour."""
    pictures = page.evaluate("pictures")
    for frame, _, url in pictures:
        picture = decoded(base64.b64decode(url.partition(",")[2])).astype(float)
        errors = [
            ((picture - clip.picture(frame + k)) ** 2).reshape(4, 48, 8, 48, 3) for k in (0, -1, 1)
        ]
        errors = np.mean(errors, axis=(2, 4, 5))
        assert (errors.argmin(axis=0) == 0).all()
        assert errors[0].max() < 40**2  # A hole would be over 80 from the picture.
    return pictures


def test_it_plays_turns_pauses_and_seeks(page, address):
    assert address.startswith("http://127.0.0.1:")
    assert page.inner_text("#video") == clip.NAME
    page.evaluate(RECORD)
    wait(page, "player.time > 2.5")
    assert max(parts for _, parts, _ in assert_in_step(page)) > 2
    page.click("#play")
    page.click("#details")
    for time, key, presses, best in ((9.25, "ArrowLeft", 9, 2), (3.55, "ArrowRight", 18, 4)):
        for press in [key] * presses + ["ArrowUp"]:
            page.keyboard.press(press)
        page.fill("#seek", str(time))
        page.locator("#seek").blur()
        wait(page, SETTLED)
        levels = page.evaluate("player.segments.get(player.index).plan.levels")
        assert levels[best] == max(levels) > levels[(best + 1) % 5 + 1]
        assert page.evaluate("player.time") == time
        shot = decoded(page.screenshot())[: HEIGHT - 110]
        lon, lat, frame = *page.evaluate("[view.lon, view.lat]"), int(time * clip.RATE)
        assert abs(lon) == 72
        own, *others = (
            clip.psnr(shot, viewport(frame + later, lon + right, lat + up)[: len(shot)])
            for later, right, up in (
                (0, 0, 0),
                (1, 0, 0),
                (0, 1, 0),
                (0, -1, 0),
                (0, 0, 1),
                (0, 0, -1),
            )
        )
        assert own > max(30, *others)
    page.click("#play")
    wait(page, "player.time > 4.5")
    assert_in_step(page)


def test_a_drag_and_a_swipe_turn_the_view_and_the_tiles_follow_in_a_pause(page):
    page.keyboard.press(" ")
    page.click("#details")
    page.mouse.move(500, 150)
    page.mouse.down()
    page.mouse.move(100, 150, steps=4)
    page.mouse.up()
    dragged = page.evaluate("view.lon")
    assert 60 < dragged < 80
    touch = page.context.new_cdp_session(page)
    for kind, places in (("Start", [500]), ("Move", [300]), ("Move", [100]), ("End", [])):
        points = [{"x": x, "y": 150} for x in places]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    wait(page, f"Math.abs(view.lon - {2 * dragged}) < 1")
    wait(page, SETTLED)
    plan = page.evaluate("player.segments.get(player.index).plan")
    assert np.argmax(plan["in_view"]) in (5, 10)
    assert plan["levels"][np.argmax(plan["in_view"])] == 2 or plan["untiled"] == 3


def test_a_slow_or_lost_network_lowers_the_quality_and_leaves_no_hole(page):
    network = page.context.new_cdp_session(page)

    def limit(rate, offline=False):
        rates = {"downloadThroughput": rate / 8, "uploadThroughput": -1, "latency": 40}
        network.send("Network.emulateNetworkConditions", {"offline": offline, **rates})

    network.send("Network.enable")
    page.click("#details")
    wait(page, "player.time > 0")
    fast = page.evaluate("player.segments.get(player.index).plan.psnr")
    page.evaluate(RECORD)
    limit(80_000)
    wait(page, "player.time > 5.1")
    assert page.evaluate("player.segments.get(player.index).plan.psnr") < fast - 3
    limit(80_000, offline=True)
    wait(page, "player.isWaiting && player.problem")
    limit(1e8)
    wait(page, "player.time > 9 && !player.problem")
    assert len(assert_in_step(page)) > 20


def test_the_smallest_picture_stands_in_for_a_tile_that_does_not_come(page):
    plan = {"levels": [0] * 12, "untiled": -1, "untiled_bits": 0, "in_view": [1] * 12}

    def tiles_alone(route):
        number = route.request.post_data_json["segment"] + 1
        paths = [{"init": f"{k}/init.mp4", "media": f"{k}/{number}.m4s"} for k in range(4, 40, 3)]
        files = [{"tile": tile, "level": 0} | x for tile, x in enumerate(paths)]
        route.fulfill(json=plan | {"fetch": files})

    page.route("**/plan", tiles_alone)
    page.route("**/dash/13/8.m4s", lambda route: route.abort())
    page.fill("#seek", "6")
    page.evaluate(RECORD)
    wait(page, "player.index === 6 && player.time > 6 && !player.segments.get(6).parts.has(null)")
    wait(page, "player.index === 7 && player.segments.get(7).parts.get(null)?.level === 0")
    wait(page, "player.time > 8")
    assert_in_step(page)


def test_a_lost_graphics_context_is_restored(page):
    page.click("#details")
    page.click("#play")
    wait(page, SETTLED)
    before = decoded(page.screenshot())[:300]
    page.evaluate("""() => new Promise((resolve) => {
      const loss = view.canvas.getContext("webgl2").getExtension("WEBGL_lose_context");
      const restore = () => setTimeout(() => loss.restoreContext());
      view.canvas.addEventListener("webglcontextlost", restore);
      view.canvas.addEventListener("webglcontextrestored", () => requestAnimationFrame(resolve));
      loss.loseContext();
    })""")
    assert_allclose(decoded(page.screenshot())[:300], before, atol=1)


def test_endless_headers_are_refused_and_long_requests_are_not(address):
    connection = http.client.HTTPConnection(address.split("/")[2])
    body = b'{"samples": []' + b" " * 200_000 + b"}"
    for size, status in ((60_000, 200), (60_000, 200), (70_000, 400)):
        headers = {"Content-Type": "application/json", "X-Long": "x" * size}
        path = urllib.parse.quote(f"/videos/{clip.NAME}/forecast")
        connection.request("POST", path, body if status == 200 else None, headers)
        with connection.getresponse() as response:
            assert (response.status, len(response.read()) > 0) == (status, True)


def test_the_sound_and_the_overlay_follow_the_clock_and_the_end_starts_over(page):
    page.click("#sound")
    page.fill("#seek", "8")
    wait(
        page, "sound.audio.currentTime > 9 && Math.abs(sound.audio.currentTime - player.time) < .2"
    )
    assert page.evaluate("sound.audio.buffered.length && !sound.audio.error")
    assert "Mbit fetched" in page.inner_text("#spent")
    wait(page, f"player.isPaused && player.shown === {clip.FRAMES - 1} && sound.audio.paused")
    page.click("#play")
    wait(page, "player.time > 0.2 && player.time < 5")
