"""A bare client for the virtual board, which shares no code with the host's link."""

import os
import shutil
import struct
import zlib
from pathlib import Path

import pytest
import serial

from k210_host.base import slip
from k210_host.base.flash_map import wrap_firmware
from k210_host.link.isp import flash_stub
from k210_host.virtual.address import url_for

MODEL_ADDRESS = 0x400000
RAW_PROMPT = b"raw REPL; CTRL-B to exit\r\n>"
INTO_ISP = {"dan": [(0, 0), (0, 1), (1, 0)], "kd233": [(0, 0), (1, 0), (0, 1)], "goD": [(1, 1), (1, 0), (1, 0)]}
BUILDS = {
    "standard": "maixpy_v0.6.2_*[0-9].bin",
    "minimum": "maixpy_v0.6.2_*_minimum_with_ide_support.bin",
    "v4": "maixpy_v0.6.2_*_openmv_kmodel_v4_with_ide_support.bin",
    "lvgl": "maixpy_v0.6.2_*_with_lvgl.bin",
}
IMAGES = BUILDS | {
    "0.6.3": "maixpy_v0.6.3_*[0-9].bin",
    "0.6.0": "maixpy_v0.6.0_*[0-9].bin",
    "0.5.0": "maixpy_v0.5.0_*.bin",
    "canmv": "canmv_lite_v1.0.7.bin",
    "yahboom": "canmv-dev-kit-V2.0.5.bin",
    "m5stickv": "maixpy_v0.6.0_*_m5stickv.bin",
    "amigo": "maixpy_v0.6.0_*_amigo_defaults.bin",
}


def hollow_v4(size=64, values=3):
    """The outer layout of a V4 kmodel that takes an RGB picture and gives floats. Its one layer is empty."""
    header = struct.pack("<4s9I", b"LDMK", 4, 0, 1, 0, 4 * values, 1, 1, 1, 0)
    ranges = struct.pack("<12I", 2, 1, 0, 3 * size * size, 1, 3, size, size, 1, 0, 0, 4 * values)
    return header + ranges + struct.pack("<2I", 0x2002, 8) + bytes(8)


def open_port(name, camera=None):
    port = serial.serial_for_url(url_for(name, camera and str(camera)), 115200, timeout=2, do_not_open=True)
    port.dtr = port.rts = False
    port.open()
    return port


def set_lines(port, *steps):
    for dtr, rts in steps:
        port.rts, port.dtr = rts, dtr
        port.clock.sleep(0.1)


def drain(port, seconds=1.0):
    port.clock.sleep(seconds)
    return port.read(port.in_waiting)


def frame(op, address=0, data=b"", length=None):
    body = struct.pack("<II", address, len(data) if length is None else length) + data
    return slip.encode(struct.pack("<HHI", op, 0, zlib.crc32(body)) + body)


def ask(port, request):
    port.write(request)
    return port.read(4).hex()[2:6]


def start_stub(port, stub=None, initialise=True):
    stub = stub or flash_stub()
    set_lines(port, *INTO_ISP["dan"])
    port.reset_input_buffer()
    for at in range(0, len(stub), 1024):
        assert ask(port, frame(0xC3, 0x80000000 + at, stub[at : at + 1024])) == "c3e0"
    port.write(bytes.fromhex("c0 c5 00 00 00 fb 6f c4 d4 00 00 00 80 00 00 00 00 c0"))
    if initialise:
        assert ask(port, bytes.fromhex("c0 d7 00 00 00 f7 df 88 a9 01 00 00 00 00 00 00 00 c0")) == "d7e0"


class Terminal:
    """A board at its raw REPL."""

    def __init__(self, port):
        self.port = port
        port.read_until(b"init end\r\n")
        port.write(b"\x03")
        if b"CanMV" in port.read_until(b">>> "):
            # It frees every model 0.8 s after a Ctrl-C, and says so.
            port.clock.sleep(1)
        port.write(b"\x01")
        assert port.read_until(RAW_PROMPT).endswith(RAW_PROMPT)

    def start(self, code):
        self.port.write(code.encode() + b"\x04")
        assert self.port.read(2) == b"OK"

    def finish(self):
        """What the code printed, and its traceback."""
        reply = self.port.read_until(b"\x04") + self.port.read_until(b"\x04>")
        output, traceback, _ = reply.decode().replace("\r\n", "\n").split("\x04")
        return output.strip(), traceback.strip()

    def attempt(self, code):
        self.start(code)
        return self.finish()

    def run(self, code):
        output, traceback = self.attempt(code)
        assert not traceback, traceback
        return output

    def error(self, code):
        """The last line of the traceback."""
        return self.attempt(code)[1].rpartition("\n")[2]

    def put(self, path, content):
        data = content.encode() if isinstance(content, str) else content
        self.run("_data = b''")
        for at in range(0, len(data), 2048):
            self.run(f"_data += {data[at : at + 2048]!r}")
        self.run(f"with open({path!r}, 'wb') as _file:\n _file.write(_data)\ndel _data, _file")


def prepare(folder, flash=None, files=None):
    """Make a board that holds `flash` (bytes by address) and `files` (text by path, such as "flash/main.py")."""
    with open_port(f"sim:{folder}") as port:
        for address, data in (flash or {}).items():
            port.board.parts.flash.write(address, data)
    for name, text in (files or {}).items():
        path = folder / name.lstrip("/")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
    return f"sim:{folder}"


def flashed_copy(template, folder="board"):
    """A private copy of a board that was flashed once for many tests."""
    return f"sim:{shutil.copytree(template, folder)}"


def maixpy_image(build="standard"):
    """A vendor's image, from the folder that K210_MAIXPY names."""
    found = sorted(Path(os.environ.get("K210_MAIXPY", "K210_MAIXPY is not set")).glob(IMAGES[build]))
    if not found:
        pytest.skip(f"no {IMAGES[build]} in the folder that K210_MAIXPY names")
    return found[-1]


def real_board(folder, build="standard", flash=None, files=None, options=""):
    """Make a board that holds a real MaixPy, without a flashing. It has booted once, so its file system exists.

    `flash` is bytes by address, and `files` is text or bytes by path, such as "/flash/main.py". A file under /sd needs
    `options="fault=sd-card"`. Returns the port's name.
    """
    name = prepare(Path(folder), {0: wrap_firmware(maixpy_image(build).read_bytes()), **(flash or {})})
    name += f"?{options}" if options else ""
    with open_port(name) as port:
        port.timeout = 60
        terminal = Terminal(port)
        for path, content in (files or {}).items():
            terminal.put(path, content)
    return name
