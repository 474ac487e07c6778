"""Layouts against Monte Carlo, with the place of each pixel on the sphere from FFmpeg's `v360`."""

import functools

import av
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import InputError, Layout, Normal, sphere
from fovjax.geometry import projections
from fovjax.geometry.layouts import LayoutView
from fovjax.geometry.tiles import Grid
from tests.arrays import assert_allclose

FOV, WIDTH, HEIGHT = (100.0, 90.0), 1440, 960
FORMATS = {"equirectangular": "e", "cubemap": "c3x2", "eac": "eac"}
LARGE = [[x / 6, y / 4, 1 / 6, 1 / 4] for y in range(4) for x in range(6)]
# These cross faces, touch the poles and the seam, overlap, or are tiny.
UNEVEN = [[0, 0, 1, 0.2], [0.25, 0.3, 0.3, 0.4], [0.9, 0.2, 0.1, 0.8], [0.45, 0.2, 0.025, 0.05]]
UNEVEN += [[0, 0, 1, 1], [0.6, 0.7, 0.05, 0.1], [0.1, 0.55, 0.2, 0.3]]
# Each row is a distribution of the head: the mean and the STD in longitude, and then in latitude.
HEADS = np.array([[35, 2, 10, 2], [-170, 25, -30, 10], [80, 8, 75, 12], [-50, 2, -50, 2]], float)


@functools.cache
def pixels(projection):
    """The direction and the area of each pixel of a picture, as FFmpeg projects it."""
    lon, lat = np.meshgrid(*sphere.bin_centres(HEIGHT, 2 * HEIGHT))
    planes = (sphere.from_lonlat(lon, lat) + 1) * 32767
    frame = av.VideoFrame.from_ndarray(planes.astype(np.uint16), "gbrp16le")
    graph, options = av.filter.Graph(), f"e:{FORMATS[projection]}:w={WIDTH}:h={HEIGHT}"
    source = graph.add_buffer(format=frame.format, width=frame.width, height=HEIGHT, time_base=1)
    graph.link_nodes(source, graph.add("v360", options), graph.add("buffersink")).configure()
    graph.push(frame)
    directions = sphere.unit(graph.pull().to_ndarray() / 32767 - 1)
    sides = [np.gradient(directions, axis=axis) for axis in (0, 1)]
    areas = np.linalg.norm(np.cross(*sides), axis=-1)
    return directions, np.where(areas < 3e-5, areas, 0)  # The faces and the poles have seams.


def part_of(picture, rectangle):
    x, y, width, height = np.rint(np.multiply(rectangle, [WIDTH, HEIGHT] * 2)).astype(int)
    return picture[y : y + height, x : x + width]


def axes_of(rng, head, count):
    lon, lat = (rng.normal(mean, std, count) for mean, std in head.reshape(2, 2))
    return np.stack(sphere.view_axes(sphere.from_lonlat(lon, lat)))


def is_in_view(x, y, z):
    half = np.tan(np.deg2rad(FOV) / 2)
    return (np.abs(y) < half[0] * x) & (np.abs(z) < half[1] * x)


def expected(method):
    lon, lat = (Normal(*jnp.float32(HEADS.T[k : k + 2, :, None])) for k in (0, 2))
    return np.asarray(jax.jit(method)(jnp.ones((len(HEADS), 1)), lon, lat))


def cells(projection, rectangle):
    by_face = map(projections.cells, projections.meshes(projection, rectangle))
    return [np.concatenate(x) for x in zip(*by_face, strict=True)]


@pytest.mark.parametrize("projection", FORMATS)
def test_rectangles_lie_on_the_sphere_where_ffmpeg_puts_them(projection):
    for rectangle in LARGE + UNEVEN[:4]:
        centres, areas = cells(projection, rectangle)
        directions, weights = (part_of(x, rectangle) for x in pixels(projection))
        mean = np.tensordot(weights / weights.sum(), directions)
        assert_allclose(areas @ centres / areas.sum(), mean, atol=0.01)
        assert_allclose(areas.sum(), weights.sum() / (4 * np.pi), rtol=0.03)
    assert_allclose(Layout(LARGE, projection).area.sum(), 1, atol=1e-3)


@pytest.mark.parametrize("projection", FORMATS)
@pytest.mark.parametrize("rectangles", [LARGE, UNEVEN], ids=["large", "uneven"])
def test_shares_in_view_agree_with_monte_carlo(projection, rectangles):
    rng, count, layout = np.random.default_rng(0), 60_000, Layout(rectangles, projection)
    axes, shares = [axes_of(rng, head, count) for head in HEADS], []
    for rectangle in rectangles:
        centres, areas = cells(projection, rectangle)
        points = rng.choice(centres, count, p=areas / areas.sum())
        shares.append([is_in_view(*np.einsum("aij,ij->ai", x, points)).mean() for x in axes])
    assert_allclose(expected(LayoutView(layout, FOV).in_view).T, shares, atol=0.01)


@pytest.mark.parametrize("projection", ["equirectangular", "cubemap"])
def test_chances_of_touching_agree_with_monte_carlo(projection):
    rng, rectangles = np.random.default_rng(0), [UNEVEN[k] for k in (1, 3, 5, 6)]
    found = expected(LayoutView(Layout(rectangles, projection), FOV).touching)
    for head, chances in list(zip(HEADS, found, strict=True))[1:3]:
        axes = axes_of(rng, head, 4000).astype(np.float32)
        for rectangle, chance in zip(rectangles, chances, strict=True):
            tile = part_of(pixels(projection)[0], rectangle).astype(np.float32)
            edges = np.concatenate([tile[0], tile[-1], tile[:, 0], tile[:, -1]])[::3]
            points = np.concatenate([edges, tile[::20, ::20].reshape(-1, 3)])
            assert_allclose(chance, is_in_view(*(axes @ points.T)).any(axis=1).mean(), atol=0.025)


def test_a_layout_of_a_grids_rectangles_answers_as_the_grid_does():
    view, grid = LayoutView(Layout(LARGE), FOV), Grid(4, 6, FOV)
    assert_allclose(view.area, grid.area.ravel(), rtol=1e-4)
    assert_allclose(expected(view.in_view), expected(grid.in_view).reshape(4, -1), atol=0.002)


def test_layouts_of_the_same_rectangles_are_equal():
    assert len({Layout(LARGE), Layout(np.array(LARGE)), Layout(LARGE, "eac")}) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 0, 960, 480]],), "Rectangle 0 .* not in pixels"),
        (([[0, 0, 1, 1], [0.5, 0, 0, 1]],), "Rectangle 1 .* empty"),
        (([[0, np.nan, 1, 1]],), "Rectangle 0"),
        (([[1, 0, 0.0005, 1]],), "Rectangle 0"),
        (([0, 0, 1, 1],), r"rows of x, y, width and height, and not of the shape \[4\]"),
        (([[0, 0, 1, 1]] * 513,), "1 to 512 rows"),
        (([["a"] * 4],), "array of numbers"),
        ((LARGE, "cube"), "nearest is 'cubemap'"),
    ],
)
def test_a_wrong_layout_says_why(arguments, message):
    with pytest.raises(InputError, match=message):
        Layout(*arguments)
