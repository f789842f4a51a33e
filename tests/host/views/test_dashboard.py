import io
import os
import signal
import subprocess
import sys
from queue import Queue
from types import SimpleNamespace

import pytest
from rich.cells import cell_len
from rich.console import Console

from k210_firmware import k210_telemetry
from k210_host.commands.keys import listening
from k210_host.stock.bookkeeping import Bookkeeper
from k210_host.stock.store import Store
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import QueueStatus
from k210_host.views.dashboard import Dashboard, press
from k210_host.views.live_state import LiveState
from support.logs import SAMPLES, Log

RED_PREVIEW = k210_telemetry.preview(32, 32, b"\xf8\x00" * 32 * 32)
HOSTILE = "[red]x[/]\x1b[2J\n\u202e"


def drawn(data, encoding="utf-8", size=(80, 24), colour=False, boards=1, **scene):
    state = LiveState("COM9", **scene)
    state.feed(list(parse([data])))
    screen = io.TextIOWrapper(io.BytesIO(), encoding, newline="\n")
    console = Console(file=screen, width=size[0], height=size[1], color_system="truecolor" if colour else None)
    console.print(Dashboard([state] * boards))
    screen.seek(0)
    return screen.read()


def line_with(text, word):
    return next(line for line in text.splitlines() if word in line)


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "cp1252"])
@pytest.mark.parametrize("task", ["classifier", "detector"])
@pytest.mark.parametrize("size", [(80, 24), (40, 24), (200, 60)])
def test_it_fits_whatever_the_labels_and_the_console(encoding, task, size):
    labels = ("很长的名字" * 20, HOSTILE, "banana")
    log = Log(task=task, labels=labels).see(labels[0], 120).say(RED_PREVIEW, "x" * 500, HOSTILE).see(HOSTILE, 20)
    text = drawn(log.bytes(), encoding, size, scene="banana", wanted=30)
    assert len(text.splitlines()) <= 24
    assert max(map(cell_len, text.splitlines())) <= size[0]
    assert "\x1b" not in text
    assert r"[red]x[/]\x1b[2J" in text


def test_bars_line_up_under_chinese_labels_with_the_threshold_marked():
    text = drawn(Log(zh=("苹果", "香蕉", None, "梨"), threshold=0.25).see("banana", 2).bytes())
    bars = [line for line in text.splitlines() if "┃" in line]
    assert (len(bars), len({cell_len(line.partition("┃")[0]) for line in bars})) == (5, 1)
    cells = [char for char in bars[0] if char in "█░┃"]
    assert cells.index("┃") / len(cells) == pytest.approx(0.25, abs=0.03)
    assert cells.index("░") / len(cells) == pytest.approx(0.9, abs=0.03)
    assert "banana 香蕉" in line_with(text, "Decision")
    assert "confirming ●●○○" in line_with(text, "State")


def test_it_shows_reasons_losses_events_and_progress():
    log = Log(source="virtual").see("banana", 9).see("pear", elapsed_ms=40).see(None).say("[MAIXPY]: hello")
    log.lines[2] = log.lines[2].replace("25", "26", 1)
    text = drawn(log.bytes(), scene="banana", wanted=30)
    for expected in (
        "VIRTUAL  untuned research-only",
        "UNKNOWN (score too low)",
        "10 frames, 1 lost, 1 damaged",
        "25/40/40 ms",
        "11/30, 8 hits (need 24)",
        "banana 0.90 in view at start-up",
        "█?███████✗·",
        "[MAIXPY]: hello",
    ):
        assert expected in text


def test_a_detectors_boxes_are_listed_and_drawn_on_the_preview():
    data = Log(task="detector").say(RED_PREVIEW).see("banana").bytes()
    assert "53,42 100×80" in line_with(drawn(data), "banana")
    assert all(colour in drawn(data, colour=True) for colour in ("48;2;248;0;0", "48;2;255;215;0"))


def test_bare_logits_are_not_passed_off_as_probabilities():
    text = drawn((SAMPLES / "clean.log").read_bytes())
    assert ("(raw)" in text, "top-1" in text, "░" in text) == (True, True, False)


def test_absurd_numbers_under_a_right_checksum_still_draw():
    event = {"id": "r1-1", "seq": 0, "class": 0, "label": "a", "score": 1, "ms": 10**400}
    assert "1 damaged" in drawn(Log(threshold=1e308).see("banana").say(k210_telemetry.stock_in(event)).bytes())


def test_several_boards_get_a_row_each_with_their_ids():
    lines = drawn(Log(board="5f3a9c0d12e4").see("banana", 9).bytes(), boards=20).splitlines()
    assert len(lines) <= 24
    assert [line.split() for line in lines[1:21]] == [["COM9", "5f3a9c0d12e4", "hardware", *"9010", "banana"]] * 20


