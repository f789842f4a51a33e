"""A flashed board's runs, through the same bytes that hardware would send."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from k210_host.link.port import Port
from k210_host.link.session import Session
from k210_host.operations.run import board_run, start_run
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import Fault, Frame, Message, Preview, QueueStatus, Start, StockIn
from support.bundles import ANCHORS, make_bundle, picture
from support.models import colour_classifier, colour_detector
from support.virtual import MODEL_ADDRESS, Terminal, drain, open_port, prepare


@pytest.fixture
def board(flashed_template):
    return Path(shutil.copytree(flashed_template / "board", "board"))


def records(options="", camera=None, frames=8, **run):
    camera = camera or picture(Path("lime.png"), "lime")
    with board_run(f"sim:board?{options}", str(camera), frames, **run) as chunks:
        return list(parse(chunks))


def only(kind, found):
    return [record for record in found if isinstance(record, kind)]


def test_the_firmware_runs_alike_on_real_micropython(board, micropython):
    on_python, on_micropython = (records(options, preview=True) for options in ("", f"micropython={micropython}"))
    assert only(Frame, on_python) == only(Frame, on_micropython)
    assert [frame.decision for frame in only(Frame, on_micropython)] == ["A"] * 8
    assert only(Preview, on_micropython)[0].rgb565 == b"\x07\xe0" * 32 * 32


def test_flashing_works_on_real_micropython(host, micropython):
    bundle = make_bundle(Path("b"), anchors=ANCHORS, labels=("苹果", "🍋", "it's"))
    assert host("flash", bundle, "--port", f"sim:board?micropython={micropython}", "--json").json["verified"]
    assert only(StockIn, records(f"micropython={micropython}", one_patch(), 20))[0].label == "🍋"


def test_event_ids_differ_between_runs(board):
    first, second = (only(StockIn, records()) for _ in range(2))
    assert len(first) == len(second) == 1
    assert first[0].id != second[0].id


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ("fault=reset:3", "reset"),
        ("fault=reset:3,baud-ceiling:115200", "reset"),
        ("fault=silence:3", "silence"),
        ("fault=dead-camera:3", "camera"),
        ("fault=unplug:3", "unplugged"),
    ],
)
def test_a_fault_in_mid_run_ends_the_stream_with_a_record(board, options, kind):
    assert [fault.kind for fault in only(Fault, records(options))] == [kind]


@pytest.mark.parametrize(("fault", "decision"), [("capped-lens", "D"), ("non-finite", "F")])
def test_a_frame_that_could_not_be_seen_is_no_rejection(board, fault, decision):
    assert {frame.decision for frame in only(Frame, records(f"fault={fault}"))} == {decision}


def test_another_model_in_flash_is_refused_and_shown_and_the_repl_stays(board):
    prepare(board, {MODEL_ADDRESS: colour_classifier(softmax=True)})
    with open_port("sim:board") as port:
        printed = drain(port, 3)
    assert b"does not hold the model" in printed
    assert b"V3_FORWARD" not in printed
    assert printed.endswith(b">>> ")
    assert "MODEL FAULT" in (board / "lcd.txt").read_text("utf-8")


def test_a_broken_module_is_a_fault_with_its_cause(board):
    (board / "flash/k210_rule.py").unlink()
    assert "k210_rule" in only(Fault, records())[0].text


def test_the_board_is_left_running_at_115200(board):
    with board_run("sim:board", frames=2) as chunks:
        list(chunks)
    with open_port("sim:board") as port:
        assert Terminal(port).run("print(6 * 7)") == "42"


def one_patch():
    image = Image.new("RGB", (64, 64), "grey")
    image.paste("lime", (16, 16, 32, 32))
    image.save("patch.png")
    return "patch.png"


def test_after_more_than_ten_boxes_the_firmware_decodes_by_itself(host):
    host("flash", make_bundle(Path("b"), anchors=ANCHORS), "--port", "sim:board")
    overflowed, recovered = records(), records()
    assert [fault.kind for fault in only(Fault, overflowed)] == ["boxes"]
    assert only(Start, recovered)[0].decoding == "firmware"
    assert {len(frame.boxes) for frame in only(Frame, recovered)} == {16}


def test_a_detectors_broken_output_is_not_an_empty_scene(host):
    host("flash", make_bundle(Path("b"), anchors=ANCHORS), "--port", "sim:board")
    assert {frame.decision for frame in only(Frame, records("fault=non-finite"))} == {"F"}


@pytest.mark.parametrize(
    "described",
    [
        {"kmodel": colour_classifier(size=28)},
        {"kmodel": colour_classifier(softmax=True)},
        {"kmodel": colour_detector(anchors=3), "anchors": ANCHORS[:3]},
        {"kmodel": colour_detector(), "anchors": ANCHORS, "decoder": "sigmoid"},
    ],
    ids=["odd size", "softmax", "three anchors", "sigmoid"],
)
def test_other_kinds_of_model_recognise_too(host, described):
    host("flash", make_bundle(Path("b"), **described), "--port", "sim:board")
    assert {(frame.label, frame.decision) for frame in only(Frame, records())} == {("lime", "A")}


@pytest.mark.parametrize(
    ("main", "cause"),
    [
        ("import k210_app\n\nk210_app.rum()\n", "AttributeError"),
        ("print('hello')\n", "no script starts the recogniser"),
        ("import time\ntime.sleep(999)\n", "did not start the recogniser"),
    ],
)
def test_a_board_whose_own_script_never_recognises_does_not_pass(host, board, main, cause):
    (board / "flash/main.py").write_text(main, "utf-8")
    said = host("accept", "--scene", "empty", "--port", "sim:board", status=3).stdout
    assert (cause in said, "/flash/main.py" in said) == (True, True)


def test_a_kept_scripts_callbacks_run_while_the_host_watches(board):
    main = "from k210_app import run\nwhile True:\n    run(on_stock_in=lambda event: print('GOT', event['label']))\n"
    (board / "flash/main.py").write_text(main, "utf-8")
    found = records(frames=20)
    assert (len(only(Frame, found)), only(Fault, found)) == (20, [])
    assert "GOT lime" in [message.text for message in only(Message, found)]


@pytest.mark.parametrize("resume", [False, True])
def test_attaching_leaves_what_was_counted_waiting_on_the_board(board, resume):
    with Port("sim:board", str(picture(Path("lime.png"), "lime"))) as port:
        port.sleep(5)
        (alone,) = only(Start, parse([port.read()]))
        (status, *_) = only(QueueStatus, parse(start_run(Session(port, resume=resume), 1, is_test=False)))
    assert (status.run, status.first, status.last, len(status.held)) == (alone.run, 1, 1, 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_noisy_link_is_named_and_the_board_is_not_blamed(host, board, seed):
    port = f"sim:board?fault=flip-bytes:{(300, 2000)[seed % 2]}&seed={seed}"
    result = host("accept", "--scene", "empty", "--port", port, status=None)
    assert "Error:" not in result.output.removeprefix("Error:")
    assert result.exit_code == 0 or (result.exit_code, "link" in result.output) == (3, True)
