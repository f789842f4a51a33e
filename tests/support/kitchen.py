"""A virtual board with the demo, its page, and a counter on which a test puts drawn foods."""

import io
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from k210_host.bundle.store import load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.kitchen import STRANGER, counter, on_counter
from k210_host.inference.items import finder_of
from k210_host.operations.flash import flash
from k210_host.operations.watch import Watcher
from k210_host.stock.records import Picture
from k210_host.stock.store import Store
from k210_host.virtual.camera import pointed_at
from k210_host.web.server import serving
from support.mosquitto import until
from support.pantry import Visitor, book

PORT = "sim:board?fps=10"
_FRAMES_TO_LEAVE = 15


def photographed(page, drawn, seed, label=""):
    """An event of the board's, with its picture halved, as small builds send it."""
    scene = on_counter(drawn, seed)
    box = finder_of(load_bundle(BUNDLE_FOLDER)).boxes(np.asarray(scene).transpose(2, 0, 1))[0]
    scene.reduce(2).save(jpeg := io.BytesIO(), "JPEG", quality=90)
    (key,) = book(page.store, label)
    page.store.add_picture(key, Picture(jpeg.getvalue(), tuple(side // 2 for side in box)))
    return key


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
        self._picture = counter()
        self.wait_frames(_FRAMES_TO_LEAVE)

    def wait_frames(self, count):
        last = self._frames + count
        until(lambda: self._frames > last)

    def show(self, label):
        """Until it is counted. Returns its event."""
        before = [event.id for event in self.store.events(1)]
        with self.showing(label):
            return until(lambda: [one for one in self.store.events(1) if one.id not in before and one.has_picture])[0]
