"""Undoes what terminals add to a serial stream: encodings, time stamps, colours and line ends."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain

import webencodings

from k210_host.base.errors import InputError
from k210_host.base.files import text_encoding
from k210_host.base.limits import MAX_LINE_BYTES


def _in_utf8_or_gbk(marker: str) -> str:
    return f"(?:{marker}|{marker.encode('gbk').decode(errors='replace')})"


_STAMP = r"\[[^\]\r\n]{0,24}?[0-9]{1,2}:[0-9]{2}:[0-9]{2}[^\]\r\n]{0,16}\]"
_ANSI = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_SSCOM_STAMP = re.compile(rf"\r?\n{_STAMP}{_in_utf8_or_gbk('收←◆')}")
_RX = f"RX(?::|{_in_utf8_or_gbk('：')})"
_XCOM_STAMP = re.compile(rf"(?:\r?\n)?{_STAMP} ?\r?\n{_RX}")
_DATE = r"(?:[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}[ T]|[A-Z][a-z]{2} [ 0-9][0-9] )"
_BARE_STAMP = rf"{_DATE}?[0-9]{{1,2}}:[0-9]{{2}}:[0-9]{{2}}[0-9.,:+Z]{{0,16}}(?: -?> ?|[ \t])"
_SECONDS_STAMP = r"\[ *[0-9]{1,10}\.[0-9][0-9. ]{0,24}\] "
_LINE_STAMP = re.compile(rf"\n(?![V@])(?:{_STAMP}(?:# RECV [^\n]*| ?)|{_BARE_STAMP}|{_SECONDS_STAMP}|{_RX})")
_MAYBE_A_STAMP = re.compile(r"(?:\r|\r?\n(?:\[[^\r\n]{0,64}(?:\r|\r?\n(?:R(?:X\ufffd?)?)?)?)?)\Z")
_OPEN_RECORD = re.compile(r"V3_FORWARD.*(?<!\)\])$|^@.*(?<! [0-9a-f]{6})$|^V[3_FORWAD]{0,8}$")
_BLANK_LINES = re.compile(r"\n\n+")
_SPLIT_MARKS = ("[MaixPy] init end", "Traceback (most recent call last):")
_HEAD_BYTES = 32
_UTF16_HEAD_BYTES = 256
_LINE_WITH_CHINESE = re.compile(rb"(?<![^\r\n])[\t -~]*+[\x80-\xfe]{2}[\t -~\x80-\xfe]*+[\r\n]")


def gbk_undone(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A saved log in UTF-8, if it was in GBK. Whole lines of text tell which, since a serial log holds noise too."""
    chunks = iter(chunks)
    for chunk in chunks:
        if not chunk.isascii() and (text := b"".join(_LINE_WITH_CHINESE.findall(chunk))):
            rest = chain([chunk], chunks)
            is_gbk = text_encoding(text).lower() == "gb18030"
            yield from map(str.encode, codecs.iterdecode(rest, "gb18030", "replace")) if is_gbk else rest
            return
        yield chunk


class Lines:
    """Turns chunks of bytes into blocks of whole lines, each ended by one LF."""

    def __init__(self) -> None:
        self._decoder = webencodings.IncrementalDecoder("utf-8", errors="replace")
        self._head: bytes | None = b""
        self._held = "\n"

    def feed(self, data: bytes) -> str:
        """An empty chunk means that the line is quiet, so no stamp is about to claim the last line end."""
        text = _rejoin_packets(self._held + self._decode(data, final=False))
        undecided = _MAYBE_A_STAMP.search(text, max(0, len(text) - 80)) if data and text != "\n" else None
        end = undecided.start() if undecided else len(text)
        cut = max(text.rfind("\n", 0, end), text.rfind("\r", 0, end)) + 1 if text != "\n" else 0
        self._held = text[cut:]
        if len(self._held) > MAX_LINE_BYTES:
            raise InputError(f"a line is over the limit of {MAX_LINE_BYTES:,} bytes, so this is not a serial log")
        return _plain_lines(text[:cut])

    def close(self) -> str:
        """What is left. Its last line has no LF if the stream stopped in mid-line."""
        return _plain_lines(_rejoin_packets(self._held + self._decode(b"", final=True)))

    def _decode(self, data: bytes, final: bool) -> str:
        if self._head is not None:
            self._head += data
            marked = self._head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            if len(self._head) < (_UTF16_HEAD_BYTES if marked else _HEAD_BYTES) and not final:
                return ""
            data, self._head = self._head, None
            # A line that floats at power-up sends FF and FE bytes too. Real UTF-16 has a zero for each ASCII letter.
            if marked and 5 * data.count(0, 0, _UTF16_HEAD_BYTES) < min(len(data), _UTF16_HEAD_BYTES):
                data = b"\n" + data
        text: str = self._decoder.decode(data, final)
        return text


def _rejoin_packets(text: str) -> str:
    if "\x1b" in text:
        text = _ANSI.sub("", text)
    if "\n[" in text:
        text = _SSCOM_STAMP.sub("", text)
    if "\nRX" not in text:
        return text
    # Whether the line end before XCOM's stamp is the board's or its own shows only in what precedes it.
    first, *packets = _XCOM_STAMP.split(text)
    parts, line = [first], first.rpartition("\n")[2]
    for packet in packets:
        joint = "" if _is_unfinished(line.rstrip("\r")[-4096:]) else "\n"
        parts += joint, packet
        line = (line[-4096:] + joint + packet).rpartition("\n")[2]
    return "".join(parts)


def _is_unfinished(line: str) -> bool:
    return bool(_OPEN_RECORD.search(line)) or any(mark[:-1].startswith(line) for mark in _SPLIT_MARKS)


def _plain_lines(text: str) -> str:
    text = _LINE_STAMP.sub("\n", "\n" + text.replace("\r\n", "\n").replace("\r", "\n"))
    if " \n" in text:
        text = "\n".join([line.rstrip(" ") for line in text.split("\n")])
    return (_BLANK_LINES.sub("\n", text) if "\n\n" in text else text)[1:]
