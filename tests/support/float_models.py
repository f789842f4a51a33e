"""Small ONNX files: float twins of the colour kmodels, and a stand-in for an Ultralytics export."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

COLOUR_STRENGTHS = (3 * np.eye(3) - 1) / 2


def save_graph(path, nodes, weights, input_shape, output_shape, metadata=None):
    tensors = [
        numpy_helper.from_array(np.asarray(value, np.int64 if name.endswith("_ints") else np.float32), name)
        for name, value in weights.items()
    ]
    source, target = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("x", input_shape), ("y", output_shape))
    )
    graph = helper.make_graph(
        [helper.make_node(*node[:3], **dict(*node[3:])) for node in nodes], "g", source, target, tensors
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def colour_classifier_onnx(path, size=32, mix=COLOUR_STRENGTHS, offset=0.0, interleaved=False, softmax=False):
    """The twin of `colour_classifier`, for inputs from 0 to 1. `offset` is added to the input first."""
    unshuffle = [("Reshape", ["x", "hwc_ints"], ["hwc"]), ("Transpose", ["hwc"], ["chw"], {"perm": [0, 3, 1, 2]})]
    nodes = [
        *(unshuffle if interleaved else [("Identity", ["x"], ["chw"])]),
        ("Add", ["chw", "offset"], ["shifted"]),
        ("Relu", ["shifted"], ["positive"]),
        ("Conv", ["positive", "mix"], ["mixed"]),
        ("Relu", ["mixed"], ["colours"]),
        ("GlobalAveragePool", ["colours"], ["means"]),
        ("Flatten", ["means"], ["flat"]),
        ("Mul", ["flat", "gain"], ["logits"]),
        ("Softmax" if softmax else "Identity", ["logits"], ["y"]),
    ]
    weights = {"mix": mix[:, :, None, None], "gain": 12, "offset": offset, "hwc_ints": [1, size, size, 3]}
    return save_graph(path, nodes, weights, [1, 3, size, size], [1, 3])


def colour_detector_onnx(path):
    """The twin of `colour_detector`."""
    head, bias = np.zeros((5, 8, 3)), np.zeros((5, 8))
    head[0, 4], head[0, 5:], bias[:, 4], bias[:, 5:] = 1, np.eye(3), -8, -6
    nodes = [
        ("Conv", ["x", "mix"], ["mixed"]),
        ("Relu", ["mixed"], ["colours"]),
        ("AveragePool", ["colours"], ["cells"], {"kernel_shape": [16, 16], "strides": [16, 16]}),
        ("Conv", ["cells", "head", "bias"], ["y"]),
    ]
    weights = {
        "mix": COLOUR_STRENGTHS[:, :, None, None],
        "head": head.reshape(40, 3, 1, 1) * 255 / 16,
        "bias": bias.ravel(),
    }
    return save_graph(path, nodes, weights, [1, 3, 64, 64], [1, 40, 4, 4])


def yolo_export_onnx(path, **metadata):
    """Takes 64x64. Each 16-pixel cell is a box, scored by how red, green or blue the cell is."""
    rows, columns = np.indices((4, 4)).reshape(2, -1) * 16 + 8
    nodes = [
        ("Conv", ["x", "mix"], ["mixed"]),
        ("AveragePool", ["mixed"], ["cells"], {"kernel_shape": [16, 16], "strides": [16, 16]}),
        ("Reshape", ["cells", "flat_ints"], ["scores"]),
        ("Concat", ["boxes", "scores"], ["y"], {"axis": 1}),
    ]
    boxes = [[columns, rows, np.full(16, 16), np.full(16, 16)]]
    weights = {"mix": COLOUR_STRENGTHS[:, :, None, None], "flat_ints": [1, 3, 16], "boxes": boxes}
    usual = {"names": "{0: 'red', 1: 'green', 2: 'blue'}", "task": "detect", "imgsz": "[64, 64]", "stride": "32"}
    return save_graph(path, nodes, weights, [1, 3, 64, 64], [1, 7, 16], usual | metadata)


def twin_bundle(host, folder, kmodel, onnx_path, *options, labels="red,green,blue"):
    """Wrap a kmodel with an ONNX file, as a user would."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "given.kmodel").write_bytes(kmodel)
    (folder / "labels.txt").write_text(labels, encoding="utf-8")
    twin = ["--onnx", onnx_path] if onnx_path else []
    host("bundle", folder / "given.kmodel", "--labels", folder / "labels.txt", *twin, *options, "-o", folder, "--force")
    return folder
