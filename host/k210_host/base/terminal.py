"""The standard streams, where Windows differs."""

import errno
import io
import sys
from typing import Any, TextIO


def is_terminal(stream: TextIO | None) -> bool:
    """Whether a person may be there. On Windows `isatty` is also true of NUL, which scheduled tasks get."""
    if not stream or not stream.isatty():
        return False
    if sys.platform != "win32":
        return True
    import ctypes
    import msvcrt

    handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
    return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong())))


class _Pipe(io.FileIO):
    """Windows reports a reader that has gone as "Invalid argument"."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, "Broken pipe") from error
            raise


def for_any_reader(stream: TextIO) -> TextIO:
    """An output stream that spells out what its encoding lacks, and raises BrokenPipeError on every system."""
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    if sys.platform == "win32" and not stream.isatty():
        pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
        stream = io.TextIOWrapper(pipe, stream.encoding, line_buffering=stream.line_buffering)
    stream.reconfigure(errors="backslashreplace")
    return stream
