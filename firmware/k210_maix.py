"""All that differs between MaixPy and CanMV: the name of their hardware module, and the calls of the KPU."""

import struct
import sys
from array import array

import uctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from image import Image

IS_CANMV = sys.platform == "CanMV"
_maix = __import__("maix" if IS_CANMV else "Maix")
utils, FPIOA, GPIO = _maix.utils, _maix.FPIOA, _maix.GPIO
_MODEL_BUFFER_AT = 24


class MaixPyNetwork:
    """A kmodel in flash. One of version 4 needs `output_shapes`: the channels, rows and columns of every output."""

    def __init__(self, address: int, size: int, output_shapes: "list | tuple" = ()) -> None:
        self._kpu = kpu = __import__("KPU")
        self._task = kpu.load(address)
        for index, (channels, rows, columns) in enumerate(output_shapes):
            if not kpu.set_outputs(self._task, index, columns, rows, channels):
                self.close()
                raise ValueError("set_outputs refused the bundle's shape for output %d" % index)

    def forward(self, picture: "Image") -> "Any":
        """The first output's floats, to index, slice or view as memory. They are valid until the next run."""
        return self._kpu.forward(self._task, picture)

    def output(self, index: int) -> "Any":
        return self._kpu.get_output(self._task, index)

    def init_yolo2(self, threshold: float, nms: float, anchors: tuple) -> None:
        self._kpu.init_yolo2(self._task, threshold, nms, len(anchors) // 2, anchors)

    def run_yolo2(self, picture: "Image") -> list:
        found = self._kpu.run_yolo2(self._task, picture) or ()
        return [(box.classid(), box.value(), box.x(), box.y(), box.w(), box.h()) for box in found]

    def close(self) -> None:
        self._kpu.deinit(self._task)


def _word_at(address: int) -> int:
    return struct.unpack("<Q", uctypes.bytes_at(address, 8))[0]


class CanMvNetwork:
    """CanMV gives only the first output, and only as a list, at 50 bytes of Python's heap for each value.

    So the floats are copied from the model's memory, where the KPU object is laid out as in CanMV's source.
    """

    def __init__(self, address: int, size: int, output_shapes: "list | tuple" = ()) -> None:
        self._place, self._values = (address, size), array("f")
        self._load()

    def _load(self) -> None:
        self._kpu = _maix.KPU()
        self._kpu.load_kmodel(*self._place)
        fields = struct.unpack("<10Q", uctypes.bytes_at(id(self._kpu), 80))
        is_as_expected = (fields[4], fields[2]) == self._place and fields[7] & 0xFFFFFFFF == 1
        self._output_place = fields[8:] if is_as_expected else None

    def forward(self, picture: "Image") -> "Any":
        # Soon after a Ctrl-C, CanMV frees every model.
        if self._output_place and not _word_at(id(self._kpu) + _MODEL_BUFFER_AT):
            self._load()
        if self._output_place:
            self._kpu.run_with_output(picture)
            address, size = map(_word_at, self._output_place)
            if not self._values:
                self._values = array("f", uctypes.bytearray_at(address, size))
            uctypes.bytearray_at(uctypes.addressof(self._values), size)[:] = uctypes.bytearray_at(address, size)
        else:
            self._values = array("f", self._kpu.run_with_output(picture, getlist=True))
        return self._values

    def output(self, index: int) -> "Any":
        return self._values

    def close(self) -> None:
        self._kpu.deinit()


Network = CanMvNetwork if IS_CANMV else MaixPyNetwork  # type: Any
