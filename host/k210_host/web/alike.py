"""Puts the unknown items that look alike together, so that one name books them all."""

from contextlib import suppress
from threading import Lock, Thread

from k210_host.base.arrays import Floats
from k210_host.base.errors import HostError
from k210_host.bundle.store import Bundle
from k210_host.stock.records import Event
from k210_host.stock.store import Store
from k210_host.web.teaching import in_window


class Grouper:
    """The page never waits for the model: an item stands alone until a thread has compared it with the others."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, Lock()
        self._asked: list[int] = []
        self._worker = Thread()
        self._vectors: dict[int, Floats] = {}
        self._leaders: dict[int, int] = {}
        """For each item, the oldest in its group."""

    def groups(self, events: list[Event], bundle: Bundle) -> list[list[Event]]:
        keys = sorted(event.id for event in events if event.has_picture)
        with self._lock:
            if len(keys) > 1 and keys != self._asked and not self._worker.is_alive():
                self._asked, self._worker = keys, Thread(target=self._compare, args=(keys, bundle), daemon=True)
                self._worker.start()
        groups: dict[int, list[Event]] = {}
        for event in events:
            groups.setdefault(self._leaders.get(event.id, event.id), []).append(event)
        return [groups[leader] for leader in sorted(groups)]

    def _compare(self, keys: list[int], bundle: Bundle) -> None:
        from k210_host.operations.learn import ALIKE, embeddings

        vectors = {key: self._vectors[key] for key in keys if key in self._vectors}
        with suppress(HostError, OSError):
            if new := {key: picture for key in keys if key not in vectors and (picture := self._store.picture(key))}:
                vectors |= zip(new, embeddings(bundle, [in_window(one, bundle) for one in new.values()]), strict=True)
        self._vectors, self._leaders = vectors, leaders_of(vectors, ALIKE)


def leaders_of(vectors: dict[int, Floats], least_cosine: float) -> dict[int, int]:
    """An item joins a group only if it is like each one there, so that no chain of likenesses joins two foods."""
    groups: list[list[int]] = []
    for key in sorted(vectors):
        cosines = [min(float(vectors[key] @ vectors[other]) for other in group) for group in groups]
        if cosines and max(cosines) >= least_cosine:
            groups[cosines.index(max(cosines))].append(key)
        else:
            groups.append([key])
    return {key: group[0] for group in groups for key in group}
