import shutil
from pathlib import Path

import numpy as np
import pytest
from junitparser import JUnitXml
from msgspec.structs import replace
from PIL import Image

from k210_host.bundle.gate_pass import Limits
from k210_host.bundle.release import gate_pass, why_research_only
from k210_host.bundle.seen import photo_entries
from k210_host.bundle.store import load_bundle, update_manifest, write_bundle
from k210_host.inference.loading import bundle_model
from k210_tools.data.read import read_dataset
from k210_tools.gate.board import board_outputs
from k210_tools.gate.gate import record
from k210_tools.gate.photos import choose_photos
from k210_tools.gate.scenes import run_staged
from k210_tools.gate.stages import board_stage, simulator_stage
from k210_tools.gate.trial import Trial
from support.float_models import COLOUR_STRENGTHS, colour_classifier_onnx, colour_detector_onnx, twin_bundle
from support.models import colour_classifier, colour_detector
from support.photos import class_folders, photo, voc_photo
from support.virtual import MODEL_ADDRESS, prepare


@pytest.fixture
def make(host, tmp_path):
    class_folders("d")
    photo("d/empty/room.png")
    class_folders("food", 10, ["grey"])

    def bundle(*options, kmodel=None, labels="red,green,blue", **twin):
        onnx_path = colour_classifier_onnx("m.onnx", **twin)
        return twin_bundle(host, tmp_path / "b", kmodel or colour_classifier(), onnx_path, *options, labels=labels)

    return bundle


def gate(host, bundle, *options, status=0, port="sim:board", proof=("--other-food", "food", "--no-seen-record")):
    return host("gate", bundle, "--data", "d", "--port", port, *proof, *options, "--json", status=status).json


def test_a_good_bundle_passes_but_a_virtual_pass_is_no_release(host, make):
    bundle = make()
    host("flash", bundle, "--port", "sim:board")
    result = gate(host, bundle, "--scene", "Green", "--junit", "gate.xml", port="sim:board?rounding=R01")
    assert (result["passed"], result["source"], result["research_only"]) == (True, "virtual", True)
    names = ["fp32", "simulator", "accepted", "other food", "seen photos", "board", "scene green", "scene empty"]
    assert [stage["name"] for stage in result["stages"]] == names
    assert (JUnitXml.fromfile("gate.xml").tests, JUnitXml.fromfile("gate.xml").failures) == (8, 0)
    assert load_bundle(bundle).manifest.gate.data_sha256 == result["data_sha256"]
    assert "virtual" in host("flash", bundle, "--release", "--port", "sim:board", status=2).stderr

    failed = gate(host, bundle, "--empty-camera", "d/red", status=1)
    assert (failed["passed"], failed["stage"], load_bundle(bundle).manifest.gate) == (False, "scene empty", None)


def test_a_detector_passes_and_wrong_anchors_do_not(host, tmp_path):
    for index in range(6):
        voc_photo(f"d/{index}.png", [(["red", "green", "blue"][index % 3], (16, 16, 32, 32))])
    photo("d/negatives/room.png")
    class_folders("food", 10, ["grey"])

    def bundle(anchor):
        Path("anchors.txt").write_text(anchor * 5)
        twin = colour_detector_onnx("m.onnx")
        return twin_bundle(host, tmp_path / "b", colour_detector(), twin, "--anchors", "anchors.txt")

    assert "check the anchors" in gate(host, bundle("3,3,"), status=1)["diagnosis"]["explanation"]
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
    assert all(
        part in text for part in ["PASS fp32", "FAIL simulator", "Red and blue are swapped", "also be: the label order"]
    )


def test_two_swapped_labels_fail_even_above_the_floor(host, make):
    class_folders("d", 30, ["red"])
    result = gate(host, make(labels="red,blue,green"), "--min-accuracy", 0.3, status=1)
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
    network, photos = model.networks["int8"], choose_photos(model, read_dataset(Path("d"), model.manifest.labels), 3)
    outputs = [board(network.run, pixels) for _, pixels in photos]
    stage = board_stage(Trial(model, network, photos, outputs), {"R": Trial.run(model, network, photos)}, Limits())
    assert (stage.status, (stage.finding and stage.finding.mistake) or None) == (status, slip)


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


