"""The files that people bring: channels-last ONNX, other colour orders, and formats that have to be converted first."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from k210_host.bundle.seen import seen_among
from k210_host.bundle.store import load_bundle
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.summary import summarise
from k210_host.kmodel.v3.container import write_model
from k210_host.readers.onnx_file import OnnxSession, load_onnx
from k210_tools.compile.check.layer_errors import snr_db
from support.compiling import assert_follows, both_outputs, compiled, pictures_for, save_photos, unit
from support.float_models import colour_classifier_onnx
from support.graphs import Graph, pictures
from support.photos import class_folders, photo
from support.real_kpu import real_kpu


def test_without_labels_it_leaves_a_kmodel_and_a_report_and_replaces_nothing_unasked(host):
    g = Graph()
    g.input_shape = [1, 24, 20, 3]
    x = g.conv(g.node("Transpose", "x", perm=[0, 3, 1, 2]), 3, 5, stride=4)
    onnx.save(g.model(g.node("Transpose", x, perm=[0, 2, 3, 1])), "m.onnx")
    save_photos()
    words = "compile", "m.onnx", "--calibration", "photos", "-o", "out"
    assert "fits every build" in host(*words).stdout
    assert sorted(path.name for path in Path("out").iterdir()) == ["compile.json", "model.kmodel"]
    assert json.loads(Path("out/compile.json").read_text())["outputs"][0]["shape"] == [1, 5, 6, 5]
    summary = summarise(Path("out/model.kmodel").read_bytes())
    assert (summary.input_shape, summary.output_shape) == ((3, 24, 20), (5, 6, 5))
    assert "--force" in host(*words, status=2).stderr
    host(*words, "--force")


@pytest.mark.parametrize(
    ("name", "start", "way_forward"),
    [
        ("m.h5", b"\x89HDF\r\n\x1a\n", "from_keras_model"),
        ("renamed.onnx", b"\x89HDF\r\n\x1a\n", "from_keras_model"),
        ("m.keras", b"PK\x03\x04", "from_keras_model"),
        ("m.pb", b"\n\x10", "from_frozen_graph"),
        ("folder/saved_model.pb", b"\x08\x01", "from_saved_model"),
        ("best.pt", b"PK\x03\x04", "yolo export"),
        ("tiny.weights", b"\0\0\0\0\2\0\0\0", "darknet"),
        ("m.smodel", bytes(range(7, 200)), "encrypted"),
        ("m.kmodel", b"\3\0\0\0\1\0\0\0\0\0\0\0", "host bundle"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "TFLite file that is damaged"),
    ],
)
def test_another_format_is_named_with_the_way_forward(host, name, start, way_forward):
    Path("folder").mkdir()
    Path(name).write_bytes(start.ljust(300, b"\0"))
    given = Path(name).parts[0]
    assert way_forward in host("compile", given, "--calibration", photo("a/1.png").parent, "-o", "out", status=2).stderr
    if name.startswith(("m.", "best")) and name != "m.kmodel":
        assert way_forward in host("inspect", given, status=2).stderr
        assert way_forward in host("infer", given, "a/1.png", status=2).stderr


@pytest.mark.parametrize("case", ["dense-relu", "keras-flatten", "valid-conv", "stride-qvga", "inspect-memory"])
def test_cases_that_were_refused_or_wrong(host, shared, case):
    host("inspect", path := shared / "cases/files" / case / "m.onnx")
    model = load_onnx(path)
    assert snr_db(*both_outputs(model, compiled(model, count=12))) > 30


@pytest.mark.maixpy
def test_a_hidden_dense_layer_gives_the_float_outputs_on_the_real_maixpy(shared, tmp_path):
    model = load_onnx(shared / "cases/files/dense-relu/m.onnx")
    (picture,) = pictures_for(model, 1, seed=1)
    with real_kpu(tmp_path / "board") as kpu:
        assert snr_db(OnnxSession(model).run(unit(picture))[0][0], kpu.run(compiled(model), picture)[0]) > 35


def test_a_bare_kmodel_hands_its_calibration_photos_on_to_its_bundle(host):
    colour_classifier_onnx(Path("m.onnx"))
    photos = sorted(class_folders("photos").rglob("*.png"))
    host("compile", "m.onnx", "--calibration", "photos", "-o", "bare")
    Path("labels.txt").write_text("red,green,blue")
    host("bundle", "bare/model.kmodel", "--labels", "labels.txt", "-o", "wrapped")
    seen = seen_among(load_bundle(Path("wrapped")).seen_entries(), photos)
    assert len(seen) == json.loads(Path("bare/compile.json").read_text())["calibration"]["images"] > 0


@pytest.mark.parametrize("as_rows", [False, True])
def test_a_dense_layer_on_each_pixel_is_a_1x1_convolution(as_rows):
    g = Graph(16)
    x = g.node("Transpose", g.unit("x", 3, 8, stride=2), perm=[0, 2, 3, 1])
    x = g.node("MatMul", g.node("Reshape", x, [-1, 8]) if as_rows else x, g.weights(8, 5))
    x = g.node("Reshape", g.node("Relu", g.node("Add", x, g.weights(1, 5)[0])), [1, 8, 8, 5])
    kmodel = assert_follows(g.model(g.conv(g.node("Transpose", x, perm=[0, 3, 1, 2]), 5, 4)))
    assert summarise(write_model(kmodel)).output_shape == (4, 8, 8)


def test_a_dense_layer_along_the_columns_is_still_refused(host):
    g = Graph(16)
    onnx.save(g.model(g.head(g.unit(g.node("MatMul", g.unit("x", 3, 16), g.weights(16, 16)), 16, 4), 4)), "m.onnx")
    assert "the channels of each pixel" in host("inspect", "m.onnx", status=None).output


def test_a_network_trained_on_bgr_is_given_rgb(host):
    g = Graph(24)
    onnx.save(model := g.model(g.conv(g.unit("x", 3, 6), 6, 4, stride=2)), "m.onnx")
    save_photos(size=(24, 24))
    mean, std = np.array([0.6, 0.5, 0.3]), np.array([0.2, 0.3, 0.25])
    given = "--mean", "0.6,0.5,0.3", "--std", "0.2,0.3,0.25"
    host("compile", "m.onnx", "--bgr", *given, "--calibration", "photos", "-o", "out")
    (picture,) = pictures(1, 24, seed=1)
    bgr = ((unit(picture) - mean[:, None, None]) / std[:, None, None])[::-1].astype(np.float32)
    assert snr_db(OnnxSession(model).run(bgr)[0].ravel(), Simulator("out/model.kmodel").run(picture)[0].ravel()) > 30
