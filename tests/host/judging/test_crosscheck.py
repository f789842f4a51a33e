import json
from pathlib import Path

import msgspec
import numpy as np
import pytest
from junitparser import JUnitXml

from k210_firmware import k210_telemetry
from k210_firmware.k210_decode import Decoder
from k210_host.bundle.settings import BoardSettings
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import Frame
from support.bundles import make_bundle
from support.kmodels import colour_heads
from support.models import colour_detector
from support.photos import photo
from support.virtual import flashed_copy, real_board

ANCHORS = (1.0, 1.2, 2.0, 1.5, 3.0, 3.0)
SIZE_PX = (96, 64)
SHAPES = {"softmax": (24, 4, 6), "sigmoid": (24, 4, 6), "dfl": (35, 4, 6)}


def random_tensors(decoder, count=4):
    return np.random.default_rng(1).normal(-0.5, 1.5, (count, *SHAPES[decoder])).astype("<f4")


def firmware_boxes(tensor, decoder, anchors=ANCHORS, threshold=0.4, nms=0.3):
    settings = {"decoder": decoder, "labels": "abc", "input": SIZE_PX, "output_shape": tensor.shape}
    settings |= {"anchors": () if decoder == "dfl" else anchors, "threshold": threshold, "nms": nms}
    return Decoder(settings).boxes([tensor.ravel()])


def write_log(decoder, frames):
    """`frames` are (tensor, the board's boxes)."""
    model = {"address": 0x400000, "model_bytes": 1, "model_sha256": "", "model_digest": "d"}
    shapes = {"input": (*SIZE_PX, 3), "camera_window": SIZE_PX, "output_shape": SHAPES[decoder]}
    decoding = {"decoder": decoder, "anchors": () if decoder == "dfl" else ANCHORS, "threshold": 0.4, "nms": 0.3}
    settings = BoardSettings(task="detector", labels=("a", "b", "c"), **model, **shapes, **decoding)
    facts = {"source": "hardware", "run": "r", "model_digest": "d", "decoding": "firmware", "frames": len(frames)}
    lines = ["".join(k210_telemetry.start(facts, json.dumps(msgspec.to_builtins(settings))))]
    for sequence, (tensor, boxes) in enumerate(frames):
        data, step = tensor.tobytes(), k210_telemetry.TENSOR_PIECE_BYTES
        for at in range(0, len(data), step):
            lines.append(k210_telemetry.tensor_line(sequence, at, len(data), data[at : at + step]))
        lines.append(k210_telemetry.detector_frame(sequence, 25, boxes, "AI0" if boxes else "NI0"))
    Path("run.log").write_text("\n".join(lines) + "\n")
    return "run.log"


def honest_frames(decoder="softmax"):
    return [(tensor, firmware_boxes(tensor, decoder)) for tensor in random_tensors(decoder)]


def one_cell(*cells):
    """A tensor with nothing in it but (column, objectness logit, class logits) in row 1 of the widest anchor."""
    tensor = np.full((3, 8, 4, 6), -20, "<f4")
    for column, objectness, classes in cells:
        tensor[2, :, 1, column] = [0, 0, 0, 0, objectness, *classes]
    return tensor.reshape(SHAPES["softmax"])


@pytest.mark.parametrize("decoder", SHAPES)
def test_each_decoder_of_the_firmware_agrees_with_the_host(host, decoder):
    frames = honest_frames(decoder)
    result = host("crosscheck", write_log(decoder, frames), "--json").json
    assert (result["passed"], result["frames"], result["frames_excused"], result["source"]) == (True, 4, 0, "hardware")
    assert result["boxes"] == sum(len(boxes) for _, boxes in frames) > 10


@pytest.mark.parametrize(
    ("decoder", "on_board", "cause"),
    [
        ("sigmoid", {"anchors": ANCHORS[::-1]}, "anchors"),
        ("sigmoid", {"decoder": "softmax"}, "decoder"),
        ("softmax", {"decoder": "sigmoid"}, "decoder"),
        ("softmax", {"threshold": 0.3}, "threshold"),
        ("softmax", {"nms": 0.1}, "nms"),
        ("dfl", {"threshold": 0.6}, "threshold"),
        ("dfl", {"nms": 0.6}, "nms"),
    ],
)
def test_a_wrong_setting_is_named(host, decoder, on_board, cause):
    frames = [
        (tensor, firmware_boxes(tensor, **{"decoder": decoder, **on_board})) for tensor in random_tensors(decoder)
    ]
    result = host("crosscheck", write_log(decoder, frames), "--json", status=1).json
    assert (result["passed"], result["reason"]) == (False, cause)
    assert result["differences"]


