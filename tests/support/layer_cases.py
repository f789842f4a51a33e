"""A small kmodel for each V3 layer type and V4 operation, with awkward sizes and values, to run on the real MaixPy."""

import struct

import numpy as np

from k210_host.kmodel.checker import MAX_CPU_LAYERS_IN_A_ROW
from k210_host.kmodel.layout import FeatureMap
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import Model, write_model
from k210_host.vision import rgb565
from support.kmodels import random_convolution, v4_file, v4_range
from support.models import pointwise

ROWS, COLUMNS = 7, 9
PLANE, COUNT = ROWS * COLUMNS, 3 * ROWS * COLUMNS
BYTES, FLOATS, OUT, MORE = 0, 256, 2048, 16384
MAIN_BYTES = 1 << 15
_BIASES = range(-20_000, 25_000, 9_000)
COPY = pointwise(FeatureMap(0, 3, ROWS, COLUMNS), np.eye(3), copy_to=BYTES)


def picture(shape):
    """Noise that comes through the camera's pixel format unchanged."""
    noise = np.random.RandomState(0).randint(0, 256, shape).astype(np.uint8)
    return rgb565.reduce(noise) if shape[0] == 3 else noise


def difference(real, simulated):
    """The largest, as a share of the real output's largest value."""
    finite = np.isfinite(real)
    if real.dtype != simulated.dtype or not np.array_equal(real[~finite], simulated[~finite], equal_nan=True):
        return np.inf
    values = real[finite].astype(float)
    return np.abs(values - simulated[finite]).max(initial=0) / np.abs(values).max(initial=1e-30)


def _floats(count, seed=0):
    return np.random.RandomState(seed).normal(0, 0.3, count).astype("<f4").tobytes()


def _v3(*steps, first=COPY):
    start = (first, layers.Dequantize(BYTES, FLOATS, COUNT, 0.0371, -4.7)) if first is COPY else (first,)
    all_layers = (*start, *steps)
    return write_model(Model(all_layers, tuple(all_layers[-1].writes), MAIN_BYTES))


def _dense(source, target, count, outputs, activation=0):
    return layers.FullyConnected(source, target, count, outputs, activation, _floats(outputs * (count + 1)))


def v3_cases():
    shape = COLUMNS, ROWS, 3
    swap = pointwise(FeatureMap(0, 5, 4, 4), np.eye(5)[::-1], copy_to=OUT)
    cases = {
        "dequantize": _v3(),
        "per-channel dequantize": _v3(layers.ChannelDequantize(BYTES, OUT, 3, PLANE, _floats(6))),
        "quantize": _v3(layers.Quantize(FLOATS, OUT, COUNT, 0.0213, -3.0)),
        "quantize of huge values": _v3(layers.Quantize(FLOATS, OUT, COUNT, 1e-12, 0.0)),
        "requantize": _v3(layers.Requantize(BYTES, OUT, COUNT, bytes(reversed(range(256))))),
        "global average pool": _v3(layers.GlobalAveragePool(FLOATS, OUT, PLANE, 3)),
        "dense": _v3(_dense(FLOATS, OUT, COUNT, 11)),
        "dense of 8n inputs": _v3(_dense(FLOATS, OUT, 184, 11)),
        "dense with ReLU": _v3(_dense(FLOATS, OUT, 16, 11, 1)),
        "dense with ReLU6": _v3(_dense(FLOATS, OUT, COUNT, 11, 2)),
        "softmax": _v3(layers.Softmax(FLOATS, OUT, COUNT)),
        "softmax far below zero": _v3(layers.Dequantize(BYTES, MORE, 9, 0.01, -300), layers.Softmax(MORE, OUT, 9)),
        "softmax between dense": _v3(_dense(FLOATS, OUT, 16, 8), layers.Softmax(OUT, MORE, 8), _dense(MORE, OUT, 8, 3)),
        "logistic": _v3(layers.Logistic(FLOATS, OUT, COUNT)),
        "logistic of huge values": _v3(layers.Dequantize(BYTES, MORE, 99, 9, -999), layers.Logistic(MORE, OUT, 99)),
        "L2 normalise": _v3(layers.L2Normalise(FLOATS, OUT, COUNT)),
        "L2 normalise of zeros": _v3(layers.Dequantize(BYTES, MORE, 9, 1e-9, 0), layers.L2Normalise(MORE, OUT, 9)),
        "flatten": _v3(layers.Flatten(FLOATS, OUT, *shape)),
        "quantised flatten": _v3(layers.QuantisedFlatten(BYTES, OUT, *shape)),
        "add": _v3(layers.Add(FLOATS, FLOATS + 4 * PLANE, OUT, PLANE)),
        "quantised add": _v3(layers.QuantisedAdd(BYTES, 64, OUT, PLANE, -130, 901, 7, -99, 333, 7, 120, 21, 8)),
        "quantised add of two shifts": _v3(
            layers.QuantisedAdd(BYTES, 64, OUT, PLANE, -130, 901, 9, -99, 333, 7, 120, 3, 3)
        ),
        "concat": _v3(layers.Concat(OUT, 2, struct.pack("<4I", FLOATS + 20, 44, FLOATS, 60))),
        "quantised concat": _v3(layers.QuantisedConcat(OUT, 2, struct.pack("<4I", 5, 11, 0, 15))),
        "padding": _v3(layers.AddPadding(3, 0, 5), swap, layers.RemovePadding(OUT, MORE, 5)),
        "a map 64 wide": _v3(
            layers.Dequantize(0, OUT, 3 * 4 * 64 - 1, 1, 0),
            first=pointwise(FeatureMap(0, 3, 4, 64), np.eye(3), copy_to=0),
        ),
        "the last byte of a map 64 wide": _v3(
            layers.Upload(BYTES, 0, 64, 4, 1),
            layers.Requantize(BYTES, OUT, 256, bytes([77]) * 256),
            pointwise(FeatureMap(0, 1, 4, 64), [[0]], add=9, copy_to=OUT),
        ),
    }
    cases["as many CPU layers in a row as pass the check"] = _v3(
        *[layers.Logistic(FLOATS, FLOATS, COUNT)] * (MAX_CPU_LAYERS_IN_A_ROW - 1)
    )
    for name, window in {
        "3x3": (5, 4, 3, 3, 3, 2, 2, 1, 1),
        "2x5": (8, 3, 3, 2, 5, 1, 3, 0, 2),
        "crop": (4, 6, 3, 1, 1, 2, 1, 0, 0),
    }.items():
        cases[f"quantised max pool {name}"] = _v3(layers.QuantisedMaxPool(BYTES, OUT, *shape, *window))
        cases[f"average pool {name}"] = _v3(layers.AveragePool(FLOATS, OUT, *shape, *window))
    cases["quantised max pool as padding"] = _v3(
        layers.QuantisedMaxPool(BYTES, OUT, *shape, 12, 9, 3, 1, 1, 1, 1, 3, 2)
    )
    for width, height in ((18, 14), (39, 23), (4, 5)):
        cases[f"resize to {width}x{height}"] = _v3(layers.Resize(FLOATS, OUT, *shape, width, height))
        cases[f"quantised resize to {width}x{height}"] = _v3(layers.QuantisedResize(BYTES, OUT, *shape, width, height))
    for width in (5, 8, 16, 24, 32, 40, 65):
        grown = layers.QuantisedResize(BYTES, MORE, *shape, width, 4)
        back = pointwise(FeatureMap(0, 3, 4, width), np.eye(3)[::-1], copy_to=OUT)
        cases[f"upload {width} wide"] = _v3(grown, layers.Upload(MORE, 0, width, 4, 3), back)
    for seed in range(40):
        if (layer := random_convolution(seed)).kpu_source.channels in (1, 3) and layer.kpu_target.size < 600:
            cases[f"convolution {seed}"] = _v3(first=layer)
    return cases


