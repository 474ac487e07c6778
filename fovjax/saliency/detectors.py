"""2D saliency models, applied to a flow image. Each returns a map of any size and scale."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from fovjax.errors import InputError
from fovjax.saliency.video import HEIGHT, SEAM, WIDTH, Flow, around

Map = Float[np.ndarray, "rows columns"]
Detector = Callable[[Flow], Map]

STILL = 2.0  # Degrees a second. Motion much below this is taken for the codec's noise.


def detect(detector: Detector, flow: Flow) -> Map:
    """A detector's map from 0 to 1, faded out where the whole frame is still."""
    raw = detector(flow)
    # Scaling alone would give a still frame's noise the contrast of a moving object.
    fade = np.tanh((np.linalg.norm(_shrunk(flow), axis=-1).max() / STILL) ** 2)
    return fade * (raw - raw.min()) / max(np.ptp(raw), 1e-20)


def spectral_residual(flow: Flow) -> Map:
    """What is left of an image once the smooth trend of its log spectrum is removed.

    Hou and Zhang, "Saliency Detection: A Spectral Residual Approach", CVPR 2007, here on the
    complex image u + iv. The Fourier transform wraps around, as longitude does.
    """
    small = _shrunk(flow)
    image = small[..., 0] + 1j * small[..., 1]
    # Mirrored, or the transform would join the two poles.
    spectrum = np.fft.fft2(np.concatenate([image, image[::-1]]) - image.mean())
    # A floor under the amplitudes, so that frequencies with nothing but noise stay weak.
    log_amplitude = np.log(np.abs(spectrum) + np.abs(spectrum).mean() + 1e-9)
    trend = cv2.blur(np.pad(log_amplitude, 1, mode="wrap"), (3, 3))[1:-1, 1:-1]
    energy = np.abs(np.fft.ifft2(spectrum / np.exp(trend))[: len(image)]) ** 2
    return cv2.GaussianBlur(around(energy, 8), (17, 17), sigmaX=2)[:, 8:-8]


def colour_wheel(flow: Flow) -> Float[np.ndarray, "128 256 3"]:
    """RGB from 0 to 1. Hue is direction (red is rightward), and still is white."""
    speed, angle = cv2.cartToPolar(flow[..., 0], flow[..., 1], angleInDegrees=True)
    hsv = np.stack([angle, speed / max(speed.max(), STILL), np.ones_like(speed)], axis=-1)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


class Network:
    """A pretrained saliency network in an ONNX file, shown the colour-wheel image."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        self._path = path
        onnxruntime.set_default_logger_severity(4)  # Its errors are raised as well as logged.
        try:
            self._session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise InputError(f"{path} cannot be loaded as an ONNX model: {error}") from error
        shapes = [node.shape for node in self._session.get_inputs()]
        if len(shapes) != 1 or len(shapes[0]) != 4 or 3 not in (shapes[0][1], shapes[0][3]):
            raise InputError(
                f"{path} must take one image, [1, 3, height, width] or [1, height, width, 3], "
                f"but takes {shapes}."
            )
        self._channels_first = shapes[0][1] == 3
        height, width = shapes[0][2:] if self._channels_first else shapes[0][1:3]
        fixed = isinstance(height, int) and isinstance(width, int)
        self._size = (width, height) if fixed else (WIDTH + 2 * SEAM, HEIGHT)

    def __call__(self, flow: Flow) -> Map:
        """The network's first output."""
        image = cv2.resize(around(colour_wheel(flow)), self._size)
        batch = (image.transpose(2, 0, 1) if self._channels_first else image)[None]
        try:
            output = self._session.run(None, {self._session.get_inputs()[0].name: batch})[
                0
            ].squeeze()
        except Exception as error:
            raise InputError(f"{self._path} failed on a float32 image: {error}") from error
        if output.ndim != 2 or not np.isfinite(output).all():
            raise InputError(
                f"{self._path} must return one map of finite values, but gave {output.shape}."
            )
        return cv2.resize(output.astype(np.float32), (WIDTH + 2 * SEAM, HEIGHT))[:, SEAM:-SEAM]


def _shrunk(flow: Flow) -> Float[np.ndarray, "32 64 2"]:
    return cv2.resize(flow, (64, 32), interpolation=cv2.INTER_AREA)
