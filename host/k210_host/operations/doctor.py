"""Looks a port and its board over, and gives each problem its remedy. It changes nothing that was flashed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from k210_firmware.k210_rule import NOT_FINITE
from k210_host.base.errors import BoardError
from k210_host.base.flash_map import Span
from k210_host.bundle.manifest import DEFAULT_ADDRESS
from k210_host.bundle.settings import BoardSettings, mismatch
from k210_host.bundle.store import Bundle
from k210_host.judging.remedies import remedy_for
from k210_host.judging.verdict import reason_for
from k210_host.kmodel.memory import CAMERA_BYTES
from k210_host.kmodel.summary import identify
from k210_host.link.boards import profiles
from k210_host.link.discovery import choose_port, list_serial_ports
from k210_host.link.session import HIGHEST_REPL_BAUD, Session, attach
from k210_host.link.transfer import file_facts, flash_digests, read_file, read_flash
from k210_host.operations.camera import Camera, CameraFault
from k210_host.operations.flashing.images import USUAL_GC_HEAP_BYTES
from k210_host.operations.flashing.installed import (
    APP_PATH,
    COVER_SCRIPTS,
    SETTINGS_PATH,
    flashed_settings,
    holds_script,
    stale_modules,
    start_scripts,
)
from k210_host.operations.flashing.journal import model_at
from k210_host.operations.flashing.plan import RESET_GC_HEAP_ADVICE, gc_heap_text
from k210_host.operations.recording import dated_log_path
from k210_host.operations.run import start_run
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import Crash, Fault, Frame, Message

_FLASH_AGAIN = "Run host flash."
_START_UP_REMEDY = "If the recogniser should start by itself, run host flash, which first saves what it replaces."
# Where this tool, the vendor's demos and most tutorials put a model.
_USUAL_ADDRESSES = (0x200000, 0x300000, DEFAULT_ADDRESS, 0x500000)
_ROOM_FOR_SCRIPTS_BYTES = 128 * 1024


class Finding(Struct):
    topic: str
    level: Literal["ok", "note", "problem"]
    text: str
    remedy: str = ""


class Diagnosis(Struct):
    """The fields are those of --json."""

    healthy: bool
    findings: list[Finding]
    picture: str | None = None
    """The file with what the camera saw."""


def doctor(port: str | None = None, *, camera: str | None = None, bundle: Bundle | None = None) -> Diagnosis:
    findings, picture = [_ports()], dated_log_path("doctor", ".png")
    try:
        with attach(choose_port(port), camera) as board:
            # One at a time, so that a fault keeps those before it.
            for finding in _examine_board(board, bundle, picture):
                findings.append(finding)
    except BoardError as error:
        seen, _, remedy = str(error).partition(". ")
        findings.append(Finding("board", "problem", seen, remedy or remedy_for("board_fault")))
    healthy = all(finding.level != "problem" for finding in findings)
    return Diagnosis(healthy, findings, str(picture) if picture.exists() else None)


def _examine_board(board: Session, bundle: Bundle | None, picture: Path) -> Iterator[Finding]:
    settings = flashed_settings(board)
    takes_v4 = board.call("takes_v4")
    yield Finding("board", "ok", f"{board.system['machine']} on {board.port.name}, source {board.source}")
    yield _link(board)
    firmware_end = board.firmware_end
    versions = "V3 and V4" if takes_v4 else "V3 only"
    build = f"{board.platform} {board.system['maixpy']}"
    yield Finding("MaixPy", "ok", f"{build}, in flash up to {firmware_end:#x}; loads kmodel {versions}")
    yield _memory(board, settings)
    camera = _camera(board, settings, picture)
    yield camera
    yield _file_space(board)
    yield _sd_card(board)
    address = bundle.manifest.address if bundle else settings.address if settings else DEFAULT_ADDRESS
    model = _model(board, address, settings, takes_v4)
    yield model
    if settings is None:
        if bundle or SETTINGS_PATH in board.files:
            yield Finding("scripts", "problem", "the board has no readable settings of ours", _FLASH_AGAIN)
        else:
            yield Finding("scripts", "note", "the board has not been flashed with this tool", _FLASH_AGAIN)
        return
    yield from _scripts(board, settings)
    if bundle and (difference := mismatch(settings, bundle)):
        text = f"the board does not match the bundle in {bundle.folder}: {difference}"
        yield Finding("bundle", "problem", text, remedy_for("bundle_mismatch"))
    if camera.level == model.level == "ok":
        # After a restart, since the camera has taken memory that the model needs while it loads.
        board.connect(board.port.baud)
        yield _first_frame(board)


def _ports() -> Finding:
    ports = [
        f"{port.device} ({port.description}{', could be a board' if port.could_be_board else ''})"
        for port in list_serial_ports()
    ]
    return Finding("ports", "ok", ", ".join(ports) or "no serial ports")


def _link(board: Session) -> Finding:
    text = f"{board.port.baud:,} baud"
    if board.port.baud >= HIGHEST_REPL_BAUD:
        return Finding("link", "ok", text)
    remedy = "Everything works, more slowly. A shorter cable or a USB socket without a hub may help."
    return Finding("link", "note", f"{text}; higher rates fail", remedy)


def _memory(board: Session, settings: BoardSettings | None) -> Finding:
    free = board.facts["heap_free"]
    text = f"{free // 1024:,} KB of system heap and {board.facts['gc_free'] // 1024:,} KB of GC heap free"
    profile = profiles().get(settings.board.name if settings else "", board.port.profile)
    needed = profile.lcd_bytes + CAMERA_BYTES + (settings.model_bytes if settings else 0)
    is_short, gc_heap = needed > free, board.facts["gc_heap"]
    if is_short:
        text += f"; the LCD, the camera and the model need at least {needed // 1024:,} KB"
    if not min(USUAL_GC_HEAP_BYTES.values()) <= gc_heap <= USUAL_GC_HEAP_BYTES[board.platform]:
        text += f". {gc_heap_text(board.platform, gc_heap)}"
        return Finding("memory", "problem" if is_short else "note", text, f"{RESET_GC_HEAP_ADVICE}.")
    if is_short:
        return Finding("memory", "problem", text, remedy_for("model_fault", ["ERR_NO_MEM"]))
    return Finding("memory", "ok", text)


def _camera(board: Session, settings: BoardSettings | None, picture: Path) -> Finding:
    try:
        camera = Camera(board, settings)
        camera.expose()
    except CameraFault as fault:
        return Finding("camera", "problem", fault.seen, fault.remedy)
    camera.save(picture)
    width, height = camera.window_px
    text = f"{camera.sensor}, with a lit and steady {width}x{height} picture. Open {picture} to see which way is up"
    return Finding("camera", "ok", text)


def _file_space(board: Session) -> Finding:
    free = board.facts["free_file_bytes"]
    text = f"{free // 1024:,} KB free in /flash, on a flash chip of {board.facts['flash_bytes'] >> 20} MiB"
    if free >= _ROOM_FOR_SCRIPTS_BYTES:
        return Finding("files", "ok", text)
    return Finding("files", "note", text, "Remove files that you no longer need, or the next flash may not fit.")


def _sd_card(board: Session) -> Finding:
    if board.has_sd:
        return Finding("SD card", "ok", "mounted, so the board boots from /sd and passes over /flash/main.py")
    return Finding("SD card", "ok", "none mounted, so the board boots from /flash (a card needs an MBR and FAT32)")


def _model(board: Session, address: int, settings: BoardSettings | None, takes_v4: bool) -> Finding:
    head = read_flash(board, address, 8)
    version, span = identify(head), model_at(board, address)
    if version == 5:
        text = f"a kmodel V5 (nncase 1.x) at {address:#x}, which no MaixPy loads (load error:2002 or 2015)"
        return Finding("model", "problem", text, "Compile the ONNX file to V3 with host compile, and flash that.")
    if span is None:
        return _no_model(board, address, head, expected=settings is not None)
    text = f"a kmodel V{version} of {span.length:,} bytes at {address:#x}"
    if version == 4 and not takes_v4:
        remedy = "Install a build with V4 support (host flash --firmware), or compile to V3 with host compile."
        return Finding("model", "problem", f"{text}, which this MaixPy cannot load (load error:2002)", remedy)
    if settings is None or settings.address != address:
        return Finding("model", "ok", text)
    if flash_digests(board, [Span(address, settings.model_bytes)]) != [settings.model_digest]:
        return Finding("model", "problem", f"{text}, but not the one that the board's labels belong to", _FLASH_AGAIN)
    return Finding("model", "ok", f"{text}: a {settings.task} of {len(settings.labels)} classes, as flashed")


def _no_model(board: Session, address: int, head: bytes, expected: bool) -> Finding:
    found = "blank flash" if set(head) == {0xFF} else f"no readable kmodel (it starts {head.hex(' ')})"
    text = f"{found} at {address:#x}, where kpu.load gives load error:2002"
    if elsewhere := [f"{other:#x}" for other in _USUAL_ADDRESSES if other != address and model_at(board, other)]:
        text += f"; there is a model at {' and '.join(elsewhere)}"
    return Finding("model", "problem" if expected else "note", text, _FLASH_AGAIN)


def _scripts(board: Session, settings: BoardSettings) -> Iterator[Finding]:
    differing = stale_modules(board)
    if settings.app_digest and getattr(file_facts(board, APP_PATH), "digest", None) != settings.app_digest:
        differing.append("app.py")
    if differing:
        yield Finding("scripts", "problem", f"missing, or of another version: {', '.join(differing)}", _FLASH_AGAIN)
    else:
        yield Finding("scripts", "ok", "up to date")
    scripts = start_scripts(board)
    others = [path for path in scripts if not holds_script(board, path, "main.py")]
    others += [path for name in COVER_SCRIPTS if (path := f"/sd/{name}") in board.files]
    if not scripts:
        # MaixPy writes its own where it finds none.
        others.append("/sd/main.py" if board.has_sd else "/flash/main.py")
    if others:
        text = f"at power-up the board runs {', '.join(others)}, which is not ours"
        yield Finding("start-up", "note", text, _START_UP_REMEDY)


def _first_frame(board: Session) -> Finding:
    """Start-up scripts that import the recogniser are tried with it."""
    scripts = start_scripts(board)
    is_started_by_them = any(b"k210_app" in (read_file(board, path) or b"") for path in scripts)
    said: list[str] = []
    frame = None
    for record in parse(start_run(board, frames=1, scripts=scripts if is_started_by_them else None)):
        if isinstance(record, Fault | Crash):
            reason = reason_for(record) if isinstance(record, Fault) else "board_fault"
            return Finding("self-test", "problem", record.text, remedy_for(reason, [record.text, *said]))
        if isinstance(record, Message):
            said.append(record.text)
        elif isinstance(record, Frame):
            frame = record
    if frame is None:
        return Finding("self-test", "problem", "the frame did not arrive intact", remedy_for("frames_lost"))
    if frame.decision == NOT_FINITE:
        return Finding("self-test", "problem", "the model's output is not finite", remedy_for("not_finite"))
    return Finding("self-test", "ok", f"one frame ran, with {frame.elapsed_ms} ms in the KPU")
