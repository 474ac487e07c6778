"""Saliency detectors for flat images, applied to optical flow.

A detector takes one frame's flow and returns a map of any size and scale.
"""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from fovjax.errors import InputError
from fovjax.saliency.video import HEIGHT, SEAM, WIDTH, Flow, wrap_sides

Map = Float[np.ndarray, "rows columns"]
Detector = Callable[[Flow], Map]

STILL = 2.0  # Motion much slower than this, in degrees a second, is taken for the codec's noise.


def detect(detector: Detector, flow: Flow) -> Map:
    """Apply a detector to a frame's flow and scale its map to the range from 0 to 1.

    The map fades to zero when the whole frame is still. Scaling alone would give a still frame's
    noise the contrast of a moving object.
    """
    raw = detector(flow)
    fade = np.tanh((np.linalg.norm(_shrunk(flow), axis=-1).max() / STILL) ** 2)
    return fade * (raw - raw.min()) / max(np.ptp(raw), 1e-20)


def spectral_residual(flow: Flow) -> Map:
    """Return a 32 x 64 saliency map, of no fixed scale, that is high where motion stands out.

    It is what is left of the complex image u + iv once the smooth trend of its log spectrum is
    removed (Hou and Zhang, "Saliency Detection: A Spectral Residual Approach", CVPR 2007).
    """
    small = _shrunk(flow)
    image = small[..., 0] + 1j * small[..., 1]
    # The transform wraps around, as longitude does. A mirror image keeps it from joining the poles.
    spectrum = np.fft.fft2(np.concatenate([image, image[::-1]]) - image.mean())
    # Put a floor under the amplitudes, so that frequencies with nothing but noise stay weak.
    log_amplitude = np.log(np.abs(spectrum) + np.abs(spectrum).mean() + 1e-9)
    trend = cv2.blur(np.pad(log_amplitude, 1, mode="wrap"), (3, 3))[1:-1, 1:-1]
    energy = np.abs(np.fft.ifft2(spectrum / np.exp(trend))[: len(image)]) ** 2
    return cv2.GaussianBlur(wrap_sides(energy, 8), (17, 17), sigmaX=2)[:, 8:-8]


def colour_wheel(flow: Flow) -> Float[np.ndarray, "128 256 3"]:
    """Draw the flow as an RGB image with values from 0 to 1.

    Hue shows the direction, with red for rightward. Saturation shows the speed, so still is white.
    """
    speed, angle = cv2.cartToPolar(flow[..., 0], flow[..., 1], angleInDegrees=True)
    hsv = np.stack([angle, speed / max(speed.max(), STILL), np.ones_like(speed)], axis=-1)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


class Network:
    """A detector that runs a pretrained saliency network on the flow's `colour_wheel` image.

    Args:
        path: An ONNX file that takes one RGB image, with its channels first or last.

    Raises:
        InputError: If the file cannot be loaded, or the network takes anything else.
    """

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
        """Return the network's saliency map for one frame's optical flow, at the flow's size.

        Raises:
            InputError: If the network fails, or its output is not one map of finite values.
        """
        image = cv2.resize(wrap_sides(colour_wheel(flow)), self._size)
        batch = (image.transpose(2, 0, 1) if self._channels_first else image)[None]
        inputs = {self._session.get_inputs()[0].name: batch}
        try:
            output = self._session.run(None, inputs)[0].squeeze()
        except Exception as error:
            raise InputError(f"{self._path} failed on a float32 image: {error}") from error
        if output.ndim != 2 or not np.isfinite(output).all():
            raise InputError(
                f"{self._path} must return one map of finite values, but gave {output.shape}."
            )
        return cv2.resize(output.astype(np.float32), (WIDTH + 2 * SEAM, HEIGHT))[:, SEAM:-SEAM]


def _shrunk(flow: Flow) -> Float[np.ndarray, "32 64 2"]:
    return cv2.resize(flow, (64, 32), interpolation=cv2.INTER_AREA)
