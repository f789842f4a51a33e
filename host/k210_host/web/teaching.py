"""Lessons from the page: photograph, learn, ask if another food would suffer, save, and update the boards."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import count
from queue import SimpleQueue
from threading import Event, Lock
from typing import Literal

from msgspec import Struct
from PIL import Image

from k210_host.base.errors import HostError, InputError
from k210_host.base.threads import in_background
from k210_host.bundle.manifest import Label
from k210_host.bundle.settings import board_settings
from k210_host.bundle.store import MANIFEST_NAME, Bundle, load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.operations.follow import Follower
from k210_host.operations.watch import Watcher
from k210_host.stock.records import Picture

LIVE_PHOTOS = 12
_PHOTO_INTERVAL_S = 0.5
_WAIT_FOR_ITEM_S = 30
_MOST_LESSONS = 20
_FINISH_S = 60

State = Literal["photographing", "learning", "asking", "updating", "taught", "undone", "unsent", "failed"]
_SETTLED = ("taught", "undone", "failed")


class Harm(Struct):
    label: str
    zh: str | None
    before: int
    after: int
    photos: int


class Lesson(Struct):
    """As the page shows it. A lesson with no label teaches "not a food"."""

    id: int
    label: str | None
    zh: str | None
    state: State
    progress: float = 0
    harms: list[Harm] = []
    dropped: list[dict[str, str | None]] = []
    look_alikes: list[dict[str, str | None]] = []
    """The demo's foods that may be taken for this one."""
    error: str = ""
    can_undo: bool = False


def in_window(picture: Picture, bundle: Bundle) -> tuple[Image.Image, tuple[int, int, int, int] | None]:
    """At the size that the model sees. A board with no JPEG encoder sends its pictures halved."""
    image, window = picture.image(), bundle.manifest.input
    x, y, w, h = (round(side * window.width / image.width) for side in picture.box or (0, 0, 0, 0))
    return image.resize((window.width, window.height), Image.Resampling.LANCZOS), (x, y, w, h) if w and h else None


