from pathlib import Path

import onnx

from support.graphs import Graph, colour_network
from support.kmodels import after_picture, tiny_v4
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
    onnx.save(graph.model(graph.node("Erf", graph.conv("x", 3, 4, 3))), "odd.onnx")
    assert "Erf" in host("inspect", "odd.onnx", status=1).stdout
