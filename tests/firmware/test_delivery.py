"""Events on their way to the host and to the C receiver: from the clerk alone, and from whole virtual boards."""

import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import msgspec
import pytest
from PIL import Image

from k210_firmware.k210_telemetry import sealed
from k210_host.stock.ledger import read_ledger
from k210_host.stock.waiting import Deliveries
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import QueueStatus, StockIn
from k210_host.virtual import protocol_sim
from support.bundles import ANCHORS, make_bundle
from support.logs import SETTINGS, wire
from support.receiver import FOLDER, STRICT, Receiver, compiled
from support.virtual import open_port, real_board

TX, RX = 10, 11


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("no C compiler named cc")
    return compiled("cc", tmp_path_factory.mktemp("receiver"))


class Uart(bytearray):
    def __bool__(self):
        return True

    def any(self):
        return len(self)

    def read(self, count):
        data, self[:] = bytes(self), b""
        return data


class Bench:
    """A clerk at ten frames a second, with the receiver wired to it."""

    def __init__(self, receiver):
        self.receiver, self.lines = receiver, []
        self.start("r1")

    def start(self, run, saved=b""):
        self.host, controller, self.now_ms = Uart(), Uart(), 0
        controller.write, self.receiver.write = (
            lambda text: self.receiver.hear(text.encode(), self.now_ms),
            controller.extend,
        )
        settings = msgspec.to_builtins(SETTINGS) | {"labels": ["apple", "青 pepper", *"abcdefgh"]}
        self.clerk = import_module("k210_clerk").Clerk(settings, "b1", run, self.host, controller, saved=saved)
        self.clerk.say = self.lines.append
        return self

    def see(self, class_id, count):
        for _ in range(count):
            self.now_ms += 100
            self.clerk.count(
                "S" if class_id is None else "A", [(9, 0.1) if class_id is None else (class_id, 0.9)], self.now_ms
            )
            self.clerk.report(0)
        return self

    def present(self, times, class_id=0):
        for _ in range(times):
            self.see(None, 11).see(class_id, 5)
        return self

    def told_host(self, kind):
        records, self.lines[:] = list(parse([wire(self.lines)])), []
        return [record for record in records if type(record) is kind]


@pytest.fixture
def bench(library, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER.parent)
    return Bench(Receiver(library))


def test_the_controller_pauses_resumes_and_sets_the_direction_over_a_bad_wire(bench):
    receiver = bench.receiver
    assert not receiver.call("alive", 0)
    receiver.is_connected = False
    receiver.call("set_paused", True)
    receiver.call("set_taking_out", True)
    receiver.is_connected = True
    bench.present(1)
    assert (receiver.events, receiver.state.paused, receiver.state.taking_out) == ([], True, True)
    receiver.call("set_paused", False)
    bench.see(0, 20).present(1, class_id=1).see(None, 3)
    assert (receiver.events, receiver.state.board) == ([(1, "__pepper", "out")], b"b1")
    assert [receiver.call("alive", bench.now_ms + later_ms) for later_ms in (0, 3500)] == [True, False]


def test_an_event_that_the_controller_cannot_store_is_sent_again(bench):
    bench.receiver.has_room = False
    bench.present(2).receiver.has_room = True
    assert [number for number, _, _ in bench.see(None, 10).receiver.events] == [1, 2]


def test_a_full_queue_drops_its_oldest_events_and_both_peers_are_told(bench):
    bench.receiver.is_connected = False
    bench.present(1030).told_host(StockIn)
    bench.receiver.is_connected = True
    deliveries, numbers = Deliveries(), []
    for _ in range(1200):
        bench.host += f"{sealed(deliveries.acknowledgement())}\n".encode()
        records, bench.lines[:] = list(parse([wire(bench.see(None, 1).lines)])), []
        numbers += [record.number for record in records if deliveries.note(record) and type(record) is StockIn]
    assert numbers == [number for number, _, _ in bench.receiver.events] == list(range(7, 1031))
    assert (deliveries.lost, bench.receiver.state.lost) == (6, 6)


@pytest.mark.parametrize("line", [b"PAUSE", b"PAUSE 000000", b"\xff" * 99, sealed("ACK r0 1"), sealed("ACK r1 2")])
def test_a_damaged_or_stale_command_changes_nothing(bench, line):
    bench.present(1).host += (line if isinstance(line, bytes) else line.encode()) + f"\n{sealed('STATUS')}\r\n".encode()
    bench.lines.clear()
    (status,) = bench.see(0, 1).told_host(QueueStatus)
    assert (status.first, status.last, status.paused) == (1, 1, False)


def test_the_receiver_does_not_count_what_a_restart_shows_again(bench):
    bench.see(0, 15).start("r2").see(0, 2).start("r3").see(0, 15).see(None, 15).start("r4").see(0, 15)
    assert [label for _, label, _ in bench.receiver.events] == ["apple", "apple"]


