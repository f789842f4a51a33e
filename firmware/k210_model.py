"""The KPU: loading the model, and getting scores or boxes from a picture."""

import KPU as kpu
from image import Image
from utime import ticks_diff, ticks_ms

from k210_rule import plausible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RUN_YOLO2_ANCHORS = 5
RUN_YOLO2_MAX_BOXES = 10
_SANITY_VALUES = 16
_LARGEST_SIDE = 0xFFFF


def suits_run_yolo2(settings: dict) -> bool:
    five_anchors = len(settings["anchors"]) == 2 * RUN_YOLO2_ANCHORS
    return settings["decoder"] == "softmax" and five_anchors and not settings.get("heads")


def _some_shape(size: int) -> tuple:
    """Channels, rows and columns that make `size` values, each small enough for set_outputs."""
    rows = 1
    while size % rows or size // rows > _LARGEST_SIDE:
        rows += 1
    return 1, rows, size // rows


class Model:
    """A detector needs `use_run_yolo2`, or a `decoder` from k210_decode before its first `boxes`."""

    def __init__(self, settings: dict, use_run_yolo2: bool = False) -> None:
        self.elapsed_ms = 0
        self.decoder = None  # type: Any
        self._outputs = [index for head in settings.get("heads", ()) for index in head["outputs"]] or [0]
        self._task = kpu.load(settings["address"])
        if settings["kmodel_version"] == 4:
            self._set_outputs(settings)
        if use_run_yolo2:
            anchors = tuple(settings["anchors"])
            kpu.init_yolo2(self._task, settings["threshold"], settings["nms"], RUN_YOLO2_ANCHORS, anchors)

    def _set_outputs(self, settings: dict) -> None:
        """A V4 model does not run until every output has a shape, even one that is never read."""
        shapes = [_some_shape(size) for size in settings.get("output_sizes", ())]
        if not settings.get("heads"):
            shapes[:1] = [settings["output_shape"]]
        for index, (channels, rows, columns) in enumerate(shapes):
            if not kpu.set_outputs(self._task, index, columns, rows, channels):
                self.close()
                raise ValueError("set_outputs refused the bundle's shape for output %d" % index)

    def forward(self, picture: Image) -> "Any":
        """The raw first output, valid until the next run."""
        return self._timed(kpu.forward, picture)

    def outputs(self) -> list:
        """The last run's raw outputs that make up the bundle's tensor, in its order."""
        return [kpu.get_output(self._task, index) for index in self._outputs]

    def boxes(self, picture: Image) -> "list | None":
        """Each box as (class id, score, x, y, w, h), or None where the output is not made of sane numbers."""
        found = self._timed(kpu.forward if self.decoder else kpu.run_yolo2, picture)
        outputs = self.outputs()
        # NaN is under every threshold, so a broken output would pass for an empty scene.
        for output in outputs:
            if not plausible(output[0 : min(_SANITY_VALUES, output.size() // 4)]):
                return None
        if self.decoder:
            return self.decoder.boxes(outputs)
        return [(box.classid(), box.value(), box.x(), box.y(), box.w(), box.h()) for box in found or ()]

    def close(self) -> None:
        kpu.deinit(self._task)

    def _timed(self, run: "Any", picture: Image) -> "Any":
        started = ticks_ms()
        result = run(self._task, picture)
        self.elapsed_ms = ticks_diff(ticks_ms(), started)
        return result
