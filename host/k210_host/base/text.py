"""Users' text: keeping it from steering a terminal, and reading it as a file's or a port's name."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spell out control characters, all but tab and newline. The result is also legal in XML."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def is_virtual(name: str) -> bool:
    return name.partition("?")[0].partition(":")[0] == "sim"


def split_options(name: str) -> tuple[str, str]:
    """A port's name, and what follows its `?`. One that is followed by a slash before any `=` is part of a path."""
    match = re.fullmatch(r"(.*?)\?([^/\\=?]*(?:=.*)?)", name, re.DOTALL)
    return (match[1], match[2]) if match else (name, "")


def file_safe(text: str) -> str:
    return re.sub(r"[^\w]+", "-", text).strip("-")[-40:]
