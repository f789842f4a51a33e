"""Random but legal kmodel layers, and the KPU's arithmetic written out the slow and obvious way."""

import struct

import numpy as np
from msgspec.structs import replace

from k210_host.kmodel import layers
from k210_host.kmodel.container import Model, write_model
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layers import Span
from k210_host.kmodel.layout import FeatureMap, Pool, round_up
from k210_host.kmodel.tables import Segment, pack_activation, pack_batch_norm, unpack_activation, unpack_batch_norm
from support.models import pointwise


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


def tiny_v4():
    """Three nodes, from a 3x8x8 picture to five floats."""
    header = struct.pack("<4s9I", b"LDMK", 4, 0, 1, 8, 64, 3, 1, 1, 0)
    ends = struct.pack("<4I4i4I", 2, 1, 0, 192, 1, 3, 8, 8, 1, 0, 0, 20)
    return header + ends + bytes(8) + struct.pack("<6I", 0x2002, 16, 3, 8, 11, 8) + bytes(32)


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