def test_a_restart_that_saves_waiting_events_keeps_them_and_counts_nothing_again(bench):
    bench.receiver.is_connected = False
    bench.present(1, class_id=2).present(1)
    bench.start("r2", bench.clerk.unsent()).see(0, 1).start("r3", bench.clerk.unsent())
    bench.receiver.is_connected = True
    bench.see(0, 15).present(1).see(None, 3)
    assert bench.receiver.events == [(1, "a", "in"), (2, "apple", "in"), (3, "apple", "in")]
    assert [event.id for event in bench.told_host(StockIn)] == ["r1-1", "r1-2", "r1-3"]


def test_the_arduino_sketch_compiles(library):
    port = "struct { void begin(long), print(const char *), println(const char *); int available(), read(); }"
    Path("Arduino.h").write_text(f"{port.replace('struct', 'extern struct Port')} Serial, Serial1; long millis();\n")
    command = ["cc", "-x", "c++", "-fsyntax-only", *STRICT, "-include", "Arduino.h", FOLDER / "receiver.ino"]
    assert subprocess.run(command, check=False).returncode == 0


@pytest.fixture
def powered(monkeypatch):
    """Opens a virtual board that stays on when its port is closed, as one with its own supply does."""
    boards = []

    def power(name, camera):
        port = open_port(name, camera)
        board = port.board
        boards.append((port, board.switch_off))

        def plugged_in(folder, options, now_s, baud):
            board.wire.received.clear()
            board.wire.set_host_baud(baud)
            return board

        monkeypatch.setattr(protocol_sim, "Board", plugged_in)
        board.switch_off = lambda abruptly=False: None
        return board

    yield power
    for _, switch_off in boards:
        switch_off()


@pytest.mark.parametrize("firmware", ["stand-in", pytest.param("real", marks=pytest.mark.maixpy)])
def test_a_thousand_events_arrive_once_each_through_damage_and_absence(host, library, powered, firmware):
    bundle = make_bundle(Path("bundle"), anchors=ANCHORS)
    manifest = (bundle / "bundle.toml").read_text("utf-8")
    for name, default in (("agree", 4), ("window", 6), ("release", 10)):
        manifest = manifest.replace(f"{name} = {default}", f"{name} = 1")
    (bundle / "bundle.toml").write_text(f"{manifest}\n[controller]\ntx = {TX}\nrx = {RX}\n", "utf-8")
    name = real_board("board") if firmware == "real" else "sim:board"
    host("flash", bundle, "--port", name, "--yes")
    Path("camera").mkdir()
    for number in range(6):
        picture = Image.new("RGB", (64, 64), "grey")
        for at in range(0 if number % 2 else 7):
            x, y = 16 * (2 * at % 4 + at // 2 % 2), 16 * (at // 2)
            picture.paste(("red", "lime", "blue")[(at + number // 2) % 3], (x, y, x + 16, y + 16))
        picture.save(f"camera/{number}.png")

    board, receiver = (
        powered(f"{name}?fps=10&fault=flip-bytes:3000,drop-bytes:6000", "camera"),
        Receiver(library, damage=0.002),
    )
    device = board.header.connect(TX, RX)
    device.hear, receiver.write = lambda data, baud, at_s: receiver.hear(data, int(1000 * at_s)), device.write

    def alone(seconds):
        board.run_until(board.wire.now_s + seconds)

    def watched(frames):
        return host("watch", "--port", name, "--frames", frames, "--ledger", "stock.csv", "--force", "--json").json

    receiver.is_connected = False
    alone(12)
    runs = [watched(30)]
    receiver.is_connected = True
    while len(read_ledger(Path("stock.csv"))) < 1000 and len(runs) < 10:
        alone(5)
        runs.append(watched(20))
    receiver.call("set_paused", True)
    alone(5)
    runs.append(watched(5))
    entries = read_ledger(Path("stock.csv"))
    while len(receiver.events) < len(entries) and board.wire.now_s < 1000:
        alone(5)
    alone(2)

    events = sorted((int(entry.event_id.rpartition("-")[2]), entry.label, entry.direction) for entry in entries)
    assert [number for number, _, _ in events] == list(range(1, max(1000, len(events)) + 1))
    assert receiver.events == events
    assert receiver.state.lost == sum(run["events_lost"] for run in runs) == 0
    hurt = [sum(run[key] for run in runs) for key in ("events_collected", "damaged_lines")]
    print(
        f"{len(events)} events; collected, damaged lines: {hurt}; controller's damaged bytes {receiver.damaged_bytes}"
    )
    assert hurt[0] > 256
    assert min(hurt[1], receiver.damaged_bytes) > 10
