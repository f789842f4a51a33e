"""The user's own code, and the way back from a fault."""

from pathlib import Path

import pytest

from k210_host.telemetry.records import Fault, Frame, Start, StockIn
from support.bundles import picture
from support.firmware import alone, bundle_with, only, started, with_options
from support.virtual import Terminal, drain, open_port

GREETS = """import k210_app
def on_stock_in(event):
    print("GOT", event["label"], k210_app.counts())
"""
GOT = b"\nGOT lime {'lime': 1}\r"
GOT_AGAIN = GOT.replace(b"1", b"2")


@pytest.fixture
def lime():
    return picture(Path("lime.png"), "lime")


def put(port, path, text):
    with open_port(port) as board:
        board.timeout = 20
        Terminal(board).put(path, text)


def under_a_host(host, port, camera):
    alone(port, 8)
    host("accept", "--scene", "lime", "--port", port, "--camera", camera, "--log", "accept.log")
    host("watch", "--frames", 30, "--port", port, "--camera", camera, "--log", "watch.log")
    return [Path(name).read_bytes() for name in ("accept.log", "watch.log")]


@pytest.mark.parametrize("ending", ["", "k210_app.run()\n"], ids=["callbacks alone", "calls run"])
def test_app_py_runs_under_a_host_as_it_does_alone(host, port, lime, ending):
    host("flash", bundle_with(GREETS + ending), "--port", port)
    # What `accept` counts is not stock.
    for printed, got in zip(
        [alone(port, 4, lime), *under_a_host(host, port, lime)], (GOT, GOT, GOT_AGAIN), strict=True
    ):
        assert printed.count(got) == 1


def test_a_kept_main_py_runs_under_a_host_and_fails_if_it_crashes(host, port, lime):
    put(port, "/flash/main.py", GREETS + "k210_app.run(on_stock_in=on_stock_in)\n")
    host("flash", bundle_with(), "--port", port, "--keep-main")
    # What `accept` counts is not stock.
    for printed, got in zip(
        [alone(port, 4, lime), *under_a_host(host, port, lime)], (GOT, GOT, GOT_AGAIN), strict=True
    ):
        assert printed.count(got) == 1
    put(port, "/flash/main.py", "import k210_app\nimport wifi\nk210_app.run()\n")
    assert "wifi" in host("accept", "--scene", "lime", "--port", port, "--camera", lime, status=3).output


def test_an_exception_in_a_callback_is_reported_and_recognition_goes_on(host, port, lime):
    app = "def on_stock_in(event):\n    event['weight']\ndef on_frame(frame):\n    raise SystemExit\n"
    host("flash", bundle_with(app), "--port", port, status=None)
    printed = alone(port, 5, lime)
    on_frame, on_stock_in = only(Fault, printed)
    assert (on_frame.kind, on_frame.text[:26]) == ("app", "on_frame raised SystemExit")
    assert on_stock_in.text.startswith("on_stock_in raised KeyError")
    assert 'File "app.py", line 2' in on_stock_in.text
    assert len(only(Frame, printed.partition(b"KeyError")[2])) > 10


def test_an_app_py_that_crashes_leaves_recognition_running_and_passes_no_scene(host, port, lime):
    assert "wifi" in host("flash", bundle_with("import wifi\n"), "--port", port, status=3).output
    printed = alone(port, 4, lime)
    assert [fault.kind for fault in only(Fault, printed)] == ["app"]
    assert len(only(StockIn, printed)) == 1
    assert "wifi" in host("accept", "--scene", "lime", "--port", port, "--camera", lime, status=3).output


@pytest.mark.parametrize(
    ("app", "message"),
    [("x = 1\nprint(f'{x}')", "line 2 of"), ("def f(:", "not valid Python"), ("x = 1\n" * 6000, "larger than 32 KiB")],
    ids=["f-string", "broken", "large"],
)
def test_an_app_py_that_maixpy_cannot_compile_is_refused_before_flashing(host, app, message):
    assert message in host("flash", bundle_with(app), "--port", "sim:board", status=2).output
    assert not Path("board/flash/k210_app.py").exists()


