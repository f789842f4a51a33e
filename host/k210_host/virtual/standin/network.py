"""A loaded model's arithmetic, with the faults that can be planted around it."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from k210_host.kmodel.summary import Summary
from k210_host.kmodel.versions import Runtime
from k210_host.virtual.options import Options
from k210_host.virtual.standin.region_layer import RegionLayer
from k210_host.vision.preprocess import Pixels, preprocess

if TYPE_CHECKING:
    from k210_host.kmodel.simulator import Simulator

_ANCHORS_ASSUMED = 5


def with_input_faults(pixels: Pixels, faults: dict[str, float]) -> Pixels:
    """The usual ways in which a board's input comes to differ from the PC's."""
    channels, height, width = pixels.shape
    if "crop" in faults:
        picture = Image.fromarray(pixels[0] if channels == 1 else pixels.transpose(1, 2, 0))
        pixels = preprocess(picture, width, height, crop_ratio=faults["crop"], channels=channels)
    if "bgr" in faults:
        pixels = pixels[::-1]
    if "range" in faults:
        pixels = (pixels > 127).astype(np.uint8)
    if "layout" in faults:
        pixels = pixels.transpose(1, 2, 0).reshape(pixels.shape)
    return pixels


class Network:
    def __init__(self, kmodel: bytes, summary: Summary, options: Options, runtime: Runtime) -> None:
        self._runtime = runtime
        self._kmodel = kmodel
        self._summary = summary
        self._options = options
        self._simulator: Simulator | None = None
        self._runs = 0
        # Photos are shown over and over.
        self._simulate = lru_cache(maxsize=64)(self._simulate_afresh)
        self.outputs = self._filled(0)

    def run_on_image(self, pixels: Pixels) -> None:
        self._runs += 1
        period = self._options.faults.get("non-finite")
        if period and self._runs % period == 0:
            self.outputs = self._filled(np.nan if self._summary.float_output else 0)
        else:
            pixels = with_input_faults(pixels, self._options.faults)
            self.outputs = [output.copy() for output in self._simulate(pixels.tobytes(), pixels.shape)]

    def detect(
        self, anchors: list[float], threshold: float, nms: float, shape: tuple[int, int, int]
    ) -> list[list[float]]:
        """Decode the last run's first output, whose shape is channels, rows, columns."""
        faults = self._options.faults
        classes = shape[0] // _ANCHORS_ASSUMED - 5
        if "wrong-classes" in faults:
            classes += -1 if classes > 1 else 1
        _, height, width = self._summary.input_shape or (0, 0, 0)
        layer = RegionLayer(
            [side * faults.get("wrong-anchors", 1) for side in anchors],
            faults.get("wrong-threshold", threshold),
            faults.get("wrong-nms", nms),
            classes,
            shape[1:],
            (width, height),
        )
        return layer.run(self.outputs[0])

    def _simulate_afresh(self, data: bytes, shape: tuple[int, ...]) -> list[NDArray[Any]]:
        from k210_host.kmodel.simulator import Simulator

        self._simulator = self._simulator or Simulator(self._kmodel, self._options.rounding, self._runtime)
        return self._simulator.run(np.frombuffer(data, np.uint8).reshape(shape).copy())

    def _filled(self, value: float) -> list[NDArray[Any]]:
        dtype = np.float32 if self._summary.float_output else np.uint8
        return [np.full(size, value, dtype) for size in self._summary.output_sizes]
