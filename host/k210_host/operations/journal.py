"""The board's record of what this tool put on it. Anything else is somebody's work, and is saved before it goes."""

from collections.abc import Iterable, Sequence

import msgspec

from k210_host.base.flash_map import FILE_SYSTEM_START, Region, Span
from k210_host.bundle.settings import digest_of
from k210_host.kmodel.summary import stored_length
from k210_host.link.session import Session
from k210_host.link.transfer import flash_digests, read_file, read_flash, write_file

JOURNAL_PATH = "/flash/k210_journal.json"
_ERASED = b"\xff"


class Journal(msgspec.Struct):
    v: int = 1
    interrupted: bool = False
    blocks: list[tuple[int, int, str]] = []
    """Address, length and digest."""
    files: list[tuple[str, str]] = []
    """Path and digest."""


def read_journal(board: Session) -> Journal:
    """With only those blocks that still hold what was written. Without a journal, everything is saved."""
    try:
        journal = msgspec.json.decode(read_file(board, JOURNAL_PATH) or b"{}", type=Journal)
    except msgspec.DecodeError:
        return Journal()
    found = flash_digests(board, [Span(address, length) for address, length, _ in journal.blocks])
    journal.blocks = [block for block, digest in zip(journal.blocks, found, strict=True) if block[2] == digest]
    return journal


def write_journal(board: Session, journal: Journal) -> None:
    write_file(board, JOURNAL_PATH, msgspec.json.encode(journal))


def foreign_flash(board: Session, journal: Journal, starts: Iterable[int], doomed: Sequence[Span]) -> list[Region]:
    """What the `doomed` spans hold that is neither blank nor ours. A model at one of `starts` is taken whole."""
    unknown = _without(doomed, [Span(address, length) for address, length, _ in journal.blocks])
    digests = flash_digests(board, unknown)
    foreign = [
        span for span, digest in zip(unknown, digests, strict=True) if digest != digest_of(_ERASED * span.length)
    ]
    saved = []
    for start in starts if foreign else ():
        model = model_at(board, start)
        if model and _without(foreign, [model]) != foreign and all(block[0] != start for block in journal.blocks):
            saved.append(Region(start, read_flash(board, *model), "model.kmodel"))
    rest = _joined(_without(foreign, [region.span for region in saved]))
    others = [Region(span.address, read_flash(board, *span), "data.bin") for span in rest]
    return saved + [region for region in others if region.data.strip(_ERASED)]


def model_at(board: Session, address: int) -> Span | None:
    length = stored_length(lambda offset, count: read_flash(board, address + offset, count))
    return Span(address, min(length, FILE_SYSTEM_START - address)) if length else None


def _without(spans: Sequence[Span], holes: Iterable[Span]) -> list[Span]:
    left = list(spans)
    for hole in holes:
        sides = [
            ((span.address, min(span.end, hole.address)), (max(span.address, hole.end), span.end)) for span in left
        ]
        left = [Span(start, end - start) for both in sides for start, end in both if end > start]
    return left


def _joined(spans: Sequence[Span]) -> list[Span]:
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and joined[-1].end == span.address:
            joined[-1] = Span(joined[-1].address, joined[-1].length + span.length)
        else:
            joined.append(span)
    return joined
