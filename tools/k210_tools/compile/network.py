"""From an ONNX model to ops that each stand for layers of a kmodel, or else to a list of all that is in the way."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from k210_host.base.errors import InputError
from k210_host.kmodel.checker import limit_faults
from k210_host.kmodel.layout import MAX_CHANNELS
from k210_tools.compile import fusion, ops
from k210_tools.compile.first_layer import fix_first_layers
from k210_tools.compile.lowering import Lowering
from k210_tools.compile.ops import LINEAR, RELU, RELU6, Conv, Dense, Op
from k210_tools.compile.placement import kpu_source
from k210_tools.compile.probe import Probe, probe_graph
from k210_tools.compile.twin_channels import make_twins

_LARGEST_FLOAT_HEAD = 1 << 17
"""In weights. A float head costs eight bytes of heap for each, and one on the KPU costs one."""
_TOLERANCE = 1e-3


def read_network(
    model: onnx.ModelProto, mean: Sequence[float], std: Sequence[float], for_nncase: bool = False
) -> list[Op]:
    """The ops in run order. The first is the picture, and the last gives the output in float.

    nncase gets the network as it would arrange it itself: with its head on the KPU, and without twin channels.
    """
    probe = probe_graph(model, mean, std)
    lowering = Lowering(probe, mean, std)
    output = fusion.fuse(lowering.output, fusion.merge_backward)
    fix_first_layers(ops.in_run_order(output))
    output = fusion.fuse(fusion.fuse(output, fusion.merge_backward), fusion.merge_forward)
    order = ops.in_run_order(_with_conversions(output, 0 if for_nncase else _LARGEST_FLOAT_HEAD))
    refuse([*lowering.problems, *_limit_problems(order)])
    if not for_nncase:
        make_twins(order)
    refuse(list(_differences(order, probe)))
    return order


def refuse(problems: list[str]) -> None:
    if problems:
        listed = "".join(f"\n  {problem}" for problem in dict.fromkeys(problems))
        raise InputError(f"the network cannot run on a K210 as it is:{listed}")


def _with_conversions(output: Op, largest_float_head: int) -> Op:
    """Put each op on the KPU or the CPU, and convert between bytes and floats where they meet."""
    placed: dict[Op, Op] = {}
    grouped: set[Op] = set()
    for op in ops.in_run_order(output):
        op.sources = [placed[source] for source in op.sources]
        placed[op] = new = _vector_layer(op, largest_float_head) if op.is_vector and isinstance(op, ops.Affine) else op
        new.tensor = op.tensor
        for index, source in enumerate(new.sources):
            # Maps that are read together lie end to end in KPU RAM, so a map can be in only one such group.
            in_group = len(new.sources) > 1
            needs_layer = isinstance(source, ops.Picture) and (in_group or not isinstance(new, Conv))
            new.sources[index] = _converted(
                _copy(source) if needs_layer or (in_group and source in grouped) else source, new.in_bytes
            )
            if in_group:
                grouped.add(new.sources[index])
    last = placed[output]
    return _converted(_copy(last) if isinstance(last, ops.Picture) else last, in_bytes=False)


def _vector_layer(op: ops.Affine, largest_float_head: int) -> Op:
    matrix = np.diag(op.weights.ravel()) if isinstance(op, ops.Scale) else op.weights.reshape(len(op.weights), -1)
    fits_kpu = op.sources[0].is_vector and max(matrix.shape) <= MAX_CHANNELS
    if isinstance(op.sources[0], Dense):
        largest_float_head = _LARGEST_FLOAT_HEAD
    fits_kpu &= not isinstance(op.sources[0], ops.Normalise | ops.Softmax)
    if op.activation not in (LINEAR, RELU, RELU6) or (fits_kpu and matrix.size > largest_float_head):
        return Conv(op.name, op.sources, op.shape, matrix[:, :, None, None], op.bias, op.activation)
    return Dense(op.name, op.sources, op.shape, matrix, op.bias, op.activation)


def _copy(source: Op) -> Op:
    channels = source.shape[0]
    return Conv(source.name, [source], source.shape, ops.identity(channels), np.zeros(channels))


def _converted(source: Op, in_bytes: bool) -> Op:
    if source.in_bytes == in_bytes:
        return source
    return (ops.Quantize if in_bytes else ops.Dequantize)(source.name, [source], source.shape)


def _limit_problems(order: list[Op]) -> Iterator[str]:
    for op in order:
        if isinstance(op, Conv) and op.is_vector and not op.sources[0].is_vector and not op.pool:
            yield f"{op.name}: a fully connected layer on a whole map takes only ReLU or ReLU6"
        elif isinstance(op, Conv):
            faults = limit_faults(kpu_source(op).shape, op.shape[0], op.kernel, op.depthwise, op.pool)
            yield from (f"{op.name}: {fault}" for fault in faults)
        if isinstance(op, ops.Affine) and not (np.isfinite(op.weights).all() and np.isfinite(op.bias).all()):
            yield f"{op.name}: its weights hold NaN or infinity; train it again"


def _differences(order: list[Op], probe: Probe) -> Iterator[str]:
    """Every op that still has a twin in the ONNX graph must give its values."""
    for op, found in ops.run_ops(order, probe.pixels):
        if tensor := probe.output if op is order[-1] else op.tensor:
            expected = probe.values[tensor].ravel()
            bound = _TOLERANCE * np.abs(expected).max() + 1e-6
            if expected.size != found.size or not np.abs(found.ravel() - expected).max() <= bound:
                yield f"{op.name}: rewritten for the KPU, it does not give onnxruntime's values; simplify it"
                return
