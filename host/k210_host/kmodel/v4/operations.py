"""Reading the operations of a kmodel V4. One that reads without error can be simulated safely."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field

from k210_host.base.errors import InputError
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.cursor import Cursor
from k210_host.kmodel.layout import LINE_BYTES, MAIN_RAM_BYTES, FeatureMap, shape_text

CONSTANTS, MAIN, KPU = range(3)
BINARY = ("add", "subtract", "multiply", "divide", "min", "max")
UNARY = ("abs", "ceil", "cos", "exp", "floor", "log", "negate", "rsqrt", "sin", "square")
REDUCTIONS = ("mean", "min", "max", "sum")

_MAX_TAPS = 1 << 14
_MAX_PROGRAM_STEPS = 256
_PROGRAM_STEPS = {
    **{0: ("skip", 0, 0), 1: ("duplicate", 1, 2), 2: ("drop", 1, 0), 3: ("input", 0, 1)},
    **{0x20 + code: (name, 1, 1) for code, name in enumerate(UNARY)},
    **{0x40 + code: (name, 2, 1) for code, name in enumerate(BINARY)},
    **{0x80: ("clamp", 3, 1), 0xA0: ("return", 1, 0)},
}
"""Each step's name, and how many values it takes from the stack and leaves there."""

Sides = tuple[int, ...]


