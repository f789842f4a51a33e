"""What a bundle has been taught, and the changes that can be taken back. docs/internals/bundle.md has the format."""

from collections.abc import Iterable, Mapping

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from k210_host.base.arrays import Floats
from k210_host.base.errors import InputError
from k210_host.base.files import read_bytes
from k210_host.base.limits import MIB
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import Bundle
from k210_host.learning.head import NO_OWNER, Head
from k210_host.learning.head_files import head_of

FORMAT_VERSION = 1
MOST_UNDONE = 30
MAX_LESSONS_BYTES = 256 * MIB
DROPPED = -2
"""The owner of a starting prototype that is no longer used."""


class Lesson(Struct, frozen=True):
    """One taught item."""

    views: int
    embeddings: bytes
    """float16, a row for each view. The first is the item as the board saw it."""
    thumbnail: bytes
    """JPEG"""

    @property
    def vectors(self) -> Floats:
        return np.frombuffer(self.embeddings, "<f2").reshape(self.views, -1).astype(np.float32)


class Start(Struct, frozen=True):
    """Prototypes that came without lessons: the demo's, or those of a bundle that was made before there were any."""

    weights: bytes = b""
    biases: bytes = b""
    kinds: tuple[str, ...] = ()
    """For each, the name of what it shows."""

    @classmethod
    def of(cls, head: Head, kinds: Iterable[str]) -> "Start":
        return cls(head.weights.astype("<f4").tobytes(), head.biases.astype("<f4").tobytes(), tuple(kinds))


class State(Struct, frozen=True):
    labels: tuple[Label, ...]
    owners: dict[str, int] = {}
    """The class of each lesson in use, by the lesson's key, in the order taught. NO_OWNER is an unknown item."""
    start_owners: tuple[int, ...] = ()
    borrows_names: bool = False
    """Whether the labels are the demo's, which the first lesson drops."""
    change: str = ""
    """What led to this state, in words."""


class Lessons(Struct, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION
    size: int
    """Of an embedding."""
    start: Start = Start()
    by_key: dict[str, Lesson] = {}
    history: tuple[State, ...]
    """The last is the present."""

    @property
    def now(self) -> State:
        return self.history[-1]

    def start_head(self) -> Head:
        weights, biases = np.frombuffer(self.start.weights, "<f4"), np.frombuffer(self.start.biases, "<f4")
        return Head(
            weights.reshape(-1, self.size), biases, np.array(self.now.start_owners, np.intp), len(self.now.labels)
        )

    def then(self, state: State, new: Mapping[str, Lesson] = {}) -> "Lessons":
        """A change that changes nothing is not recorded, so `undo` always does something."""
        if replace(state, change=self.now.change) == self.now:
            return self
        return self._with((*self.history[-MOST_UNDONE:], state), self.by_key | dict(new))

    def undone(self) -> "Lessons":
        if len(self.history) < 2:
            raise InputError("there is no lesson left to take back")
        return self._with(self.history[:-1], self.by_key)

    def _with(self, history: tuple[State, ...], by_key: dict[str, Lesson]) -> "Lessons":
        used = {key for state in history for key in state.owners}
        return replace(self, history=history, by_key={key: by_key[key] for key in sorted(used)})

    def encoded(self) -> bytes:
        return msgspec.msgpack.encode(self)


def lessons_of(bundle: Bundle) -> Lessons | None:
    """None for a model that cannot learn. The manifest's names hold, since people edit them there."""
    labels, path = bundle.manifest.labels, bundle.lessons_path
    if path is None:
        head = head_of(bundle.kmodel_path.read_bytes())
        if head is None:
            return None
        kinds = (f"other {at}" if owner == NO_OWNER else labels[owner].en for at, owner in enumerate(head.owners))
        state = State(labels, start_owners=tuple(head.owners.tolist()))
        return Lessons(size=head.weights.shape[1], start=Start.of(head, kinds), history=(state,))
    data = read_bytes(path, MAX_LESSONS_BYTES)
    try:
        if (version := msgspec.msgpack.decode(data)["format"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, which is newer than this k210-host reads; update k210-host")
        lessons = msgspec.msgpack.decode(data, type=Lessons)
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return replace(lessons, history=(*lessons.history[:-1], replace(lessons.now, labels=labels)))
