"""Events on their way to flash, the host and the C receiver, from the board's inventory alone."""

import random
import struct
import subprocess
import sys
from importlib import import_module
from itertools import count
from pathlib import Path

import msgspec
import pytest

from k210_firmware.k210_telemetry import sealed
from k210_host.stock.deliveries import Deliveries
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import QueueStatus, StockIn
from support.logs import SAMPLES, SETTINGS, wire
from support.receiver import FOLDER, STRICT, Receiver, compiled

pytestmark = pytest.mark.posix
LABELS = ["apple", "青 pepper", *"abcdefgh"]
FINDER = {"finder": {"address": 1}}
DETECTOR = {"task": "detector"}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("receiver"))


class Uart(bytearray):
    def __bool__(self):
        return True

    def any(self):
        return len(self)

    def read(self, count):
        data, self[:] = bytes(self), b""
        return data


class PowerCut(Exception):
    pass


class Flash(dict):
    """k210_storage's calls. With `cut_at`, the power goes when that share of the next write is done."""

    cut_at, is_full, writes = None, False, 0

    def read(self, path, mode="r"):
        return self.get(path, b"") if "b" in mode else self.get(path, b"").decode()

    def write(self, path, data, mode):
        if self.is_full:
            return False
        assert path not in self.from_before_the_start
        self.writes += 1
        self[path] = self.get(path, b"") * (mode == "ab") + data[: int(len(data) * (self.cut_at or 1))]
        if self.cut_at:
            self.cut_at = None
            raise PowerCut
        return True

    def names(self):
        return [path.removeprefix("/flash/") for path in self]

    def remove(self, path):
        self.pop(path, None)


class Bench:
    """An inventory at ten frames a second, with the receiver wired to it."""

    def __init__(self, receiver):
        self.receiver, self.lines, self.flash, self.starts = receiver, [], Flash(), 0
        self.start()

    def start(self, is_wired=True, **changes):
        self.host, controller, self.now_ms, self.starts = Uart(), Uart(), 0, self.starts + 1
        controller.write = lambda text: self.receiver.hear(text.encode(), self.now_ms)
        self.receiver.write = controller.extend
        self.settings = msgspec.to_builtins(SETTINGS) | {"labels": LABELS} | changes
        self.flash.from_before_the_start = set(self.flash)
        journal = import_module("k210_journal").Journal(self.flash)
        self.inventory = import_module("k210_inventory").Inventory(
            self.settings, "b1", f"r{self.starts}", self.host, controller if is_wired else None, journal=journal
        )
        self.inventory.say = self.lines.append
        return self

    def see(self, class_id, count, x=50):
        has_boxes = self.settings.get("finder") or self.settings["task"] == "detector"
        nothing, box = ([], (x, 20, 60, 60)) if has_boxes else ([(9, 0.1)], ())
        return (
            self.frames("S", nothing, count) if class_id is None else self.frames("A", [(class_id, 0.9, *box)], count)
        )

    def frames(self, decision, sightings, count):
        for _ in range(count):
            self.now_ms += 100
            self.inventory.count(decision, sightings, self.now_ms)
            self.inventory.report(0)
        return self

    def play(self, film):
        """A letter for each frame: an apple, one that scores too low, an unknown item, the dark, or nothing."""
        for letter in film:
            if letter in "aD":
                self.frames("S" if letter == "a" else "D", [(0, 0.3)], 1)
            else:
                self.see({"A": 0, "?": -1, ".": None}[letter], 1)
        return self

    def present(self, times, class_id=0):
        for _ in range(times):
            self.see(None, 11).see(class_id, 5 if class_id >= 0 else 10)
        return self

    def command(self, *texts):
        self.host += "".join(f"{sealed(text)}\n" for text in texts).encode()
        return self

    def told_host(self, kind):
        records, self.lines[:] = list(parse([wire(self.lines)])), []
        return [record for record in records if type(record) is kind]

    def take_as_host(self, deliveries=None):
        """Every waiting event, each acknowledged."""
        deliveries, events, self.lines[:] = deliveries or Deliveries(), [], []
        (status,) = self.command("STATUS").see(None, 1).told_host(QueueStatus)[-1:]
        deliveries.see(status)
        for _ in range(200):
            self.command(f"ACK {status.run} {deliveries.complete_to(status.run)}").see(None, 1)
            events += filter(deliveries.is_new, self.told_host(StockIn))
        return events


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


