"""Writes a TFLite graph as a float ONNX model, so that everything else has one kind of file to deal with.

TFLite keeps maps channels last and ONNX's convolutions want them channels first. Each tensor is written in the layout
that its operator gives, and is transposed only when an operator asks for the other.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from k210_host.base.errors import InputError
from k210_host.readers.tflite_file import Operator, TfliteGraph, plain_type, whole_numbers
from k210_host.vision.preprocess import USUAL_RANGES

TO_CHANNELS_FIRST, TO_CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]
RANGE_KEY, CUT_KEY = "k210.input_range", "k210.cut"
"""Metadata: the inputs that stand for black and white, and the operators that were left off the end."""

_USUAL_ENDS = [usual.ends for usual in USUAL_RANGES if len(usual.mean) == 1]
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_ELEMENTWISE = {
    **{kind: kind.title() for kind in ("ADD", "SUB", "MUL", "DIV", "NEG", "ABS", "EXP", "LOG", "SQRT", "POW")},
    **{kind: kind.title() for kind in ("RELU", "TANH", "ELU", "FLOOR", "GREATER", "LESS")},
    **dict.fromkeys(["QUANTIZE", "DEQUANTIZE", "FAKE_QUANT"], "Identity"),
    **{"LOGISTIC": "Sigmoid", "HARD_SWISH": "HardSwish", "PRELU": "PRelu", "MINIMUM": "Min", "MAXIMUM": "Max"},
    **{"ADD_N": "Sum", "SELECT": "Where", "SELECT_V2": "Where"},
}
_CLIPS = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
_FUSED = {1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
_FUSED_TANH = 4
_REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_MAX": "ReduceMax", "REDUCE_PROD": "ReduceProd"}
_SAME_PADDING = 0
_FAR = 1 << 40

Written = tuple[str | list[str], bool]
"""An operator's results, and whether they are channels first."""