def _ints(*values):
    return struct.pack(f"<{len(values)}i", *values)


def _v4(code, kinds, count, fields, others=(), constants=b"", source_count=COUNT):
    """One operation on the picture's bytes or floats. `kinds` has f or b for its input and its output."""
    as_bytes, as_floats = v4_range(BYTES, COUNT, "b"), v4_range(FLOATS, 4 * COUNT)
    source = v4_range(BYTES, source_count, "b") if kinds[0] == "b" else v4_range(FLOATS, 4 * source_count)
    target = v4_range(OUT, count * (4 if kinds[1] == "f" else 1), kinds[1])
    body = target + fields if code == 1 else source + b"".join(others) + target + fields
    nodes = [(COPY, as_bytes), (3, as_bytes + as_floats + struct.pack("<if", 127, 27.3)), (code, body)]
    if kinds[1] == "b":
        # MaixPy reads every V4 output as floats.
        nodes.append((3, target + (target := v4_range(MORE, 4 * count)) + struct.pack("<if", 0, 1)))
    return v4_file(v4_range(0, 0, "b", memory=2), (1, 3, ROWS, COLUMNS), nodes, [target], constants, MAIN_BYTES)


def _v4_upload():
    """The picture's bytes, less the first channel, go back to the KPU."""
    first, second = v4_range(BYTES, COUNT, "b"), v4_range(OUT, 2 * PLANE, "b")
    upload = v4_range(BYTES + PLANE, 2 * PLANE, "b") + v4_range(0, 0, "b", memory=2) + _ints(1, 2, ROWS, COLUMNS)
    swap, floats = pointwise(FeatureMap(0, 2, ROWS, COLUMNS), np.eye(2)[::-1]), v4_range(MORE, 8 * PLANE)
    nodes = [(COPY, first), (0x2001, upload), (swap, second), (3, second + floats + struct.pack("<if", 0, 1))]
    return v4_file(v4_range(0, 0, "b", memory=2), (1, 3, ROWS, COLUMNS), nodes, [floats], b"", MAIN_BYTES)