@pytest.mark.parametrize(
    ("change", "passed"),
    [
        ((0, 0.00005, 1, 0, -1, 1), True),
        ((0, 0, 2, 0, -2, 0), False),
        ((0, 0, 1, 0, 1, 0), False),
        ((0, 0.001, 0, 0, 0, 0), False),
        ((1, 0, 0, 0, 0, 0), False),
    ],
)
def test_the_tolerances_are_one_pixel_a_corner_and_a_ten_thousandth(host, change, passed):
    frames = honest_frames()
    boxes = frames[2][1]
    boxes[0] = tuple(value + step for value, step in zip(boxes[0], change, strict=True))
    result = host("crosscheck", write_log("softmax", frames), "--json", status=0 if passed else 1).json
    assert (result["passed"], result["frames_differing"]) == (passed, not passed)


def test_either_order_of_a_tie_is_right_but_not_both_boxes_or_neither(host):
    tied = one_cell((2, 3, (9, 0, 0)), (3, 3, (9, 0, 0)))
    first, second = firmware_boxes(tied, "softmax", nms=1)
    result = host("crosscheck", write_log("softmax", [(tied, [first]), (tied, [second])]), "--json").json
    assert (result["passed"], result["frames_excused"]) == (True, 1)
    for boxes in ([first, second], [], [first, first]):
        host("crosscheck", write_log("softmax", [(tied, boxes)]), status=1)


def test_a_box_right_at_the_threshold_may_go_either_way(host):
    borderline = one_cell((0, 3, (30, 0, 0)), (5, np.log(0.4 / 0.6), (30, 0, 0)))
    both = firmware_boxes(borderline, "softmax", threshold=0.3)
    result = host("crosscheck", write_log("softmax", [(borderline, both), (borderline, both[:1])]), "--json").json
    assert (result["passed"], result["boxes"], result["frames_excused"]) == (True, 3, 1)


def test_it_says_when_sigmoid_scores_would_have_decided_otherwise(host):
    tensors = [one_cell((0, 2, (-1, -6, -6))), one_cell((0, 2, (5, -6, -6)))]
    log = write_log("softmax", [(tensor, firmware_boxes(tensor, "softmax")) for tensor in tensors])
    assert "would have decided otherwise in 1 of 2 frames" in host("crosscheck", log).stdout


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda lines: lines[:1] + lines[2:], "frames_lost"),
        (lambda lines: lines[:3] + lines[4:], "frames_lost"),
        (lambda lines: lines[:-3], "too_few_frames"),
        (lambda lines: lines[1:], "start_damaged"),
        (lambda lines: [line for line in lines if not line.startswith("@T")], "no_tensors"),
        (lambda lines: [*lines[:4], "[MaixPy] init end\n", *lines], "reset_mid_run"),
        (lambda lines: [], "no_tensors"),
    ],
)
def test_an_incomplete_log_never_passes(host, edit, reason):
    log = Path(write_log("softmax", honest_frames()))
    log.write_text("".join(edit(log.read_text().splitlines(keepends=True))))
    result = host("crosscheck", log, "--json", status=3).json
    assert (result["passed"], result["reason"]) == (False, reason)


def log_text(frames):
    return Path(write_log("softmax", frames)).read_text()


BOOT = "[MaixPy] init end\n"
CRASH = 'Traceback (most recent call last):\n  File "main.py", line 1\nMemoryError: memory allocation failed\n'