def as_onnx(graph: TfliteGraph) -> onnx.ModelProto:
    """Its picture is float and channels first. Its outputs are laid out as the TFLite file's are."""
    picture = graph.tensors[graph.inputs[0]]
    if len(graph.inputs) > 1:
        raise InputError(f"the network has {len(graph.inputs)} inputs; convert it with the picture as its only one")
    shape = [1, *picture.shape[1:]]
    channels_last = len(shape) == 4 and shape[3] in (1, 3)
    writer = _Writer(graph, channels_last)
    operators, outputs, cut = _without_unknown_tail(graph, set(writer.writers))
    for operator in operators:
        writer.write(operator)
    names = [writer.held(index, first=False) for index in outputs]
    shape = [shape[axis] for axis in TO_CHANNELS_FIRST] if channels_last else shape
    source = helper.make_tensor_value_info(picture.name, onnx.TensorProto.FLOAT, shape)
    ends = [onnx.ValueInfoProto(name=name) for name in names]
    written = helper.make_graph(writer.nodes, "tflite", [source], ends, writer.constants)
    model = helper.make_model(written, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    notes = {RANGE_KEY: _input_range(graph), CUT_KEY: cut}
    helper.set_model_props(model, {key: repr(value) for key, value in notes.items() if value})
    return model


def _without_unknown_tail(graph: TfliteGraph, known: set[str]) -> tuple[list[Operator], list[int], list[str]]:
    """The operators to write, the outputs, and the unknown operators after the last weights, such as an SSD's NMS."""
    lost: dict[int, list[int]] = {}
    kept, unknown = [], {operator.kind for operator in graph.operators} - known
    for operator in graph.operators:
        if operator.kind not in unknown and not lost.keys() & operator.inputs:
            kept.append(operator)
            continue
        varying = [index for index in operator.inputs if index >= 0 and graph.tensors[index].values is None]
        if operator.kind in _WEIGHTED or graph.inputs[0] in varying:
            raise InputError(
                f"these TFLite operators are not read, and no K210 runs them: {', '.join(sorted(unknown))}"
            )
        before = dict.fromkeys(index for source in varying for index in lost.get(source, [source]))
        lost |= {index: list(before) for index in operator.outputs}
    outputs = dict.fromkeys(index for output in graph.outputs for index in lost.get(output, [output]))
    return kept, list(outputs), sorted(unknown)


def _input_range(graph: TfliteGraph) -> tuple[float, float] | None:
    """A quantised file says what range its picture had, to within what its calibration photos happened to reach."""
    picture, first = graph.tensors[graph.inputs[0]], graph.operators[0]
    span = picture.span or ((0.0, 255.0) if picture.type == "uint8" else None)
    seen = span or (graph.tensors[first.outputs[0]].span if first.kind == "QUANTIZE" else None)
    near = (usual for usual in _USUAL_ENDS if seen and np.allclose(seen, usual, 0, 0.1 * (usual[1] - usual[0])))
    return next(near, span)


class _Writer:
    def __init__(self, graph: TfliteGraph, channels_last: bool) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._tensors = list(graph.tensors)
        self._names = {(graph.inputs[0], channels_last): graph.tensors[graph.inputs[0]].name}
        """By a tensor's index and whether this copy of it is channels first."""
        self._title = ""
        self._dilations: dict[int, list[int]] = {}
        """Of the tensors between SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND, which are kept as one map."""
        self.writers: dict[str, Callable[[Operator], Written]] = {
            **dict.fromkeys([*_ELEMENTWISE, *_CLIPS, "LEAKY_RELU", "GELU", "SQUARE", "RSQRT"], self._elementwise),
            **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D"], self._conv),
            **dict.fromkeys(["MAX_POOL_2D", "AVERAGE_POOL_2D"], self._pool),
            **dict.fromkeys(["RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"], self._resize),
            **dict.fromkeys(["PAD", "PADV2", "MIRROR_PAD"], self._pad),
            **dict.fromkeys(["SPLIT", "SPLIT_V", "UNPACK"], self._split),
            **dict.fromkeys(["SOFTMAX", "LOG_SOFTMAX"], self._softmax),
            **dict.fromkeys(["SPACE_TO_DEPTH", "DEPTH_TO_SPACE"], self._blocks),
            **dict.fromkeys(_REDUCTIONS, self._reduce),
            "SPACE_TO_BATCH_ND": self._to_batch,
            "BATCH_TO_SPACE_ND": self._from_batch,
            "FULLY_CONNECTED": self._dense,
            "CONCATENATION": self._concat,
            "STRIDED_SLICE": self._strided_slice,
            "SLICE": self._slice,
            "RESHAPE": self._reshape,
            "PACK": self._pack,
            "CAST": self._cast,
            "SHAPE": lambda op: self._plain("Shape", op),
            "TILE": lambda op: self._plain("Tile", op),
            "BATCH_MATMUL": self._matmul,
            "GATHER": lambda op: self._plain("Gather", op, axis=op.options.Axis()),
            "L2_NORMALIZATION": lambda op: self._plain("LpNormalization", op),
            "TRANSPOSE": lambda op: self._on_first("Transpose", op, perm=self._fixed(op, 1).tolist()),
            "EXPAND_DIMS": lambda op: self._on_first("Unsqueeze", op, self._fixed(op, 1).ravel()),
            "SQUEEZE": lambda op: self._on_first("Squeeze", op, whole_numbers(op.options.SqueezeDimsAsNumpy()) or ""),
        }

    def write(self, op: Operator) -> None:
        source, result = self._tensors[op.inputs[0]], self._tensors[op.outputs[0]]
        if op.kind == "DEQUANTIZE" and source.values is not None:
            self._tensors[op.outputs[0]] = source
            return
        self._title = result.name
        blocks = next((self._dilations[index] for index in op.inputs if index in self._dilations), None)
        if blocks and op.kind != "BATCH_TO_SPACE_ND":
            self._dilations[op.outputs[0]] = self._checked_dilation(op, blocks)
        names, first = self.writers[op.kind](op)
        names = [self._activated(op, names)] if isinstance(names, str) else names
        self._names |= {(index, first): name for index, name in zip(op.outputs, names, strict=True)}

    def held(self, index: int, first: bool) -> str:
        """The name of a tensor in the layout asked for."""
        if (index, first) not in self._names:
            tensor, order = self._tensors[index], TO_CHANNELS_FIRST if first else TO_CHANNELS_LAST
            if tensor.values is not None:
                name = self._constant(np.array(tensor.values, ndmin=4).transpose(order) if first else tensor.values)
            else:
                name = self._node("Transpose", self._names[index, not first], perm=order)
            self._names[index, first] = name
        return self._names[index, first]

    def _activated(self, op: Operator, name: str) -> str:
        fused = op.options.FusedActivationFunction() if hasattr(op.options, "FusedActivationFunction") else 0
        name = self._node("Tanh", name) if fused == _FUSED_TANH else name
        low, high = _FUSED.get(fused, (-math.inf, math.inf))
        # A converter may drop a ReLU6 from a quantised file, since the range of the bytes does its work.
        if (span := self._tensors[op.outputs[0]].span) and span[0] == 0 and op.kind in (*_WEIGHTED, "ADD", "MUL"):
            low, high = 0.0, min(high, span[1])
        if high < math.inf:
            return self._node("Clip", name, low, high)
        return self._node("Relu", name) if low == 0 else name

    def _node(self, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        outputs = [f"{self._title}/{len(self.nodes)}" + "'" * number for number in range(results)]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs[0]

    def _constant(self, value: Any) -> str:
        values = np.asarray(value)
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values.astype(plain_type(values.dtype.name)), name))
        return name

    def _fixed(self, op: Operator, place: int) -> Any:
        values = self._tensors[op.inputs[place]].values
        if values is None:
            raise InputError(f"{self._title} ({op.kind}) takes a setting or weights that are not fixed")
        return values

    def _bias(self, op: Operator) -> list[str]:
        return [self.held(index, False) for index in op.inputs[2:] if index >= 0]

    def _is_first(self, op: Operator) -> bool:
        """Whether an operator that suits either layout should work channels first."""
        varying = [index for index in op.inputs if self._tensors[index].values is None]
        are_maps = all(len(self._tensors[index].shape) == 4 for index in (*varying, *op.outputs))
        return are_maps and any((index, True) in self._names for index in varying)

    def _plain(self, kind: str, op: Operator, **attributes: Any) -> Written:
        return self._node(kind, *(self.held(index, False) for index in op.inputs), **attributes), False

    def _on_first(self, kind: str, op: Operator, *settings: Any, **attributes: Any) -> Written:
        return self._node(kind, self.held(op.inputs[0], False), *settings, **attributes), False

    def _elementwise(self, op: Operator) -> Written:
        first = self._is_first(op)
        x, *others = (self.held(index, first) for index in op.inputs)
        if op.kind in _CLIPS:
            return self._node("Clip", x, *_CLIPS[op.kind]), first
        if op.kind == "LEAKY_RELU":
            return self._node("LeakyRelu", x, alpha=op.options.Alpha()), first
        if op.kind == "GELU":
            return self._node("Gelu", x, approximate="tanh" if op.options.Approximate() else "none"), first
        if op.kind in ("SQUARE", "RSQRT"):
            return self._node("Pow", x, 2.0 if op.kind == "SQUARE" else -0.5), first
        return self._node(_ELEMENTWISE[op.kind], x, *others), first

    def _window(self, op: Operator, kernel: tuple[int, ...], dilations: tuple[int, int] = (1, 1)) -> dict[str, Any]:
        sides = np.array(self._tensors[op.inputs[0]].shape[1:3])
        strides = np.array([op.options.StrideH(), op.options.StrideW()])
        reach = (np.array(kernel) - 1) * dilations + 1
        totals = ((-(-sides // strides) - 1) * strides + reach - sides).clip(0) * (
            op.options.Padding() == _SAME_PADDING
        )
        pads = np.concatenate([totals // 2, totals - totals // 2])
        return {"kernel_shape": kernel, "strides": strides.tolist(), "pads": pads.tolist()}

    def _conv(self, op: Operator) -> Written:
        weights = self._fixed(op, 1).transpose(TO_CHANNELS_FIRST if op.kind == "CONV_2D" else (3, 0, 1, 2))
        rows, columns = self._dilations.get(op.inputs[0], (1, 1))
        dilations = rows * op.options.DilationHFactor(), columns * op.options.DilationWFactor()
        groups = self._tensors[op.inputs[0]].shape[3] // weights.shape[1]
        settings = self._window(op, weights.shape[2:], dilations)
        settings |= {"dilations": dilations, "group": groups}
        return self._node("Conv", self.held(op.inputs[0], True), weights, *self._bias(op), **settings), True

    def _pool(self, op: Operator) -> Written:
        settings = self._window(op, (op.options.FilterHeight(), op.options.FilterWidth()))
        kind = "MaxPool" if op.kind == "MAX_POOL_2D" else "AveragePool"
        return self._node(kind, self.held(op.inputs[0], True), **settings), True

    def _dense(self, op: Operator) -> Written:
        weights = self._fixed(op, 1)
        rows = self._node("Reshape", self.held(op.inputs[0], False), [-1, weights.shape[1]])
        name = self._node("Gemm", rows, weights, *self._bias(op), transB=1)
        sides = self._tensors[op.outputs[0]].shape
        return name if len(sides) == 2 else self._node("Reshape", name, [-1, *sides[1:]]), False

    def _matmul(self, op: Operator) -> Written:
        sides = []
        for index, turned in zip(op.inputs, (op.options.AdjX(), op.options.AdjY()), strict=True):
            *leading, rows, columns = range(len(self._tensors[index].shape))
            name = self.held(index, False)
            sides.append(self._node("Transpose", name, perm=[*leading, columns, rows]) if turned else name)
        return self._node("MatMul", *sides), False

    def _resize(self, op: Operator) -> Written:
        corners, centres = (op.options.AlignCorners(), op.options.HalfPixelCenters()) if op.options else (False, False)
        sizes = self._node("Concat", [1, self._tensors[op.inputs[0]].shape[3]], self.held(op.inputs[1], False), axis=0)
        settings: dict[str, Any] = {
            "mode": "linear" if op.kind == "RESIZE_BILINEAR" else "nearest",
            "coordinate_transformation_mode": "align_corners" if corners else "half_pixel" if centres else "asymmetric",
            "nearest_mode": "round_prefer_ceil" if corners or centres else "floor",
        }
        return self._node("Resize", self.held(op.inputs[0], True), "", "", sizes, **settings), True

    def _blocks(self, op: Operator) -> Written:
        kind = op.kind.title().replace("_", "")
        return self._node(kind, self.held(op.inputs[0], True), blocksize=op.options.BlockSize()), True

    def _to_batch(self, op: Operator) -> Written:
        """Blocks of 1x1 only pad, which K210 YOLO scripts rely on. Larger ones dilate the convolution that follows."""
        blocks = self._fixed(op, 1).tolist()
        if len(blocks) != 2:
            raise InputError(f"{self._title} ({op.kind}) must work on the rows and columns of a map")
        if blocks != [1, 1]:
            self._dilations[op.outputs[0]] = blocks
        amounts = np.vstack([np.zeros((2, 2), int), self._fixed(op, 2)])
        return self._node("Pad", self.held(op.inputs[0], True), amounts.T.ravel()), True

    def _checked_dilation(self, op: Operator, blocks: list[int]) -> list[int]:
        is_conv = op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D")
        is_plain = (
            is_conv and op.options.Padding() != _SAME_PADDING and op.options.StrideH() == op.options.StrideW() == 1
        )
        if not is_plain and self.writers[op.kind] != self._elementwise:
            raise InputError(
                f"{self._title} ({op.kind}) works on a batch of maps, which no K210 does; use a dilated convolution"
            )
        return blocks

    def _from_batch(self, op: Operator) -> Written:
        if self._fixed(op, 1).tolist() != self._dilations.get(op.inputs[0], [1, 1]):
            raise InputError(f"{self._title} ({op.kind}) does not undo the SPACE_TO_BATCH_ND before it")
        starts, ends = self._fixed(op, 2).T
        return self._node("Slice", self.held(op.inputs[0], True), starts, np.where(ends, -ends, _FAR), [2, 3]), True

    def _pad(self, op: Operator) -> Written:
        first = self._is_first(op)
        amounts = self._fixed(op, 1)[TO_CHANNELS_FIRST] if first else self._fixed(op, 1)
        if op.kind == "MIRROR_PAD" and op.options.Mode() and amounts.max() > 1:
            raise InputError(f"{self._title} pads symmetrically, which no K210 does; pad with zeros")
        mode = "constant" if op.kind != "MIRROR_PAD" else "edge" if op.options.Mode() else "reflect"
        fill = [self._fixed(op, 2).reshape(())] if op.kind == "PADV2" else []
        return self._node("Pad", self.held(op.inputs[0], first), amounts.T.ravel(), *fill, mode=mode), first

    def _concat(self, op: Operator) -> Written:
        first, axis = self._is_first(op), op.options.Axis()
        parts = [self.held(index, first) for index in op.inputs]
        return self._node("Concat", *parts, axis=TO_CHANNELS_LAST[axis] if first else axis), first

    def _split(self, op: Operator) -> Written:
        source = op.inputs[1] if op.kind == "SPLIT" else op.inputs[0]
        axis = op.options.Axis() if op.kind == "UNPACK" else self._fixed(op, 0 if op.kind == "SPLIT" else 2).item()
        x, count = self.held(source, False), len(op.outputs)
        if op.kind == "UNPACK":
            return [self._node("Gather", x, number, axis=axis) for number in range(count)], False
        if op.kind == "SPLIT":
            self._node("Split", x, results=count, axis=axis, num_outputs=count)
        else:
            self._node("Split", x, [self._tensors[part].shape[axis] for part in op.outputs], results=count, axis=axis)
        return list(self.nodes[-1].output), False

    def _slice(self, op: Operator) -> Written:
        starts, sizes = self._fixed(op, 1), self._fixed(op, 2)
        return self._on_first("Slice", op, starts, np.where(sizes < 0, _FAR, starts + sizes))

    def _strided_slice(self, op: Operator) -> Written:
        options, rank = op.options, len(self._tensors[op.inputs[0]].shape)
        starts, ends, steps = (self._fixed(op, place).tolist() for place in (1, 2, 3))
        skipped = rank - len(starts) + options.NewAxisMask().bit_count()
        cuts: list[tuple[int, int, int, int]] = []
        dropped: list[int] = []
        added: list[int] = []
        axis = 0
        for place, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
            bit, far = 1 << place, _FAR if step > 0 else -_FAR
            if options.NewAxisMask() & bit:
                added.append(axis - len(dropped) + len(added))
                continue
            if options.EllipsisMask() & bit:
                axis += skipped
            elif options.ShrinkAxisMask() & bit:
                cuts.append((start, start + 1 or _FAR, axis, 1))
                dropped.append(axis)
            else:
                first = -far if options.BeginMask() & bit else start
                cuts.append((first, far if options.EndMask() & bit else end, axis, step))
            axis += 1
        name = self.held(op.inputs[0], False)
        name = self._node("Slice", name, *np.transpose(cuts)) if cuts else name
        name = self._node("Squeeze", name, dropped) if dropped else name
        return self._node("Unsqueeze", name, added) if added else name, False

    def _reshape(self, op: Operator) -> Written:
        if len(op.inputs) < 2 or op.inputs[1] < 0 or len(self._tensors[op.inputs[1]].shape) != 1:
            return self._on_first("Reshape", op, self._tensors[op.outputs[0]].shape)
        return self._plain("Reshape", op)

    def _pack(self, op: Operator) -> Written:
        axis = op.options.Axis()
        parts = [self._node("Unsqueeze", self.held(index, False), [axis]) for index in op.inputs]
        return self._node("Concat", *parts, axis=axis), False

    def _cast(self, op: Operator) -> Written:
        kind = np.dtype(plain_type(self._tensors[op.outputs[0]].type))
        return self._plain("Cast", op, to=helper.np_dtype_to_tensor_dtype(kind))

    def _reduce(self, op: Operator) -> Written:
        keeps = int(bool(op.options and op.options.KeepDims()))
        return self._on_first(_REDUCTIONS[op.kind], op, self._fixed(op, 1).ravel(), keepdims=keeps)

    def _softmax(self, op: Operator) -> Written:
        name = self.held(op.inputs[0], False)
        if op.kind == "SOFTMAX" and op.options.Beta() != 1:
            name = self._node("Mul", name, op.options.Beta())
        return self._node("Softmax" if op.kind == "SOFTMAX" else "LogSoftmax", name), False