class Teacher:
    """Works through one job at a time, on a thread of its own, so that each lesson builds on the last."""

    def __init__(self, watcher: Watcher, keep_demo: bool = False) -> None:
        self._watcher, self._keep_demo = watcher, keep_demo
        self._jobs: SimpleQueue[tuple[Lesson, Callable[[], None]] | None] = SimpleQueue()
        self._lessons: dict[int, Lesson] = {}
        self._photos: dict[int, list[Picture]] = {}
        self._ids, self._lock, self._stop = count(1), Lock(), Event()
        self._own_models: frozenset[str] = frozenset()
        self._offered_to_replace: set[str] = set()
        own, ledger = watcher.bundle, watcher.store.ledger
        if own and own.folder.resolve() != BUNDLE_FOLDER.resolve():
            self._folder = own.folder
        elif ledger is None:
            raise InputError("the page keeps its lessons beside the ledger, so it needs one")
        else:
            self._folder = ledger.with_suffix(".bundle")
        self._use(load_bundle(self._folder if (self._folder / MANIFEST_NAME).exists() else BUNDLE_FOLDER))

    def working(self) -> AbstractContextManager[None]:
        def stop() -> None:
            self._stop.set()
            self._jobs.put(None)

        return in_background(self._work, stop, _FINISH_S)

    def obstacle(self) -> str:
        """Why nothing can be taught now, if so."""
        if not self.bundle.manifest.finder:
            return f"{self.bundle.folder} has no item finder; the page teaches the demo, or a host train classifier"
        models = self._models_on_boards()
        if not models and self.bundle.folder == BUNDLE_FOLDER:
            return "the board is not connected yet"
        # A lesson replaces the board's model, which must never be one that the owner flashed from elsewhere.
        if not models <= self._own_models:
            return "the board has another model than this page's; to teach it, start host watch with --bundle FOLDER"
        return ""

    def lessons(self) -> list[Lesson]:
        with self._lock:
            strange = self._models_on_boards() - self._own_models - self._offered_to_replace
            # The watcher was stopped between saving a lesson and flashing it, or something else was flashed since.
            if strange and self.bundle.folder != BUNDLE_FOLDER:
                self._offered_to_replace |= strange
                self._add(None, "unsent").error = str(self._folder)
            return list(self._lessons.values())

    def teach(self, label: Label | None, photos: list[Picture]) -> None:
        with self._lock:
            lesson = self._add(label, "learning")
            self._photos[lesson.id] = photos
            self._jobs.put((lesson, lambda: self._learn(lesson)))

    def teach_live(self, label: Label, board: Follower) -> None:
        def job() -> None:
            self._photos[lesson.id] = self._photograph(lesson, board)
            self._learn(lesson)

        with self._lock:
            lesson = self._add(label, "photographing")
            self._jobs.put((lesson, job))

    def answer(self, number: int, answer: Literal["teach", "undo", "update", "close"]) -> None:
        with self._lock:
            lesson = self._lessons.get(number)
            if lesson and answer == "close" and lesson.state in (*_SETTLED, "asking", "unsent"):
                self._forget(lesson)
            elif lesson and answer == "teach" and lesson.state == "asking":
                lesson.state = "learning"
                self._jobs.put((lesson, lambda: self._learn(lesson)))
            elif lesson and answer == "undo" and lesson.can_undo and lesson.state == "taught":
                lesson.state = "updating"
                self._jobs.put((lesson, lambda: self._undo(lesson)))
            elif lesson and answer == "update" and lesson.state == "unsent":
                lesson.state = "updating"
                self._jobs.put((lesson, lambda: self._update(lesson, "taught" if lesson.can_undo else None)))
            else:
                raise InputError("that lesson has moved on")

    def _models_on_boards(self) -> set[str]:
        return {settings.model_sha256 for board in self._watcher.boards if (settings := board.settings)}

    def _use(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._own_models |= {board_settings(bundle).model_sha256}

    def _add(self, label: Label | None, state: State) -> Lesson:
        for old in [lesson for lesson in self._lessons.values() if lesson.state in _SETTLED and not lesson.can_undo]:
            self._forget(old)
        if len(self._lessons) >= _MOST_LESSONS:
            raise InputError(f"{_MOST_LESSONS} lessons are waiting already, so the board was not taught this one")
        lesson = Lesson(next(self._ids), label.en if label else None, label.zh if label else None, state)
        self._lessons[lesson.id] = lesson
        return lesson

    def _forget(self, lesson: Lesson) -> None:
        self._lessons.pop(lesson.id, None)
        self._photos.pop(lesson.id, None)

    def _work(self) -> None:
        # Lessons that wait at the end are still learnt and saved, and the page offers them to the board next time.
        for lesson, job in iter(self._jobs.get, None):
            try:
                job()
            except Exception as error:  # The thread must live on for the next lesson.
                lesson.error = str(error) if isinstance(error, HostError) else repr(error)
                lesson.state = "failed"

    def _photograph(self, lesson: Lesson, board: Follower) -> list[Picture]:
        photos, seen = list[Picture](), board.camera()
        with board.teaching():
            deadline_s = time.monotonic() + _WAIT_FOR_ITEM_S
            while len(photos) < LIVE_PHOTOS:
                if self._stop.wait(_PHOTO_INTERVAL_S) or time.monotonic() > deadline_s:
                    raise InputError(f"the camera did not see one item by itself for {_WAIT_FOR_ITEM_S} s")
                view = board.camera()
                if view and len(view.items) == 1 and not (seen and seen.number == view.number):
                    item, seen, deadline_s = view.items[0], view, time.monotonic() + _WAIT_FOR_ITEM_S
                    photos.append(Picture(view.jpeg, (item.x, item.y, item.w, item.h)))
                    lesson.progress = len(photos) / LIVE_PHOTOS
        return photos

    def _learn(self, lesson: Lesson) -> None:
        from k210_host.learning.effects import look_alikes_by_class
        from k210_host.operations.learn import propose

        lesson.state = "learning"
        self._reload()
        label = Label(lesson.label, lesson.zh) if lesson.label else None
        examples = [(label, *in_window(picture, self.bundle)) for picture in self._photos[lesson.id]]
        proposal = propose(self.bundle, examples, keep_demo=self._keep_demo)
        chinese = {label.en: label.zh for label in self.bundle.manifest.labels}
        harms = [
            Harm(one.label, chinese.get(one.label), one.right_before, one.right_after, one.photos)
            for one in proposal.harms
        ]
        dropped = [{"label": name, "zh": chinese.get(name)} for name in proposal.dropped]
        alike = look_alikes_by_class(proposal.after, proposal.head, self.bundle.manifest.thresholds.score)
        taught = [food.class_id for food in proposal.foods if food.class_id >= 0]
        lesson.look_alikes = [{"label": one.en, "zh": one.zh} for class_id in taught for one in alike[class_id]]
        # What the owner agreed to is what they were shown. Another lesson may have changed that since.
        if (harms or dropped) and (harms, dropped) != (lesson.harms, lesson.dropped):
            lesson.harms, lesson.dropped, lesson.state = harms, dropped, "asking"
            return
        self._keep(proposal.save(self._folder), undoable=lesson)
        self._update(lesson, "taught")

    def _undo(self, lesson: Lesson) -> None:
        from k210_host.operations.learn import undo

        if self._reload() or not lesson.can_undo:
            raise InputError("another lesson has been taught since, and only the last can be undone")
        self._keep(undo(self._folder), undoable=None)
        self._update(lesson, "undone")

    def _reload(self) -> bool:
        """Take in what `host learn` has taught meanwhile, and say whether it has."""
        before = self.bundle
        self._use(load_bundle(before.folder))
        return before != self.bundle

    def _keep(self, bundle: Bundle, undoable: Lesson | None) -> None:
        with self._lock:
            self._use(bundle)
            for lesson in list(self._lessons.values()):
                if lesson.state in ("taught", "unsent"):
                    self._forget(lesson)
                lesson.can_undo = lesson is undoable

    def _update(self, lesson: Lesson, then: State | None) -> None:
        lesson.state, lesson.error = "updating", ""
        try:
            if not self._stop.is_set():
                self._watcher.update(self.bundle)
        except HostError as error:
            lesson.error, lesson.state = str(error), "unsent"
            return
        with self._lock:
            if then:
                lesson.state = then
            else:
                self._forget(lesson)
