"""Random but legal kmodel layers, and the KPU's arithmetic written out the slow and obvious way."""

import struct

import numpy as np
from msgspec.structs import replace

from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layer import Span
from k210_host.kmodel.layout import FeatureMap, Pool, round_up
from k210_host.kmodel.registers import WORDS, pack_registers
from k210_host.kmodel.tables import Segment, pack_activation, pack_batch_norm, unpack_activation, unpack_batch_norm
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import Model, write_model
from support.models import colour_strengths, pointwise


def random_convolution(seed):
    rng = np.random.default_rng(seed)
    depthwise, kernel, wide = rng.random() < 0.3, rng.choice([1, 3]), rng.random() < 0.2
    pool = Pool.NONE if depthwise else Pool(rng.integers(10))
    source = FeatureMap(0, int(rng.integers(1, 6)), *(int(side) * pool.stride + 1 for side in rng.integers(4, 12, 2)))
    shape = (source.channels, 1) if depthwise else (rng.integers(1, 6), source.channels)
    top = 1 << (16 if wide else 8)
    weights = rng.integers(0, top, (*shape, kernel, kernel)).astype("<u2" if wide else np.uint8)
    batch_norm = pack_batch_norm(rng.integers(-4000, 4000, shape[0]) * 256 // top, rng.integers(8, 16, shape[0]), 500)
    starts = np.sort(rng.integers(-20000, 20000, rng.integers(1, 16)))
    lowest_slope = rng.choice([0, -8])
    segments = [(start, rng.integers(lowest_slope, 40), rng.integers(3, 11), rng.integers(200)) for start in starts]
    activation = pack_activation([Segment(*map(int, segment)) for segment in segments])
    options = {"depthwise": depthwise, "pool": pool, "input_zero": int(rng.integers(256)), "weight_zero": top // 2}
    layer = Convolution.build(source, 16384, weights, batch_norm, activation, copy_to=0, **options)
    shr_x, shr_w = map(int, rng.integers(0, 6, 2))
    shifted = {
        "shr_x": shr_x,
        "arg_x": (layer.registers["arg_x"] << shr_x) + int(rng.integers(1 << shr_x)),
        "shr_w": shr_w,
        "arg_w": (layer.registers["arg_w"] << shr_w) + int(rng.integers(1 << shr_w)),
    }
    return replace(layer, registers=layer.registers | shifted)


def alone(convolution):
    size = convolution.kpu_target.size
    return Model((convolution,), (Span(0, size),), round_up(size, 8))


def after_picture(*cpu_layers, output):
    """The 2x4x4 picture's bytes are at offset 0 of the main buffer, and an eighth of each, less 16, is at 32."""
    first = pointwise(FeatureMap(0, 2, 4, 4), np.eye(2), copy_to=0)
    return write_model(Model((first, layers.Dequantize(0, 32, 32, 0.125, -16.0), *cpu_layers), (Span(*output),), 1024))


def v4_range(start, size, kind="f", memory=1):
    return struct.pack("<4I", memory, kind == "b", start, size)


def v4_file(source, shape, nodes, outputs, constants=b"", main_bytes=8192):
    """A node is its code and its body, or else a Convolution with the range that it is copied to."""
    constants += bytes(-len(constants) % 8)
    data = struct.pack("<4s9I", b"LDMK", 4, 0, 1, len(constants), main_bytes, len(nodes), 1, len(outputs), 0)
    data += source + struct.pack("<4i", *shape) + b"".join(outputs) + constants
    table, bodies, first = b"", b"", len(data) + 8 * len(nodes)
    for kind, fields in nodes:
        on_kpu = isinstance(kind, Convolution)
        body = _v4_convolution(kind, fields, first + len(bodies)) if on_kpu else fields
        body += bytes(-len(body) % 8)
        table, bodies = table + struct.pack("<2I", 0x2002 if on_kpu else kind, len(body)), bodies + body
    return data + table + bodies


def _v4_convolution(layer, copy, position):
    words, tables = list(WORDS.unpack(pack_registers(layer.registers))), b""
    for word, part in ((4, layer.batch_norm), (7, layer.activation), (5, layer.weights)):
        gap = -(position + 24 + WORDS.size + len(tables)) % 256
        words[word] |= gap << 32
        tables += bytes(gap) + part
    return copy + struct.pack("<2i", 1, 0) + WORDS.pack(*words) + tables


def tiny_v4(size=8, classes=5):
    """As support.models.colour_classifier, with a softmax."""
    colours = colour_strengths(size, pool=Pool.MEAN_4 if size >= 16 else Pool.NONE)
    count = colours.kpu_target.size
    means, logits, scores = v4_range(0, 12), v4_range(16, 4 * classes), v4_range(1024, 4 * classes)
    copy, floats = v4_range(0, count, "b"), v4_range(count + 2048, 4 * count)
    sides = struct.pack("<3i2f", 1, 3, classes, -99, 99) + bytes(4 * classes)
    nodes = [
        (colours, copy),
        (3, copy + floats + struct.pack("<if", 0, 255)),
        (7, floats + means + struct.pack("<9if", 0, 1, *colours.kpu_target.shape, 1, 3, 1, 1, 0)),
        (4, means + v4_range(0, 12 * classes, memory=0) + logits + sides),
        (11, logits + scores + struct.pack("<2if", classes, 1, 1)),
    ]
    weights = (12 * np.eye(3, classes)).astype("<f4").tobytes()
    return v4_file(v4_range(0, 0, "b", memory=2), (1, 3, size, size), nodes, [scores], weights, 5 * count + 2048)


def plain_convolution(layer, x, rounding):
    r, k = layer.registers, layer.kernel
    border = ((0, 0), (k // 2, k // 2), (k // 2, k // 2))
    bordered = np.pad(x.astype(np.int64), border, constant_values=r["pad_value"])
    windows = np.lib.stride_tricks.sliding_window_view(bordered, (k, k), axis=(1, 2)).transpose(1, 2, 0, 3, 4)
    segments, planes = unpack_activation(layer.activation), []
    for channel, (mul, shift, add) in enumerate(unpack_batch_norm(layer.batch_norm).T):
        seen = windows[:, :, channel : channel + 1] if layer.depthwise else windows
        w = layer.weight_array[channel].astype(np.int64)
        total = (seen * w).sum((2, 3, 4)) + (r["arg_x"] * seen.sum((2, 3, 4)) >> r["shr_x"])
        total += (r["arg_w"] * w.sum() >> r["shr_w"]) + r["arg_add"] * len(w)
        values = ((total * mul >> shift) + add).tolist()
        planes.append(
            plain_pool(np.array([[plain_curve(v, segments, rounding) for v in row] for row in values]), layer)
        )
    return np.array(planes)


def plain_curve(value, segments, rounding):
    segment = [s for s in segments if s.x_start < value or (rounding == "R01" and s.x_start == value)][-1]
    scaled = (value - segment.x_start) * segment.y_mul
    whole, rest = divmod(scaled, 1 << segment.shift)
    if 2 * rest > 1 << segment.shift or (2 * rest == 1 << segment.shift and (rounding == "R01" or whole % 2)):
        whole += 1 if scaled >= 0 else -1
    return min(max(whole + segment.y0, 0), 255)


def plain_pool(plane, layer):
    def mean(window):
        return window.sum() // window.size

    def top_left(window):
        return window[0, 0]

    side = (1, 2, 2, 4, 4, 2, 2, 4, 2, 2)[layer.pool]
    reduce = (np.max, np.max, mean, np.max, mean, top_left, lambda w: w[0, 1], top_left, mean, np.max)[layer.pool]
    plane, stride = np.pad(plane, (0, 1), mode="edge"), layer.pool.stride
    _, height, width = layer.kpu_target.shape
    return [[reduce(plane[y * stride :, x * stride :][:side, :side]) for x in range(width)] for y in range(height)]


def colour_heads(decoder="sigmoid", size=(128, 128), classes=3):
    """A detector with heads on 16- and 32-pixel cells, whose boxes and scores are outputs of their own.

    A cell that is more than half filled with red, green or blue gives a box of class 0, 1 or 2. Grey gives none.
    """
    box_channels = 16 if decoder == "dfl" else 4
    scores = np.vstack([np.ones((int(decoder != "dfl"), 3)), np.eye(classes, 3)])
    colours = pointwise(FeatureMap(0, 3, *size[::-1]), 3 * np.eye(3) - 1, shift=1, pool=Pool.MEAN_4)
    cells = pointwise(colours.kpu_target, np.eye(3), pool=Pool.MEAN_4)
    steps, outputs = [colours, cells], []
    for pool in (Pool.NONE, Pool.MEAN_2):
        for weights, add in ((np.eye(box_channels, 3), 126 + np.arange(box_channels) % 3), (8 * scores, 64)):
            start = round_up(outputs[-1].end, 8) if outputs else 0
            head = pointwise(cells.kpu_target, weights, shift=4, add=add, pool=pool, copy_to=start)
            count = head.kpu_target.size
            outputs.append(Span(round_up(start + count, 8), 4 * count))
            steps += [head, layers.Dequantize(start, outputs[-1].start, count, 0.125, -16.0)]
    return write_model(Model(tuple(steps), tuple(outputs), round_up(outputs[-1].end, 8)))


def grey_classifier(size=28):
    """Its three logits are the mean brightness at three gains."""
    first = pointwise(FeatureMap(0, 1, size, size), [[4], [3], [2]], shift=2, copy_to=0)
    count = first.kpu_target.size
    floats = round_up(count, 8)
    pool = layers.GlobalAveragePool(floats, 5 * floats, count // 3, 3)
    steps = first, layers.Dequantize(0, floats, count, 0.05, 0.0), pool
    return write_model(Model(steps, tuple(pool.writes), 5 * floats + 16))