def with_seen(folder, photos, **changes):
    bundle = load_bundle(folder)
    members = bundle.kmodel_path.read_bytes(), bundle.onnx_path.read_bytes()
    write_bundle(folder, replace(bundle.manifest, **changes), *members, photo_entries(photos), force=True)
    return folder


def test_photos_known_from_training_are_refused_under_any_name_and_in_any_bundle(host, make):
    seen = photo("training/a.png", "red", (200, 200))
    bundle = with_seen(make(), [seen])
    assert "a.png" in gate(host, bundle, "--camera", seen, status=2)["error"]
    assert "a.png" in gate(host, bundle, "--other-food", "training", status=2)["error"]
    Image.open(seen).save("d/red/saved again.jpg", quality=95)
    assert "saved again.jpg" in gate(host, bundle, status=2)["error"]
    assert host("eval", bundle, "d", "--json").json["seen_before"] == 1
    host("bundle", bundle / "model.kmodel", "--labels", bundle / "labels.txt", "--address", "0x500000", "-o", "moved")
    assert "saved again.jpg" in gate(host, "moved", status=2)["error"]


def test_without_data_it_takes_what_training_held_out_of_a_plain_folder(host, make):
    trained = [path for path in Path("d").glob("*/*.png") if path.stem in "01"]
    bundle = with_seen(make(labels="green,blue,red"), trained, origin={"data": "d"})
    assert host("gate", bundle, "--port", "sim:board", "--json", status=1).json["images"] == 6
    with_seen(bundle, Path("d").glob("*/*.png"))
    assert "no photo that training held out" in host("gate", bundle, "--port", "sim:board", status=2).stderr


def test_it_needs_distinct_photos_of_every_class(host, make):
    bundle = make()
    shutil.rmtree("d/blue")
    assert "there are 8, with none of blue" in gate(host, bundle, status=2)["error"]
    original = photo("d/blue/0.png", "blue")
    for path in [*Path("d").glob("red/[123].png"), *Path("d").glob("green/[123].png")]:
        path.unlink()
    for copy in range(5):
        Image.open(original).save(f"d/blue/copy {copy}.jpg", quality=90 + copy)
    assert "there are 3;" in gate(host, bundle, status=2)["error"]


def test_many_photos_of_one_class_do_not_hide_the_others(host, make):
    for colour in ("green", "blue"):
        shutil.rmtree(f"d/{colour}")
        photo(f"d/{colour}/0.png", "red")
    class_folders("d", 20, ["red"])
    assert gate(host, make(), status=1)["stages"][0]["accuracy"] == pytest.approx(1 / 3)


def test_a_kmodel_without_its_onnx_is_gated_on_the_simulator_and_the_board(host, make, tmp_path):
    def bundle(labels):
        return twin_bundle(host, tmp_path / "alone", colour_classifier(), None, labels=labels)

    failed = gate(host, bundle("green,blue,red"), status=1)
    assert (failed["stage"], failed["slip"]) == ("simulator", "label_order")
    host("flash", alone := bundle("red,green,blue"), "--port", "sim:board")
    result = gate(host, alone, "--tolerance", 0.2, "--photos", 3, "--board-photos", 6)
    assert [stage["name"] for stage in result["stages"]][:3] == ["simulator", "accepted", "other food"]
    assert result["notes"][0].endswith("earns no release: tolerance, photos, board_photos.")
    recorded = load_bundle(alone).manifest.gate
    assert recorded.counts == {"photos": 9, "classes": 3, "board_photos": 6, "other_food": 10, "seen": 0}
    assert recorded.limits == result["floors"]
    assert (recorded.limits["tolerance"], recorded.limits["accuracy"]) == (0.2, 0.6)