class Tensor(NamedTuple):
    memory: int
    is_bytes: bool
    start: int
    shape: Sides

    @classmethod
    def read(cls, body: Cursor) -> "Tensor":
        """As stored it has a size, and no shape."""
        memory, is_bytes, start, size = body.unpack("4I")
        return cls(memory, bool(is_bytes), start, (size if is_bytes else size // 4,))

    def shaped(self, *shape: int) -> "Tensor":
        return self._replace(shape=shape)

    @property
    def values(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.values * (1 if self.is_bytes else 4)


class Window(NamedTuple):
    """Each pair is for rows, then columns."""

    padding: tuple[Sides, Sides]
    kernel: Sides
    stride: Sides
    dilation: Sides

    @classmethod
    def read(cls, body: Cursor) -> "Window":
        window = cls((body.unpack("2i"), body.unpack("2i")), body.unpack("2i"), body.unpack("2i"), body.unpack("2i"))
        _require(min(*window.kernel, *window.stride, *window.dilation) > 0, "its window is empty")
        _require(math.prod(window.kernel) <= _MAX_TAPS, "its window is too large")
        return window

    @property
    def reach(self) -> Sides:
        return tuple((kernel - 1) * dilation + 1 for kernel, dilation in zip(self.kernel, self.dilation, strict=True))

    def grid(self, source: Tensor) -> Sides:
        padded = [side + sum(pads) for side, pads in zip(source.shape[2:], self.padding, strict=True)]
        _require(math.prod((*source.shape[:2], *padded)) <= MAIN_RAM_BYTES, "its padding is too large")
        return tuple((padded[axis] - self.reach[axis]) // self.stride[axis] + 1 for axis in (0, 1))


class Operation(Struct, frozen=True):
    sources: tuple[Tensor, ...]
    target: Tensor | None
    instructions: float
    """About what MaixPy's runtime spends on it."""
    options: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    body_bytes: int = 0


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise InputError(f"{fault}; the file is damaged")


def _tensors(body: Cursor, kinds: str) -> list[Tensor]:
    """A letter for each: f for floats, b for bytes, or = for the same as the first."""
    tensors = [Tensor.read(body) for _ in kinds]
    wanted = [tensors[0].is_bytes if kind == "=" else kind == "b" for kind in kinds]
    _require([tensor.is_bytes for tensor in tensors] == wanted, "it mixes up bytes and floats")
    return tensors


def _shape(body: Cursor) -> Sides:
    shape = body.unpack("4i")
    _require(min(shape) > 0, f"it has a shape of {shape_text(shape)}")
    return shape


def _choice(body: Cursor, names: tuple[str, ...]) -> str:
    (code,) = body.unpack("I")
    _require(code < len(names), f"it has no variant {code}")
    return str(names[code])


def _array(body: Cursor, dtype: str, *shape: int) -> np.ndarray[Any, Any]:
    _require(min(shape) > 0, f"it has a table of {shape_text(shape)}")
    return np.frombuffer(body.take(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def _each(source: Tensor, target: Tensor, instructions: float, **options: Any) -> Operation:
    return Operation((source,), target.shaped(source.values), instructions * source.values, options)


def _binary(body: Cursor, kinds: str = "fff") -> Operation:
    a, b, target = _tensors(body, kinds)
    variant, a, b = _choice(body, BINARY), a.shaped(*_shape(body)), b.shaped(*_shape(body))
    stated = _shape(body)
    target = target.shaped(*(a.shape if a.shape == b.shape else stated))
    fits = all({x, y} - {1} == {z} - {1} for x, y, z in zip(a.shape, b.shape, target.shape, strict=True))
    _require(fits, "its shapes do not broadcast")
    options = {"scaling": body.records("3i", 3)} if a.is_bytes else {"limits": body.unpack("2f")}
    each = (65 if a.is_bytes else 35) + (0 if a.shape == b.shape else 180)
    return Operation((a, b), target, each * target.values, {"variant": variant, **options})


def _concat(body: Cursor) -> Operation:
    target, (inner_bytes, outer, count) = Tensor.read(body), body.unpack("3I")
    _require(1 <= count <= 256, f"it has {count:,} parts")
    parts, width = [Tensor.read(body) for _ in range(count)], 1 if target.is_bytes else 4
    sources = tuple(
        part._replace(is_bytes=target.is_bytes, shape=(outer, inner_bytes * side // width))
        for part, side in zip(parts, body.unpack(f"{count}i"), strict=True)
    )
    target = target.shaped(sum(source.values for source in sources))
    return Operation(sources, target, 4 * target.size + 40 * outer * count)


def _convolve(body: Cursor, kinds: str = "ff") -> Operation:
    source, target = _tensors(body, kinds)
    source, (groups, channels), window = source.shaped(*_shape(body)), body.unpack("2i"), Window.read(body)
    weight_shape = _weight_shape(source, channels, groups, window)
    if source.is_bytes:
        options = {"offsets": body.unpack("2i"), "scaling": body.unpack("3i"), "bias": _array(body, "<i4", channels)}
        options["weights"] = _array(body, "u1", *weight_shape)
    else:
        options = {"limits": body.unpack("2f"), "weights": _array(body, "<f4", *weight_shape)}
        options["bias"] = _array(body, "<f4", channels)
    target = target.shaped(source.shape[0], channels, *window.grid(source))
    each = 90 + weight_shape[1] * (12 + window.kernel[0] * (16 + 15 * window.kernel[1]))
    return Operation((source,), target, each * target.values, {"window": window, **options})


def _convolve_transposed(body: Cursor) -> Operation:
    source, target = _tensors(body, "ff")
    source, target, (groups,) = source.shaped(*_shape(body)), target.shaped(*_shape(body)), body.unpack("i")
    window, limits, channels = Window.read(body), body.unpack("2f"), target.shape[1]
    weights = _array(body, "<f4", *_weight_shape(source, channels, groups, window))
    spread = [max(side * stride, out + reach) for side, stride, out, reach in zip(
        source.shape[2:], window.stride, target.shape[2:], window.reach, strict=True
    )]  # fmt: skip
    _require(source.shape[0] == target.shape[0], "its batch changes")
    _require(math.prod((*source.shape[:2], *spread)) <= 8 * MAIN_RAM_BYTES, "its stride is too large")
    options = {"window": window, "limits": limits, "weights": weights, "bias": _array(body, "<f4", channels)}
    each = channels // groups * (20 + 18 * math.prod(window.kernel))
    return Operation((source,), target, each * source.values + weights[0].size * target.values, options)


def _weight_shape(source: Tensor, channels: int, groups: int, window: Window) -> Sides:
    _require(groups > 0 and source.shape[1] % groups == channels % groups == 0, f"it has {groups} groups")
    return channels, source.shape[1] // groups, *window.kernel


def _matmul(body: Cursor, kinds: str = "fff") -> Operation:
    (a, b, target), (rows, inner, columns) = _tensors(body, kinds), body.unpack("3i")
    if a.is_bytes:
        options = {"offsets": body.unpack("2i"), "scaling": body.unpack("3i"), "bias": _array(body, "<i4", columns)}
    else:
        options = {"limits": body.unpack("2f"), "bias": _array(body, "<f4", columns)}
    sources = a.shaped(rows, inner), b.shaped(inner, columns)
    return Operation(sources, target.shaped(rows, columns, 1, 1), rows * columns * (25 + 9 * inner), options)


def _dequantize(body: Cursor) -> Operation:
    (source, target), (zero, scale) = _tensors(body, "bf"), body.unpack("if")
    return _each(source, target, 7, zero=zero, scale=scale)


def _quantize(body: Cursor) -> Operation:
    (source, target), (zero, scale) = _tensors(body, "fb"), body.unpack("if")
    return _each(source, target, 10, zero=zero, scale=scale)


def _pad(body: Cursor) -> Operation:
    source, target = _tensors(body, "==")
    source, padding = source.shaped(*_shape(body)), body.records("2i", 4)
    (value,) = body.unpack("4xB3x" if source.is_bytes else "4xf")
    target = target.shaped(*(side + sum(pads) for side, pads in zip(source.shape, padding, strict=True)))
    return Operation((source,), target, 38 * target.values, {"padding": padding, "value": value})


def _reduce(body: Cursor) -> Operation:
    source, target = _tensors(body, "ff")
    variant, source, target = _choice(body, REDUCTIONS), source.shaped(*_shape(body)), target.shaped(*_shape(body))
    _require(all(kept in (1, side) for side, kept in zip(source.shape, target.shape, strict=True)), "it cannot reduce")
    return Operation((source,), target, 115 * source.values, {"variant": variant, "first": body.unpack("f")[0]})


def _reduce_window(body: Cursor) -> Operation:
    source, target = _tensors(body, "ff")
    variant, source, window = _choice(body, REDUCTIONS), source.shaped(*_shape(body)), Window.read(body)
    options = {"variant": variant, "window": window, "first": body.unpack("f")[0], "limits": body.unpack("2f")}
    target = target.shaped(*source.shape[:2], *window.grid(source))
    return Operation((source,), target, (90 + 40 * math.prod(window.kernel)) * target.values, options)


def _copy(body: Cursor) -> Operation:
    """The runtime copies whole words, even of bytes."""
    source, target = _tensors(body, "==")
    kept = source.size // 4 * 4 * source.values // max(1, source.size)
    return _each(source.shaped(kept), target, 4 * source.size / max(1, kept), lost=source.values - kept)


def _resize(body: Cursor) -> Operation:
    source, target = _tensors(body, "==")
    source, (rows, columns, nearest, align_corners) = source.shaped(*_shape(body)), body.unpack("3i?")
    target = target.shaped(*source.shape[:2], rows, columns)
    options = {"nearest": bool(nearest), "align_corners": align_corners}
    return Operation((source,), target, (68 if nearest else 100) * target.values, options)


def _softmax(body: Cursor) -> Operation:
    (source, target), (inner, outer, beta) = _tensors(body, "ff"), body.unpack("2if")
    return _each(source.shaped(outer, inner), target, 180, beta=beta)


def _transpose(body: Cursor) -> Operation:
    source, target = _tensors(body, "==")
    source, order = source.shaped(*_shape(body)), body.unpack("4i")
    _require(sorted(order) == [0, 1, 2, 3], f"its axes are {order}")
    target = target.shaped(*(source.shape[axis] for axis in order))
    return Operation((source,), target, 55 * target.values, {"order": order})


def _slice(body: Cursor) -> Operation:
    source, target = _tensors(body, "==")
    source, (begins, ends, steps) = source.shaped(*_shape(body)), body.records("4i", 3)
    _require(0 not in steps, "it has a stride of 0")
    picks = list(map(range, begins, ends, steps))
    inside = (pick and 0 <= pick[0] < n and 0 <= pick[-1] < n for pick, n in zip(picks, source.shape, strict=True))
    _require(all(inside), "it reaches outside its input")
    target = target.shaped(*map(len, picks))
    return Operation((source,), target, 12 * target.values, {"picks": picks})


def _unary(body: Cursor) -> Operation:
    (source, target), variant = _tensors(body, "ff"), _choice(body, UNARY)
    return _each(source, target, 150 if variant in ("cos", "exp", "log", "sin") else 10, variant=variant)


def _lookup(body: Cursor) -> Operation:
    source, table, target = _tensors(body, "bbb")
    return Operation((source, table.shaped(256)), target.shaped(source.values), 9 * source.values)


def _program(body: Cursor) -> Operation:
    """A stack machine's steps, run on each value. A constant is stored as its number."""
    source, target = _tensors(body, "ff")
    steps: list[str | float] = []
    depth = 0
    while steps[-1:] != ["return"]:
        (code,) = body.take(1)
        _require(len(steps) < _MAX_PROGRAM_STEPS and (code in _PROGRAM_STEPS or 4 <= code <= 6), "its program is wrong")
        step, taken, left = _PROGRAM_STEPS.get(code) or (body.unpack("f")[0] if code == 6 else code - 4.0, 0, 1)
        _require(taken <= depth < 64, "its program's stack is wrong")
        steps.append(step)
        depth += left - taken
    return _each(source, target, 60 * len(steps), steps=steps)


def _upload(body: Cursor) -> Operation:
    source, target = _tensors(body, "bb")
    source = source.shaped(*_shape(body))
    batch, channels, rows, columns = source.shape
    place = FeatureMap(target.start // LINE_BYTES, channels, rows, columns)
    return Operation((source,), None, batch * channels * rows * (40 + columns), {"place": place, "batch": batch})


def _kpu_convolve(body: Cursor) -> Operation:
    copy, (batch,) = Tensor.read(body), body.unpack("i4x")
    _require(batch > 0, "its batch is empty")
    layer = Convolution.read_v4(body)
    target = copy._replace(is_bytes=True, shape=(batch, *layer.kpu_target.shape)) if copy.values else None
    return Operation((), target, 0, {"layer": layer, "batch": batch})


READERS: dict[int, tuple[str, Callable[[Cursor], Operation]]] = {
    0: ("binary", _binary),
    1: ("concat", _concat),
    2: ("conv2d", _convolve),
    3: ("dequantize", _dequantize),
    4: ("matmul", _matmul),
    5: ("pad", _pad),
    6: ("quantize", _quantize),
    7: ("reduce", _reduce),
    8: ("reduce window", _reduce_window),
    9: ("copy", _copy),
    10: ("resize", _resize),
    11: ("softmax", _softmax),
    12: ("transpose", _transpose),
    13: ("strided slice", _slice),
    14: ("unary", _unary),
    15: ("quantised conv2d", lambda body: _convolve(body, "bb")),
    16: ("quantised matmul", lambda body: _matmul(body, "bbb")),
    17: ("quantised binary", lambda body: _binary(body, "bbb")),
    18: ("table lookup", _lookup),
    19: ("transposed conv2d", _convolve_transposed),
    20: ("unary program", _program),
    0x2001: ("upload", _upload),
    0x2002: ("convolution", _kpu_convolve),
}
