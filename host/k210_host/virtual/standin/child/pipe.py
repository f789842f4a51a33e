"""Calls to the board. A message is two lengths, JSON text, and data that would be slow as text."""

import builtins
import json
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

IS_MICROPYTHON = sys.implementation.name == "micropython"

_input = open(0, "rb", buffering=0)  # noqa: SIM115
_output = open(1, "wb", buffering=0)  # noqa: SIM115
_lengths = bytearray(8)
on_bark = [lambda: None]
"""The watchdog's callback, which runs before the call that the board has put off."""


def _fill(buffer: "Any") -> None:
    view = memoryview(buffer)
    done = 0
    while done < len(view):
        count = _input.readinto(view[done:])
        if not count:
            sys.exit()
        done += count


def _take(count: int) -> bytearray:
    try:
        buffer = bytearray(count)
    except MemoryError:
        for _ in range(count):
            _input.read(1)
        raise
    _fill(buffer)
    return buffer


def exchange(message: list, data: "Any" = None, into: "Any" = None) -> tuple:
    """Return the reply's value and data. The data goes `into` a bytearray of its size, where one is given."""
    text = json.dumps(message).encode()
    try:
        _output.write(struct.pack("<Ii", len(text), -1 if data is None else len(data)) + text)
        if data:
            _output.write(data)
    except OSError:
        # The host has gone, and the board's code might catch an OSError and go on for ever.
        sys.exit()
    _fill(_lengths)
    text_bytes, data_bytes = struct.unpack("<Ii", _lengths)
    error, value = json.loads(str(_take(text_bytes), "utf-8"))
    if error == "watchdog":
        on_bark[0]()
        return exchange(message, data, into)
    if error:
        raise getattr(builtins, error)(*value)
    if data_bytes < 0:
        return value, None
    if into is None:
        return value, _take(data_bytes)
    _fill(into)
    return value, into


def call(name: str, *arguments: "Any", data: "Any" = None, into: "Any" = None) -> "Any":
    """The value or the data, for a call that returns only one of them."""
    value, reply = exchange([name, arguments, {}], data, into)
    return value if reply is None else into or bytes(reply)


def forwarded(service: str, names: str) -> dict:
    """Functions that the board implements just as they are called."""

    def forward(name: str) -> "Any":
        return lambda *arguments, **keywords: exchange([name, arguments, keywords])[0]

    return {name: forward(service + "." + name) for name in names.split()}


def as_bytes(data: "Any") -> bytes:
    """MicroPython takes text wherever it takes a buffer."""
    return data.encode() if isinstance(data, str) else data if isinstance(data, bytes) else bytes(memoryview(data))


def ignore(*arguments: "Any", **keywords: "Any") -> None:
    """Stands for a setting that has no effect on what is modelled."""


class Namespace:
    def __init__(self, names: dict) -> None:
        for name in names:
            setattr(self, name, names[name])
