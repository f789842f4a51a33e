"""A watch from Python, on a virtual board whose scene the test changes."""

import time
from itertools import islice
from pathlib import Path

import pytest
from PIL import Image

import k210_host
from k210_host.base.errors import BoardError
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import load_bundle, update_manifest
from k210_host.operations.watch import Watcher
from k210_host.stock.store import Store
from k210_host.telemetry.records import QueueStatus
from k210_host.views.dashboard import press
from k210_host.virtual.camera import pointed_at
from support.bundles import make_bundle, picture
from support.firmware import alone, only
from support.stock import ledger, powered
from support.virtual import flashed_copy


def until(condition):
    deadline_s = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it did not happen in time"
        time.sleep(0.01)
    return result


class Scene:
    def __init__(self):
        self._pictures = {
            name: Image.open(picture(Path(f"{name}.png"), name)).copy() for name in ("lime", "apple", "empty")
        }
        self.name = "empty"

    def __call__(self):
        return self._pictures[self.name]

    def show(self, board, name, times=1):
        """To a board that runs alone."""
        for self.name in [name, "empty"] * times:
            board.run_until(board.wire.now_s + (1.4 if self.name == "empty" else 0.8))


@pytest.fixture
def scene():
    with pointed_at(scene := Scene()) as scene.camera:
        yield scene


@pytest.fixture
def port(flashed_template):
    return f"{flashed_copy(flashed_template / 'board')}?fps=10&settle=0"


def test_a_watch_gives_pictures_takes_orders_and_a_new_model_and_counts_the_item_in_view_once(port, scene):
    names = (Label("red"), Label("lime", "青柠"), Label("plum"))
    update_manifest(load_bundle(make_bundle(Path("taught"))), labels=names)
    with Store(Path("stock.csv")) as store, Watcher([port], store=store, camera=scene.camera) as watcher:
        (board,) = watcher.boards
        watcher.set_mode("out")
        until(lambda: board.mode == "out")
        scene.name = "lime"
        (event,) = until(lambda: [event for event in store.events() if event.has_picture])
        assert store.picture(event.id).image().getpixel((9, 9))[1] > 200
        assert until(board.camera).top[0][0] == "lime"
        watcher.update(load_bundle(Path("taught")))
        until(lambda: board.state.status.settled and board.settings.labels[0] == "red")
        scene.name = "apple"
        until(lambda: len(store.events()) > 1)
        press("u", [board.state])
        store.set_count("lime", 7)
        frames = board.state.tally.frames
        until(lambda: board.state.tally.frames > frames + 50)
    assert ledger("label", "direction")[:3] == [("lime", "out"), ("red", "out"), ("red", "in")]
    alone(port, 5)
    assert {"7", "0"} <= set(Path("board/lcd.txt").read_text("utf-8").split())


def test_python_gets_each_event_once_however_it_stops(port, scene):
    with powered(port, scene.camera) as board:
        board.run_until(4)
        for name in ("lime", "apple", "lime"):
            scene.show(board, name)
        taken = []
        for count in (1, 5):
            events = k210_host.watch(port, frames=30)
            taken.append([(event.label, event.direction) for event in islice(events, count)])
            events.close()
    assert taken == [[("lime", "in")], [("apple", "in"), ("lime", "in")]]


def test_a_lasting_fault_ends_the_iterator_with_an_error(port):
    with pytest.raises(BoardError, match="camera"):
        list(k210_host.watch(f"{port}&fault=dead-camera"))


def test_waiting_events_outlive_other_commands_and_a_watch_with_no_ledger_and_keep_their_age(host, port, scene):
    words = ("--port", port, "--json")
    with powered(port, scene.camera) as board:
        board.run_until(4)
        scene.show(board, "lime")
        board.run_until(board.wire.now_s + 20)
        scene.show(board, "apple")
        scene.name = "lime"
        host("accept", "--scene", "lime", *words)
        scene.name = "empty"
        host("doctor", *words, status=None)
        assert host("watch", "--frames", 3, *words).json["events_collected"] == 2
        result = host("watch", "--frames", 3, "--ledger", "stock.csv", *words).json
    assert ledger("label", "time_from") == [("lime", "board clock"), ("apple", "board clock")]
    assert (result["events_collected"], result["events_lost"], result["stock_ins"]) == (2, 0, 0)
    with Store(Path("stock.csv")) as store:
        apple, lime = store.events()
    assert (apple.time - lime.time).total_seconds() == pytest.approx(22.2, abs=1.1)
    status = only(QueueStatus, alone(port, 4))[0]
    assert (status.first, status.last) == (3, 2)


def test_a_board_that_has_lost_its_files_gets_its_direction_back(host, port):
    with Store(Path("stock.csv")) as store, Watcher([port], store=store) as watcher:
        watcher.set_mode("out")
        until(lambda: watcher.boards[0].mode == "out")
    for path in Path("board/flash").glob("k210_stock_*.log"):
        path.unlink()
    host("watch", "--port", port, "--frames", 20, "--ledger", "stock.csv")
    assert only(QueueStatus, alone(port, 4))[0].direction == "out"
