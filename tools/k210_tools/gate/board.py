"""The gate's photos, sent to a board over serial."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np

from k210_host.base.arrays import Floats
from k210_host.base.errors import BoardError, HostError
from k210_host.base.flash_map import Span
from k210_host.base.text import is_virtual
from k210_host.bundle.settings import mismatch
from k210_host.bundle.store import Bundle
from k210_host.link.discovery import choose_port
from k210_host.link.session import Session, attach
from k210_host.link.transfer import flash_digests, forward, open_model
from k210_host.operations.flashing.installed import flashed_settings, stale_modules
from k210_host.vision import rgb565
from k210_tools.evaluate.running import Progress
from k210_tools.gate.photos import Photo

Source = Literal["hardware", "virtual"]


def board_outputs(
    port: str, bundle: Bundle, photos: Sequence[Photo], values: int, on_photo: Progress
) -> tuple[Source, list[Floats]]:
    outputs: list[Floats] = []
    with attach(port) as board:
        if difference := _difference(board, bundle):
            raise BoardError(f"the board is not running this bundle: {difference}. Run `host flash {bundle.folder}`")
        open_model(board)
        for _, pixels in photos:
            data = forward(board, rgb565.pack(pixels) if len(pixels) == 3 else pixels.tobytes())
            if len(data) != 4 * values:
                raise BoardError(
                    f"the board's model gives {len(data):,} bytes, not the {4 * values:,} of {values:,} floats"
                )
            outputs.append(np.frombuffer(data, "<f4"))
            on_photo(len(outputs), len(photos))
        return board.source, outputs


def source_of(port: str | None) -> Source | None:
    """None for a board that does not answer."""
    with suppress(HostError):
        if is_virtual(port := choose_port(port)):
            return "virtual"
        with attach(port) as board:
            return board.source
    return None


def _difference(board: Session, bundle: Bundle) -> str | None:
    """A pass names a model, settings and firmware, so the board must hold exactly those."""
    settings = flashed_settings(board)
    if settings is None:
        return "it has no settings of ours"
    if difference := mismatch(settings, bundle):
        return difference
    if flash_digests(board, [Span(settings.address, settings.model_bytes)]) != [settings.model_digest]:
        return "the model in its flash has changed"
    stale = stale_modules(board)
    return f"these scripts differ: {', '.join(stale)}" if stale else None
