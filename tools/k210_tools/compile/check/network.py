"""From an ONNX model to ops that each stand for layers of a kmodel, or else to a list of all that is in the way."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx
import onnx.inliner

from k210_host.base.errors import InputError
from k210_host.kmodel.layout import Bytes
from k210_host.readers.onnx_file import metadata
from k210_host.readers.tflite_onnx import CUT_KEY
from k210_host.vision.preprocess import InputRange
from k210_tools.compile import ops
from k210_tools.compile.arrange.arrangement import LARGEST_FLOAT_HEAD, arranged
from k210_tools.compile.arrange.scale_groups import PRICES, Grouping, has_table
from k210_tools.compile.arrange.twin_channels import make_twins
from k210_tools.compile.build import geometry
from k210_tools.compile.lower.lowering import Lowering
from k210_tools.compile.ops import Op
from k210_tools.compile.precheck.obstacles import Problem, input_problems, problems_of, refuse, refuse_the_huge
from k210_tools.compile.precheck.tails import Cut, Tail
from k210_tools.compile.probe.run import Probe, probe_graph

_TOLERANCE, _TOLERANCE_WITH_TABLES = 1e-3, 2e-2


class Network(NamedTuple):
    order: list[Op]
    """The ops in run order. The first is the picture, and the sources of the last are the outputs, in float."""
    model: onnx.ModelProto
    """The float network that has the same outputs."""
    output_shapes: list[tuple[int, ...]]
    cut: Cut | None

    @property
    def notes(self) -> list[str]:
        removed = [*(self.cut.removed if self.cut else []), *(metadata(self.model, CUT_KEY) or [])]
        if not removed:
            return []
        names = self.cut.last_nodes if self.cut else [output.name for output in self.model.graph.output]
        ends = ", ".join(f"{name} {list(shape)}" for name, shape in zip(names, self.output_shapes, strict=True))
        return [f"The network is cut after {ends}. The kmodel gives those, and leaves out {', '.join(removed)}."]


def read_network(
    model: onnx.ModelProto,
    mean: Sequence[float],
    std: Sequence[float],
    *,
    raw_maps: bool = False,
    for_nncase: bool = False,
    grouping: Grouping | None = None,
) -> Network:
    """A tail that cannot run is cut off. With `raw_maps`, so is one that decodes boxes, which the firmware does itself.

    nncase gets the network as it would arrange it itself: with its head on the KPU, and without twin channels.
    """
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    tail = Tail(model)
    refuse_the_huge(model, tail.body)
    cut = tail.cut_at(tail.raw_maps(tail.outputs)) if raw_maps and tail.decodes else None
    try:
        probe = probe_graph(cut.model if cut else model, mean, std)
        lowering = Lowering(probe, mean, std, {*tail.tensors, *probe.outputs})
        if not cut and (ends := tail.runnable_ends(lowering.runs)) != tail.outputs:
            cut = tail.cut_at(ends)
            probe = probe_graph(cut.model, mean, std)
            lowering = Lowering(probe, mean, std, probe.outputs)
        last = ops.Ends("the outputs", list(map(lowering.result, probe.outputs)), (0, 1, 1))
    finally:
        geometry.forget_moves()
    order = arranged(last, 0 if for_nncase else LARGEST_FLOAT_HEAD, grouping)
    if too_large := list(input_problems(model)):
        refuse([*too_large, *((op.name, op.cause) for op in order if isinstance(op, ops.Obstacle) and op.cause)])
    refuse(problems_of(order))
    if not for_nncase:
        make_twins(order)
    refuse(_differences(order, probe))
    return Network(order, cut.model if cut else model, [probe.values[name].shape for name in probe.outputs], cut)


def with_scale_groups(network: Network, input_range: InputRange, pictures: Sequence[Bytes]) -> list[Op]:
    """The ops again, with as many of the layers that scale_groups.py adds as there is room for."""
    for price in PRICES if any(map(has_table, network.order)) else ():
        with suppress(InputError):
            return read_network(network.model, *input_range, grouping=Grouping(pictures, price)).order
    return network.order


def _differences(order: list[Op], probe: Probe) -> Iterator[Problem]:
    has_tables = any(isinstance(op, ops.Affine) and op.activation.table for op in order)
    values = ops.all_values(order, probe.pixels)
    for name, output in zip(probe.outputs, order[-1].sources, strict=True):
        expected, found = probe.values[name].ravel(), values[output]
        bound = (_TOLERANCE_WITH_TABLES if has_tables else _TOLERANCE) * np.abs(expected).max() + 1e-6
        if expected.size != found.size or not np.abs(found.ravel() - expected).max() <= bound:
            yield name, "rewritten for the KPU, it does not give onnxruntime's values; simplify the network"
