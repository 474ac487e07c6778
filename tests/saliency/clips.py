"""Writes tiny videos with the tags that cameras and metadata injectors give them."""

import struct

import av
import cv2
import numpy as np

LOSSLESS = {"qp": "0", "preset": "ultrafast", "threads": "1"}


def scene(seed):
    """A smooth random picture of 128 by 64, with no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (16, 32), np.uint8)
    return cv2.resize(coarse, (128, 64), interpolation=cv2.INTER_CUBIC)


def encode(path, pictures, stamps=None, x264="", metadata=None, muxer=None):
    """Write H.264 at 25 fps. `stamps` are the frames' times in 25ths of a second."""
    with av.open(str(path), "w", options=muxer) as container:
        stream = container.add_stream("libx264", 25, LOSSLESS | {"x264-params": x264})
        stream.height, stream.width = pictures[0].shape
        stream.metadata.update(metadata or {})
        for stamp, picture in zip(stamps or range(len(pictures)), pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "gray")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux(path, suffix):
    """Copy a video into another container, to which FFmpeg translates its tags."""
    with av.open(str(path)) as source, av.open(str(path.with_suffix(suffix)), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return path.with_suffix(suffix)


def box(name, *parts):
    return struct.pack(">I", 8 + sum(map(len, parts))) + name + b"".join(parts)


def st3d(mode):
    return box(b"st3d", bytes([0, 0, 0, 0, mode]))


def sv3d(kind=b"equi", pose=(0, 0, 0), bounds=(0, 0, 0, 0)):
    header = box(b"prhd", struct.pack(">4x3i", *(angle << 16 for angle in pose)))
    projection = box(kind, struct.pack(">4x4I", *bounds))
    return box(b"sv3d", box(b"svhd", bytes(4), b"test\0"), box(b"proj", header, projection))


def xml(**fields):
    """The XML of Google's first spherical video format."""
    required = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "test"}
    fields = required | {"ProjectionType": "equirectangular"} | fields
    body = "".join(f"<GSpherical:{k}>\n {v}\n</GSpherical:{k}>" for k, v in fields.items())
    return f"<rdf:SphericalVideo>{body}</rdf:SphericalVideo>"


def uuid(**fields):
    return box(b"uuid", bytes.fromhex("ffcc8263f8554a938814587a02521fdd"), xml(**fields).encode())


def inject(path, boxes=b"", matrix=None):
    """Add boxes and a display matrix to an MP4 from `encode`, whose header is at its end."""
    data = bytearray(path.read_bytes())
    parents = [b"moov", b"trak"]
    if boxes[4:8] != b"uuid":
        parents += [b"mdia", b"minf", b"stbl", b"stsd", b"avc1"]
    for name in parents:
        start = data.rindex(name) - 4
        (size,) = struct.unpack_from(">I", data, start)
        struct.pack_into(">I", data, start, size + len(boxes))
    data[start + size : start + size] = boxes
    if matrix:
        a, b, c, d = (round(x * 65536) for x in matrix)
        struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(data)
    return path
