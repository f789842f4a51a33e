# ruff: noqa: UP031
"""Files, the console, and values as MaixPy prints them."""

import io
import sys

from pipe import IS_MICROPYTHON, as_bytes, call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ERRNO_NAMES = {1: "EPERM", 2: "ENOENT", 5: "EIO", 9: "EBADF", 12: "ENOMEM", 17: "EEXIST", 19: "ENODEV", 22: "EINVAL"}

_abandoned = []  # type: list[int]
_escaped_repr = repr if IS_MICROPYTHON else ascii
_native_print_exception = getattr(sys, "print_exception", None)


def float_text(value: float) -> str:
    """A 32-bit float has seven digits. MaixPy is compiled to assume that every float is finite."""
    text = ("%.7g" % value).replace("-nan", "nan").replace("nan", "//./////").replace("inf", "/.//////e+64")
    return text if "." in text or "e" in text else text + ".0"


def represent(value: "Any") -> str:
    kind = type(value)
    if kind is float:
        return float_text(value)
    if kind is dict:
        return "{%s}" % ", ".join([represent(key) + ": " + represent(value[key]) for key in value])
    if kind is list:
        return "[%s]" % ", ".join([represent(item) for item in value])
    if kind is tuple:
        return "(%s%s)" % (", ".join([represent(item) for item in value]), "," if len(value) == 1 else "")
    return _escaped_repr(value)


def board_print(*values: "Any", sep: str = " ", end: str = "\n", file: "Any" = None) -> None:
    texts = [represent(value) if type(value) in (float, dict, list, tuple) else str(value) for value in values]
    (file or console).write(sep.join(texts) + end)


def traceback_text(error: BaseException) -> str:
    """The stand-ins' own frames are left out, as a board's native ones are."""
    lines = _native_traceback(error) if _native_print_exception else _imitated_traceback(error)
    return "".join([line + "\n" for line in lines if '  File "' + sys.argv[1] not in line])


def _native_traceback(error: BaseException) -> list:
    text = io.StringIO()
    _native_print_exception(error, text)  # type: ignore[misc]
    return text.getvalue()[:-1].split("\n")


def _imitated_traceback(error: BaseException) -> list:
    lines = ["Traceback (most recent call last):"]
    step = error.__traceback__
    while step:
        code = step.tb_frame.f_code
        lines.append('  File "%s", line %d, in %s' % (code.co_filename, step.tb_lineno, code.co_name))
        step = step.tb_next
    text = str(error)
    if isinstance(error, SyntaxError) and error.lineno:
        lines.append('  File "%s", line %d' % (error.filename, error.lineno))
        text = "invalid syntax"
    elif isinstance(error, OSError) and error.args and error.args[0] in _ERRNO_NAMES:
        text = "[Errno %d] %s" % (error.args[0], _ERRNO_NAMES[error.args[0]])
    lines.append("%s: %s" % (type(error).__name__, text))
    return lines


def print_exception(error: BaseException, file: "Any" = None) -> None:
    (file or console).write(traceback_text(error))


class _RawConsole:
    def write(self, data: "Any") -> int:
        return call("console.write", data=as_bytes(data))

    def read(self, count: int) -> bytes:
        return call("console.read", count)

    def readinto(self, buffer: "Any", count: "int | None" = None) -> int:
        view = memoryview(buffer)[:count]
        call("console.read", len(view), into=view)
        return len(view)


class _Console:
    buffer = _RawConsole()

    def write(self, text: "Any") -> int:
        call("console.print", data=as_bytes(text))
        return len(text)

    def read(self, count: int) -> str:
        return self.buffer.read(count).replace(b"\r", b"\n").decode()


console = _Console()


class File:
    _handle = 0

    def __init__(self, path: str, mode: str = "r", encoding: "str | None" = None) -> None:
        self._is_text = "b" not in mode
        self._handle = call("files.open", path, mode, [_abandoned.pop() for _ in range(len(_abandoned))])

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __del__(self) -> None:
        # This can run in the middle of another call, so the board is told later.
        _abandoned.append(self._handle)

    def __iter__(self) -> "Any":
        line = self.readline()
        while line:
            yield line
            line = self.readline()

    def _decoded(self, data: bytes) -> "Any":
        return data.decode() if self._is_text else data

    def read(self, count: int = -1) -> "Any":
        return self._decoded(call("files.read", self._handle, count))

    def readline(self) -> "Any":
        return self._decoded(call("files.readline", self._handle))

    def readlines(self) -> list:
        return list(self)

    def readinto(self, buffer: "Any") -> int:
        data = call("files.read", self._handle, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: "Any") -> int:
        return call("files.write", self._handle, data=as_bytes(data))

    def seek(self, offset: int, whence: int = 0) -> int:
        return call("files.seek", self._handle, offset, whence)

    def tell(self) -> int:
        return self.seek(0, 1)

    def flush(self) -> None:
        """Writes are not buffered."""

    def close(self) -> None:
        handle, self._handle = self._handle, 0
        call("files.close", handle)
