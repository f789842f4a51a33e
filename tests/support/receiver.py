"""The C receiver, compiled for this PC, on a wire that damages bytes."""

import ctypes
import random
import subprocess
from pathlib import Path

from support.skips import program

FOLDER = Path(__file__).parents[2] / "firmware" / "receiver"
STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")


class _Event(ctypes.Structure):
    _fields_ = (
        ("number", ctypes.c_uint32),
        ("class_id", ctypes.c_uint16),
        ("percent", ctypes.c_uint8),
        ("out", ctypes.c_bool),
        ("label", ctypes.c_char_p),
    )


class _State(ctypes.Structure):
    _fields_ = (
        ("lost", ctypes.c_uint32),
        ("paused", ctypes.c_bool),
        ("taking_out", ctypes.c_bool),
        ("board", ctypes.c_char * 24),
        ("private", ctypes.c_uint64 * 256),
    )


def compiled(folder):
    library = folder / "receiver.so"
    command = [program("cc"), "-std=c99", *STRICT, "-shared", "-fPIC", FOLDER / "k210_receiver.c", "-o", library]
    subprocess.run(command, check=True)
    return ctypes.CDLL(str(library))


class Receiver:
    """`damage` is the share of bytes, each way, that are changed or dropped."""

    def __init__(self, library, damage=0.0):
        self.events, self.damage, self.damaged_bytes = [], damage, 0
        self.is_connected = self.has_room = True
        self.state, self.write = _State(), lambda data: None
        self._library, self._chance = library, random.Random(0)
        self._callbacks = (
            ctypes.CFUNCTYPE(None, ctypes.c_char_p)(lambda text: self.write(self._carried(text))),
            ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.POINTER(_Event))(lambda event: self._store(event.contents)),
        )
        self.restart()

    def restart(self):
        self.call("begin", *self._callbacks)

    def call(self, name, *arguments):
        function = getattr(self._library, f"k210_{name}")
        function.restype = ctypes.c_bool
        return function(ctypes.byref(self.state), *arguments)

    def hear(self, data, now_ms):
        for byte in self._carried(data):
            self.call("feed", byte, now_ms)

    def _carried(self, data):
        kept = bytearray()
        for byte in data * self.is_connected:
            if self._chance.random() >= self.damage:
                kept.append(byte)
            else:
                self.damaged_bytes += 1
                kept += self._chance.randbytes(self._chance.randrange(2))
        return bytes(kept)

    def _store(self, event):
        if self.has_room:
            self.events.append((event.number, event.label.decode(), "out" if event.out else "in"))
        return self.has_room
