"""Puts a bundle on a board: what is refused, what goes where, and the last check that it runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from k210_host.base.errors import BoardError, InputError
from k210_host.base.flash_map import Region, blocks_of, check_layout, check_model_range
from k210_host.base.limits import MAX_BOARD_SETTINGS_BYTES, MIB
from k210_host.bundle.describe import check_fit
from k210_host.bundle.settings import (
    FRAME_HEIGHT,
    FRAME_WIDTH,
    BoardSettings,
    board_settings,
    digest_of,
    firmware_files,
)
from k210_host.bundle.store import Bundle
from k210_host.kmodel.checker import check_structure
from k210_host.kmodel.summary import summarise
from k210_host.link import repl
from k210_host.link.boards import Profile
from k210_host.link.port import LinkError
from k210_host.link.repl import NoMaixPy
from k210_host.link.session import Session
from k210_host.link.transfer import file_facts, flash_digests, read_file
from k210_host.operations.installer import Files, Installer
from k210_host.operations.journal import model_at
from k210_host.operations.run import follow, start_run
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import Crash, Fault, Frame, Start

SETTINGS_PATH = "/flash/k210_settings.json"
# RGB565 for the LCD, and three planes for the KPU.
CAMERA_BUFFER_BYTES = FRAME_WIDTH * FRAME_HEIGHT * (2 + 3)

# Each runs before main.py or replaces it, and usually holds the labels of an earlier model.
BOOT_SCRIPTS = ("boot.py", "cover.boot.py", "cover.main.py")


@dataclass(frozen=True)
class FlashPlan:
    """Everything that can be checked without a board has been."""

    settings: BoardSettings
    model: Region
    heap_bytes: int
    firmware: Sequence[Region]
    keep_main: bool


def plan_flash(
    bundle: Bundle, firmware: Sequence[Region] = (), release: bool = False, keep_main: bool = False
) -> FlashPlan:
    kmodel = bundle.kmodel_path.read_bytes()
    summary = summarise(kmodel)
    check_fit(bundle.manifest, summary)
    if summary.version == 3 and (problems := check_structure(kmodel)):
        raise InputError(f"{bundle.kmodel_path} would not run on the chip:\n  " + "\n  ".join(problems[:20]))
    model = Region(bundle.manifest.address, kmodel, "the model")
    check_layout([*firmware, model])
    settings = replace(board_settings(bundle), research_only=not release)
    if (size := len(settings.to_json())) > MAX_BOARD_SETTINGS_BYTES:
        raise InputError(
            f"the labels of {bundle.folder} make {size:,} bytes of settings, and the board's memory has room for "
            f"{MAX_BOARD_SETTINGS_BYTES:,}; shorten them, or leave out the Chinese names, at 6 bytes a character"
        )
    return FlashPlan(settings, model, summary.heap_bytes, firmware, keep_main)


def flash(
    installer: Installer, plan: FlashPlan, orientation: Mapping[str, Any], may_replace: Callable[[], None] | None
) -> Fault | None:
    """Return the camera's fault, if that is all that keeps the board from running the bundle.

    `orientation` holds the fields of `Orientation` that the user gave; the rest stay as last flashed.
    `may_replace` is called before a different model is overwritten, and raises to refuse.
    """
    _refuse_small_chip(installer.port.profile, [plan.model, *plan.firmware])
    maixpy = [region for region in plan.firmware if region.address == 0]
    if maixpy:
        installer.retrying(partial(_install_maixpy, installer, maixpy))
    installer.progress.step("Connecting")
    installer.retrying(lambda: _refuse_misfits(installer.board, plan))
    if may_replace and installer.retrying(lambda: _holds_another_model(installer.board, plan.model)):
        may_replace()
    earlier = None if "name" in orientation else installer.retrying(lambda: flashed_settings(installer.board))
    usual = earlier.board if earlier else installer.port.profile.orientation
    settings = replace(plan.settings, board=replace(usual, **orientation))
    regions = [plan.model, *(region for region in plan.firmware if region.address != 0)]

    def install_and_check() -> Fault | None:
        installer.install(regions, _scripts(installer.board, settings, plan.keep_main))
        installer.progress.step("Checking that the board runs it")
        return _check_run(installer.board, settings, plan.keep_main)

    return installer.retrying(install_and_check)


def _refuse_small_chip(profile: Profile, regions: Sequence[Region]) -> None:
    """The stub does not check, and an address past the end would wrap around onto MaixPy."""
    for region in regions:
        if region.span.end > profile.flash_mib * MIB:
            raise InputError(f"{region} does not fit the {profile.flash_mib} MiB flash of the {profile.title}")


def _install_maixpy(installer: Installer, image: Sequence[Region]) -> None:
    try:
        installer.install(image, {})
    except NoMaixPy:
        installer.write_verified(blocks_of(image))


def _refuse_misfits(board: Session, plan: FlashPlan) -> None:
    firmware_end = board.firmware_end
    check_model_range(*plan.model.span, firmware_end)
    for region in plan.firmware:
        if 0 < region.address < firmware_end:
            raise InputError(f"{region} would overwrite MaixPy, which takes the flash up to {firmware_end:#x}")
    if plan.settings.kmodel_version == 4 and not board.call("takes_v4"):
        raise InputError(
            "this is a kmodel V4, and the board's MaixPy loads only V3 (load error:2002, ERR_KMODEL_VERSION). "
            "Flash a build with V4 support using --firmware, or compile the ONNX file to V3 with `host compile`"
        )
    needed, free = plan.heap_bytes + CAMERA_BUFFER_BYTES, board.facts["heap_free"]
    if needed > free:
        raise InputError(
            f"the model and the camera need {needed // 1024:,} KB of memory and the board has {free // 1024:,} KB "
            f"free, {(needed - free + 1023) // 1024:,} KB short (load error:2006, ERR_NO_MEM). Use a smaller model, "
            "or a minimum build of MaixPy with --firmware"
        )


def _holds_another_model(board: Session, model: Region) -> bool:
    return bool(model_at(board, model.address)) and flash_digests(board, [model.span]) != [digest_of(model.data)]


def flashed_settings(board: Session) -> BoardSettings | None:
    try:
        return msgspec.json.decode(read_file(board, SETTINGS_PATH) or b"", type=BoardSettings)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def holds_script(board: Session, path: str) -> bool:
    """Whether a file on the board equals this release's script of that name."""
    source = firmware_files()[path.rpartition("/")[2]]
    return file_facts(board, path) == (len(source), digest_of(source))


