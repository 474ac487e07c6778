"""A generated clip with sound. No two frames are alike, so a tile out of step would show."""

import av
import cv2
import numpy as np

NAME, RATE, FRAMES, WIDTH = "a <b> é", 10, 125, 384
BEEP = 1.5  # The video time at which the sound begins.


def picture(frame):
    """Its brightness tells a frame from its neighbours, even where its detail is lost."""
    noise = np.random.default_rng(frame + 1).integers(45, 125, (24, 48, 1))
    coarse = noise + np.array([[[20, 0, -20]]]) + 40 * (frame % 3)
    return cv2.resize(coarse.astype(np.uint8), (WIDTH, WIDTH // 2), interpolation=cv2.INTER_CUBIC)


def write(path):
    """The picture begins 1 s into the file's clock, and the sound later still."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", RATE, {"qp": "0", "preset": "ultrafast"})
        video.width, video.height = WIDTH, WIDTH // 2
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        for index in range(FRAMES):
            frame = av.VideoFrame.from_ndarray(picture(index), "rgb24")
            frame = frame.reformat(
                format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            frame.pts = RATE + index
            container.mux(video.encode(frame))
            if index >= BEEP * RATE:
                wave = 9000 * np.sin(np.arange(800) * np.pi / 10)
                beep = av.AudioFrame.from_ndarray(wave.astype(np.int16)[None], "s16", "mono")
                beep.sample_rate, beep.pts = 8000, 800 * (RATE + index)
                container.mux(sound.encode(beep))
        container.mux(video.encode())
    return path


def psnr(a, b):
    return 10 * np.log10(255**2 / np.mean((a.astype(float) - b) ** 2))
