"""The server's answers, its refusals, and what it keeps to itself."""

import asyncio
import json
import shutil

import jax
import numpy as np
import pytest
from fastapi.testclient import TestClient

import fovjax
from fovjax.streaming import server, viewings
from fovjax.streaming.batching import Batcher
from fovjax.streaming.site import Site
from fovjax.streaming.stream import Wish
from tests.arrays import assert_allclose, assert_array_equal
from tests.serving.common import load
from tests.streaming import clip

pytestmark = pytest.mark.slow

FOV, URL, JSON = (120.0, 90.0), f"/videos/{clip.NAME}", {"Content-Type": "application/json"}


def samples(lon, end=3.0, start=0.0):
    time = np.arange(round(10 * start), round(10 * end) + 1) / 10
    return np.c_[time, lon + 5 * np.sin(time), np.cos(time)].tolist()


PLAN = {"viewer": "me", "samples": samples(70), "segment": 4, "budget": 90_000}


@pytest.fixture
def folder(site, tmp_path):
    """A copy of the site, with an audience that looks left and has the viewer "me" in it."""
    folder = shutil.copytree(site, tmp_path / "site")
    traces = [fovjax.Trace(*np.transpose(samples(-99 + k, 12)), k or "me") for k in range(5)]
    fovjax.Audience(traces).save(folder / clip.NAME / "audience.npz")
    return folder


def served(folder, origins=(), **options):
    site = Site(folder, load("crowd"), FOV, **options)
    return TestClient(server.application(site, ["testserver"], origins)), site.videos[clip.NAME]


def test_a_plan_and_a_forecast_are_those_of_python_with_the_saved_audience(folder):
    client, video = served(folder)
    session = load("crowd").session(fovjax.Audience.load(folder / clip.NAME / "audience.npz"), "me")
    session.add(*np.transpose(PLAN["samples"]))
    forecast, layout = session.predict(), video.stream.layout
    ((untiled, plan),) = video.stream.plans(
        forecast.during(4, 5).tiles(layout), [Wish(4, 90_000.0)]
    )
    answer = client.post(f"{URL}/plan", json=PLAN).json()
    assert (answer["untiled"], answer["levels"]) == (untiled, plan.levels.tolist())
    assert [x["tile"] for x in answer["fetch"]] == [None, *plan.order]
    files = [client.get(f"{URL}/dash/{x['media']}").content for x in answer["fetch"]]
    assert 8 * sum(map(len, files)) == answer["bits"] <= 90_000
    answer = client.post(f"{URL}/forecast", json={x: PLAN[x] for x in ("viewer", "samples")}).json()
    assert_allclose(answer["centers"], forecast.at(forecast.times + 0.5), atol=0.01)
    assert_allclose(answer["tiles"], forecast.tiles(layout), atol=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        {"samples": [], "viewer": None},
        {"samples": [[k / 10, 0, 0] for k in range(40)]},  # The mouse has not been touched.
        {"samples": [[k / 10, np.sin(k), 0.1] for k in range(40)]},  # These are no radians.
        {"samples": [*samples(0), [3.1, None, None]], "viewer": 7},
        {"samples": samples(0, 12), "now": 0, "segment": 0},  # The video loops.
        {"samples": samples(0, 0.5), "segment": 12},
        {"budget": 0, "segment": 4.0},
        {"budget": 1e300, "have": [2] * 12, "have_untiled": 0},
    ],
)
def test_every_state_of_a_player_gets_a_plan(site, change):
    answer = served(site)[0].post(f"{URL}/plan", json=PLAN | change)
    assert answer.status_code == 200, answer.text
    assert len(answer.json()["levels"]) == 12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"segment": 13}, "from 0 to 12"),
        ({"segment": 0}, "cannot answer for 0 to 1 s"),
        ({"segment": 1.5}, "body.segment"),
        ({"budget": -1}, "body.budget"),
        ({"budget": np.nan}, "finite"),
        ({"budget": "9"}, "body.budget"),
        ({"now": -1}, "`now` is seconds"),
        ({"samples": [[1, 2]]}, "body.samples.0"),
        ({"samples": [[np.nan, 2, 3]]}, "finite"),
        ({"samples": [[1e9, 2, 3]]}, "limit of 86400 s"),
        ({"samples": [[k / 10, 0, 500] for k in range(30)]}, "less than or equal to 90"),
        ({"samples": [[1, 2, 3]] * 2001}, "at most 2000"),
        ({"viewer": "x" * 201}, "at most 200"),
        ({"have": [0]}, "12 levels"),
        ({"have": [3] * 12}, "from -1 to 2"),
        ({"have_untiled": 4}, "from -1 to 3"),
        ({"bugdet": 1}, "body.bugdet"),
    ],
)
def test_a_faulty_request_is_refused_with_its_cause(site, change, message):
    answer = served(site)[0].post(f"{URL}/plan", content=json.dumps(PLAN | change), headers=JSON)
    assert answer.status_code == 422
    assert message in answer.json()["detail"]


