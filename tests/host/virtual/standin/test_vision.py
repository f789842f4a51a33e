"""The camera, images, the LCD and the KPU."""

import ast
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from serial import SerialException

from k210_host import Simulator
from k210_host.virtual.standin.region_layer import RegionLayer
from k210_host.vision.preprocess import preprocess
from support.models import colour_classifier, colour_detector
from support.photos import photo
from support.virtual import MODEL_ADDRESS, Terminal, drain, open_port, prepare

BOARD = Path("board")
CAMERA_ON = """import sensor, image, lcd, time, KPU as kpu
def camera_on():
    sensor.reset(); sensor.set_pixformat(sensor.RGB565); sensor.set_framesize(sensor.QVGA)
    sensor.set_hmirror(False); sensor.set_windowing((64, 64)); sensor.skip_frames(5)
camera_on()
"""
LOAD = f"task = kpu.load({MODEL_ADDRESS})"
WINNER = "values = kpu.forward(task, {})[0:3]; print(values.index(max(values)))"


@pytest.fixture
def start():
    with ExitStack() as ports:

        def start(options="", camera=None, model=None):
            ports.close()
            name = prepare(BOARD, {MODEL_ADDRESS: model or colour_classifier(64)})
            board = Terminal(ports.enter_context(open_port(f"{name}?{options}", camera)))
            board.run(CAMERA_ON)
            return board

        yield start


def outputs(board):
    return ast.literal_eval(board.run(f"{LOAD}; print(kpu.forward(task, sensor.snapshot())[:]); kpu.deinit(task)"))


def test_photos_come_in_name_order_repeat_and_start_again_at_a_sensor_reset(start):
    for name, colour in (("b.png", "red"), ("a.png", "blue"), ("c.JPG", "green")):
        photo(Path("shots", name), colour)
    Path("shots/notes.txt").write_text("not a photo")
    board = start(camera="shots")
    board.run(LOAD)
    assert [board.run(WINNER.format("sensor.snapshot()")) for _ in range(4)] == ["2", "0", "1", "2"]
    assert board.run("camera_on();" + WINNER.format("sensor.snapshot()")).endswith("2")


@pytest.mark.parametrize("rounding", ["R", "R01"])
def test_the_kpu_is_the_simulator_on_the_cropped_picture(start, rounding):
    path = photo("wide.png", "red", size=(120, 60), patches=[("blue", (0, 0, 50, 60))])
    expected = Simulator(colour_classifier(64), rounding=rounding).run(preprocess(path, 64, 64))[0]
    assert outputs(start(f"rounding={rounding}", path)) == pytest.approx(expected, rel=1e-6)


def test_noise_follows_the_seed_and_each_input_fault_changes_the_output(start):
    path = photo("patch.png", "green", patches=[("red", (0, 0, 12, 48))])
    kinds = ["", "noise=8", "noise=8&seed=1", "fault=bgr", "fault=range", "fault=layout", "fault=crop"]
    seen = [outputs(start(options, path)) for options in kinds]
    assert len(set(seen)) == len(kinds)
    assert outputs(start("noise=8", path)) == seen[1]
    assert seen[3] == seen[0][::-1]


@pytest.mark.parametrize(
    ("options", "model", "error"),
    [
        ("build=minimum", b"LDMK\4\0\0\0", "2002, ERR_KMODEL_VERSION: only support kmodel V3"),
        ("", b"\3" + bytes(60), "2003, ERR_KMODEL_FORMAT: layer_header.body_size <=0"),
        ("fault=small-heap:381", None, "2006, ERR_NO_MEM: memory not enough"),
    ],
)
def test_load_errors(start, options, model, error):
    assert start(options, model=model).error(LOAD) == f"ValueError: [MAIXPY]kpu: load error:{error}"


def test_run_yolo2_works_in_place_and_an_eleventh_box_spoils_memory(start):
    photo("shots/1.png", "grey")
    photo("shots/2.png", "grey", (64, 64), [("green", (16, 32, 32, 48))])
    photo("shots/3.png", "red")
    board = start("forward_ms=40", "shots", colour_detector())
    board.run(
        f"{LOAD}; kpu.init_yolo2(task, 0.5, 0.3, 5, [1.0] * 10)\nrun = lambda: kpu.run_yolo2(task, sensor.snapshot())"
    )
    timed = "img = sensor.snapshot(); t = time.ticks_ms(); print(kpu.run_yolo2(task, img), time.ticks_ms() - t)"
    assert board.run(timed) == "None 40"
    assert (
        board.run("box, = run(); print(box.rect(), box.classid(), kpu.get_output(task, 0)[0])")
        == "(16, 32, 16, 16) 1 0.5"
    )
    assert board.run("print(len(run()))") == "16"
    board.start("run()")
    assert drain(board.port).startswith(b"core dump: fault load\r\nCause ")
    board.port.write(b"\x03")
    assert drain(board.port) == b""


