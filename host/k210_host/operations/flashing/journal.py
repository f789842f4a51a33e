"""The board's record of what this tool put on it. Anything else is somebody's work, and is saved before it goes."""

from collections.abc import Callable, Iterable, Sequence

import msgspec

from k210_host.base.flash_map import ERASED, FILE_SYSTEM_START, Region, Span, blocks_of, joined, overlaps, without
from k210_host.bundle.settings import digest_of
from k210_host.kmodel.summary import stored_length
from k210_host.link.session import Session
from k210_host.link.transfer import file_facts, flash_digests, read_file, read_flash, write_file

JOURNAL_PATH = "/flash/k210_journal.json"
_SCRATCH_PATH = "/flash/k210_incoming.tmp"


class Journal(msgspec.Struct):
    v: int = 1
    blocks: list[tuple[int, int, str]] = []
    """Address, length and digest."""
    files: list[tuple[str, str]] = []
    """Path and digest. The digest is empty for a file that was removed."""
    backups: list[str] | None = None
    """The names of the folders that hold what our flashes replaced, oldest first. The first release kept no list."""
    has_unlisted_backups: bool = False
    """Whether the first release flashed the board, and its backups were not at hand when the list began."""

    @property
    def spans(self) -> list[Span]:
        return [Span(address, length) for address, length, _ in self.blocks]

    def claim(self, regions: Iterable[Region], files: Iterable[tuple[str, bytes | None]]) -> None:
        blocks = [(*block.span, digest_of(block.data)) for block in blocks_of(regions)]
        digests = [(path, "" if data is None else digest_of(data)) for path, data in files]
        self.blocks = list(dict.fromkeys(self.blocks + blocks))
        self.files = list(dict.fromkeys(self.files + digests))


def read_journal(board: Session) -> Journal:
    """With only those blocks that still hold what was written. Without a journal, everything is saved."""
    try:
        stored = read_file(board, JOURNAL_PATH) or read_file(board, _SCRATCH_PATH)
        journal = msgspec.json.decode(stored or b"{}", type=Journal)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return Journal()
    found = flash_digests(board, journal.spans)
    journal.blocks = [block for block, digest in zip(journal.blocks, found, strict=True) if block[2] == digest]
    return journal


def write_journal(board: Session, journal: Journal) -> None:
    write_file(
        board, JOURNAL_PATH, msgspec.json.encode(journal), _SCRATCH_PATH if JOURNAL_PATH in board.files else None
    )


def claim_remainders(board: Session, journal: Journal, doomed: Sequence[Region]) -> None:
    """A block of ours that is about to be overwritten in part will lose its digest, but the rest of it stays ours."""
    spans = [region.span for region in doomed]
    left = without([span for span in journal.spans if overlaps(span, spans)], spans)
    journal.blocks += [(*span, digest) for span, digest in zip(left, flash_digests(board, left), strict=True)]


def files_still_ours(board: Session, journal: Journal, among: Callable[[str], bool] = bool) -> list[str]:
    listed = [(path, digest) for path, digest in journal.files if among(path)]
    return [path for path, digest in listed if (facts := file_facts(board, path)) and facts.digest == digest]


def foreign_spans(board: Session, journal: Journal, spans: Sequence[Span]) -> list[Span]:
    """The parts of `spans` that are neither blank nor ours."""
    unknown = without(spans, journal.spans)
    digests = flash_digests(board, unknown)
    return [span for span, digest in zip(unknown, digests, strict=True) if digest != digest_of(ERASED * span.length)]


def foreign_flash(board: Session, journal: Journal, starts: Iterable[int], foreign: Sequence[Span]) -> list[Region]:
    """What the `foreign` spans hold. A model at one of `starts` is taken whole, so that it is a file to keep."""
    saved: list[Region] = []
    for start in sorted(set(starts)) if foreign else ():
        model = model_at(board, start)
        if model and overlaps(model, foreign) and not overlaps(model, [*journal.spans, *(one.span for one in saved)]):
            saved.append(Region(start, read_flash(board, *model), "model.kmodel"))
    rest = joined(without(foreign, [region.span for region in saved]))
    others = [Region(span.address, read_flash(board, *span), "data.bin") for span in rest]
    return saved + [region for region in others if region.data.strip(ERASED)]


def model_at(board: Session, address: int) -> Span | None:
    length = stored_length(lambda offset, count: read_flash(board, address + offset, count))
    return Span(address, min(length, FILE_SYSTEM_START - address)) if length else None