def test_a_full_queue_drops_its_oldest_events_and_both_peers_are_told_after_a_restart(bench):
    bench.receiver.is_connected = False
    bench.present(1030).start().receiver.is_connected = True
    deliveries = Deliveries()
    numbers = [event.number for event in bench.take_as_host(deliveries)]
    assert numbers == [number for number, _, _ in bench.see(None, 1000).receiver.events] == list(range(7, 1031))
    assert (deliveries.missing(), bench.receiver.state.lost) == (6, 6)


@pytest.mark.parametrize("line", [b"PAUSE", b"PAUSE 000000", b"\xff" * 99, sealed("ACK r0 1"), sealed("ACK r1 2")])
def test_a_damaged_or_stale_command_changes_nothing(bench, line):
    bench.present(1).host += (line if isinstance(line, bytes) else line.encode()) + f"\n{sealed('STATUS')}\r\n".encode()
    bench.lines.clear()
    (status,) = bench.see(0, 1).told_host(QueueStatus)
    assert (status.first, status.last, status.paused) == (1, 1, False)


def test_the_receiver_does_not_count_again_what_a_board_with_a_full_flash_does(bench):
    bench.flash.is_full = True
    bench.see(0, 15).start().see(0, 2).start().see(0, 15).see(None, 15).start().see(0, 15)
    assert [label for _, label, _ in bench.receiver.events] == ["apple", "apple"]


@pytest.mark.parametrize("restarts_first", [False, True])
def test_no_event_is_taken_for_an_earlier_one_after_the_flash_has_filled_up(bench, restarts_first):
    deliveries = Deliveries()
    events = bench.present(2).take_as_host(deliveries)
    bench.flash.is_full = True
    events += (bench.start() if restarts_first else bench).present(3, class_id=2).take_as_host(deliveries)
    events += bench.start().present(2, class_id=3).take_as_host(deliveries)
    shown = ["apple", "apple", *"aaabb"]
    assert [event.label for event in events] == [label for _, label, _ in bench.receiver.events] == shown


def test_a_full_flash_keeps_the_events_that_nobody_has_taken(bench):
    bench.start(is_wired=False).present(2).start(is_wired=False).flash.is_full = True
    bench.command("ACK r2 1").present(1, class_id=2)
    assert [event.id for event in bench.start(is_wired=False).take_as_host()] == ["r2-1", "r2-2"]


def test_an_item_counts_once_when_both_chips_restart(bench):
    for _ in range(4):
        bench.see(0, 15).start().see(None, 2).start().receiver.restart()
    assert bench.receiver.events == [(1, "apple", "in")]
    assert len(bench.see(None, 15).start().see(0, 15).receiver.events) == 2


