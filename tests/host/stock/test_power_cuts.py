"""A whole virtual board loses power at random moments, its watchers are killed and the broker restarts.

K210_CUTS=50 makes it a thousand events.
"""

import json
import os
import random
import re
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from PIL import Image

from k210_host.bundle.counting import Confirmation, Controller
from k210_host.operations.flashing.installed import board_scripts
from k210_host.virtual.camera import pointed_at
from k210_host.virtual.wiring import Lines
from support.bundles import ANCHORS
from support.firmware import bundle_with
from support.mosquitto import Mosquitto, until
from support.receiver import Receiver, compiled
from support.stock import ledger, powered
from support.virtual import drain, open_port, real_board

CUTS = int(os.environ.get("K210_CUTS", "5"))
TX, RX = 10, 11
COLOURS = {"apple": "red", "lime": "lime", "plum": "blue"}
FRAMES_A_SCENE = 6


class Killed(BaseException):
    pass


def cut_power(board):
    board.stage.stop(power_lost=True)
    board.set_lines(Lines(dtr=False, rts=True))
    board.set_lines(Lines(dtr=False, rts=False))


class Kitchen:
    """Seven items come and go. A scene stays until the board has printed some frames of it, so all must be counted."""

    def __init__(self):
        self.shown, self.picture, self.frames, self.is_open = Counter(), Image.new("RGB", (64, 64), "grey"), 0, True
        self._chance, self._is_empty, self._line_start = random.Random(0), True, b""

    def hear(self, data):
        text = self._line_start + bytes(data)
        self.frames, self._line_start = self.frames + len(re.findall(rb"\n@B", text)), text[-2:]
        if self.frames >= FRAMES_A_SCENE and (self.is_open or not self._is_empty):
            self.frames, self._is_empty, picture = 0, not self._is_empty, Image.new("RGB", (64, 64), "grey")
            for at in range(0 if self._is_empty else 7):
                x, y, label = 16 * (2 * at % 4 + at // 2 % 2), 16 * (at // 2), self._chance.choice([*COLOURS])
                picture.paste(COLOURS[label], (x, y, x + 16, y + 16))
                self.shown[label] += 1
            self.picture = picture


class Mishaps:
    """Strikes while the board's clock runs, whoever is running it."""

    def __init__(self, board, kitchen, broker):
        self.cuts = self.kills = self.restarts = 0
        self.is_watched = self.is_killed = False
        self._board, self._kitchen, self._broker, self._chance = board, kitchen, broker, random.Random(1)
        self._run_until, self._hear, self._arrive, self._due_s = board.run_until, board.hear, board.wire.arrive, 9.0
        board.run_until, board.hear, board.wire.arrive = self.run_until, self.hear, self.arrive

    def arrive(self, data, *more, **named):
        self._kitchen.hear(data)
        return self._arrive(data, *more, **named)

    def hear(self, data):
        if self.is_killed:
            raise Killed
        self._hear(data)

    def run_until(self, deadline_s, *limit):
        board = self._board
        if self.is_killed:
            raise Killed
        self._run_until(min(deadline_s, self._due_s), *limit)
        if board.wire.now_s >= self._due_s:
            self._due_s = board.wire.now_s + self._chance.uniform(0.5, 12)
            self._strike()
            self.run_until(deadline_s, *limit)

    def _strike(self):
        if self.cuts >= CUTS:
            return
        if self.is_watched and self._chance.random() < 0.4:
            self.kills, self.is_killed = self.kills + 1, True
            return
        self.cuts, self._kitchen.frames = self.cuts + 1, -2
        cut_power(self._board)
        if self.cuts % 5 == 2:
            self.restarts += 1
            self._broker.__exit__()
            self._broker.__enter__()


@pytest.mark.posix
@pytest.mark.parametrize("firmware", ["stand-in", pytest.param("real", marks=pytest.mark.maixpy)])
def test_each_item_reaches_the_store_the_controller_and_the_broker_once(host, firmware, tmp_path):
    tables = {"confirmation": Confirmation(1, 1, 1), "controller": Controller(TX, RX)}
    name = real_board("board", "minimum") if firmware == "real" else "sim:board"
    host("flash", bundle_with(tables=tables, anchors=ANCHORS), "--port", name)
    kitchen, receiver, chance = Kitchen(), Receiver(compiled(tmp_path), damage=0.002), random.Random(2)
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(tmp_path, persistent=True))
        heard = stack.enter_context(broker.listener())
        camera = stack.enter_context(pointed_at(lambda: kitchen.picture))
        board = stack.enter_context(powered(f"{name}?fps=10&fault=flip-bytes:20000", camera))
        device, mishaps = board.header.connect(TX, RX), Mishaps(board, kitchen, broker)
        device.hear, receiver.write = lambda data, baud, at_s: receiver.hear(data, int(1000 * at_s)), device.write

        def watch(frames):
            mishaps.is_watched = True
            with suppress(Killed):
                host("watch", "--port", name, "--frames", frames, "--mqtt", broker.url, "--json", status=None)
            mishaps.is_watched = mishaps.is_killed = False

        while mishaps.cuts < CUTS or kitchen.shown.total() < 20 * CUTS:
            receiver.is_connected = chance.random() < 0.8
            board.run_until(board.wire.now_s + chance.uniform(1, 8))
            watch(chance.randrange(10, 40))
        kitchen.is_open, receiver.is_connected = False, True
        watch(20)
        for _ in range(kitchen.shown.total()):
            if len(receiver.events) < kitchen.shown.total():
                board.run_until(board.wire.now_s + 1)
        board.run_until(board.wire.now_s + 1)

        def published():
            events = [json.loads(message.payload) for message in heard if message.topic.endswith("/event")]
            return {event["event_id"]: event["label"] for event in events}

        until(lambda: len(published()) >= len(ledger("label")))
        counts = {label: int(broker.retained()[f"k210/stock/{label}"]) for label in COLOURS}
    rows = ledger("event_id", "label")
    assert Counter(label for _, label in rows) == kitchen.shown == counts
    assert published() == dict(rows)
    assert receiver.events == sorted((int(event_id.split("-")[1]), label, "in") for event_id, label in rows)
    print(f"{len(rows)} events, {mishaps.cuts} cuts, {mishaps.kills} kills, {mishaps.restarts} restarts of the broker")
    assert Path("stock.csv.sqlite").exists() and min(mishaps.kills, mishaps.restarts) > 0