def v4_cases():
    sides = 1, 3, ROWS, COLUMNS
    shape, limits = _ints(*sides), struct.pack("<2f", -2.5, 6)
    window = _ints(1, 2, 2, 0, 3, 2, 2, 1, 1, 2)  # Gives 4 rows of 9.
    noise = picture((1, 1, 512)).tobytes()
    float_table, byte_table = v4_range(0, 12, memory=0), v4_range(0, 256, "b", memory=0)
    parts = v4_range(FLOATS, 48) + v4_range(FLOATS + 100, 72)
    program = bytes([3, 0x26, 0x23, 5, 0x40, 1, 2, 0, 3, 0x43, 4, 6]) + struct.pack("<f", 3.5) + bytes([0x80, 0xA0])
    cases = {
        "concat": _v4(1, "ff", 30, _ints(8, 3, 2) + parts + _ints(2, 3)),
        "conv2d": _v4(2, "ff", 5 * 36, shape + _ints(1, 5) + window + limits + _floats(5 * 18 + 5)),
        "grouped conv2d": _v4(2, "ff", 6 * 36, shape + _ints(3, 6) + window + limits + _floats(6 * 6 + 6)),
        "dequantize": _v4(3, "bf", COUNT, struct.pack("<if", -3, 0.77)),
        "matmul": _v4(4, "ff", 15, _ints(3, PLANE, 5) + limits + _floats(5, 1), [float_table], _floats(5 * PLANE)),
        "pad": _v4(5, "ff", 4 * 8 * 8, shape + _ints(0, 0, 1, 0, -1, 2, 2, -3, 0) + struct.pack("<f", 0.5)),
        "pad of bytes": _v4(5, "bb", 3 * 8 * 12, shape + _ints(0, 0, 0, 0, 0, 1, 2, 1, 1, 99)),
        "quantize": _v4(6, "fb", COUNT, struct.pack("<if", 100, 40.95)),
        "copy": _v4(9, "ff", COUNT, b""),
        "softmax": _v4(11, "ff", COUNT, struct.pack("<2if", 27, 7, 0.7)),
        "transpose": _v4(12, "ff", COUNT, shape + _ints(0, 2, 3, 1)),
        "transpose of bytes": _v4(12, "bb", COUNT, shape + _ints(3, 0, 2, 1)),
        "strided slice": _v4(13, "ff", 2 * 7 * 3, shape + _ints(0, 1, 6, 1, 1, 3, -1, 9, 1, 1, -1, 3, 0, 0, 0, 0, 0)),
        "quantised conv2d": _v4(
            15, "bb", 5 * 36, shape + _ints(1, 5) + window + _ints(-120, -131, 977, 19, 128, *_BIASES) + noise[:90]
        ),
        "quantised matmul": _v4(
            16, "bb", 15, _ints(3, PLANE, 5, -120, -131, 977, 20, 128, *_BIASES), [byte_table], noise
        ),
        "table lookup": _v4(18, "bb", COUNT, b"", [byte_table], noise),
        "transposed conv2d": _v4(
            19, "ff", 2 * 14 * 9, shape + _ints(1, 2, 14, 9, 1) + window + limits + _floats(2 * 18 + 2)
        ),
        "upload": _v4_upload(),
        "copy of bytes": _v4(9, "bb", COUNT, b""),
        "unary program": _v4(20, "ff", COUNT, program),
    }
    scaling = _ints(-120, 901, 9, -99, 333, 7, 21, 4, 128)
    for code, name in enumerate(("add", "subtract", "multiply", "divide", "min", "max")):
        for kind, other in (("", shape), (", broadcast", _ints(1, 3, 1, 1))):
            fields = _ints(code) + shape + other + shape
            cases[name + kind] = _v4(0, "ff", COUNT, fields + limits, [float_table], _floats(COUNT))
            cases[f"quantised {name}{kind}"] = _v4(17, "bb", COUNT, fields + scaling, [byte_table], noise)
    for code, (name, first) in enumerate((("mean", 0), ("min", 9e9), ("max", -9e9), ("sum", 0.5))):
        start = struct.pack("<f", first)
        cases[f"{name} of maps"] = _v4(7, "ff", 3, _ints(code) + shape + _ints(1, 3, 1, 1) + start)
        cases[f"{name} of channels"] = _v4(7, "ff", PLANE, _ints(code) + shape + _ints(1, 1, ROWS, COLUMNS) + start)
        cases[f"{name} of windows"] = _v4(8, "ff", 3 * 36, _ints(code) + shape + window + start + limits)
    for code, name in enumerate(("abs", "ceil", "cos", "exp", "floor", "log", "negate", "rsqrt", "sin", "square")):
        cases[name] = _v4(14, "ff", 40, _ints(code), source_count=40)
    for name, mode in (("bilinear", (0, 0)), ("aligned bilinear", (0, 1)), ("nearest", (1, 0))):
        cases[f"{name} resize"] = _v4(10, "ff", 3 * 11 * 13, shape + _ints(11, 13, *mode))
        cases[f"{name} resize of bytes"] = _v4(10, "bb", 3 * 11 * 13, shape + _ints(11, 13, *mode))
    return {f"V4 {name}": kmodel for name, kmodel in cases.items()}
