"""The demo: the shipped model on a virtual board that is thrown away afterwards."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from k210_host.base.errors import BoardError
from k210_host.bundle.store import Bundle, load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.scenes import EMPTY, write_scenes
from k210_host.judging.scene import DEFAULT_FRAMES
from k210_host.judging.verdict import Verdict
from k210_host.operations.accept import accept
from k210_host.operations.flash import Flashed, flash
from k210_host.operations.flashing.installer import Progress
from k210_host.telemetry.records import Record

if TYPE_CHECKING:
    from k210_host.operations.watch import Watcher

SCENES = ("banana", EMPTY)
# A watcher plays each frame for as long as the model took. Slowed by this, that is about ten a second.
_KITCHEN_SPEED = 0.45


class DemoBoard(NamedTuple):
    scratch: Path
    bundle: Bundle

    @property
    def port(self) -> str:
        return f"sim:{self.scratch / 'board'}"

    def flash(self, progress: Progress | None = None) -> Flashed:
        flashed = flash(self.bundle, self.port, backups=self.scratch, progress=progress)
        if flashed.error:
            raise BoardError(flashed.error)
        return flashed

    def accept(self, scene: str, preview: bool, on_records: Callable[[list[Record]], None]) -> Verdict:
        camera = write_scenes(self.scratch / scene, scene, DEFAULT_FRAMES)
        return accept(scene, self.port, camera=camera, bundle=self.bundle, preview=preview, on_records=on_records)

    @contextmanager
    def in_kitchen(self) -> "Iterator[Watcher]":
        """A watcher of this board, yet to be entered, whose camera looks at the drawn kitchen."""
        from k210_host.demo.kitchen import FRAMES_PER_S, kitchen_frames
        from k210_host.operations.watch import Watcher
        from k210_host.stock.store import Store
        from k210_host.virtual.camera import pointed_at

        frames = kitchen_frames(
            stock=lambda: {food.label: food.count for food in store.stock()},
            mode=lambda: watcher.boards[0].mode,
            set_mode=lambda mode: watcher.set_mode(mode),  # noqa: PLW0108
        )
        with Store(self.scratch / "stock.csv") as store, pointed_at(lambda: next(frames)) as camera:
            # On the stand-in, this build leaves the JPEG encoder enough memory, so the pictures are not halved.
            port, log = f"{self.port}?fps={FRAMES_PER_S}&build=minimum", self.scratch / "kitchen.log"
            watcher: Watcher = Watcher(
                [port], store=store, bundle=self.bundle, camera=camera, log=log, speed=_KITCHEN_SPEED
            )
            yield watcher


@contextmanager
def demo_board() -> Iterator[DemoBoard]:
    with tempfile.TemporaryDirectory(prefix="k210-demo-", ignore_cleanup_errors=True) as name:
        yield DemoBoard(Path(name), load_bundle(BUNDLE_FOLDER))
