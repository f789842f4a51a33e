"""Convolutions and pools, in terms of the KPU's stride-1 convolution and its pool types."""

import numpy as np

from k210_host.kmodel.layout import Pool, Shape, shape_text
from k210_tools.compile import ops
from k210_tools.compile.ops import Floats, Op
from k210_tools.compile.probe import Node

Pads = tuple[int, ...]
"""Top, left, bottom, right."""
NO_PADS: Pads = (0, 0, 0, 0)

_PICK_OF_STRIDE = {1: Pool.NONE, 2: Pool.TOP_LEFT_2, 4: Pool.TOP_LEFT_4}
KPU_POOLS = {
    ("MaxPool", 2, 2): Pool.MAX_2,
    ("MaxPool", 4, 4): Pool.MAX_4,
    ("MaxPool", 2, 1): Pool.MAX_2_STRIDE_1,
    ("AveragePool", 2, 2): Pool.MEAN_2,
    ("AveragePool", 4, 4): Pool.MEAN_4,
}


class UnsupportedError(Exception):
    """A node that the board cannot run. The message says what to change."""


def lower_conv(node: Node, source: Op, pads: Pads, shape: Shape, weights: Floats, bias: Floats) -> Op:
    if weights.ndim != 4:
        raise UnsupportedError("only 2-D convolutions run on the KPU")
    kernel, strides = weights.shape[2:], node.attributes.get("strides", [1, 1])
    groups, channels = node.attributes.get("group", 1), source.shape[0]
    corner = np.add(pads[:2], _top_left_pads(node, source.shape, shape, kernel, strides))
    if groups == 1 and shape[1:] == (1, 1) and kernel == source.shape[1:] and not corner.any():
        return ops.Dense(node.name, [source], shape, weights.reshape(len(weights), -1), bias)
    if faults := _conv_faults(node, kernel, strides, groups in (1, channels) and groups in (1, len(weights))):
        raise UnsupportedError("; ".join(faults))
    stride = strides[0]
    # Where the first output pixel is centred. TensorFlow pads only the bottom and right, which makes this (1, 1).
    centre = kernel[0] // 2 - corner
    _check_sampling(source.shape, shape, stride, centre)
    result: Op = ops.Conv(node.name, [source], (shape[0], *source.shape[1:]), weights, bias, depthwise=groups > 1)
    if centre.any():
        result = _shift(node.name, result, centre)
    return result if stride == 1 else ops.pool_op(node.name, result, _PICK_OF_STRIDE[stride])


def lower_pool(node: Node, source: Op, shape: Shape) -> Op:
    kernel = tuple(node.attributes["kernel_shape"])
    strides = tuple(node.attributes.get("strides", [1, 1]))
    if len(kernel) != 2 or max(node.attributes.get("dilations", [1])) > 1:
        raise UnsupportedError("only 2-D pools without dilation can run")
    top, left = _top_left_pads(node, source.shape, shape, kernel, strides)
    if node.type == "AveragePool" and kernel == source.shape[1:] and shape[1:] == (1, 1) and not top and not left:
        return ops.GlobalPool(node.name, [source], shape)
    pool = KPU_POOLS.get((node.type, kernel[0], strides[0]))
    if pool and kernel[0] == kernel[1] and strides[0] == strides[1] and not top and not left:
        on_kpu = ops.pool_op(node.name, source, pool)
        if on_kpu.shape == shape:
            return on_kpu
    if node.type == "AveragePool":
        raise UnsupportedError("the KPU averages only 2x2 or 4x4 blocks, or a whole map")
    return ops.MaxPool(node.name, [source], shape, kernel, strides, (top, left))


def _conv_faults(node: Node, kernel: tuple[int, ...], strides: list[int], plain_groups: bool) -> list[str]:
    faults = []
    if kernel not in ((1, 1), (3, 3)):
        faults.append(f"a {shape_text(kernel)} kernel does not run on the KPU; use 1x1 or 3x3")
    if max(node.attributes.get("dilations", [1])) > 1:
        faults.append("dilation does not run on the KPU; set it to 1")
    if strides[0] != strides[1] or strides[0] not in _PICK_OF_STRIDE:
        faults.append(f"a stride of {shape_text(tuple(strides))} does not run on the KPU; use 1, 2 or 4")
    if not plain_groups:
        faults.append("a grouped convolution does not run on the KPU; use one group, or one for each output and input")
    return faults


def _top_left_pads(
    node: Node, source: Shape, shape: Shape, kernel: tuple[int, ...], strides: tuple[int, ...] | list[int]
) -> tuple[int, int]:
    """The other two pads follow from the output's size."""
    mode = node.attributes.get("auto_pad", b"NOTSET")
    if mode.startswith(b"SAME"):
        totals = ((np.array(shape[1:]) - 1) * strides + kernel - source[1:]).clip(0)
        top, left = (totals + (mode == b"SAME_LOWER")) // 2
    else:
        top, left = node.attributes.get("pads", NO_PADS)[:2]
    return int(top), int(left)


def _check_sampling(source: Shape, shape: Shape, stride: int, centre: Floats) -> None:
    sizes = f"it takes a {shape_text(source[1:])} map to {shape_text(shape[1:])}"
    if shape[1:] != (source[1] // stride, source[2] // stride) and (source[1] % stride or source[2] % stride):
        raise UnsupportedError(f"{sizes}, but the KPU's stride rounds down; use an input that is a multiple of 32")
    if shape[1:] != (source[1] // stride, source[2] // stride) or centre.min() < 0 or centre.max() >= stride:
        raise UnsupportedError(f"{sizes}; use padding 1 with a 3x3 kernel, and none with a 1x1")


def _shift(name: str, source: Op, offset: Floats) -> Op:
    """No pool type picks a window's bottom-right pixel, so a depthwise layer moves that pixel to the top left."""
    weights = np.zeros((source.shape[0], 1, 3, 3))
    weights[:, 0, 1 + offset[0], 1 + offset[1]] = 1
    return ops.Shift(name, [source], source.shape, weights, np.zeros(source.shape[0]), depthwise=True)
