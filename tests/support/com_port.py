"""Windows' host.exe under Wine, with a virtual board on COM9. The other half is in .ci/wine."""

import json
import mmap
import os
import select
import socket
import struct
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from support.virtual import open_port

_TICK_S = 0.002
# A busy PC leaves the board alone for a while as a command ends. Every PC does here, so that tests allow for it.
_ALONE_S = 2
_LONGEST_COMMAND_S = 1500


class Windows:
    def __init__(self, folder):
        self._folder = folder

    def host(self, *words, board=None, camera=None, status=0, **environment):
        """With `board`, such as `sim:DIR?sensor=ov5642`, that board is plugged in for as long as the command runs."""
        with tempfile.TemporaryDirectory() as scratch:
            cable = _Cable(board, camera, Path(scratch), self._folder) if board else None
            process = subprocess.Popen(
                [self._folder / "win", "host", *map(str, words)],
                env=os.environ | environment | (cable.environment if cable else {}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            try:
                out, err = _output_of(process, cable)
            finally:
                process.kill()
                if cable:
                    cable.unplug()
        assert process.returncode == status, (out + err).decode(errors="replace")
        return json.loads(out) if "--json" in words else out


def _output_of(process, cable):
    heard = {pipe: bytearray() for pipe in (process.stdout, process.stderr)}
    deadline_s = time.monotonic() + _LONGEST_COMMAND_S
    while True:
        ended = process.poll() is not None
        ready = select.select(list(heard), [], [], 0 if cable else 0.05)[0]
        chunks = {pipe: os.read(pipe.fileno(), 1 << 16) for pipe in ready}
        for pipe, chunk in chunks.items():
            heard[pipe] += chunk
        if ended and not any(chunks.values()):
            return tuple(map(bytes, heard.values()))
        assert time.monotonic() < deadline_s, heard
        if cable:
            cable.carry()


class _Cable:
    def __init__(self, board, camera, scratch, folder):
        import tty

        self._port = open_port(board, camera)
        self._port.timeout, self._port.board.wire.host_follows_board = 0, True
        self._ours, self._theirs = os.openpty()
        tty.setraw(self._theirs)
        os.set_blocking(self._ours, False)
        self._link = folder / "prefix/dosdevices/com9"
        self._link.unlink(missing_ok=True)
        self._link.symlink_to(os.ttyname(self._theirs))
        self._lines = socket.create_server(str(scratch / "lines"), family=socket.AF_UNIX)
        (scratch / "clock").write_bytes(bytes(8))
        with (scratch / "clock").open("r+b") as file:
            self._clock = mmap.mmap(file.fileno(), 8)
        self._unsent = bytearray()
        self.environment = {
            "K210_LINES": str(scratch / "lines"),
            "K210_BOARD_CLOCK": str(scratch / "clock"),
        }

    def carry(self):
        """One tick of the board's time. Data goes first, since a change of the lines waits for its answer."""
        ready = select.select([self._ours, self._lines], [], [], _TICK_S)[0]
        if self._ours in ready:
            self._port.write(os.read(self._ours, 256))
        elif ready:
            with self._lines.accept()[0] as change:
                (state,) = change.recv(1)
                self._port.rts, self._port.dtr = bool(state & 2), bool(state & 1)
                change.send(b"!")
        else:
            self._port.clock.sleep(_TICK_S)
        self._unsent += self._port.read(len(self._port.board.wire.received))
        with suppress(BlockingIOError):
            del self._unsent[: os.write(self._ours, self._unsent)]
        self._clock[:] = struct.pack("d", self._port.now_s)

    def unplug(self):
        self._port.clock.sleep(_ALONE_S)
        self._link.unlink()
        for part in (self._port, self._lines, self._clock):
            part.close()
        os.close(self._ours)
        os.close(self._theirs)
