"""Runs Python code in the child, and answers each call that its modules make to the board."""

import errno
import json
import math
import posixpath
from types import GeneratorType
from typing import Any

from k210_host.bundle.syntax import first_unsupported_line
from k210_host.virtual.events import Halt
from k210_host.virtual.stage import Parts
from k210_host.virtual.standin.console import CTRL_C, Barked, Console, Raised, Timed
from k210_host.virtual.standin.files import Files
from k210_host.virtual.standin.kpu import Kpu
from k210_host.virtual.standin.lcd import Lcd, Panel
from k210_host.virtual.standin.pins import Pins
from k210_host.virtual.standin.process import Child
from k210_host.virtual.standin.sensor import Sensor
from k210_host.virtual.standin.system import System

# Calls take no modelled time, so a loop of them would stop the clock. After enough in a row, each takes a little.
_FREE_CALLS = 5000
_FREE_POLLS = 50
_POLLS = {"console.any", "console.take", "console.ticks_us", "pins.any", "pins.level"}
_SPIN_S = 0.005


def interrupted_in(name: str) -> str:
    return f'Traceback (most recent call last):\n  File "{name}", line 1, in <module>\nKeyboardInterrupt: \n'


class Interpreter:
    """One life of MaixPy's Python, from a boot to the next. The child starts when there is first code to run."""

    def __init__(self, parts: Parts, console: Console, system: System) -> None:
        self.files = Files(parts.volumes, parts.wire)
        self._parts = parts
        self._console = console
        self._system = system
        self._child: Child | None = None
        self._idle_calls = 0
        self._idle_since_s = -math.inf
        sensor = Sensor(parts.options, parts.scene, console, system.heap)
        parts.wire.on_send = sensor.camera.note_use
        if not isinstance(parts.screen, Panel):
            parts.screen = Panel()
        self._services = {
            "console": console,
            "files": self.files,
            "system": system,
            "sensor": sensor,
            "image": sensor.images,
            "lcd": Lcd(parts.screen, system.heap, sensor.camera.note_use),
            "kpu": Kpu(parts, console, system, self.files, sensor),
            "pins": Pins(parts.header, console),
            "interpreter": self,
        }

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None
        self.files.close_all()
        self._system.heap.clear()

    def run(self, source: bytes, name: str, show_value: bool = False) -> Timed[str]:
        """Return the traceback, or nothing if the code ended well."""
        if line := first_unsupported_line(source):
            return f'Traceback (most recent call last):\n  File "{name}", line {line}\nSyntaxError: invalid syntax\n'
        self._child = self._child or Child(
            self._parts.options.micropython, self._system.gc_heap_bytes, self._system.build
        )
        self._console.kbd_intr(CTRL_C)
        request = self._child.exchange([None, [name, show_value]], source)
        while request and request[0] != b'["done"]':
            request = self._child.exchange(*(yield from self._answer(*request)))
        traceback = (request[1] or b"").decode(errors="replace") if request else (yield from self._lose_child(name))
        self._console.kbd_intr(-1)
        return traceback

    def find_module(self, name: str, folders: list[str]) -> tuple[str, bytes]:
        for folder in folders:
            path = posixpath.join(folder, f"{name}.py")
            # SPIFFS finds no module by an absolute path.
            if not path.startswith("/flash") and (place := self.files.locate(path)).is_file():
                source = place.read_bytes()
                if line := first_unsupported_line(source):
                    raise Raised(SyntaxError, f"invalid syntax in {path}, line {line}")
                return path, source
        raise Raised(ImportError, f"no module named '{name}'")

    def _lose_child(self, name: str) -> Timed[str]:
        was_stuck = self._child and self._child.was_stuck
        self.close()
        if not was_stuck:
            yield from self._console.dump_core("fault load")
        try:
            yield from self._console.sleep(math.inf)
        except Raised:
            return interrupted_in(name)
        except Barked as error:
            raise Halt from error
        return ""

    def _answer(self, text: bytes, data: bytes | None) -> Timed[tuple[list[Any], bytes | None]]:
        """The reply is [exception's name or None, value], and data. Ctrl-C is one more exception."""
        try:
            self._console.raise_pending_bark()
            value = yield from self._call(text, data)
            self._console.raise_pending_interrupt()
        except Barked:
            return ["watchdog", None], None
        except Raised as error:
            return [error.kind.__name__, error.args], None
        except OSError as error:
            return ["OSError", [error.errno or errno.EIO]], None
        except (TypeError, ValueError, LookupError, OverflowError) as error:
            return ["TypeError", [f"bad argument: {error}"]], None
        if isinstance(value, bytes):
            return [None, None], value
        if isinstance(value, tuple):
            return [None, value[0]], value[1]
        return [None, value], None

    def _call(self, text: bytes, data: bytes | None) -> Timed[Any]:
        """A call returns a value for JSON, bytes, or a tuple of one of each."""
        name, arguments, keywords = json.loads(text)
        yield from self._keep_time_moving(name)
        service, method = name.split(".")
        if data is not None:
            keywords["data"] = data
        result = getattr(self._services[service], method)(*arguments, **keywords)
        return (yield from result) if isinstance(result, GeneratorType) else result

    def _keep_time_moving(self, name: str) -> Timed[None]:
        wire = self._parts.wire
        if wire.now_s > self._idle_since_s:
            self._idle_calls = 0
        self._idle_calls += _FREE_CALLS // _FREE_POLLS if name in _POLLS else 1
        if self._idle_calls > _FREE_CALLS:
            yield from self._console.busy(_SPIN_S)
        self._idle_since_s = wire.now_s
