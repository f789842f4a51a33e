"""What the store takes and gives."""

import io
from datetime import datetime
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct

from k210_host.bundle.counting import Direction
from k210_host.telemetry.records import StockIn

if TYPE_CHECKING:
    from PIL.Image import Image

Row = dict[str, str]
"""A row of the ledger, by column."""

_THUMBNAIL_MARGIN = 1.15


class Counted(Struct, kw_only=True):
    """A board's event, with what only the PC knows about it."""

    event: StockIn
    time: datetime
    time_from: str = "clock"
    source: str = "unknown"
    label_zh: str = ""


class Event(Struct, kw_only=True):
    """An item that went in or out, as it stands after any corrections."""

    id: int
    time: datetime
    label: str | None
    """None for an unknown item."""
    label_zh: str
    direction: Direction
    score: float
    board: str
    source: str
    event_id: str
    undone: bool
    seen_as: str | None
    """The board's own answer."""
    has_picture: bool


class Stock(Struct):
    label: str
    label_zh: str
    count: int
    oldest: datetime | None
    """When the oldest one came in, if the first in are the first out."""
    picture: int | None
    """The id of an event that shows this food."""


class Correction(Struct):
    id: int
    time: datetime
    kind: Literal["undo", "name", "count", "edit"]
    event: int | None
    label: str
    before: str
    after: str


class Total(NamedTuple):
    label: str
    label_zh: str
    stocked_in: int
    taken_out: int
    net: int


class Picture(Struct):
    """The camera's whole window, and the item's box in it as (x, y, w, h)."""

    jpeg: bytes
    box: tuple[int, int, int, int] | None = None

    def image(self) -> "Image":
        from PIL import Image

        return Image.open(io.BytesIO(self.jpeg)).convert("RGB")

    def thumbnail(self, side_px: int = 160) -> bytes:
        """A square JPEG of the item alone."""
        from PIL import ImageOps

        image, file = self.image(), io.BytesIO()
        if self.box:
            x, y, w, h = self.box
            side = min(max(round(max(w, h) * _THUMBNAIL_MARGIN), 1), *image.size)
            left = min(max(x + (w - side) // 2, 0), image.width - side)
            top = min(max(y + (h - side) // 2, 0), image.height - side)
            image = image.crop((left, top, left + side, top + side))
        ImageOps.fit(image, (side_px, side_px)).save(file, "JPEG", quality=85)
        return file.getvalue()
