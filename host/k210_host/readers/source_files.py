"""Tells what kind of file a trained network was saved in, and says how to convert the kinds that are not read."""

from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.kmodel.versions import identify

_HEAD_BYTES = 256
_KERAS = (
    "a Keras model. Convert it to TFLite where TensorFlow is installed, and give that file:\n"
    '  model = tf.keras.models.load_model("{name}", compile=False)\n'
    '  open("model.tflite", "wb").write(tf.lite.TFLiteConverter.from_keras_model(model).convert())'
)
_SAVED_MODEL = (
    "a TensorFlow SavedModel. Convert it to TFLite where TensorFlow is installed, and give that file:\n"
    '  open("model.tflite", "wb").write(tf.lite.TFLiteConverter.from_saved_model("{folder}").convert())'
)
_FROZEN_GRAPH = (
    "a frozen TensorFlow graph (.pb). Convert it to TFLite where TensorFlow is installed, with the names of its "
    "input and output, and give that file:\n"
    '  converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph("{name}", ["INPUT"], ["OUTPUT"])\n'
    '  open("model.tflite", "wb").write(converter.convert())'
)
_PYTORCH = (
    "a PyTorch checkpoint, which needs the code that defined the network. Export it to ONNX, and give that file:\n"
    '  from Ultralytics: yolo export model="{name}" format=onnx imgsz=224\n'
    '  from other code:  torch.onnx.export(model.eval(), (torch.zeros(1, 3, 224, 224),), "model.onnx")'
)
_DARKNET = (
    "part of a darknet model. Convert its .cfg and .weights to Keras, then that to TFLite, and give that file:\n"
    "  python convert.py model.cfg model.weights model.h5    (convert.py is in github.com/qqwweee/keras-yolo3)\n"
    '  open("model.tflite", "wb").write(tf.lite.TFLiteConverter.from_keras_model(model).convert())'
)
_ENCRYPTED = (
    "an encrypted model, which only the one board that it was issued to can read. Download the plain .kmodel from "
    "MaixHub and give it to `host bundle`, or give the .tflite or .onnx file to `host compile`"
)
_BY_SUFFIX = {
    **dict.fromkeys([".h5", ".hdf5", ".keras"], _KERAS),
    **dict.fromkeys([".pt", ".pth", ".torchscript", ".safetensors"], _PYTORCH),
    **dict.fromkeys([".weights", ".cfg"], _DARKNET),
    **dict.fromkeys([".smodel", ".emodel"], _ENCRYPTED),
    ".pb": _FROZEN_GRAPH,
}
_BY_START = {
    b"\x89HDF": _KERAS,
    b"\x80\x02\x8a\x0a": _PYTORCH,
    b"[net]": _DARKNET,
    **dict.fromkeys([b"\0\0\0\0\1\0\0\0\0\0\0\0", b"\0\0\0\0\2\0\0\0"], _DARKNET),
}


def is_tflite(head: bytes) -> bool:
    return head[4:8] == b"TFL3"


def is_source_model(path: Path) -> bool:
    """Whether the file is ONNX or TFLite. A network saved in another framework's own format raises InputError."""
    if path.is_dir():
        path = path / "saved_model.pb"
        if not path.is_file():
            return False
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if advice := None if is_tflite(head) else _advice(path, head):
        raise InputError(f"{path} is " + advice.format(name=path.name, folder=path.parent.as_posix()))
    # An ONNX file has no magic number, but its first field is a small version number.
    return is_tflite(head) or path.suffix.lower() in (".onnx", ".tflite") or (head[:1] + head[2:3] == b"\x08\x12")


def _advice(path: Path, head: bytes) -> str | None:
    if path.name == "saved_model.pb":
        return _SAVED_MODEL
    if head.startswith(b"PK") and b"data.pkl" in head:
        return _PYTORCH
    if identify(head):
        return None
    by_content = (advice for start, advice in _BY_START.items() if head.startswith(start))
    return next(by_content, _BY_SUFFIX.get(path.suffix.lower()))
