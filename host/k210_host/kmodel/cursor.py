"""Bounded reading of a kmodel's bytes."""

import struct
from typing import Any

from k210_host.base.errors import InputError


class Cursor:
    """Reads forward through data[start:end]. Positions count from the start of the file."""

    def __init__(self, data: bytes, start: int = 0, end: int | None = None) -> None:
        self._data = data
        self._start = start
        self._end = len(data) if end is None else min(end, len(data))
        self.position = start

    def take(self, count: int) -> bytes:
        if self.position + count > self._end:
            raise InputError(
                f"{count:,} bytes are needed at offset {self.position:,}, but the data ends at {self._end:,}; "
                "the file is cut short or damaged"
            )
        self.position += count
        return self._data[self.position - count : self.position]

    def take_at(self, position: int, count: int) -> bytes:
        if position < self._start:
            raise InputError(f"offset {position:,} lies before its layer; the file is damaged")
        self.position = position
        return self.take(count)

    def unpack(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack("<" + codes, self.take(struct.calcsize("<" + codes)))

    def records(self, codes: str, count: int) -> list[tuple[Any, ...]]:
        return list(struct.iter_unpack("<" + codes, self.take(count * struct.calcsize("<" + codes))))