SAVES_FOR_EVER = """import k210_journal, k210_storage
from k210_events import Event, Queue
queue, journal = Queue("run"), k210_journal.Journal(k210_storage)
journal.load(queue, [])
print("HAS", queue.last, all([queue.event(at).ms == at for at in range(queue.oldest(), queue.last + 1)]))
while True:
    queue.add(Event(queue.last + 1, 0, "egg", 0, 0.9, False))
    queue.ignore_controller()
    if journal.save(queue, {"filler": "x" * 900}, queue.last % 2):
        print("SAVED", queue.last)
"""


@pytest.mark.maixpy
def test_maixpys_own_file_system_keeps_what_was_saved_whenever_a_write_is_cut():
    names = ("k210_journal.py", "k210_events.py", "k210_storage.py", "k210_digest.py", "k210_maix.py")
    files = {f"/flash/{name}": board_scripts()[name] for name in names} | {"/flash/main.py": SAVES_FOR_EVER}
    chance, saved = random.Random(0), 0
    with open_port(real_board("board", "minimum", files=files)) as port:
        port.timeout = 30
        for cut in range(4 * CUTS):
            printed = port.read_until(b"SAVED")
            found = re.search(rb"HAS (\d+) True.*SAVED", printed, re.DOTALL)
            assert found and saved <= int(found[1]) <= saved + 1, (cut, saved, printed[-300:])
            numbers = re.findall(rb" (\d+)\r", drain(port, chance.uniform(0.01, 1)))
            saved = int(numbers[-1])
            cut_power(port.board)