def test_other_food_is_given_or_found_among_the_data_and_few_may_be_accepted(host, make):
    bundle = make()
    class_folders("others", 7, ["grey"])
    photo("others/tomato.png", "red")
    photo("others/lime.png", "green")
    assert "not running this bundle" in gate(host, bundle, "--other-food", "others", status=3)["error"]
    photo("d/cherry/0.png", "red")
    failed = gate(host, bundle, "--other-food", "others", status=1)
    assert (failed["stage"], failed["stages"][-1]["accepted"], failed["stages"][-1]["images"]) == ("other food", 3, 10)
    assert "(30%, 11-60%) accepted (at most 25%), as red 2" in failed["stages"][-1]["text"]


def test_a_kmodel_that_only_loses_accuracy_or_only_disagrees_fails_at_the_simulator(make):
    model = bundle_model(load_bundle(make()))
    network, photos = model.networks["int8"], choose_photos(model, read_dataset(Path("d"), model.manifest.labels), 12)
    right = Trial.run(model, model.networks["fp32"], photos)

    def status(wrong, **floors):
        outputs = [np.roll(output, row < wrong) for row, output in enumerate(right.outputs)]
        return simulator_stage(right, Trial(model, network, photos, outputs), Limits(**floors)).status

    assert [status(1), status(2, agreement=0.8), status(1, agreement=0.95), status(1, accuracy=0.95)] == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"files": {"flash/k210_rule.py": "# an older rule"}}, "scripts differ: k210_rule.py"),
        ({"flash": {MODEL_ADDRESS: b"\3" * 4096}}, "model in its flash has changed"),
    ],
)
def test_a_board_with_a_stale_script_or_a_changed_model_is_not_gated(host, make, change, said):
    host("flash", bundle := make(), "--port", "sim:board")
    prepare(Path("board"), **change)
    assert said in gate(host, bundle, status=3)["error"]


def passed(bundle, source):
    return gate_pass(bundle, source, "data", {"photos": 5}, {"tolerance": 0.05})


def test_only_a_real_board_overrules_a_pass_from_hardware(host, make):
    stale = load_bundle(make(labels="green,blue,red"))
    released = record(stale, 0, passed(stale, "hardware"), lambda: "hardware")
    assert why_research_only(released) is None
    for status, source in [(0, "virtual"), (1, "virtual"), (1, None), (3, "hardware")]:
        earned = passed(stale, source) if status == 0 else None
        assert record(stale, status, earned, lambda source=source: source) == released
    assert gate(host, stale.folder, status=1)["stage"] == "fp32"
    assert load_bundle(stale.folder) == released
    assert "not passed" in why_research_only(record(stale, 1, None, lambda: "hardware"))


def test_an_edit_made_while_the_gate_ran_stays_and_voids_its_pass(make):
    bundle = load_bundle(make())
    update_manifest(bundle, thresholds=replace(bundle.manifest.thresholds, score=0.7))
    after = record(bundle, 0, passed(bundle, "hardware"), lambda: "hardware")
    assert (after.manifest.thresholds.score, "settings changed" in why_research_only(after)) == (0.7, True)


def test_a_new_app_or_an_edited_limit_voids_a_pass(make):
    bundle = load_bundle(make())
    released = record(bundle, 0, passed(bundle, "hardware"), lambda: "hardware")
    (bundle.folder / "app.py").write_text("print(1)")
    assert "void" in why_research_only(released)
    (bundle.folder / "app.py").unlink()
    assert why_research_only(load_bundle(bundle.folder)) is None
    edited = replace(released.manifest.gate, limits={"tolerance": 0.1})
    assert "void" in why_research_only(update_manifest(released, gate=edited))


