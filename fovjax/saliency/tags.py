"""Reads the tags that say how a video's frames are to be shown.

FFmpeg attaches most of them to a decoded frame as side data, whether they come from the container
or from the codec. It drops a few: a mesh projection, some stereo tags of MP4, and most of the
XML of Google's first spherical video format. Those are looked for in the bytes that FFmpeg reads as
the file's header.
"""

import dataclasses
import io
import re
import struct
from pathlib import Path

import av
from av.sidedata.sidedata import Type

EQUIRECTANGULAR = "equirectangular"
_PART = "a cropped part of an equirectangular picture"

# These two follow the order of FFmpeg's AVSphericalProjection and AVStereo3DType.
_PROJECTIONS = (EQUIRECTANGULAR, "a cube map", _PART, "half a sphere (VR180)", "flat", "fisheye")
_PACKINGS = (
    "mono",
    "left-right",
    "top-bottom",
    "alternating frames",
    "a checkerboard",
    "left-right",  # With quincunx sampling, which makes no difference at a reduced size.
    "alternating rows",
    "alternating columns",
)
_SWAPPED = {"left-right": "right-left", "top-bottom": "bottom-top"}
_MESH = "a mesh, as equi-angular cube maps (EAC) and VR180 are"
_FIXED_POINT = 1 << 16  # FFmpeg stores angles in units of 1 / 65536.

_MP4_STEREO = re.compile(rb"\0\0\0\x0dst3d\0{4}(.)", re.DOTALL)
_MP4_PACKINGS = {1: "top-bottom", 2: "left-right", 3: "a custom layout", 4: "right-left"}
_MP4_PROJECTION = re.compile(rb"\0\0\0\x18prhd.{20}(.{4})", re.DOTALL)  # The box after the pose.
_MP4_PROJECTIONS = {b"cbmp": "a cube map", b"mshp": _MESH, b"ytmp": _MESH}
_MATROSKA_MESH = re.compile(rb"\x76\x70.{1,8}\x76\x71\x81\x03", re.DOTALL)  # ProjectionType 3.
_XML_FIELD = re.compile(rb"<GSpherical:(\w+)>\s*([\w.+ -]*?)\s*</GSpherical:")


@dataclasses.dataclass(frozen=True)
class Tags:
    """A video's metadata on how to show its frames. `stereo` and `projection` are None if untagged.

    Attributes:
        stereo: How the eyes are packed in the stored frame, such as "mono" or "top-bottom".
        projection: `EQUIRECTANGULAR`, or words for another projection.
        pose: The yaw, pitch and roll in degrees by which a player may turn the sphere.
        matrix: The display matrix (a, b, c, d), at any scale. It shows the stored point (x, y) at
            (a x + c y, b x + d y), where y grows downward.
        frame_aspect: The stored frame's width over its height, in pixels.
        pixel_aspect: A pixel's width over its height.
    """

    stereo: str | None
    projection: str | None
    pose: tuple[float, ...]
    matrix: tuple[int, ...]
    frame_aspect: float
    pixel_aspect: float


def read(path: Path, container: av.container.InputContainer, first: av.VideoFrame) -> Tags:
    """Return the tags of a video, given the open file and its first frame."""
    header = b""
    if (kind := container.format.name.partition(",")[0]) in ("mov", "matroska"):
        header, first = _header_and_key_frame(path, kind, first)
    stereo, spherical, display = (
        bytes(data) if (data := first.side_data.get(key)) else None
        for key in (Type.STEREO3D, Type.SPHERICAL, Type.DISPLAYMATRIX)
    )
    xml = {name.decode(): text.decode().lower() for name, text in _XML_FIELD.findall(header)}
    matrix = struct.unpack_from("2i4x2i", display) if display else (1, 0, 0, 1)
    return Tags(
        stereo=_stereo(stereo, header) or xml.get("StereoMode"),
        projection=_projection(spherical, header, xml, first),
        pose=_pose(spherical, xml),
        matrix=matrix,
        frame_aspect=first.width / first.height,
        pixel_aspect=float(container.streams.video[0].sample_aspect_ratio or 1),
    )


class _RecordedFile(io.FileIO):
    """A file that keeps a copy of all bytes that are read from it, in `chunks`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.chunks: list[bytes] = []

    def read(self, size: int | None = -1, /) -> bytes:
        self.chunks.append(super().read(size))
        return self.chunks[-1]


def _header_and_key_frame(
    path: Path, kind: str, first: av.VideoFrame
) -> tuple[bytes, av.VideoFrame]:
    """Return the bytes that FFmpeg reads to open a file, and the first frame that it stores."""
    options = {"probesize": "32", "skip_frame": "all", "ignore_editlist": "1"}
    with (
        _RecordedFile(path) as file,
        av.open(file, "r", kind, options, buffer_size=4096) as container,
    ):
        header = b"".join(file.chunks)
        # H.264 tags only its key frames, and a trimmed file starts to play after the first of them.
        return header, first if first.key_frame else next(container.decode(video=0), first)


def _stereo(side: bytes | None, header: bytes) -> str | None:
    """Return the stereo layout that the header or FFmpeg's side data gives, if either does."""
    # FFmpeg writes Apple's stereo box after this one, and then forgets this one when it reads both.
    if (box := _MP4_STEREO.search(header)) and ord(box[1]) in _MP4_PACKINGS:
        return _MP4_PACKINGS[ord(box[1])]
    if side is None:
        return None
    number, flags = struct.unpack_from("2i", side)
    if number >= len(_PACKINGS):  # Unspecified, as when each eye is a layer of its own.
        return None
    packing = _PACKINGS[number]
    return _SWAPPED.get(packing, packing) if flags & 1 else packing


def _projection(
    side: bytes | None, header: bytes, xml: dict[str, str], frame: av.VideoFrame
) -> str | None:
    if (box := _MP4_PROJECTION.search(header)) and box[1] in _MP4_PROJECTIONS:
        return _MP4_PROJECTIONS[box[1]]
    if _MATROSKA_MESH.search(header):
        return _MESH
    if side is not None and (number := struct.unpack_from("i", side)[0]):
        return _PROJECTIONS[number] if number < len(_PROJECTIONS) else "another projection"
    if "false" in (xml.get("Spherical"), xml.get("Stitched")):
        return "not stitched into a sphere"
    for name, size in (("Width", frame.width), ("Height", frame.height)):
        shown = _number(xml, f"CroppedAreaImage{name}Pixels") or size
        if shown < (_number(xml, f"FullPano{name}Pixels") or size):
            return _PART
    return xml.get("ProjectionType") or (None if side is None else EQUIRECTANGULAR)


def _pose(side: bytes | None, xml: dict[str, str]) -> tuple[float, ...]:
    if side is not None and any(angles := struct.unpack_from("4x3i", side)):
        return tuple(angle / _FIXED_POINT for angle in angles)
    return tuple(
        _number(xml, f"InitialView{axis}Degrees") or _number(xml, f"Pose{axis}Degrees")
        for axis in ("Heading", "Pitch", "Roll")
    )


def _number(xml: dict[str, str], name: str) -> float:
    """Return a field's value, or 0 if it is missing or is not a number."""
    try:
        return float(xml.get(name, 0))
    except ValueError:
        return 0.0
