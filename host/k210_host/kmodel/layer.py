"""What every layer has in common, on the KPU or the CPU."""

import struct
from typing import ClassVar, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import astuple

from k210_host.kmodel.cursor import Cursor
from k210_host.kmodel.layout import FeatureMap


class Span(NamedTuple):
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


class Layer(Struct, frozen=True):
    TYPE: ClassVar[int]
    NAME: ClassVar[str]
    CODES: ClassVar[str]
    """The struct codes of the fields, which follow an unused word of flags."""
    IN_BYTES: ClassVar[int] = 4
    OUT_BYTES: ClassVar[int] = 4
    """The size of one value: 4 for float32 and 1 for uint8."""
    LOOP_INSTRUCTIONS: ClassVar[float]
    """What MaixPy's runtime spends on each of `rounds`."""

    @classmethod
    def read(cls, body: Cursor) -> Self:
        """A last field beyond CODES is a table, whose length follows from the other fields."""
        values = body.unpack("4x" + cls.CODES)
        if len(values) == len(cls.__struct_fields__):
            return cls(*values)
        return cls(*values, body.take(cls(*values).table_bytes))

    def pack(self, position: int) -> bytes:
        """The body, given the file offset at which it will start."""
        *values, last = astuple(self)
        if isinstance(last, bytes):
            return struct.pack("<4x" + self.CODES, *values) + last
        return struct.pack("<4x" + self.CODES, *values, last)

    @property
    def table_bytes(self) -> int:
        return 0

    @property
    def reads(self) -> list[Span]:
        raise NotImplementedError

    @property
    def writes(self) -> list[Span]:
        raise NotImplementedError

    @property
    def kpu_target(self) -> FeatureMap | None:
        return None

    @property
    def rounds(self) -> int:
        """How often the runtime's innermost loop runs."""
        return self.reads[0].size // self.IN_BYTES

    @property
    def instructions(self) -> float:
        return self.rounds * self.LOOP_INSTRUCTIONS

    @property
    def steps(self) -> int:
        """Roughly how many operations the simulator takes."""
        return sum(span.size for span in self.reads + self.writes) + self.table_bytes
