"""The calls behind `KPU`, with MaixPy's limits and its error texts."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from k210_host.base.errors import InputError
from k210_host.base.flash_map import FLASH_BYTES
from k210_host.virtual.events import Halt
from k210_host.virtual.stage import Parts
from k210_host.virtual.standin.console import Console, Raised, Timed
from k210_host.virtual.standin.files import Files
from k210_host.virtual.standin.sensor import Sensor
from k210_host.virtual.standin.system import System

if TYPE_CHECKING:
    from k210_host.kmodel.summary import Summary
    from k210_host.virtual.standin.network import Network
    from k210_host.vision.preprocess import Pixels

_PREFIX = "[MAIXPY]kpu: "
_MAX_MODELS = 5
_MAX_BOXES = 10
_V3_START, _V4_START = b"\x03\0\0\0", b"LDMK\x04\0\0\0"
_ERRORS = {
    2001: "ERR_PARAM: please check param, load address or kmodel file name",
    2002: "ERR_KMODEL_VERSION: only support kmodel V3",
    2003: "ERR_KMODEL_FORMAT: layer_header.body_size <=0",
    2005: "ERR_READ_FILE: read file failed",
    2006: "ERR_NO_MEM: memory not enough",
    2008: "ERR_RUN_MODEL: maybe model dirty",
    2009: "ERR_MODELS_FULL: we only support load 5 models in the same time",
    2013: "ERR_OUTPUTS_SET: need kpu.set_outputs() to set shape",
    2015: "ERR_UNKNOWN",
}


def _refusal(text: str) -> Raised:
    return Raised(ValueError, _PREFIX + text)


@dataclass
class _Task:
    summary: "Summary"
    network: "Network"
    shapes: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    """Channels, rows and columns of each output whose shape is known."""
    yolo: tuple[list[float], float, float] | None = None
    """Anchors, threshold and NMS."""


class Kpu:
    def __init__(self, parts: Parts, console: Console, system: System, files: Files, sensor: Sensor) -> None:
        self._parts = parts
        self._console = console
        self._heap = system.heap
        self._takes_v4 = system.build != "minimum"
        self._is_canmv = system.build == "canmv"
        self._files = files
        self._images, self._camera = sensor.images, sensor.camera
        self._tasks: dict[int, _Task] = {}
        self._loads = 0
        self._memory_overwritten = False

    def load(self, place: int | str) -> list[Any]:
        """Return the task's handle, and each output's type code and size in bytes."""
        kmodel = self._read_file(place) if isinstance(place, str) else self._read_flash(place)
        return self._load(kmodel)

    def load_kmodel(self, place: int | str, size: int) -> Timed[list[Any]]:
        """CanMV's `load`, which reads as many bytes as it is told to and has errors of its own."""
        if isinstance(place, int) and min(place, size) <= 0:
            raise Raised(ValueError, "path error!" if place <= 0 else "size error!")
        kmodel = (
            self._files.locate(place).read_bytes() if isinstance(place, str) else self._parts.flash.read(place, size)
        )
        if len(kmodel) > self._heap.free_bytes:
            raise Raised(MemoryError, "model buffer memory allocation failed")
        try:
            task = self._load(kmodel)
        except Raised as error:
            raise Raised(OSError, "Failed to init model") from error
        yield from self._console.say("model load succeed\r\n")
        return task

    def run_with_output(self, handle: int, source: dict[str, Any]) -> Timed[bytes]:
        """CanMV's `forward`. It checks no size, so a picture of another shape is read as if it had the model's."""
        import numpy as np

        task = yield from self._task(handle)
        if source["handle"] is None:
            raise Raised(OSError, "Image formart error, use pix_to_ai() method to convert for kpu")
        if task.summary.dense_bytes > self._heap.free_bytes:
            # It copies a dense layer's weights to memory that it never checks that it got.
            yield from self._console.dump_core("fault store")
        yield from self._compute(
            task, np.resize(self._images.kpu_buffers[source["handle"]], task.summary.input_shape or 0)
        )
        return task.network.outputs[0].tobytes()

    def _load(self, kmodel: bytes) -> list[Any]:
        from k210_host.kmodel.summary import summarise
        from k210_host.virtual.standin.network import Network

        if "frozen-load" in self._parts.options.faults:
            raise Halt
        try:
            summary = summarise(kmodel)
        except InputError as error:
            raise self._load_error(2003) from error
        if len(self._tasks) == _MAX_MODELS:
            raise self._load_error(2009)
        self._loads += 1
        if not self._heap.take(self._loads, summary.heap_bytes):
            raise self._load_error(2006)
        network = Network(kmodel, summary, self._parts.options, "canmv" if self._is_canmv else "maixpy")
        shapes = {0: summary.output_shape} if summary.version == 3 and summary.output_shape else {}
        self._tasks[self._loads] = _Task(summary, network, shapes)
        return [self._loads, [[output.dtype.char, output.nbytes] for output in network.outputs]]

    def deinit(self, handle: int) -> bool:
        self._tasks.pop(handle, None)
        self._heap.release(handle)
        return True

    def set_outputs(self, handle: int, index: int, width: int, height: int, channels: int) -> Timed[bool]:
        task = yield from self._task(handle)
        if task.summary.version == 3:
            complaint = "ctx error, maybe init err:2002"
        elif not 0 <= index < len(task.network.outputs):
            complaint = f"arg value error:kmodel output idx {index} out of range"
        elif 4 * width * height * channels != task.network.outputs[index].nbytes:
            yield from self._console.say(f"w*h*ch!={task.network.outputs[index].nbytes}\r\n")
            complaint = "arg value error: w,c,ch size not match output size"
        else:
            task.shapes[index] = (channels, height, width)
            return True
        yield from self._console.say(f"{_PREFIX}set_outputs {complaint}\r\n")
        return False

    def forward(self, handle: int, source: dict[str, Any], index: int) -> Timed[bytes]:
        task = yield from self._task(handle)
        yield from self._run(task, source)
        return (yield from self.get_output(handle, index))

    def get_output(self, handle: int, index: int) -> Timed[bytes]:
        task = yield from self._task(handle)
        if not 0 <= index < len(task.network.outputs):
            raise Raised(OSError, "sipeed_kpu_get_output err")
        return task.network.outputs[index].tobytes()

    def init_yolo2(self, handle: int, threshold: float, nms: float, count: int, anchors: list[float]) -> Timed[bool]:
        task = yield from self._task(handle)
        if not 0 <= threshold <= 1:
            raise _refusal("threshold only support 0 to 1")
        if not 0 <= nms <= 1:
            raise _refusal("nms_value only support 0 to 1")
        if count <= 0:
            raise _refusal("anchor_number should > 0")
        if len(anchors) != 2 * count:
            raise Raised(ValueError, f"requested length {2 * count} but object has length {len(anchors)}")
        task.yolo = (anchors, threshold, nms)
        return True

    def run_yolo2(self, handle: int, source: dict[str, Any]) -> Timed[tuple[list[list[float]], bytes]]:
        task = yield from self._task(handle)
        if task.yolo is None or self._memory_overwritten:
            yield from self._console.dump_core("fault load")
        assert task.yolo
        yield from self._run(task, source)
        # The decoder's own arrays are about as large as the output.
        if task.shapes[0][0] < 30 or task.network.outputs[0].nbytes > self._heap.free_bytes:
            raise _refusal("region_layer_init err!\r\n")
        boxes = task.network.detect(*task.yolo, task.shapes[0])
        self._memory_overwritten = len(boxes) > _MAX_BOXES
        return boxes[: len(boxes) % 256], task.network.outputs[0].tobytes()

    def _task(self, handle: int) -> Timed[_Task]:
        if handle not in self._tasks:
            yield from self._console.dump_core("fault load")
        return self._tasks[handle]

    def _run(self, task: _Task, source: dict[str, Any]) -> Timed[None]:
        if task.summary.version == 4 and len(task.shapes) < len(task.network.outputs):
            raise Raised(OSError, _ERRORS[2013])
        yield from self._check_image(task, source["handle"], *source["layout"])
        yield from self._compute(task, self._images.kpu_buffers[source["handle"]])

    def _compute(self, task: _Task, pixels: "Pixels") -> Timed[None]:
        try:
            task.network.run_on_image(pixels)
        except InputError as error:
            raise Raised(OSError, _ERRORS[2008]) from error
        self._camera.note_use()
        yield from self._console.busy(self._parts.options.forward_ms / 1000)

    def _check_image(self, task: _Task, handle: int | None, width: int, height: int, grey: bool) -> Timed[None]:
        if not task.summary.takes_image or not task.summary.input_shape:
            raise _refusal("first layer not conv layer!\r\n")
        channels, model_height, model_width = task.summary.input_shape
        if handle is None:
            complaint = "pix_ai is NULL!"
        elif (width, height) != (model_width, model_height):
            complaint = f"img w={width},h={height}, but model w={model_width},h={model_height}"
        elif channels != (1 if grey else 3):
            complaint = f"{'grayscale' if grey else 'RGB'} img, but model channel={channels}"
        else:
            return
        yield from self._console.say(f"{_PREFIX}{complaint}\r\n")
        raise _refusal("check img format err!\r\n")

    def _read_flash(self, address: int) -> bytes:
        flash = self._parts.flash
        if address <= 0:
            raise _refusal("model_addr must > 0 ")
        if address >= FLASH_BYTES:
            raise self._load_error(2001)
        self._check_version(flash.read(address, len(_V4_START)))
        from k210_host.kmodel.summary import stored_length

        length = stored_length(lambda offset, count: flash.read(address + offset, min(count, FLASH_BYTES)))
        if length is None or length > FLASH_BYTES:
            raise self._load_error(2003)
        return flash.read(address, length)

    def _read_file(self, path: str) -> bytes:
        if not path.endswith(".kmodel"):
            raise _refusal("model format don't match, only supply .kmodel ")
        try:
            kmodel = self._files.locate(path).read_bytes()
        except (OSError, Raised) as error:
            raise self._load_error(2005) from error
        self._check_version(kmodel)
        return kmodel

    def _check_version(self, head: bytes) -> None:
        if self._takes_v4 and head.startswith(b"LDMK"):
            if not head.startswith(_V4_START):
                raise self._load_error(2015)
        elif not head.startswith(_V3_START):
            raise self._load_error(2002)

    def _load_error(self, code: int) -> Raised:
        ending = "/V4 now" if code == 2002 and self._takes_v4 else ""
        return _refusal(f"load error:{code}, {_ERRORS[code]}{ending}")