@pytest.mark.parametrize(
    ("joined", "status", "reason"),
    [
        ("{good}" + BOOT + "{good}", 0, "ok"),
        ("{good}" + BOOT + "{alone}", 0, "ok"),
        ("{alone}" + BOOT + "{good}", 0, "ok"),
        ("{good}" + BOOT + "{bad}", 1, "boxes_differ"),
        ("{good}{bad}", 1, "boxes_differ"),
        ("{bad}" + BOOT + "{good}", 1, "boxes_differ"),
        ("{good}" + BOOT + "{short}", 3, "too_few_frames"),
        ("{good}" + BOOT + "{unstarted}", 3, "start_damaged"),
        ("{good}{unstarted}", 3, "start_damaged"),
        ("{good}" + CRASH, 3, "board_crashed"),
        ("{good}" + BOOT + CRASH, 3, "board_crashed"),
        ("{good}{fault}\n", 3, "camera_fault"),
    ],
)
def test_every_run_of_a_log_counts_and_so_does_a_fault_after_it(host, joined, status, reason):
    frames = honest_frames()
    good = log_text(frames)
    lines = good.splitlines(keepends=True)
    runs = {"good": good, "bad": log_text([*frames[:3], (frames[3][0], frames[3][1][1:])])}
    runs |= {"alone": "".join(line for line in lines[:-6] if not line.startswith("@T"))}
    runs |= {"short": "".join(lines[:-3]), "unstarted": "".join(lines[1:])}
    Path("run.log").write_text(joined.format(**runs, fault=k210_telemetry.fault("camera", "no picture")))
    assert host("crosscheck", "run.log", "--json", status=status).json["reason"] == reason


def test_asking_for_fewer_frames_does_not_hide_a_later_difference(host):
    frames = honest_frames()
    log = write_log("softmax", [*frames[:3], (frames[3][0], [])])
    assert host("crosscheck", log, "--frames", 1, "--json", status=1).json["frames_differing"] == 1


@pytest.fixture(scope="module")
def template(host, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crosscheck")
    host("flash", make_bundle(folder / "bundle", anchors=((2.5, 2.5),) * 5), "--port", f"sim:{folder / 'board'}")
    patches = [("red", (0, 0, 32, 16)), ("blue", (48, 48, 64, 64)), ("green", (0, 48, 14, 64))]
    photo(folder / "patches.png", "grey", (64, 64), patches)
    return folder


def on_board(host, template, options, *more, status):
    port = f"{flashed_copy(template / 'board')}?{options}"
    words = ["--port", port, "--camera", template / "patches.png", "--frames", 2, "--json", *more]
    return host("crosscheck", *words, status=status).json


def test_a_live_run_passes_and_its_log_gives_the_same_result(host, template, micropython):
    live = on_board(host, template, f"micropython={micropython}", "--log", "run.log", "--junit", "junit.xml", status=0)
    assert (live["passed"], live["frames"], live["boxes"], live["decoded_by"]) == (True, 2, 6, "run_yolo2")
    assert host("crosscheck", "run.log", "--json").json == live
    assert JUnitXml.fromfile("junit.xml").tests == 1
    assert "already exists" in host("crosscheck", "--port", "sim", "--log", "run.log", status=2).stderr


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("wrong-anchors:0.9", 1, "anchors"),
        ("wrong-classes", 1, "class_count"),
        ("wrong-threshold:1", 1, "threshold"),
        ("wrong-nms", 1, "nms"),
        ("non-finite", 3, "not_finite"),
        ("capped-lens", 3, "camera_dark"),
        ("dead-camera:1", 3, "camera_fault"),
    ],
)
def test_a_planted_fault_is_named(host, template, fault, status, reason):
    result = on_board(host, template, f"fault={fault}", "--junit", "junit.xml", status=status)
    assert (result["passed"], result["reason"]) == (False, reason)
    report = JUnitXml.fromfile("junit.xml")
    assert (report.failures, report.errors) == (status == 1, status == 3)


def test_no_box_on_either_side_proves_nothing(host, template):
    result = host("crosscheck", "--port", flashed_copy(template / "board"), "--frames", 2, "--json", status=3).json
    assert (result["passed"], result["reason"], result["frames"], result["boxes"]) == (False, "no_boxes", 2, 0)


def test_more_than_ten_boxes_fail_and_then_the_firmwares_own_decoder_passes(host):
    host("flash", make_bundle(Path("bundle"), anchors=((1.0, 1.0),) * 5), "--port", "sim")
    words = ["crosscheck", "--port", "sim", "--camera", photo("red.png", "red"), "--frames", 1, "--json"]
    assert host(*words, status=1).json["reason"] == "too_many_boxes"
    result = host(*words).json
    assert (result["boxes"], result["decoded_by"]) == (16, "firmware")


