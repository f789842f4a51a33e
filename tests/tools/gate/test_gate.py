import shutil
from pathlib import Path

import numpy as np
import pytest
from junitparser import JUnitXml

from k210_host.base.files import sha256_of
from k210_host.bundle.release import why_research_only
from k210_host.bundle.store import load_bundle, write_bundle
from k210_host.inference.loading import bundle_model
from k210_tools.data.read import read_dataset
from k210_tools.gate.gate import record
from k210_tools.gate.photos import choose_photos
from k210_tools.gate.stages import Floors, board_stage
from k210_tools.gate.trial import Trial
from support.float_models import COLOUR_STRENGTHS, colour_classifier_onnx, colour_detector_onnx, twin_bundle
from support.models import colour_classifier, colour_detector
from support.photos import class_folders, photo, voc_photo


@pytest.fixture
def make(host, tmp_path):
    class_folders("d")
    photo("d/empty/room.png")

    def bundle(*options, kmodel=None, labels="red,green,blue", **twin):
        onnx_path = colour_classifier_onnx("m.onnx", **twin)
        return twin_bundle(host, tmp_path / "b", kmodel or colour_classifier(), onnx_path, *options, labels=labels)

    return bundle


def gate(host, bundle, *options, status=0, port="sim:board"):
    return host(
        "gate", bundle, "--data", "d", "--port", port, "--board-photos", 6, *options, "--json", status=status
    ).json


def test_a_good_bundle_passes_but_a_virtual_pass_is_no_release(host, make):
    bundle = make()
    host("flash", bundle, "--port", "sim:board")
    result = gate(host, bundle, "--scene", "Green", "--junit", "gate.xml", port="sim:board?rounding=R01")
    assert (result["passed"], result["source"], result["research_only"]) == (True, "virtual", True)
    names = ["fp32", "simulator", "board", "scene green", "scene empty"]
    assert [stage["name"] for stage in result["stages"]] == names
    assert (JUnitXml.fromfile("gate.xml").tests, JUnitXml.fromfile("gate.xml").failures) == (5, 0)
    assert load_bundle(bundle).manifest.gate.data_sha256 == result["data_sha256"]
    assert "virtual" in host("flash", bundle, "--release", "--port", "sim:board", status=2).stderr

    failed = gate(host, bundle, "--empty-camera", "d/red", status=1)
    assert (failed["passed"], failed["stage"], load_bundle(bundle).manifest.gate) == (False, "scene empty", None)


def test_a_detector_passes_and_wrong_anchors_do_not(host, tmp_path):
    for index in range(6):
        voc_photo(f"d/{index}.png", [(["red", "green", "blue"][index % 3], (16, 16, 32, 32))])
    photo("d/negatives/room.png")

    def bundle(anchor):
        Path("anchors.txt").write_text(anchor * 5)
        twin = colour_detector_onnx("m.onnx")
        return twin_bundle(host, tmp_path / "b", colour_detector(), twin, "--anchors", "anchors.txt")

    assert "check the anchors" in gate(host, bundle("3,3,"), status=1)["stages"][0]["text"]
    host("flash", bundle("1,1,"), "--port", "sim:board")
    assert gate(host, tmp_path / "b")["passed"]


@pytest.mark.parametrize(
    ("slip", "planted"),
    [
        ("bgr", {"mix": COLOUR_STRENGTHS[:, ::-1]}),
        ("range", {"offset": -20.0}),
        ("layout", {"interleaved": True}),
        ("label_order", {"labels": "green,blue,red"}),
    ],
)
def test_a_planted_slip_is_named(host, make, slip, planted):
    result = gate(host, make(**planted), status=1)
    assert (result["passed"], result["slip"]) == (False, slip)


def test_a_wrong_crop_is_named(host, make):
    for colour, centre in [("red", "blue"), ("green", "blue"), ("blue", "red")]:
        for index in range(4):
            photo(f"d/{colour}/{index}.png", colour, patches=[(centre if index else colour, (16, 16, 32, 32))])
    result = gate(host, make("--crop-ratio", 0.3), status=1)
    assert (result["stage"], result["slip"]) == ("fp32", "crop")


def test_a_slip_in_the_kmodel_alone_is_named_at_the_simulator(host, make):
    bundle = make(labels="blue,green,red", mix=COLOUR_STRENGTHS[::-1])
    text = host("gate", bundle, "--data", "d", "--port", "sim:board", status=1).stdout
    assert all(part in text for part in ["PASS fp32", "FAIL simulator", "slip, bgr", "slip, label order"])


def test_two_swapped_labels_fail_even_above_the_floor(host, make):
    class_folders("d", 30, ["red"])
    result = gate(host, make(labels="red,blue,green"), status=1)
    assert result["stages"][0]["accuracy"] > result["floors"]["accuracy"]
    assert "is really" in result["slips"][0]["text"]


@pytest.mark.parametrize(
    ("board", "status", "slip"),
    [
        (lambda run, pixels: run(pixels) + 0.05, 0, None),
        (lambda run, pixels: run(pixels) * 0.7, 1, None),
        (lambda run, pixels: run(pixels) * np.nan, 1, None),
        (lambda run, pixels: run(pixels[::-1]), 1, "bgr"),
    ],
)
def test_the_boards_outputs_are_held_to_the_tolerance(make, board, status, slip):
    model = bundle_model(load_bundle(make()))
    network, photos = model.networks["int8"], choose_photos(model, read_dataset(Path("d"), model.manifest.labels), 9)
    outputs = [board(network.run, pixels) for _, pixels in photos]
    stage = board_stage(Trial(model, network, photos, outputs), {"R": Trial.run(model, network, photos)}, Floors())
    assert (stage.status, stage.slips[0].name if stage.slips else None) == (status, slip)


def test_each_slip_planted_in_the_board_is_named(host, make):
    for colour, centre in [("red", "blue"), ("green", "red"), ("blue", "green")]:
        photo(f"d/{colour}/0.png", colour, patches=[(centre, (14, 14, 34, 34))])
    host("flash", bundle := make(), "--port", "sim:board")
    for fault in ("bgr", "range", "layout", "crop"):
        result = gate(host, bundle, "--board-photos", 12, status=1, port=f"sim:board?fault={fault}")
        assert (result["stage"], result["slip"]) == ("board", fault)


def test_a_board_with_other_settings_is_a_board_fault(host, make):
    host("flash", make("--threshold", 0.9), "--port", "sim:board")
    result = gate(host, make(), status=3)
    assert (result["passed"], "threshold" in result["error"]) == (False, True)


def test_photos_known_from_training_are_refused_under_any_name(host, make):
    bundle = load_bundle(make())
    seen = photo("training/a.png", "red")
    members = bundle.kmodel_path.read_bytes(), bundle.onnx_path.read_bytes()
    write_bundle(bundle.folder, bundle.manifest, *members, [sha256_of(seen)], force=True)
    assert "a.png" in gate(host, bundle.folder, "--camera", seen, status=2)["error"]
    shutil.copy(seen, "d/red/renamed.png")
    assert "renamed.png" in gate(host, bundle.folder, status=2)["error"]
    assert host("eval", bundle.folder, "d", "--json").json["seen_before"] == 1


def test_a_virtual_board_never_overrules_a_pass_from_hardware(make):
    released = record(load_bundle(make()), 0, "hardware", "data")
    assert why_research_only(released) is None
    for status, source in [(0, "virtual"), (1, "virtual"), (3, "hardware")]:
        record(released, status, source, "other")
        assert load_bundle(released.folder) == released
    assert "not passed" in why_research_only(record(released, 1, "hardware", "data"))
