"""Everything that keeps a network off the board, as one short list."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import onnx

from k210_host.base.errors import InputError
from k210_host.kmodel.checker import check_structure, limit_faults
from k210_host.kmodel.layout import MAX_HEIGHT, MAX_WIDTH, MIN_SIDE
from k210_host.kmodel.memory import KIB, MINIMUM, fit_text, fitting_builds
from k210_host.kmodel.summary import summarise
from k210_host.kmodel.v3.container import write_model
from k210_host.readers.onnx_file import picture_shape, tensor_shapes
from k210_tools.compile import ops
from k210_tools.compile.lay_out.assembly import assemble
from k210_tools.compile.lay_out.placement import KpuRamError, kpu_source
from k210_tools.compile.lower.lowering import ATTENTION, unknown_causes
from k210_tools.compile.ops import Conv, Op
from k210_tools.compile.probe.run import Node

Problem = tuple[str, str]
"""Where it is, and its cause."""

_MOST_VALUES = 80_000_000
_MOST_VALUES_A_TENSOR = 8_000_000
_MOST_WEIGHTS = 16_000_000
"""Past any of these a network is far too large for the board, and is refused without being run."""
_NAMED = 2
_SHRINK = "use a smaller input or fewer channels"


def refuse(problems: Iterable[Problem]) -> None:
    """Causes that differ only in their numbers share a line."""
    kinds: dict[str, list[Problem]] = defaultdict(list)
    for problem in dict.fromkeys(problems):
        kinds[re.sub(r"\d[\d,]*", "", problem[1])].append(problem)
    if kinds:
        raise InputError("the network cannot run on a K210 as it is:" + "".join(map(_line, kinds.values())))


def _line(problems: list[Problem]) -> str:
    names = list(dict.fromkeys(name for name, _ in problems))
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return f"\n  {', '.join(names[:_NAMED])}{more}: {problems[0][1]}"


def refuse_the_huge(model: onnx.ModelProto, body: list[Node]) -> None:
    """Goes by shapes alone. The refusal also names the obstacles that can be seen without a run."""
    if min(picture_shape(model)[1:]) < MIN_SIDE:
        refuse(input_problems(model))
    sizes = {name: math.prod(shape) for name, shape in tensor_shapes(model).items()}
    found = [
        (node.name or node.output[0], f"its result has {sizes[name]:,} values, far more than a K210 holds; {_SHRINK}")
        for node in model.graph.node
        for name in node.output
        if sizes.get(name, 0) > _MOST_VALUES_A_TENSOR
    ]
    if not found and sum(sizes.values()) > _MOST_VALUES:
        found.append(("the network", f"its maps have {sum(sizes.values()):,} values in all; {_SHRINK}"))
    weights = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
    if found or weights > _MOST_WEIGHTS or math.prod(picture_shape(model)) > _MOST_VALUES_A_TENSOR:
        refuse([*input_problems(model), *_weight_problems(weights), *found, *_evident_problems(body)])


def input_problems(model: onnx.ModelProto) -> Iterator[Problem]:
    _, height, width = picture_shape(model)
    if width > MAX_WIDTH or height > MAX_HEIGHT:
        yield "the input", f"{width}x{height} is over the KPU's {MAX_WIDTH}x{MAX_HEIGHT}; export it at 224x224"
    elif min(width, height) < MIN_SIDE:
        yield "the input", f"{width}x{height} is under the KPU's 4x4; export it at one fixed size, such as 224x224"


def _weight_problems(weights: int) -> Iterator[Problem]:
    if weights > MINIMUM.heap_bytes:
        room = f"the roomiest MaixPy build has {MINIMUM.heap_bytes // KIB:,} KiB of heap"
        yield "the network", f"its {weights:,} weights take a byte each, and {room}; use a narrower network"


def _evident_problems(body: list[Node]) -> Iterator[Problem]:
    causes, varying = unknown_causes({node.type for node in body}), {name for node in body for name in node.outputs}
    for node in body:
        if node.type in causes or (node.type == "MatMul" and node.inputs[1] in varying):
            yield f"{node.name} ({node.type})", causes.get(node.type, ATTENTION)


def problems_of(order: list[Op]) -> list[Problem]:
    found = [(op.name, op.cause) for op in order if isinstance(op, ops.Obstacle) and op.cause]
    for op in order:
        if isinstance(op, Conv):
            faults = limit_faults(kpu_source(op).shape, op.shape[0], op.kernel, op.depthwise, op.pool)
            found += [(op.name, fault) for fault in faults]
        if isinstance(op, ops.Affine) and not (np.isfinite(op.weights).all() and np.isfinite(op.bias).all()):
            found.append((op.name, "its weights hold NaN or infinity; train it again"))
    weights = sum(op.weights.size for op in order if isinstance(op, ops.Affine))
    return [*found, *_weight_problems(weights)] or list(_layout_problems(order))


def _layout_problems(order: list[Op]) -> Iterator[Problem]:
    try:
        outline = write_model(assemble(order).model)
    except KpuRamError as error:
        yield error.crowd[0].name, str(error)
        return
    if faults := check_structure(outline):
        yield from (("the kmodel", fault) for fault in faults)
    elif not fitting_builds(summary := summarise(outline)):
        yield "the kmodel", f"{fit_text(summary)}; {_SHRINK}"
