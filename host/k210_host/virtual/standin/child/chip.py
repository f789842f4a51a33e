# ruff: noqa: UP031
"""The modules `KPU`, `machine` and `Maix`, and CanMV's `maix`."""

from array import array

from pictures import Image, kpu_source
from pipe import IS_MICROPYTHON, Namespace, as_bytes, call, exchange, forwarded, ignore, on_bark

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

if IS_MICROPYTHON:
    import uctypes

_PREFIX = "[MAIXPY]kpu: "


class _Fmap(array):
    """A view of a model's output. It is an array only to have the buffer protocol."""

    def __getitem__(self, index: "Any") -> "Any":
        if not isinstance(index, slice):
            return memoryview(self)[index]
        if index.step not in (None, 1):
            raise OSError("only slices with step=1 (aka None) are supported")
        return tuple(memoryview(self)[index.start : index.stop])

    def __len__(self) -> int:
        raise TypeError("object of type 'kpu_fmap' has no len()")

    def __bool__(self) -> bool:
        return True

    def size(self) -> int:
        return self._size  # type: ignore[attr-defined]


class _Task:
    def __init__(self, loaded: list) -> None:
        self._handle, self._layouts = loaded
        self._outputs = {}  # type: dict[int, tuple]

    def _output(self, index: int) -> tuple:
        """An output's fmap, and its memory as bytes."""
        if not 0 <= index < len(self._layouts):
            raise OSError("sipeed_kpu_get_output err")
        if index not in self._outputs:
            typecode, size = self._layouts[index]
            fmap = _Fmap(typecode, bytes(size))
            fmap._size = size  # type: ignore[attr-defined]
            raw = uctypes.bytearray_at(uctypes.addressof(fmap), size) if IS_MICROPYTHON else memoryview(fmap).cast("B")
            self._outputs[index] = fmap, raw
        return self._outputs[index]


class _Box:
    def __init__(self, *fields: "Any") -> None:
        self._fields = fields

    def __repr__(self) -> str:
        return '{"x":%d, "y":%d, "w":%d, "h":%d, "value":%f, "classid":%d, "index":%d, "objnum":%d}' % self._fields

    def rect(self) -> tuple:
        return self._fields[:4]


def _getter(position: int) -> "Any":
    return lambda box: box._fields[position]


for _position, _name in enumerate(["x", "y", "w", "h", "value", "classid", "index", "objnum"]):
    setattr(_Box, _name, _getter(_position))


def _handle(task: _Task) -> int:
    if not isinstance(task, _Task):
        raise TypeError(_PREFIX + "kpu_net type error")
    return task._handle


def _source(source: "Any") -> "Any":
    if not isinstance(source, Image):
        raise ValueError("input not support")
    return kpu_source(source)


def _load(place: "int | str") -> _Task:
    if not isinstance(place, (int, str)):
        raise TypeError(_PREFIX + "only accept int or string")
    return _Task(call("kpu.load", place))


def _forward(task: _Task, source: "Any", out_index: int = 0) -> _Fmap:
    call("kpu.forward", _handle(task), _source(source), out_index, into=task._output(out_index)[1])
    return task._output(out_index)[0]


def _get_output(task: _Task, index: int) -> _Fmap:
    call("kpu.get_output", _handle(task), index, into=task._output(index)[1])
    return task._output(index)[0]


def _run_yolo2(task: _Task, picture: Image) -> "list | None":
    boxes, _ = exchange(["kpu.run_yolo2", [_handle(task), _source(picture)], {}], into=task._output(0)[1])
    return [_Box(*(box + [index, len(boxes)])) for index, box in enumerate(boxes)] or None  # noqa: RUF005


def _on_task(name: str) -> "Any":
    return lambda task, *arguments: call(name, _handle(task), *arguments)


def kpu_names() -> dict:
    names = {name: _on_task("kpu." + name) for name in ("deinit", "set_outputs", "init_yolo2")}
    names.update(load=_load, forward=_forward, get_output=_get_output, run_yolo2=_run_yolo2)
    return names


class _CanMvKpu:
    def load_kmodel(self, path: "int | str", size: int = 0) -> None:
        self._task = _Task(call("kpu.load_kmodel", path, size))

    def run_with_output(self, input: Image, getlist: bool = False) -> "list | None":
        values, memory = self._task._output(0)
        call("kpu.run_with_output", self._task._handle, _source(input), into=memory)
        return list(values[:]) if getlist else None

    def deinit(self) -> bool:
        return hasattr(self, "_task") and call("kpu.deinit", self._task._handle)


class _I2c:
    """Only the power chip of an Amigo, which takes whatever it is sent."""

    I2C0, I2C1, I2C2 = 0, 1, 2

    def __init__(self, number: int, **wiring: "Any") -> None:
        pass

    def writeto_mem(self, address: int, register: int, data: "Any", **sizes: "Any") -> None:
        if address != 0x34:
            raise OSError(5)

    def deinit(self) -> None:
        pass


class _Uart:
    UART1 = 0

    def __init__(self, port: "int | None", *line: "Any", **more: "Any") -> None:
        self._service = "console." if port is None else "pins."
        if line:
            self.init(*line, **more)

    @staticmethod
    def repl_uart() -> "_Uart":
        return _Uart(None)

    def init(self, baudrate: int = 115200, *framing: "Any", read_buf_len: int = 2048, **more: "Any") -> None:
        call(self._service + "configure", baudrate, read_buf_len)

    def any(self) -> int:
        return call(self._service + "any")

    def read(self, count: "int | None" = None) -> "bytes | None":
        return call(self._service + "take", count) or None

    def readinto(self, buffer: "Any") -> "int | None":
        data = call(self._service + "take", len(buffer))
        buffer[: len(data)] = data
        return len(data) or None

    def write(self, data: "Any") -> int:
        return call(self._service + "write", data=as_bytes(data))


class _Watchdog:
    def __init__(self, id: int = 0, timeout: int = 5000, callback: "Any" = ignore) -> None:
        on_bark[0] = lambda: callback(self)
        call("console.start_watchdog", timeout)

    def feed(self) -> None:
        call("console.feed_watchdog")

    def stop(self) -> None:
        call("console.start_watchdog", None)


class _Fpioa:
    UART1_TX, UART1_RX = "UART1_TX", "UART1_RX"

    def set_function(self, pin: int, function: str) -> None:
        call("pins.set_function", pin, function)


class _Gpio:
    IN, OUT, PULL_UP = 0, 3, 2

    def __init__(self, line: str, mode: int, pull: int = 0, value: "int | None" = None) -> None:
        self._line, self._pulled_up = line, pull == self.PULL_UP
        if value is not None:
            self.value(value)

    def value(self, level: "int | None" = None) -> "int | None":
        if level is None:
            return call("pins.level", self._line, self._pulled_up)
        return call("pins.set_level", self._line, level)


for _name in ["GPIOHS%d" % number for number in range(32)]:
    setattr(_Fpioa, _name, _name)
    setattr(_Gpio, _name, _name)


def machine_names() -> dict:
    names = forwarded("system", "reset")
    names.update(UART=_Uart, WDT=_Watchdog, I2C=_I2c, unique_id=lambda: call("system.unique_id"))
    return names


def maix_names() -> dict:
    utils = forwarded("system", "heap_free gc_heap_size")
    utils["flash_read"] = lambda address, length: call("system.flash_read", address, length)
    return {"utils": Namespace(utils), "FPIOA": _Fpioa, "GPIO": _Gpio}


def canmv_names() -> dict:
    return dict(maix_names(), KPU=_CanMvKpu)