def test_an_app_py_saved_by_notepad_runs(host, lime):
    bundle = bundle_with()
    (bundle / "app.py").write_bytes(f"# 冰箱\n{GREETS}".replace("\n", "\r\n").encode("utf-8-sig"))
    host("flash", bundle, "--port", "sim:board")
    assert GOT in alone("sim:board", 3, lime)


def test_a_hang_ends_in_a_restart_that_keeps_the_waiting_event(host, port, lime):
    app = "import utime\ndef on_stock_in(event):\n    while True:\n        utime.sleep(1)\n"
    host("flash", bundle_with(app), "--port", port)
    printed = alone(port, 18, lime)
    assert [fault.kind for fault in only(Fault, printed)] == ["hang"]
    before, after = only(Start, printed)
    assert before.run == after.run
    assert b'"first": 1' in printed.rpartition(b"@Q")[2]
    assert [event.id[-2:] for event in only(StockIn, printed)] == ["-1"]
    assert len(only(Frame, printed.rpartition(b"@S")[2])) > 10


@pytest.mark.parametrize("fault", ["silence", "core-dump"])
def test_a_hang_in_maixpy_itself_ends_in_a_restart(host, port, fault):
    host("flash", bundle_with(), "--port", port)
    assert len(only(Start, alone(with_options(port, f"fault={fault}:40"), 42))) >= 2


def test_a_camera_that_fails_is_started_again_and_then_the_whole_board(host, port):
    host("flash", bundle_with(), "--port", port)
    printed = alone(with_options(port, "fault=dead-camera:40"), 18)
    first_life, _ = printed.split(b"init end")[1:3]
    assert [fault.kind for fault in only(Fault, first_life)] == ["camera", "camera"]
    assert only(Frame, first_life.split(b"@X")[1])
    assert b">>> " not in printed


def test_a_start_writes_nothing(host, port):
    def stored():
        return {path: path.read_bytes() for path in Path("board").glob("flash*/*")} | {
            "flash": Path("board/flash.bin").read_bytes()
        }

    host("flash", bundle_with(), "--port", port)
    before = stored()
    first, second = (only(Start, alone(port, 6))[0] for _ in range(2))
    assert stored() == before
    assert first.run != second.run
    assert first.board_id == second.board_id


def test_counts_outlive_ctrl_c(host, port, lime):
    host("flash", bundle_with(), "--port", port)
    with open_port(port, lime) as board:
        started(board)
        drain(board, 3)
        board.write(b"\x03")
        assert drain(board).endswith(b">>> ")
        board.write(b"k210_app.run(frames=20); print(k210_app.counts())\r")
        printed = drain(board, 4)
    assert (len(only(Frame, printed)), only(StockIn, printed)) == (20, [])
    assert b"{'lime': 1}" in printed


INTERRUPTS_A_BOOKING = """import k210_events
put = k210_events.Queue.put
def interrupted(*_):
    k210_events.Queue.put = put
    raise KeyboardInterrupt
k210_events.Queue.put = interrupted
"""


def test_an_item_that_ctrl_c_leaves_half_booked_counts_once(host, port, lime):
    host("flash", bundle_with(INTERRUPTS_A_BOOKING), "--port", port)
    with open_port(port, lime) as board:
        started(board)
        assert drain(board, 3).endswith(b">>> ")
        board.write(b"k210_app.run(frames=40); print(k210_app.counts())\r")
        printed = drain(board, 6)
    assert [(event.number, event.label) for event in only(StockIn, printed)] == [(1, "lime")]
    assert b"{'lime': 1}" in printed


def test_a_ctrl_c_in_the_middle_of_an_import_leaves_no_half_made_module(host):
    host("flash", bundle_with(), "--port", "sim:board")
    module = Path("board/flash/k210_inventory.py")
    pause = "import os, utime\nif 'paused' not in os.listdir():\n open('paused', 'w').close()\n utime.sleep(99)\n"
    module.write_text(pause + module.read_text("utf-8"), "utf-8")
    with open_port("sim:board") as board:
        drain(board, 3)
        board.write(b"\x03")
        assert drain(board).endswith(b">>> ")
        board.write(b"k210_app.run(frames=3)\r")
        printed = drain(board, 6)
    assert (len(only(Frame, printed)), only(Fault, printed)) == (3, [])
