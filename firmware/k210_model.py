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


def suits_run_yolo2(settings: dict) -> bool:
    return settings["decoder"] == "softmax" and len(settings["anchors"]) == 2 * RUN_YOLO2_ANCHORS


def _own_decoder(settings: dict) -> "Any":
    from k210_decode import Decoder

    return Decoder(settings)


class Model:
    def __init__(self, settings: dict, use_run_yolo2: bool = False) -> None:
        self.elapsed_ms = 0
        self._task = kpu.load(settings["address"])
        self._decoder = None
        if settings["kmodel_version"] == 4:
            channels, rows, columns = settings["output_shape"]
            if not kpu.set_outputs(self._task, 0, columns, rows, channels):
                self.close()
                raise ValueError("set_outputs refused the bundle's output shape")
        if use_run_yolo2:
            anchors = tuple(settings["anchors"])
            kpu.init_yolo2(self._task, settings["threshold"], settings["nms"], RUN_YOLO2_ANCHORS, anchors)
        elif settings["task"] == "detector":
            self._decoder = _own_decoder(settings)

    def forward(self, picture: Image) -> "Any":
        """The raw output, valid until the next run."""
        return self._timed(kpu.forward, picture)

    def boxes(self, picture: Image) -> "list | None":
        """Each box as (class id, score, x, y, w, h), or None where the output is not made of sane numbers."""
        if self._decoder:
            output = self.forward(picture)
            return self._decoder.boxes([output]) if _sane(output) else None
        found = self._timed(kpu.run_yolo2, picture) or ()
        # NaN is under every threshold, so a broken output would pass for an empty scene.
        if not _sane(kpu.get_output(self._task, 0)):
            return None
        return [(box.classid(), box.value(), box.x(), box.y(), box.w(), box.h()) for box in found]

    def close(self) -> None:
        kpu.deinit(self._task)

    def _timed(self, run: "Any", picture: Image) -> "Any":
        started = ticks_ms()
        result = run(self._task, picture)
        self.elapsed_ms = ticks_diff(ticks_ms(), started)
        return result


def _sane(output: "Any") -> bool:
    return plausible(output[0:_SANITY_VALUES])
