"""How items are counted: the tables of bundle.toml that the stock counter reads."""

from typing import Annotated

from msgspec import Meta

from k210_host.bundle.tables import FrameCount, Table


class Confirmation(Table, frozen=True):
    """An item is confirmed by `agree` of the last `window` frames, and gone after `release` frames without it."""

    agree: FrameCount = 4
    window: FrameCount = 6
    release: Annotated[int, Meta(ge=1, le=1000)] = 10
