"""How items are counted: the tables of bundle.toml that the stock counter reads."""

from typing import Annotated, Literal

from msgspec import Meta

from k210_host.bundle.tables import FrameCount, Pin, Table

Direction = Literal["in", "out"]


class Confirmation(Table, frozen=True):
    """An item is confirmed by `agree` of the last `window` frames, and gone after `release` frames without it.

    At most ten frames a second count, so that these keep their meaning in time on a faster board.
    """

    agree: FrameCount = 4
    window: FrameCount = 6
    release: Annotated[int, Meta(ge=1, le=1000)] = 10


class Counting(Table, frozen=True):
    direction: Direction = "in"
    """What an item counts as, until a button or a command changes it. A line overrides it."""
    line: Annotated[float, Meta(ge=0.1, le=0.9)] | None = None
    """Where a detector's items are counted, as a share of the picture's height or width from its top or left."""
    inward: Literal["down", "up", "left", "right"] = "down"
    """The way across the line that counts as in."""


class Controller(Table, frozen=True):
    """The second UART. Pins are the K210's IO numbers, and `tx` is the one that the board sends on."""

    tx: Pin
    rx: Pin
    baud: Annotated[int, Meta(ge=9600, le=1_500_000)] = 115_200

    def __post_init__(self) -> None:
        if self.tx == self.rx or {self.tx, self.rx} & {4, 5}:
            raise ValueError("tx and rx must be two different pins, and not 4 or 5, which carry the USB port")
