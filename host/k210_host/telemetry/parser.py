"""The one parser: a live port and a saved log both feed it."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from k210_firmware.k210_rule import NOT_FINITE, plausible
from k210_firmware.k210_telemetry import checksum, sealed
from k210_host.base.errors import InputError
from k210_host.telemetry.checked import CHECKED_KINDS, read_checked, read_items
from k210_host.telemetry.grammar import CLASSIFIER_FRAME, read_number, read_values, unquote
from k210_host.telemetry.health import VIRTUAL_MARK
from k210_host.telemetry.records import (
    UNDECIDED,
    Boot,
    Crash,
    Damage,
    Frame,
    Interrupt,
    Message,
    Record,
    Start,
)
from k210_host.telemetry.terminal import Lines, gbk_undone
from k210_host.telemetry.timeline import Timeline

CHUNK_BYTES = 64 * 1024
_MAX_CHECKSUM_CANDIDATES = 16

_CHECKED_START = re.compile(rf"@[{CHECKED_KINDS}] ")
_CHECKED_END = re.compile(r" ([0-9a-f]{6})(?![0-9a-f,.])")
_SECOND_LINE = re.compile(r"^@[0-9]|(?:^| )[ASMGNFDO][ICHich][0-9a-zA-Z](?: [-0-9,]{11,40})* [0-9a-f]{6}$")
_SECOND_LINE_START = re.compile(r"@[0-9]")
_BOX_FRAGMENT = re.compile(r"@B |[0-9],[01]\.[0-9]+,-?[0-9]+,.{0,200} [0-9a-f]{6}$")
_CHECKED_FRAGMENT = re.compile(rf"@[{CHECKED_KINDS}] |^@| [0-9a-f]{{6}}$")
_FORWARD_FRAGMENT = re.compile(
    r"""V3_FOR|_FORWARD|elapsed_ms=[0-9]|top5=\[|['"], -?[0-9]+\.[0-9e+-]*+(?!, \()|[0-9]\.[0-9]+\), \(['"]"""
    r"|^[^\[]*(?:[0-9]|nan|inf)\)\]$|^\)\]$|^V3(?:_FO?|_)?$"
)
_SOURCE_CODE = re.compile(r"""['"]V3_FORWARD|V3_FORWARD n=[%{]|^(?:>>>|===|\.\.\.) (?!(?:>>> )*V3_F)""")
_BOOT_END = re.compile(r"""(?<!['"])\[(?:MaixPy|CanMV)\] ?init end""")
_BOOT_SIGN = re.compile(r"""(?<!['"])\[(?:MaixPy|CanMV)\](?: ?Pll0:| ?gc heap=|: soft reboot)""", re.IGNORECASE)


class Parser:
    """Feed it bytes in chunks of any size. `labels` name the classes of boxes and items until a start record does."""

    def __init__(self, labels: Sequence[str] = ()) -> None:
        self._labels = labels
        self._lines = Lines()
        self._timeline = Timeline()
        self._held = ""
        self._numbered = False
        """Our firmware is talking, so a V3_FORWARD line without its second line is damage and no bare frame."""
        self._second_line_due = False
        self._in_traceback = False
        self._virtual = False

    def feed(self, data: bytes) -> list[Record]:
        text = self._held + self._lines.feed(data)
        last_line = text.rfind("\n", 0, -1) + 1
        cut = last_line if text.endswith(")]\n") else len(text)
        self._held = text[cut:]
        return self._timeline.mark(self._scan(text[:cut]))

    def close(self) -> list[Record]:
        text = self._held + self._lines.close()
        records = self._scan(text)
        unfinished = not text.endswith("\n") or (self._numbered and text.endswith(")]\n"))
        # A log that stops inside a frame is short. That frame was not sent and then damaged, so it takes no slot.
        cut_short = unfinished and records and type(records[-1]) is Damage
        return self._timeline.mark(records) + ([] if cut_short else self._timeline.close())

    def _scan(self, text: str) -> list[Record]:
        records: list[Record] = []
        position = 0
        all_finite = not _may_be_implausible(text)
        for match in CLASSIFIER_FRAME.finditer(text):
            start, end = match.span()
            if start != position:
                self._read_lines(text[position:start], records)
            position = end
            frame = self._classifier_frame(match, text, all_finite)
            records.append(frame or Damage(match[0].partition("\n")[0]))
            self._second_line_due = frame is None and match[6] is None
            self._in_traceback = False
        self._read_lines(text[position:], records)
        return records

    def _classifier_frame(self, match: re.Match[str], text: str, finite: bool) -> Frame | None:
        count, elapsed, pairs, label, four_more, sequence, offset, decision, state, votes, items, crc = match.groups()
        classes = int(count)
        if (classes < 5 or not four_more) and len(read_values(pairs)) != min(5, classes):
            return None
        finite = finite or not _may_be_implausible(pairs) or plausible(tuple(map(abs, read_values(pairs))))
        if crc is None:
            if self._numbered or _SECOND_LINE_START.match(text, match.end()):
                return None
            return Frame(int(elapsed), unquote(label), UNDECIDED if finite else NOT_FINITE, classes, pairs)
        self._numbered = True
        covered = text[match.start() : match.start(12) - 1]
        if "\n" not in covered:
            covered = "\n@".join(covered.rsplit("@", 1))
        if checksum(covered.encode()) != int(crc, 16):
            return None
        log_sum_exp = None if offset == "-" else read_number(offset)
        if not finite or (log_sum_exp and not math.isfinite(log_sum_exp)):
            decision = NOT_FINITE
        frame = Frame(
            int(elapsed), unquote(label), decision, classes, pairs, int(sequence), state, int(votes, 36), log_sum_exp
        )
        if items:
            frame.items = read_items(items, self._labels)
        return frame

    def _read_lines(self, text: str, records: list[Record]) -> None:
        for line in text.split("\n"):
            if line.startswith("@") and sealed(line[:-7]) == line:
                self._read_checked(line[:-7], records)
            elif line:
                self._read_mixed(line, records)

    def _read_mixed(self, line: str, records: list[Record]) -> None:
        """A prompt or a lost newline can put a whole record anywhere in a line."""
        position = 0
        starts = [match.start() for match in _CHECKED_START.finditer(line)]
        for start, limit in zip(starts, [*starts[1:], len(line)], strict=False):
            if end := _end_of_checked(line, start, limit):
                self._read_other(line[position:start], records)
                self._read_checked(line[start : end - 7], records)
                position = end
        self._read_other(line[position:], records)

    def _read_checked(self, text: str, records: list[Record]) -> None:
        record = read_checked(text, self._labels) if _CHECKED_START.match(text) else None
        if type(record) is Start:
            self._labels = record.settings.labels
            # Scripts of the first release cannot tell the emulated chip from a real one.
            record.source = "virtual" if self._virtual else record.source
        self._numbered |= type(record) is Start or type(record) is Frame
        self._second_line_due = self._in_traceback = False
        records.append(record or _damage(text) or Damage(text, "other"))

    def _read_other(self, line: str, records: list[Record]) -> None:
        if not line.strip():
            return
        self._virtual |= VIRTUAL_MARK in line
        second_line_due, self._second_line_due = self._second_line_due, False
        if boot := _BOOT_END.search(line) or _BOOT_SIGN.search(line):
            self._read_event(line[: boot.start()], records, Boot(complete=boot.re is _BOOT_END))
            self._numbered = False
        elif "core dump:" in line:
            before, marker, kind = line.partition("core dump:")
            self._read_event(before, records, Crash(marker + kind.rstrip()))
            records.append(Boot(complete=False))
        elif "Traceback (most recent call last)" in line:
            self._read_event(line.partition("Traceback")[0], records, Message("Traceback (most recent call last):"))
            self._in_traceback = True
        elif self._in_traceback and not line.lstrip().startswith("File "):
            self._in_traceback = False
            records.append(Interrupt() if line.startswith("KeyboardInterrupt") else Crash(line.strip()))
        elif (second_line := _SECOND_LINE.search(line)) and not line.startswith("@B"):
            # Behind a prefix that nobody knows, a rejected frame must not turn into a bare one, whose top-1 counts.
            self._numbered |= second_line.start() > 0
            if not second_line_due:
                records.append(Damage(line))
        elif damage := _damage(line, self._numbered):
            self._second_line_due = damage.part == "frame" and not _BOX_FRAGMENT.search(line)
            self._numbered |= damage.part == "start"
            records.append(damage)
        else:
            records.append(Message(line.rstrip()))

    def _read_event(self, before: str, records: list[Record], event: Record) -> None:
        """A crash or a reset can cut a record short, and then follows it on the same line."""
        self._in_traceback = False
        if damage := _damage(before):
            records.append(damage)
        records.append(event)


def _may_be_implausible(text: str) -> bool:
    """A quick test that spares reading the numbers of almost every frame."""
    return "nan)" in text or "inf)" in text or "/)" in text or "+" in text


def _end_of_checked(line: str, start: int, limit: int) -> int | None:
    for candidate in islice(_CHECKED_END.finditer(line, start, limit), _MAX_CHECKSUM_CANDIDATES):
        if checksum(line[start : candidate.start()].encode()) == int(candidate[1], 16):
            return candidate.end()
    return None


def _damage(line: str, numbered: bool = False) -> Damage | None:
    if "@S {" in line or '"model_digest"' in line:
        return Damage(line, "start")
    if _SOURCE_CODE.search(line):
        return None
    if _BOX_FRAGMENT.search(line) or _FORWARD_FRAGMENT.search(line):
        return Damage(line)
    return Damage(line, "other") if numbered and _CHECKED_FRAGMENT.search(line) else None


def parse(chunks: Iterable[bytes], labels: Sequence[str] = ()) -> Iterator[Record]:
    parser = Parser(labels)
    for chunk in chunks:
        yield from parser.feed(chunk)
    yield from parser.close()


def read_log(path: Path, labels: Sequence[str] = ()) -> Iterator[Record]:
    """The records of a saved log, in constant memory."""
    try:
        with path.open("rb") as file:
            yield from parse(gbk_undone(iter(lambda: file.read(CHUNK_BYTES), b"")), labels)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