def stale_modules(board: Session) -> list[str]:
    """main.py is left out, since it is the user's own after `host flash --keep-main`."""
    return [name for name in firmware_files() if name != "main.py" and not holds_script(board, f"/flash/{name}")]


def _scripts(board: Session, settings: BoardSettings, keep_main: bool) -> Files:
    modules = firmware_files()
    main = modules.pop("main.py")
    files: dict[str, bytes | None] = {f"/flash/{name}": source for name, source in modules.items()}
    files[SETTINGS_PATH] = settings.to_json()
    # A board with an SD card boots from it, and looks there first for modules.
    volumes = ["/flash", "/sd"] if board.facts["has_sd"] else ["/flash"]
    if board.facts["has_sd"]:
        files |= {f"/sd/{name}": None for name in modules}
    if not keep_main:
        for volume in volumes:
            files |= {f"{volume}/{name}": None for name in BOOT_SCRIPTS} | {f"{volume}/main.py": main}
    return files


def _check_run(board: Session, settings: BoardSettings, keep_main: bool) -> Fault | None:
    """Watch the board start as it will without a host, up to its first frame."""
    if keep_main:
        try:
            return _first_frame(start_run(board, frames=1), settings)
        finally:
            repl.release(board.port)
    repl.reboot(board.port)
    board.port.read_until(repl.BOOT_MARK, repl.BOOT_TIMEOUT_S)
    return _first_frame(follow(board.port), settings)


def _first_frame(lines: Iterable[bytes], settings: BoardSettings) -> Fault | None:
    started = False
    for record in parse(lines):
        match record:
            case Start():
                started = record.settings == settings and record.model_digest == settings.model_digest
            case Frame() if started:
                return None
            case Fault(kind="camera") if started:
                return record
            case Fault(kind="model" | "settings" | "firmware", text=text) | Crash(text=text):
                raise BoardError(f"the board was written and read back, but does not run the model: {text}")
            case Frame() | Fault():
                break
    raise LinkError("the board did not report our firmware and this model after a restart")
