"""What the host calls at the REPL. It is sent for each connection, so it works on a board that was never flashed.

Every function may be called twice with the same result, since a lost reply makes the host ask again.
"""

import binascii
import gc
import os
import sys

import machine
import micropython
import uio
from utime import sleep_ms, ticks_diff, ticks_ms

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from k210_digest import digest
    from k210_firmware.repl.k210_channel import set_baud
    from k210_maix import IS_CANMV, utils

held = {"bytes": b""}  # type: dict


def system() -> dict:
    about = os.uname()
    serial = machine.unique_id() if hasattr(machine, "unique_id") else b""
    virtual = "virtual" in about.machine or serial[:7] == b"VIRTUAL"
    return {
        "platform": sys.platform,
        "machine": about.machine,
        "maixpy": about.release,
        "build": about.version,
        "id": binascii.hexlify(serial[-6:]).decode(),
        "source": "virtual" if virtual else "hardware",
    }


def facts() -> dict:
    gc.collect()
    head = utils.flash_read(0, 256)
    # Addresses past the end of the flash chip wrap around.
    sizes = [size for size in (4 << 20, 8 << 20) if utils.flash_read(size, 256) == head]
    volume = os.statvfs("/flash")
    return {
        "free_file_bytes": volume[0] * volume[3],
        "heap_free": getattr(sys.modules.get("k210_app"), "HEAP_FREE_AT_START", 0) or utils.heap_free(),
        "gc_heap": utils.gc_heap_size(),
        "gc_free": gc.mem_free(),  # type: ignore[attr-defined]
        "firmware_length": int.from_bytes(head[1:5], "little"),
        "flash_bytes": sizes[0] if sizes else 16 << 20,
    }


def set_gc_heap(size_bytes: int) -> None:
    """It holds from the next restart."""
    utils.gc_heap_size(size_bytes)


def takes_v4() -> bool:
    """Only the text of a load error tells which kmodel versions a build has. This address holds MaixPy's code."""
    if IS_CANMV:
        return True
    import KPU

    try:
        KPU.deinit(KPU.load(0x1000))
    except ValueError as error:
        return "V4" in str(error)
    return False


def flash_digests(ranges: list) -> list:
    return [digest(utils.flash_read, address, length) for address, length in ranges]


def names_in(folder: str) -> list:
    return os.listdir(folder)


def file_facts(path: str) -> "list | None":
    """[length, digest], or None where there is no such file."""
    try:
        with open(path, "rb") as file:
            length = file.seek(0, 2)
            file.seek(0)
            return [length, digest(lambda _, count: file.read(count), 0, length)]
    except OSError:
        return None


def remove_file(path: str) -> None:
    try:
        os.remove(path)
    except OSError:
        if file_facts(path):
            raise


def save_held(path: str, scratch: "str | None") -> "list | None":
    """By way of a scratch file, a power cut leaves the old file, no file or the new file, never half of one."""
    with open(scratch or path, "wb") as file:
        file.write(held["bytes"])
    if scratch:
        os.rename(scratch, path)
    return file_facts(path)


def receive(view: memoryview, prompt: str) -> bool:
    """Fill `view` with raw bytes from the host, unless they stop coming."""
    uart = machine.UART.repl_uart()
    micropython.kbd_intr(-1)
    print(prompt, end="")
    got, heard_ms = 0, ticks_ms()
    while got < len(view) and ticks_diff(ticks_ms(), heard_ms) < 1000:
        sleep_ms(2)
        count = uart.readinto(view[got:])
        if count:
            got, heard_ms = got + count, ticks_ms()
    return got == len(view)


def put(offset: int, length: int, new_length: "int | None") -> int:
    """Take raw bytes from the host into what is held, and return their CRC."""
    if new_length is not None:
        held["bytes"] = b""
        gc.collect()
        held["bytes"] = bytearray(new_length)
    view = memoryview(held["bytes"])[offset : offset + length]
    receive(view, "send")
    return binascii.crc32(view)


def run_held() -> None:
    exec(bytes(held["bytes"]), globals())


def _send(data: bytes, length: int) -> int:
    """The host waits for `length` raw bytes, and compares their CRC."""
    if len(data) != length:
        raise OSError("only %d of %d bytes could be read" % (len(data), length))
    print("here", end="")
    sys.stdout.buffer.write(data)
    return binascii.crc32(data)


def get(offset: int, length: int) -> int:
    return _send(held["bytes"][offset : offset + length], length)


def get_flash(address: int, length: int) -> int:
    return _send(utils.flash_read(address, length), length)


def get_file(path: str, offset: int, length: int) -> int:
    with open(path, "rb") as file:
        file.seek(offset)
        return _send(file.read(length), length)


def flashed_app() -> "Any":
    """SPIFFS finds a module only in the current folder, and an SD card that mounts late changes that, once."""
    if "" not in sys.path:
        sys.path.append("")
    for tries_left in (1, 0):
        os.chdir("/flash")
        try:
            return __import__("k210_app")
        except ImportError:
            if not tries_left:
                raise
            for name in [name for name in sys.modules if name.startswith("k210_")]:
                del sys.modules[name]
    return None


def app_is_live() -> bool:
    return getattr(sys.modules.get("k210_app"), "app", None) is not None


def steady_camera() -> "Any":
    """The stopped recogniser's camera, if its picture is steady."""
    camera = getattr(getattr(sys.modules.get("k210_app"), "app", None), "camera", None)
    return camera if getattr(camera, "is_steady", False) else None


def has_steady_camera() -> bool:
    return steady_camera() is not None


def _run_scripts(paths: list, request: dict) -> str:
    """Run boot.py and main.py as MaixPy does at power-up, until the request has ended. Returns what went wrong."""
    # MaixPy's own start-up code leaves these three names behind.
    scope = {"__name__": "__main__", "os": os, "sys": sys, "time": __import__("utime")}
    os.chdir("/sd" if "sd" in os.listdir("/") else "/flash")
    for path in paths:
        try:
            with open(path) as file:
                source = file.read()
            exec(source, scope)
        except SystemExit:
            pass
        except Exception as error:
            told = uio.StringIO()
            sys.print_exception(error, told)  # type: ignore[attr-defined]
            lines = [line.strip() for line in told.getvalue().strip().split("\n")]
            return "%s stops with %s (%s)" % (path, lines[-1], lines[-2].replace("<string>", path))
        if request["ended"]:
            return ""
    return "no script starts the recogniser at power-up; the board runs %s" % (" and ".join(paths) or "none")


def recognise(request: dict, scripts: "list | None") -> None:
    """The recogniser is started by `scripts`, as at power-up, or else directly."""

    def start_by_scripts() -> None:
        trouble = _run_scripts(scripts or [], request)
        if trouble:
            print(sys.modules["k210_telemetry"].fault("script", trouble))

    app = flashed_app()
    app.run_for_host(request, app.run if scripts is None else start_by_scripts)


def go_on_alone() -> None:
    """Let the live recogniser go on without a host, so that its counts, callbacks and waiting events are kept."""
    print("=alone")
    set_baud(115200)
    sys.modules["k210_app"].run()