def test_a_keys_command_is_repeated_until_the_board_has_obeyed():
    state = LiveState("COM9", takes_commands=True)
    for key in "xco":
        press(key, [state])
    state.feed([QueueStatus(board="b", run="r", first=1, last=0)])
    assert state.commands_due() == ["PAUSE", "OUT"]
    state.feed([QueueStatus(board="b", run="r", first=1, last=0, paused=True, direction="out")])
    assert state.commands_due() == []
    press("c", [state])
    assert state.commands_due() == ["RESUME"]


def test_keys_are_read_from_a_windows_console_where_an_arrow_is_two_characters(monkeypatch):
    typed, keys = list("\xe0P\0OiQ"), Queue()
    msvcrt = sys.modules.get("msvcrt", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "msvcrt", msvcrt)
    monkeypatch.setattr(msvcrt, "kbhit", lambda: bool(typed), raising=False)
    monkeypatch.setattr(msvcrt, "getwch", lambda: typed.pop(0), raising=False)
    monkeypatch.setattr("k210_host.commands.keys.is_terminal", lambda _: True)
    monkeypatch.setattr("k210_host.commands.keys.sys", SimpleNamespace(platform="win32", stdin=None))
    with listening(keys.put):
        assert [keys.get(timeout=10), keys.get(timeout=10)] == ["i", "q"]


def test_piped_it_prints_plain_lines(host):
    log = Log(labels=(HOSTILE, "b", "c")).see(HOSTILE, 4).see(None, 9).say("\x1b]0;title\x07").save("run.log")
    lines = host("watch", log, "--frames", 5).stdout.splitlines()
    summary = ["item", r"[red]x[/]\x1b[2J\n\u202e", "frames", "source"]
    assert [line.split()[0] for line in lines] == ["start:", *["frame"] * 4, "STOCK-IN", "frame", *summary]
    assert "UNKNOWN (score too low)" in lines[6]
    assert "\x1b" not in host("watch", log).stdout


def test_a_log_plays_at_its_own_pace_or_faster(host, monkeypatch):
    waits_s = []
    monkeypatch.setattr("k210_host.operations.watch.time.sleep", waits_s.append)
    host("watch", Log().see(None, 2, elapsed_ms=100).save("run.log"), "--speed", 4)
    assert waits_s == [0.025, 0.025]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")
@pytest.mark.parametrize("key", [b"Q", None])
def test_q_and_ctrl_c_leave_the_terminal_clean(key):
    import termios

    ours, theirs = os.openpty()
    words = [sys.executable, "-m", "k210_host", "watch", Log().see("banana", 3000).save("run.log")]
    environment = {**os.environ, "TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as watcher:
        os.close(theirs)
        screen = b""
        while b"holding" not in screen:
            screen += os.read(ours, 65536)
        os.write(ours, b"p")
        while b"display paused" not in screen:
            screen += os.read(ours, 65536)
        os.write(ours, key) if key else watcher.send_signal(signal.SIGINT)
        while b"log run.log" not in screen:
            screen += os.read(ours, 65536)
    assert termios.tcgetattr(ours)[3] & termios.ECHO
    os.close(ours)
    assert watcher.returncode == 0
    assert screen.rfind(b"\x1b[?1049l") > screen.rfind(b"\x1b[?1049h") >= 0
    assert screen.rfind(b"\x1b[?25h") > screen.rfind(b"\x1b[?25l") >= 0


def test_the_stock_is_the_ledgers_and_a_key_undoes_the_last_event():
    def stock_line():
        console = Console(file=io.StringIO(), width=80)
        console.print(Dashboard([state]))
        return next(line for line in console.file.getvalue().splitlines() if line.startswith("In stock")).split()[2:]

    log = Log(labels=("milk", "tea"), board="b1", threshold=0.6)
    log.direction = "out"
    with Store(None) as store:
        store.set_count("milk", 2)
        state = LiveState("COM9", store=store)
        state.feed(Bookkeeper(store, None).feed(list(parse([log.see("milk", 5).bytes()]))))
        assert stock_line() == ["milk", "1"]
        press("u", [state])
        assert (stock_line(), state.messages[-1]) == (["milk", "2"], "undid milk out")


@pytest.mark.parametrize(("items", "words"), [([], "nothing there"), ([(-1, 0.2, 9, 9, 50, 50)], "unknown item")])
def test_a_finder_tells_an_unknown_item_from_nothing(items, words):
    assert f"Decision  {words}" in drawn(Log().items(items).bytes())
