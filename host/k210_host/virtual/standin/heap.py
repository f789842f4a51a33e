"""The system heap, from which models and camera buffers are taken."""

from collections.abc import Hashable


class Heap:
    def __init__(self, size_bytes: int) -> None:
        self._size_bytes = size_bytes
        self._blocks: dict[Hashable, int] = {}

    @property
    def free_bytes(self) -> int:
        return self._size_bytes - sum(self._blocks.values())

    def take(self, owner: Hashable, size_bytes: int) -> bool:
        self.release(owner)
        fits = size_bytes <= self.free_bytes
        if fits:
            self._blocks[owner] = size_bytes
        return fits

    def release(self, owner: Hashable) -> None:
        self._blocks.pop(owner, None)

    def clear(self) -> None:
        self._blocks.clear()