def test_the_region_layer_equals_maixpys(shared):
    vectors = np.load(shared / "vectors/region_layer/region_layer.npz")
    for case in range(60):
        tensor, anchors, threshold, nms, boxes = (
            vectors[f"{case:02}.{key}"] for key in ("tensor", "anchors", "threshold", "nms", "boxes")
        )
        layer = RegionLayer(list(anchors.flat), float(threshold), float(nms), len(tensor) // 5 - 5, (7, 7), (224, 224))
        found = np.reshape(layer.run(tensor.flatten()), (-1, 6))
        np.testing.assert_allclose(found[:, [0, 1, 2, 3, 5, 4]], boxes, atol=1e-5)


def test_the_lcds_last_picture_and_text_are_kept(start):
    board = start(camera=photo("blue.png", "blue"))
    board.run("lcd.init(); img = sensor.snapshot(); img.draw_string(2, 2, 'plum'); lcd.display(img)")
    assert board.error("img.draw_string(2.5, 2, 'plum')").startswith("TypeError")
    board.port.close()
    with Image.open(BOARD / "lcd.png") as screen:
        assert (screen.getpixel((0, 0)), np.argmax(screen.getpixel((160, 140)))) == ((0, 0, 0), 2)
    assert (BOARD / "lcd.txt").read_text() == "plum\n"


@pytest.mark.parametrize(
    ("fault", "follows"),
    [("dead-camera", b"\x04Traceback"), ("reset", b"\r\n[MAIXPY] Pll0"), ("core-dump", b"core dump"), ("silence", b"")],
)
def test_faults_strike_after_the_frames_asked_for(start, fault, follows):
    board = start(f"fault={fault}:2")
    board.start("while True: sensor.snapshot(); print('f', end='')")
    assert drain(board.port)[: 2 + max(1, len(follows))] == b"ff" + follows


@pytest.mark.parametrize("micropython_too", [False, True], ids=["cpython", "micropython"])
def test_canmv_has_its_own_kpu_and_is_told_a_models_size(micropython_too, request):
    model = colour_classifier(64)
    options = f"&micropython={request.getfixturevalue('micropython')}" if micropython_too else ""
    with open_port(prepare(BOARD, {MODEL_ADDRESS: model}) + "?build=canmv" + options, photo("red.png", "red")) as port:
        board = Terminal(port)
        assert "no module named 'KPU'" in board.error("import KPU")
        board.run(CAMERA_ON.replace(", KPU as kpu", "") + "from maix import KPU; task = KPU()")
        assert board.error(f"task.load_kmodel({MODEL_ADDRESS}, 100)") == "OSError: Failed to init model"
        assert board.run(f"task.load_kmodel({MODEL_ADDRESS}, {len(model)})") == "model load succeed"
        values = ast.literal_eval(board.run("print(task.run_with_output(sensor.snapshot(), getlist=True))"))
        assert values == pytest.approx(Simulator(model).run(preprocess("red.png", 64, 64))[0], rel=1e-5)
        assert "pix_to_ai" in board.error("task.run_with_output(sensor.snapshot().cut(0, 0, 64, 64))")


def test_the_stand_in_refuses_an_enlargement_that_maixpy_would_blend(start):
    assert "does not imitate" in start().error("sensor.snapshot().resize(65, 64)")


def test_an_unplugged_board_comes_back(start):
    board = start("fault=unplug:1")
    with pytest.raises(SerialException, match="disconnected"):
        board.run("sensor.snapshot(); print(); sensor.snapshot()")
    board.port.close()
    for _ in range(2):
        with pytest.raises(SerialException, match="No such file"):
            board.port.open()
    board.port.open()
    assert Terminal(board.port).run(CAMERA_ON + "sensor.snapshot(); print(sensor.snapshot().width())").endswith("64")
