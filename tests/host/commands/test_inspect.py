import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from msgspec.structs import replace

from k210_host.demo import BUNDLE_FOLDER
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import read_model, write_model
from support.bundles import make_bundle, padded
from support.float_models import save_graph
from support.graphs import Graph, colour_network
from support.kmodels import after_picture, colour_heads, tiny_v4, v4_file, v4_range
from support.layer_cases import v3_cases
from support.models import colour_classifier


def test_a_kmodel_shows_placement_and_memory(host):
    Path("m.kmodel").write_bytes(colour_classifier())
    result = host("inspect", "m.kmodel", "--json").json
    assert [(layer["on"], layer["output"]) for layer in result["layers"]] == [
        ("KPU", "3x8x8"),
        ("CPU", "192"),
        ("CPU", "3"),
        ("CPU", "3"),
    ]
    assert (result["kpu_ram_bytes"], result["file_bytes"]) == ((2 * 32 + 8) * 64, len(colour_classifier()))
    assert "Structure check: passed" in host("inspect", "m.kmodel").stdout


def test_a_bundle_shows_its_task(host):
    Path("m.kmodel").write_bytes(colour_classifier())
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    host("bundle", "m.kmodel", "--labels", "labels.txt", "-o", "b")
    assert "classifier, 32x32, 3 classes" in host("inspect", "b").stdout


def test_a_bundle_with_a_finder_is_fitted_and_timed_with_both_models(host):
    both, namer, finder = (
        host("inspect", BUNDLE_FOLDER / name, "--json").json for name in ("", "model.kmodel", "finder.kmodel")
    )
    assert both["needed_heap_bytes"] == namer["needed_heap_bytes"] + finder["heap_bytes"]
    assert (both["layers"], both["finder"]["layers"]) == (namer["layers"], finder["layers"])
    assert both["builds"][0]["frames_per_second"] < 1000 / (namer["forward_ms"] + finder["forward_ms"])
    assert "The finder" in host("inspect", BUNDLE_FOLDER).stdout


def test_a_structure_fault_fails(host):
    Path("m.kmodel").write_bytes(after_picture(output=(32, 256)))
    assert "never written" in host("inspect", "m.kmodel", status=1).stdout


def test_v4_and_v5_are_explained(host):
    Path("4.kmodel").write_bytes(tiny_v4())
    Path("5.kmodel").write_bytes(b"LDMK\5\0\0\0")
    assert "does not load V4" in host("inspect", "4.kmodel").stdout
    assert "5.kmodel: this is a kmodel V5" in host("inspect", "5.kmodel", status=2).stderr


def test_an_onnx_file_shows_what_it_would_become_or_what_is_in_the_way(host):
    onnx.save(colour_network(), "fits.onnx")
    first = host("inspect", "fits.onnx", "--json").json["layers"][0]
    assert (first["node"], first["on"], first["output"]) == ("Conv0", "KPU", "4x16x16")
    graph = Graph()
    onnx.save(graph.model(graph.conv(graph.node("Sin", graph.conv("x", 3, 4, 3)), 4, 4)), "odd.onnx")
    assert "Sin" in host("inspect", "odd.onnx", status=1).stdout


@pytest.mark.parametrize(
    ("kib", "fitting"),
    [
        (1900, ["standard", "minimum", "openmv_kmodel_v4", "canmv_lite", "canmv_yahboom"]),
        (2600, ["minimum", "openmv_kmodel_v4", "canmv_lite"]),
        (3000, ["minimum", "openmv_kmodel_v4"]),
        (4400, []),
    ],
)
def test_it_names_the_builds_that_a_model_fits_and_fails_if_none_does(host, kib, fitting):
    Path("m.kmodel").write_bytes(padded(colour_classifier(), kib * 1024))
    result = host("inspect", "m.kmodel", "--json", status=0 if fitting else 1).json
    assert [build["name"] for build in result["builds"] if build["fits"]] == fitting


def canmv_row(host, kmodel):
    Path("m.kmodel").write_bytes(kmodel)
    result = host("inspect", "m.kmodel", "--json").json
    return result, next(build for build in result["builds"] if build["name"] == "canmv_lite")


def test_canmv_needs_room_for_a_copy_of_the_largest_dense_layer(host):
    weight_bytes = 4 * 10_500 * 33
    dense = layers.FullyConnected(32, 256, 32, 10_500, 0, bytes(weight_bytes))
    model = read_model(after_picture(output=(32, 128)))
    model = replace(model, layers=(*model.layers, dense), outputs=tuple(dense.writes), main_bytes=1 << 16)
    result, canmv = canmv_row(host, write_model(model))
    assert canmv["needed_heap_bytes"] - result["needed_heap_bytes"] == weight_bytes
    assert (result["builds"][0]["fits"], canmv["fits"]) == (True, False)


@pytest.mark.parametrize(
    ("kmodel", "said"),
    [
        (colour_heads("yolox"), "only the first"),
        (v3_cases()["quantize"], "only as floats"),
        (
            after_picture(
                layers.QuantisedFlatten(0, 256, 4, 4, 2), layers.Dequantize(256, 32, 32, 1, 0), output=(32, 128)
            ),
            "flatten",
        ),
    ],
    ids=["outputs", "bytes", "flatten"],
)
def test_what_canmv_cannot_run_is_named(host, kmodel, said):
    _, canmv = canmv_row(host, kmodel)
    assert (said in canmv["obstacle"], canmv["fits"]) == (True, False)


PEAK_MEMORY = """
import resource, subprocess, sys
status = subprocess.run([sys.executable, "-m", "k210_host", "inspect", "m.onnx"]).returncode
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_a_tiny_file_that_scales_a_large_map_is_inspected_in_little_memory():
    nodes = [
        ("Conv", ["x", "w"], ["map"], {"pads": [1] * 4, "strides": [2, 2]}),
        ("Constant", [], ["shape"], {"value_ints": [1, 4, -1]}),
        ("Reshape", ["map", "shape"], ["rows"]),
        ("Transpose", ["rows"], ["cells"], {"perm": [0, 2, 1]}),
        ("Mul", ["cells", "two"], ["y"]),
    ]
    save_graph("m.onnx", nodes, {"w": np.ones((4, 3, 3, 3)), "two": 2}, [1, 3, 192, 192], [1, 9216, 4])
    done = subprocess.run([sys.executable, "-c", PEAK_MEMORY], capture_output=True, text=True, check=True)
    status, peak_kib = map(int, done.stdout.split()[-2:])
    assert (status in (0, 1), done.stderr) == (True, "")
    assert peak_kib < 1 << 20


def test_a_model_that_cannot_be_given_a_picture_fails(host):
    assert (
        "export it with a smaller"
        in host("inspect", make_bundle(Path("b"), colour_heads(size=(352, 128)), decoder="yolox"), status=1).stdout
    )
    floats = v4_range(0, 4 * 3 * 96 * 96)
    Path("m.kmodel").write_bytes(v4_file(floats, (1, 3, 96, 96), [(9, floats + floats)], [floats], main_bytes=1 << 17))
    assert "only as bytes" in host("inspect", "m.kmodel", status=1).stdout