def test_waiting_events_keep_their_names_and_times_through_restarts_and_a_new_bundle(bench):
    bench.receiver.is_connected = False
    bench.present(1, class_id=2).present(1).start().see(0, 1).start(labels=["fig", "apple", *"stuvwxyz"])
    bench.receiver.is_connected = True
    events = bench.see(1, 15).present(1).take_as_host()
    assert bench.receiver.events == [(1, "a", "in"), (2, "apple", "in"), (3, "fig", "in")]
    assert [(event.id, event.uptime_ms // 100) for event in events] == [("r1-1", 15), ("r1-2", 31), ("r1-3", 60)]
    assert bench.start().inventory.counts == {"a": 1, "apple": 1, "fig": 1}
    assert bench.take_as_host() == []


def test_the_direction_and_a_pause_outlive_a_restart_until_a_bundle_names_another(bench):
    inventory = bench.command("OUT", "PAUSE").see(None, 1).start().inventory
    assert (inventory.direction, inventory.paused) == ("out", True)
    assert bench.command("IN").see(None, 1).start(direction="out").inventory.direction == "out"


def test_a_lessons_pause_ends_when_its_host_goes_quiet_or_the_board_restarts(bench):
    assert bench.command("TEACHING").present(1).inventory.counts == {}
    bench.now_ms += 3000
    assert bench.present(1).inventory.counts == {"apple": 1}
    assert bench.command("TEACHING").see(None, 1).start().present(1).inventory.counts == {"apple": 2}


def test_a_power_cut_in_any_write_loses_nothing_that_was_told_and_repeats_nothing(bench):
    chance, told, bench.receiver.is_connected = random.Random(0), set(), False
    for _ in range(150):
        try:
            bench.present(chance.randrange(20)).flash.cut_at = chance.uniform(0.01, 1.3)
            bench.present(2, class_id=1)
        except PowerCut:
            told |= {(event.id, event.label, event.uptime_ms) for event in bench.told_host(StockIn)}
            if len(told) > 900:
                break
            bench.start()
    events = bench.start().take_as_host()
    assert told <= {(event.id, event.label, event.uptime_ms) for event in events}
    assert [event.number for event in events] == list(range(1, len(events) + 1))
    assert sum(bench.inventory.counts.values()) == len(events)


def test_an_idle_board_writes_nothing_and_acknowledged_events_do_not_pile_up(bench):
    assert bench.see(None, 100).flash.writes == 0
    for number in range(1, 301):
        bench.present(1).command(f"ACK r1 {number}")
    assert bench.flash.writes <= 3 * 300
    assert sum(map(len, bench.flash.values())) < 26 * 1024
    writes = bench.see(None, 99).flash.writes
    assert bench.start().see(None, 99).flash.writes == writes


def test_the_controller_hears_nothing_of_unknown_items_and_misses_no_number(bench):
    bench.start(**FINDER).present(1, -1).present(1).present(2, -1).receiver.is_connected = False
    bench.present(1, 2).present(1, -1).start(**FINDER).receiver.is_connected = True
    assert [event.label for event in bench.take_as_host()] == ["", "apple", "", "", "a", ""]
    assert (bench.receiver.events, bench.receiver.state.lost) == ([(1, "apple", "in"), (2, "a", "in")], 0)


@pytest.mark.parametrize(("first", "x", "events"), [(-1, 50, [("", 0), ("a", 1)]), (0, 50, [("apple", 0)])])
def test_an_item_in_view_while_the_board_is_taught_is_not_a_second_item(bench, first, x, events):
    taught = FINDER | {"model_digest": "new"}
    bench.start(**FINDER).present(1, first).start(**taught).see(None, 1).start(**taught).see(2, 20, x)
    bench.start(**taught).see(2, 20, x)
    assert [(event.label, event.replaces) for event in bench.take_as_host()] == events


@pytest.mark.parametrize("changes", [({}, 50), ({"model_digest": "new"}, 120)])
def test_another_item_in_view_after_a_restart_counts(bench, changes):
    bench.start(**FINDER).present(1).start(**FINDER, **changes[0]).see(2, 20, changes[1])
    assert [event.label for event in bench.take_as_host()] == ["apple", "a"]


@pytest.mark.parametrize(
    ("kind", "film", "events"),
    [
        ({}, "A" * 8 + "a" * 25 + "A" * 6, [("apple", 0)]),
        ({}, "A" * 8 + "." * 25 + "A" * 6, [("apple", 0)] * 2),
        (FINDER, "A" * 8 + "?" * 25 + "A" * 6, [("apple", 0)]),
        (FINDER, "?" * 20 + "A" * 6, [("", 0), ("apple", 1)]),
        (FINDER, "A" * 8 + "." * 25 + "A" * 6, [("apple", 0)] * 2),
        (FINDER, "A" * 8 + ("." * 9 + "A") * 2 + "A" * 6, [("apple", 0)]),
        (DETECTOR, "A" * 8 + ("." * 9 + "A") * 2 + "A" * 6, [("apple", 0)]),
    ],
)
def test_a_restart_at_any_frame_does_not_change_what_is_counted(bench, kind, film, events):
    for at in range(len(film)):
        bench.flash.clear()
        bench.start(**kind).play(film[:at]).start(**kind).play(film[at:] + film[-1] * 4)
        assert [(event.label, event.replaces) for event in bench.take_as_host()] == events, at


def test_after_a_restart_each_item_is_matched_with_the_one_in_its_place(bench):
    left, right = (0.9, 10, 20, 60, 60), (0.9, 150, 20, 60, 60)
    bench.start(**FINDER).frames("A", [(0, *left), (0, *right)], 6).start(**FINDER)
    bench.frames("A", [(0, *right), (-1, *left)], 12).frames("A", [(0, *left), (0, *right)], 6)
    assert [event.label for event in bench.take_as_host()] == ["apple"] * 2


def test_after_a_restart_an_empty_view_that_scores_a_little_is_still_empty(bench):
    bench.play("a" * 20 + "A" * 6).start().play("a" * 15 + "A" * 6)
    assert bench.inventory.counts == {"apple": 2}


@pytest.mark.parametrize("kind", [{}, FINDER, DETECTOR])
@pytest.mark.parametrize(("dark", "glare", "apples"), [(50, 25, 1), (50, 30, 2), (2, 12, 2)])
def test_an_item_has_not_gone_while_the_exposure_recovers_from_the_dark(bench, kind, dark, glare, apples):
    bench.start(**kind).play("A" * 6 + "D" * dark + "." * glare + "A" * 6)
    assert bench.inventory.counts == {"apple": apples}


def with_ctrl_c_at_line(number, action):
    """Return whether the firmware ran that many lines."""
    lines = count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == number:
            raise KeyboardInterrupt
        return trace if Path(frame.f_code.co_filename).name.startswith("k210_") else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("kind", [{}, FINDER, DETECTOR])
def test_a_ctrl_c_at_any_line_of_the_frame_that_counts_an_item_leaves_it_counted_once(bench, kind):
    missed_calls = 0
    for line in count():
        bench.flash.clear()
        called = []
        bench.start(False, **kind).see(1, 5).see(None, 11).see(0, 3).inventory.on_event = called.append
        if not with_ctrl_c_at_line(line, lambda: bench.see(0, 1)):
            break
        bench.inventory.save()
        bench.inventory.greet()
        inventory = bench.see(0, 12).start(False, **kind).see(0, 12).inventory
        events = [inventory.queue.event(number).label for number in range(1, inventory.queue.last + 1)]
        assert (events, inventory.counts) == ([LABELS[1], "apple"], {LABELS[1]: 1, "apple": 1}), line
        assert [event["label"] for event in called] in ([], ["apple"]), line
        missed_calls += not called
    # On the two lines that lead into the callback, as within it, a Ctrl-C ends that call.
    assert line > 100 and missed_calls <= 2


def test_a_corrected_count_is_taken_only_from_a_host_that_has_every_event(bench):
    bench.present(2).command("COUNT r1-1 0 7", "COUNT r1-2 2 -1", "COUNT r1-2 99 1").see(None, 30)
    assert bench.start().inventory.counts == {"apple": 2, "a": -1}


def test_pictures_go_only_to_a_host_that_keeps_asking_and_take_a_sixth_of_the_time(bench):
    def pictures(class_id, frames):
        sent = 0
        for _ in range(frames):
            if bench.see(class_id, 1).inventory.wants_picture:
                sent, bench.now_ms = sent + 1, bench.now_ms + 100
                bench.inventory.picture_sent(100)
        return sent

    assert [pictures(0, 9), bench.command("PICTURES") and pictures(1, 9)] == [0, 1]
    assert [bench.command("VIEW") and pictures(None, 60), pictures(2, 60)] == [4, 0]
    bench.command("PICTURES", "VIEW").see(None, 1).inventory.greet()
    assert pictures(3, 9) == 0


def test_what_the_last_release_saved_before_a_restart_is_taken_in(bench):
    ring = bytearray(16 * 1024)
    struct.pack_into("<qHHHBB", ring, 16 * 5, 7000, 1, 40, 9000, 1, 0)
    bench.flash["/flash/k210_unsent.bin"] = (
        struct.pack("<12siiiiiq", b"old".ljust(12), 5, 5, 0, 5, 0, 9000) + ring + b"\0\0"
    )
    bench.flash["/flash/k210_unsent.json"] = b'{"labels": ["apple", "milk"]}'
    events = bench.start().see(0, 15).take_as_host()
    assert [(one.id, one.label, one.direction, one.uptime_ms) for one in events] == [("old-5", "milk", "out", 7000)]
    assert (bench.receiver.events, list(bench.flash)) == ([(5, "milk", "out")], ["/flash/k210_stock_1.log"])


def test_the_sample_of_the_boards_journal_opens(bench):
    bench.flash["/flash/k210_stock_1.log"] = (SAMPLES.parent / "formats" / "board-stock-v1.bin").read_bytes()
    assert (bench.start().inventory.direction, bench.inventory.counts) == ("out", {"apple": 1, "青 pepper": -1})
    assert [(event.id, event.label) for event in bench.take_as_host()] == [("r1-1", "apple"), ("r1-2", "青 pepper")]


def test_the_arduino_sketch_compiles(library):
    port = "struct { void begin(long), print(const char *), println(const char *); int available(), read(); }"
    header = f"{port.replace('struct', 'extern struct Port')} Serial, Serial1; long millis();\n"
    Path("Arduino.h").write_text(header, "utf-8")
    command = ["cc", "-x", "c++", "-fsyntax-only", *STRICT, "-include", "Arduino.h", FOLDER / "receiver.ino"]
    assert subprocess.run(command, check=False).returncode == 0


def test_a_record_with_a_wrong_bit_is_not_believed(bench):
    ((path, data),) = bench.present(2).flash.items()
    bench.flash[path] = data.replace(b'"counts": [null, 2]', b'"counts": [null, 6]')
    assert bench.flash[path] != data
    assert bench.start().inventory.counts == {"apple": 1}