@pytest.mark.parametrize(("scenes_source", "status"), [("hardware", 0), ("virtual", 2)])
def test_a_pass_is_a_release_only_if_every_stage_was_on_hardware(
    host, make, tmp_path, monkeypatch, scenes_source, status
):
    """No real board is at hand, so the virtual one's answers are relabelled."""
    monkeypatch.setattr("k210_tools.gate.gate.board_outputs", lambda *given: ("hardware", board_outputs(*given)[1]))
    monkeypatch.setattr(
        "k210_tools.gate.gate.run_staged", lambda *given: replace(run_staged(*given), source=scenes_source)
    )
    host("flash", alone := twin_bundle(host, tmp_path / "alone", colour_classifier(), None), "--port", "sim:board")
    assert "bit for bit" in gate(host, alone)["stages"][4]["text"]
    host("flash", alone, "--release", "--port", "sim:board", status=status)


def test_a_threshold_that_rejects_known_photos_fails_with_no_board(host, make):
    for colour in ("red", "green", "blue"):
        for index in range(4):
            photo(f"d/{colour}/{index}.png", patches=[(colour, (0, 0, 48, 14))])
    result = host("gate", make("--threshold", 0.98), "--data", "d", "--json", status=1).json
    assert (result["stage"], result["diagnosis"]["cause"]) == ("accepted", "threshold")
    assert result["stages"][0]["accuracy"] == 1


def test_one_class_that_is_never_accepted_fails_although_the_mean_is_good(host, make):
    for index in range(4):
        photo(f"d/blue/{index}.png", patches=[("blue", (0, 0, 48, 14))])
    result = gate(host, make("--threshold", 0.98), status=1)
    assert (result["stage"], result["stages"][-1]["per_class"]) == ("accepted", {"red": 1, "green": 1, "blue": 0})
    assert result["stages"][-1]["right_accepted"] > result["floors"]["accuracy"]


def test_one_run_names_all_that_is_unproven_and_records_no_pass(host, make, monkeypatch):
    monkeypatch.setattr("k210_host.link.discovery.list_serial_ports", list)
    text = host("gate", bundle := make(), "--data", "d", status=3).stdout
    assert "PASS accepted" in text
    assert "unproven: other food, seen photos, board." in text
    host("flash", bundle, "--port", "sim:board")
    Path("food/grey/0.png").rename("0.png")
    assert gate(host, bundle, status=3)["stage"] == "other food"
    Path("0.png").rename("food/0.png")
    assert gate(host, bundle, status=3, proof=["--other-food", "food"])["stage"] == "seen photos"
    assert load_bundle(bundle).manifest.gate is None
    photo("training/a.png", "red")
    assert gate(host, bundle, proof=["--other-food", "food", "--seen", "training"])["passed"]
    assert "trained, calibrated or tuned" in gate(host, bundle, "--seen", "d/red", status=2)["error"]


def test_a_record_of_calibration_alone_does_not_cover_training(host, make):
    def seen_stage(**origin):
        bundle = with_seen(make(), [photo("training/a.png", "red")], origin=origin)
        return gate(host, bundle, status=3, proof=())["stages"][4]["passed"]

    assert (seen_stage(onnx="m.onnx", compiler="k210-host"), seen_stage(run="food")) == (False, True)


def test_a_model_that_was_exported_and_wrapped_again_does_not_pass_on_its_training_photos(host, make):
    bundle = with_seen(make(), Path("d").glob("red/*.png"))
    host("flash", bundle, "--export", "b.kfpkg")
    host("bundle", "b.kfpkg", "--labels", bundle / "labels.txt", "-o", "again")
    assert "trained, calibrated or tuned" in gate(host, "again", status=2)["error"]


@pytest.mark.parametrize("name", Limits._fields)
def test_only_the_default_limits_or_stricter_earn_a_release(make, name):
    bundle, usual = load_bundle(make()), Limits()._asdict()
    looser = 1.1 if name in ("accuracy_loss", "tolerance", "other_food") else 0.9

    def held_back(factor, other_food=10):
        earned = gate_pass(bundle, "hardware", "data", {"other_food": other_food}, usual | {name: usual[name] * factor})
        return why_research_only(update_manifest(bundle, gate=earned))

    assert (held_back(1), held_back(1 / looser)) == (None, None)
    assert held_back(looser).endswith(f"looser than the defaults: {name}")
    assert "other food" in held_back(1, other_food=9)
