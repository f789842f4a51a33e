"""A virtual board with the demo, its page, and a counter on which a test puts drawn foods."""

from contextlib import contextmanager
from itertools import count
from pathlib import Path

from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.kitchen import STRANGER, counter, on_counter
from k210_host.operations.flash import flash
from k210_host.operations.watch import Watcher
from k210_host.stock.store import Store
from k210_host.virtual.camera import pointed_at
from k210_host.web.server import serving
from support.mosquitto import until
from support.pantry import Visitor

PORT = "sim:board?fps=10"
_FRAMES_TO_LEAVE = 15


class Kitchen:
    stranger = STRANGER

    def __init__(self):
        self._picture, self._frames, self._seeds = counter(), 0, count()
        flash(BUNDLE_FOLDER, PORT)

    def _look(self):
        self._frames += 1
        return self._picture

    @contextmanager
    def watched(self, address="0", keep_demo=True):
        with Store(Path("stock.csv")) as self.store, pointed_at(self._look) as camera:
            watcher = Watcher([PORT], store=self.store, camera=camera, speed=1)
            with serving(watcher, address, keep_demo) as page, watcher:
                until(lambda: watcher.boards[0].mode)
                yield Visitor(page.links[0], watcher)

    @contextmanager
    def showing(self, label):
        self._picture = on_counter(label, next(self._seeds))
        yield
        self._picture, gone_at = counter(), self._frames + _FRAMES_TO_LEAVE
        until(lambda: self._frames > gone_at)

    def show(self, label):
        """Until it is counted. Returns its event."""
        before = [event.id for event in self.store.events(1)]
        with self.showing(label):
            return until(lambda: [one for one in self.store.events(1) if one.id not in before and one.has_picture])[0]
