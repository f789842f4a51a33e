"""The camera's window, the LCD, the pins, and the kinds of board."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from k210_host.bundle.counting import Controller
from k210_host.bundle.glyphs import glyph_of
from k210_host.bundle.manifest import Label
from k210_host.bundle.wiring import CameraView, Pins
from k210_host.telemetry.records import Fault, Frame, Start, StockIn
from support.bundles import ANCHORS, picture
from support.firmware import alone, bundle_with, only, started, with_options
from support.models import colour_classifier, colour_detector
from support.virtual import drain, open_port, real_board


def scene(name, *patches, size=(320, 240)):
    image = Image.new("RGB", size, "grey")
    for colour, box in patches:
        image.paste(colour, box)
    Path(name).parent.mkdir(exist_ok=True)
    image.save(name)
    return name


def lcd():
    with Image.open("board/lcd.png") as screen:
        return np.asarray(screen.convert("RGB"))


def test_the_window_is_the_frames_top_left_or_its_middle(host, port):
    camera = scene("two.png", ("red", (0, 0, 16, 16)), ("blue", (128 + 16, 88 + 32, 128 + 32, 88 + 48)))
    found = []
    for centred in (False, True):
        host("flash", bundle_with(anchors=ANCHORS, tables={"camera": CameraView(centred)}), "--port", port)
        frames = only(Frame, alone(port, 3.5, camera))
        found.append({(box.label, box.x, box.y, box.w, box.h) for frame in frames for box in frame.boxes})
    assert found == [{("apple", 0, 0, 16, 16)}, {("plum", 16, 32, 16, 16)}]


def test_a_frames_picture_and_boxes_belong_together(host, port):
    app = """def on_frame(frame):
    pixels, ((_, _, x, y, _, _),) = frame["picture"].to_bytes(), frame["boxes"]
    print("SEEN", frame["seq"], x, pixels[2 * (64 * (y + 15) + x + 8) + 1])
