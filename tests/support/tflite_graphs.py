"""Small TFLite files, written with LiteRT's schema and run by LiteRT itself."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

SAME, VALID = 0, 1
RELU, RELU6 = 1, 3


class TfliteGraph:
    """Each method adds an operator and returns the index of its result. The picture is `x`."""

    def __init__(self, *shape, kind="float32", quantisation=None):
        self.rng = np.random.default_rng(0)
        self._graph = schema.SubGraphT(tensors=[], operators=[])
        self._model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self._graph], buffers=[schema.BufferT()])
        self.x = self.tensor([1, *shape], kind, quantisation)
        self._graph.inputs = [self.x]

    def tensor(self, shape, kind="float32", quantisation=None, values=None):
        """`quantisation` is a scale, or one for each index of the first axis, and a zero point."""
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, kind.upper()), name="layer")
        if quantisation:
            scales = np.ravel(quantisation[0]).tolist()
            zeros = [quantisation[1]] * len(scales)
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zeros)
        if values is not None:
            tensor.buffer = len(self._model.buffers)
            self._model.buffers.append(schema.BufferT(np.frombuffer(values.astype(kind).tobytes(), np.uint8)))
        self._graph.tensors.append(tensor)
        return Index(len(self._graph.tensors) - 1)

    def constant(self, values, kind=None, quantisation=None):
        values = np.asarray(values)
        return self.tensor(
            values.shape, kind or ("float32" if values.dtype.kind == "f" else "int32"), quantisation, values
        )

    def op(self, name, inputs, shape, options=None, results=1, **settings):
        """`shape` is without the batch. Or it is the index of a tensor, for a result that is not float."""
        code = getattr(schema.BuiltinOperator, name)
        outputs = [shape if isinstance(shape, Index) else self.tensor([1, *shape]) for _ in range(results)]
        inputs = [value if isinstance(value, Index) else self.constant(value) for value in inputs]
        operator = schema.OperatorT(len(self._model.operatorCodes), inputs, outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**settings)
        self._model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        self._graph.operators.append(operator)
        return outputs[0] if results == 1 else outputs

    def shape(self, x):
        return self._graph.tensors[x].shape[1:]

    def weights(self, *shape):
        return self.rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)

    def conv(self, x, outputs=None, kernel=3, stride=1, padding=SAME, activation=RELU):
        """Depthwise without `outputs`."""
        *sides, channels = self.shape(x)
        sides = [-(-(side - padding * (kernel - 1)) // stride) for side in sides]
        weights = (
            self.weights(outputs, kernel, kernel, channels) if outputs else self.weights(channels, kernel, kernel, 1)
        )
        name, options = ("CONV_2D", "Conv2D") if outputs else ("DEPTHWISE_CONV_2D", "DepthwiseConv2D")
        inputs = [x, weights if outputs else weights.swapaxes(0, 3), self.rng.normal(0, 0.1, len(weights))]
        settings = {"padding": padding, "strideW": stride, "strideH": stride, "fusedActivationFunction": activation}
        return self.op(name, inputs, [*sides, len(weights)], options, **settings)

    def dense(self, x, outputs, activation=0):
        inputs = [x, self.weights(outputs, np.prod(self.shape(x))), self.rng.normal(0, 0.1, outputs)]
        return self.op("FULLY_CONNECTED", inputs, [outputs], "FullyConnected", fusedActivationFunction=activation)

    def file(self, *outputs):
        self._graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


class Index(int):
    pass


def litert_outputs(data, picture):
    """`picture` is [channels, rows, columns] in the file's own type. Maps come back channels first."""
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    (source,) = interpreter.get_input_details()
    interpreter.set_tensor(source["index"], picture.transpose(1, 2, 0).reshape(source["shape"]))
    interpreter.invoke()
    outputs = (interpreter.get_tensor(end["index"])[0] for end in interpreter.get_output_details())
    return [output.transpose(2, 0, 1) if output.ndim == 3 else output for output in outputs]