@pytest.mark.parametrize(
    "described", [{"decoder": "sigmoid", "anchors": ((1.0, 1.0),) * 5}, {"decoder": "dfl", "labels": tuple("abcd")}]
)
def test_the_decoders_that_run_in_the_firmware_pass_live(host, template, described):
    bundle = make_bundle(Path("bundle"), colour_detector(), threshold=0.002, **described)
    host("flash", bundle, "--port", "sim")
    result = host("crosscheck", "--port", "sim", "--camera", template / "patches.png", "--frames", 1, "--json").json
    assert (result["passed"], result["decoder"], result["decoded_by"]) == (True, described["decoder"], "firmware")


@pytest.mark.parametrize(
    ("decoder", "size", "build"),
    [
        ("sigmoid", (128, 128), None),
        ("dfl", (320, 256), None),
        pytest.param("sigmoid", (320, 256), "standard", marks=pytest.mark.maixpy),
        pytest.param("yolo5", (224, 224), "lvgl", marks=pytest.mark.maixpy),
        pytest.param("dfl", (320, 224), "minimum", marks=pytest.mark.maixpy),
        pytest.param("yolox", (224, 256), "v4", marks=pytest.mark.maixpy),
    ],
)
def test_a_detector_with_two_heads_gives_the_same_boxes_on_the_board_and_in_infer(host, decoder, size, build):
    anchors = [(10, 14), (40, 60)] if decoder in ("sigmoid", "yolo5") else None
    bundle = make_bundle(Path("bundle"), colour_heads(decoder, size), decoder=decoder, anchors=anchors)
    port = real_board("board", build) if build else "sim:board"
    host("flash", bundle, "--port", port)
    scene = photo("scene.png", "grey", (320, 240), [("red", (0, 0, 32, 32)), ("blue", (48, 32, 64, 48))])
    words = ["--port", port, "--camera", scene, "--frames", 2, "--log", "run.log", "--json"]
    result = host("crosscheck", *words).json
    assert (result["passed"], result["heads_without_boxes"]) == (True, [])
    on_board = next(record for record in read_log(Path("run.log")) if type(record) is Frame).boxes
    inferred = host("infer", bundle, scene, "--json").json["images"][0]["boxes"]
    assert {box["label"] for box in inferred} == {"apple", "plum"}
    assert sorted((box.class_id, box.x, box.y, round(box.score, 3)) for box in on_board) == sorted(
        (box["class_id"], int(box["xyxy"][0]), int(box["xyxy"][1]), round(box["score"], 3)) for box in inferred
    )


def test_a_head_that_gave_no_box_is_named(host):
    host("flash", make_bundle(Path("bundle"), colour_heads("yolox"), decoder="yolox"), "--port", "sim")
    scene = photo("scene.png", "grey", (128, 128), [("blue", (48, 32, 64, 48))])
    assert (
        "no box came from the 4x4 grid" in host("crosscheck", "--port", "sim", "--camera", scene, "--frames", 1).stdout
    )


def test_a_classifier_has_nothing_to_cross_check(host):
    host("flash", make_bundle(Path("bundle")), "--port", "sim")
    assert "host gate" in host("crosscheck", "--port", "sim", status=2).stderr


def flash_public(host, folder, **described):
    model = json.loads((folder / "model.json").read_text())
    anchors = tuple(zip(model["anchors"][::2], model["anchors"][1::2], strict=True))
    kmodel = (folder / model["model"]).read_bytes()
    host(
        "flash",
        make_bundle(Path("bundle"), kmodel, model["labels"], anchors=anchors, **described),
        "--port",
        "sim:flashed",
    )


def test_voc20_passes_on_a_real_photo_and_each_planted_fault_is_named(host, shared):
    folder = shared / "models/public/voc20"
    flash_public(host, folder, threshold=0.5, nms=0.2)
    causes = {"seed=0": "ok", "fault=wrong-anchors": "anchors", "fault=wrong-classes": "class_count"}
    causes |= {"fault=wrong-threshold": "threshold", "fault=wrong-nms": "nms"}
    for options, cause in causes.items():
        words = ["--port", f"{flashed_copy('flashed', cause)}?{options}", "--camera", folder / "dog.bmp", "--frames", 1]
        assert host("crosscheck", *words, "--json", status=int(cause != "ok")).json["reason"] == cause


def test_fruit3_passes_on_real_photos(host, shared):
    flash_public(host, shared / "models/public/fruit3", threshold=0.35)
    words = ["--port", "sim:flashed", "--camera", shared / "data/fruit_voc/train/banana*", "--frames", 6, "--json"]
    assert host("crosscheck", *words).json["boxes"] >= 5