"""
    for step in range(4):
        scene(f"moving/{step}.png", ("blue", (16 * step, 16, 16 * step + 16, 32)), size=(64, 64))
    host("flash", bundle_with(app, anchors=ANCHORS), "--port", port, status=None)
    printed = alone(port, 4, "moving")
    seen = [tuple(map(int, line.split()[1:])) for line in printed.splitlines()[:-1] if line.startswith(b"SEEN")]
    places = {frame.sequence: frame.boxes[0].x for frame in only(Frame, printed)}
    assert len({x for _, x, _ in seen}) == 4
    assert seen == [(seq, places[seq], 0x1F) for seq in range(len(seen))]


def test_the_lcd_shows_a_chinese_label_and_its_count(host, port):
    labels = (Label("apple", "苹果"), Label("lime", "青柠"), Label("plum"))
    host("flash", bundle_with(kmodel=colour_classifier(224), tables={"labels": labels}), "--port", port)
    alone(port, 4, picture(Path("lime.png"), "lime"))
    # The panel's first row has the mode, in black, and its sixth the count that changed last.
    for character, row, is_ink in (
        ("入", 0, lambda rgb: rgb.max(axis=2) < 50),
        ("青", 5, lambda rgb: rgb.min(axis=2) > 200),
    ):
        halves = np.unpackbits(np.frombuffer(glyph_of(character), np.uint8)).reshape(2, 16, 8)
        np.testing.assert_array_equal(is_ink(lcd()[20 * row + 2 :, 224 + 4 :][:16, :16]), np.hstack(halves))


def test_the_button_the_door_the_led_and_the_controller(host, port):
    tables = {"pins": Pins(led=True, button=9, door=True), "controller": Controller(tx=6, rx=7)}
    host("flash", bundle_with(tables=tables), "--port", port)
    for number in range(30):
        picture(Path(f"shown/{number:02}.png"), "lime" if number < 15 else "apple")
    with open_port(with_options(port, "fps=10"), "shown") as board:
        header = board.board.header
        controller = header.connect(board_tx=6, board_rx=7)
        started(board)

        def directions():
            return [event.direction for event in only(StockIn, drain(board, 4))]

        assert set(directions()) == {"in"}
        assert b" I" in controller.read().partition(b"\nE ")[2]
        led = [change for change in header.changes if change.pin == 12]
        lit_s = [after.at_s - change.at_s for change, after in pairwise(led) if change.level == 0]
        # A pin is low for an instant as it becomes an output.
        assert [0.3 <= time_s < 0.45 for time_s in lit_s if time_s > 0.001][:1] == [True]
        header.drive(9, 0)
        drain(board, 0.3)
        header.drive(9, None)
        assert set(directions()) == {"out"}
        header.drive(10, 0)
        drain(board, 0.3)
        assert directions() == []
        header.drive(10, None)
        assert set(directions()) == {"out"}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"pins": Pins(led=41)}, "pins.led in bundle.toml is IO41, which the camera"),
        ({"pins": Pins(door=True), "controller": Controller(tx=6, rx=24)}, "IO24, which pins.door uses"),
        ({"controller": Controller(tx=11, rx=7)}, "IO11, which a button of the Sipeed Maix Cube"),
    ],
)
def test_a_pin_that_is_taken_is_refused(host, tables, message):
    assert (
        message in host("flash", bundle_with(tables=tables), "--port", "sim:board", "--board", "cube", status=2).output
    )


def test_a_camera_that_finds_no_memory_is_a_fault_of_memory(host):
    host("flash", bundle_with(), "--port", "sim:board")
    result = host("accept", "--scene", "lime", "--port", "sim:board?fault=small-heap:400", "--json", status=3).json
    assert "do not fit" in result["remedy"]
    assert "cable" not in result["remedy"]


def test_a_model_that_leaves_no_room_for_a_second_buffer_runs_with_one(host, port):
    found = []
    for kib in (1500, 1750):
        host("flash", bundle_with(kmodel=heavy(kib)), "--port", port)
        printed = alone(port, 4)
        assert len(only(Frame, printed)) > 10
        found.append(only(Start, printed)[0].second_buffer)
    assert found == [True, False]


def heavy(kib):
    """The colour classifier, asking for this much working memory."""
    kmodel = colour_classifier()
    return kmodel[:20] + (kib << 10).to_bytes(4, "little") + kmodel[24:]


def test_outputs_that_are_not_finite_are_printed_readably(host, port):
    kmodel = colour_classifier().replace(np.float32(12).tobytes(), np.float32("nan").tobytes())
    host("flash", bundle_with(kmodel=kmodel), "--port", port, status=None)
    printed = alone(port, 3.5, picture(Path("lime.png"), "lime"))
    assert b"top5=[('apple', nan), ('lime', nan), ('plum', nan)]" in printed
    assert {frame.decision for frame in only(Frame, printed)} == {"F"}


def test_an_input_taller_than_the_camera_gets_a_padded_frame(host, port):
    host("flash", bundle_with(kmodel=colour_detector((320, 256)), anchors=ANCHORS), "--port", port)
    camera = scene("corner.png", ("lime", (304, 224, 320, 240)), ("red", (0, 0, 16, 16)))
    frames = only(Frame, alone(port, 4, camera))
    assert len(frames) > 5
    assert {len(frame.boxes) for frame in frames} == {2}
    assert {(box.label, box.x, box.y) for frame in frames for box in frame.boxes} == {
        ("apple", 0, 0),
        ("lime", 304, 224),
    }


@pytest.mark.maixpy
@pytest.mark.parametrize(
    ("board", "config", "options"),
    [
        ("dock", None, "fault=sd-card"),
        ("cube", None, "board=kd233"),
        ("cube", {"lcd": {"height": 240, "width": 240, "invert": 1, "dir": 96}}, "board=kd233"),
        ("amigo", {"lcd": {"height": 320, "width": 480, "invert": 0, "dir": 40}, "sensor": {}}, "board=kd233"),
        ("m5stickv", None, "board=kd233"),
    ],
    ids=["card", "cube", "cube with config", "amigo", "m5stickv"],
)
def test_each_kind_of_board_recognises_and_shows_it(host, board, config, options):
    files = {"/flash/config.json": json.dumps(config)} if config else {}
    port = real_board(Path("board"), files=files, options=options)
    host("flash", bundle_with(kmodel=colour_classifier(224)), "--port", port, "--board", board)
    printed = alone(port, 7 if board == "amigo" else 4, picture(Path("lime.png"), "lime"))
    assert ([event.label for event in only(StockIn, printed)], only(Fault, printed)) == (["lime"], [])
    screen = lcd()
    assert screen[len(screen) // 2, screen.shape[1] // 2 + 40].tolist() == [0, 255, 0]


def test_a_card_that_mounts_in_the_middle_of_the_imports_does_not_stop_the_start(host):
    port = "sim:board?fault=sd-card"
    host("flash", bundle_with(), "--port", port)
    # A mount makes the card the current folder.
    mount = "import os\nif 'mounted' not in os.listdir('/sd'):\n open('/sd/mounted', 'w').close()\n os.chdir('/sd')\n"
    module = Path("board/flash/k210_camera.py")
    module.write_text(mount + module.read_text("utf-8"), "utf-8")
    assert only(Frame, alone(port, 2))
    assert Path("board/sd/mounted").exists()