def test_bodies_that_are_too_large_or_no_json(site):
    client, _ = served(site)
    for body, status in (
        (json.dumps(PLAN).encode("utf-8-sig"), 200),  # As .NET writes it.
        (b" " * 300_000, 413),
        (iter([b" " * 100_000] * 3), 413),
        (b"[" * 100_000, 400),
        (b"\xff\xfe{", 400),
        (b'{"samples": ', 400),
        (rb'{"\ud800": "\ud800"}', 400),
    ):
        assert client.post(f"{URL}/plan", content=body, headers=JSON).status_code == status
    assert "Content-Type" in client.post(f"{URL}/plan", content=json.dumps(PLAN)).text
    assert client.post("/videos/other/plan", json=PLAN).status_code == 404


def test_only_a_streams_own_files_are_served(folder, tmp_path):
    media = folder / clip.NAME / "dash"
    for name in ("notes.csv", "audience.npz", "0/traces.csv"):
        (media / name).write_text("private")
    (tmp_path / "outside").write_text("private")
    (media / "0/50.m4s").symlink_to(tmp_path / "outside")
    (media / "0/51.m4s").symlink_to(media.parent / "audience.npz")
    (folder / "linked").symlink_to(shutil.copytree(media.parent, tmp_path / "elsewhere"))
    client, _ = served(folder)
    assert client.get("/videos").json() == [clip.NAME]
    assert client.get(f"{URL}/dash/manifest.mpd").headers["content-type"] == "application/dash+xml"
    assert client.head(f"{URL}/dash/0/1.m4s").status_code == 200
    names = "notes.csv", "audience.npz", "0/traces.csv", "0/50.m4s", "0/51.m4s", "0/99.m4s", "0", ""
    paths = [f"{URL}/dash/{x}" for x in (*names, "..%2Faudience.npz", str(tmp_path / "outside"))]
    for path in (*paths, f"{URL}/audience.npz", "/page/..%2Fserver.py", "/videos/linked"):
        assert client.get(path).status_code == 404, path


def test_other_hosts_and_pages_are_kept_out_unless_they_are_named(site):
    client, _ = served(site, ["https://mine.test"])
    assert client.get("/videos", headers={"Host": "other.test"}).status_code == 400
    for origin, allowed in (("https://mine.test", True), ("https://other.test", False)):
        headers = client.get("/videos", headers={"Origin": origin}).headers
        assert ("access-control-allow-origin" in headers) == allowed


def test_the_description_has_the_requests_fields(site):
    described = served(site)[0].get("/openapi.json").json()
    assert {"/videos/{name}/plan", "/videos/{name}/forecast"} <= described["paths"].keys()
    fields = described["components"]["schemas"]["PlanRequest"]["properties"]
    assert all(fields[name]["description"] for name in PLAN)


def watch(client, viewer, lon):
    for end in (3, 6, 6, 9):
        request = {"viewer": viewer, "samples": samples(lon, end, max(end - 5, 0))}
        assert client.post(f"{URL}/forecast", json=request).status_code == 200


def centres(client, viewer):
    return client.post(f"{URL}/forecast", json={"viewer": viewer, "samples": samples(0)}).json()


@pytest.mark.parametrize("live", [False, True])
def test_clients_join_the_audience_only_if_that_is_turned_on(folder, live):
    files, (client, video) = sorted(folder.rglob("*")), served(folder, live=live)
    with client:
        before = centres(client, None)
        watch(client, "anna", 120)
        assert (centres(client, None) != before) == live
        assert len(video.audience) == 5 + live
        assert centres(client, "anna") == before
    assert sorted(folder.rglob("*")) == files


def test_recorded_viewings_are_tables_and_join_the_audience_for_good(folder):
    client, video = served(folder, record=True)
    with client:
        watch(client, "=anna", 120)
        watch(client, "../ben", 60)
        client.post(f"{URL}/forecast", json={"viewer": "late", "samples": [[86_000, 0, 0]]})
        assert video.viewings.end_one(idle=0)
        assert not video.viewings.end_one(idle=60)
        assert len(video.audience) == 6
    home = folder / clip.NAME / "viewings"
    assert [x.stat().st_mode & 0o777 for x in home.iterdir()] == [0o600] * 2
    traces = fovjax.read_traces(home)[clip.NAME]
    assert sorted(traces) == ["../ben", "=anna"]
    assert_allclose(traces["=anna"].lon, np.transpose(samples(120, 9))[1])
    assert len(served(folder)[1].audience) == 7


def test_open_viewings_are_bounded(folder, monkeypatch):
    monkeypatch.setattr(viewings, "_MOST_OPEN", 2)
    client, video = served(folder, record=True)
    for viewer in "abcde":
        centres(client, viewer)
    assert len(video.audience) == 5 + 3


def test_a_site_that_is_empty_or_damaged_says_so(folder, tmp_path):
    with pytest.raises(fovjax.InputError, match="has no tiled video"):
        served(tmp_path / "nothing")
    record = folder / clip.NAME / "dash/stream.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"frames": 900}))
    with pytest.raises(fovjax.InputError, match=r"stream\.json is damaged"):
        served(folder)


def test_items_that_arrive_together_share_a_call_and_not_their_faults():
    calls = []

    def inverses(items):
        calls.append(len(items))
        return [1 / x for x in items]

    async def ask(items):
        return await asyncio.gather(*map(Batcher(inverses), items), return_exceptions=True)

    assert_array_equal(asyncio.run(ask(range(1, 101))), 1 / np.arange(1, 101))
    assert calls == [64, 36]
    first, error, last = asyncio.run(ask([1, 0, 2]))
    assert (first, type(error), last) == (1, ZeroDivisionError, 0.5)


def test_after_the_warm_up_no_request_compiles_and_a_batch_answers_as_single_requests_do(folder):
    site = Site(folder, load("crowd"), FOV)
    asyncio.run(site.warm_up())
    changes = [{"samples": samples(30 * k, 1 + k / 7), "segment": 4 + k} for k in range(9)]
    changes[2] = {"now": -1}
    requests = [server.messages.PlanRequest(**PLAN | x) for x in changes]

    async def ask(requests):
        plans = map(site.videos[clip.NAME].plan, requests)
        return await asyncio.gather(*plans, return_exceptions=True)

    with jax.no_tracing():
        together, alone = asyncio.run(ask(requests)), [asyncio.run(ask([x]))[0] for x in requests]
    assert isinstance(together.pop(2), fovjax.InputError)
    assert isinstance(alone.pop(2), fovjax.InputError)
    assert [x.levels for x in together] == [x.levels for x in alone]
