"""Puts a bundle on a board, and watches the board start with it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

from k210_host.base.errors import BoardError, InputError
from k210_host.base.flash_map import Region, Span, blocks_of, check_chip, without
from k210_host.base.text import is_virtual
from k210_host.bundle.settings import BoardSettings, digest_of
from k210_host.bundle.store import Bundle, load_bundle
from k210_host.judging.remedies import remedy_for
from k210_host.judging.verdict import reason_for
from k210_host.link import repl
from k210_host.link.boards import Profile, profiles
from k210_host.link.discovery import choose_port
from k210_host.link.port import LinkError
from k210_host.link.repl import NoMaixPy
from k210_host.link.session import Session
from k210_host.link.transfer import flash_digests, read_file, read_flash
from k210_host.operations.flashing.backup import BACKUPS_FOLDER, Backup, Saved, backups_by_port
from k210_host.operations.flashing.images import USUAL_GC_HEAP_BYTES, Abilities, abilities, board_of
from k210_host.operations.flashing.installed import (
    COVER_SCRIPTS,
    START_SCRIPTS,
    flashed_settings,
    usual_orientation,
)
from k210_host.operations.flashing.installer import Changes, Difference, Files, Installer, Progress, installer_on
from k210_host.operations.flashing.journal import (
    Journal,
    claim_remainders,
    files_still_ours,
    foreign_spans,
    model_at,
    read_journal,
    write_journal,
)
from k210_host.operations.flashing.plan import (
    FlashPlan,
    orientation_for,
    plan_flash,
    refuse_overlap_with_maixpy,
    refuse_unfit,
)
from k210_host.operations.run import follow, start_run
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import Crash, Fault, Frame, Start

# An Amigo restarts once when it has written its config.json.
_BOOTS = 2


class Flashed(Changes, kw_only=True):
    research_only: bool
    error: str | None = None
    """What keeps a board that was written and verified from running: its camera, or the bundle's app.py."""


def flash(
    bundle: Bundle | str | PathLike[str],
    port: str | None = None,
    *,
    board: str | None = None,
    firmware: str | PathLike[str] | None = None,
    release: bool = False,
    keep_main: bool = False,
    hmirror: bool | None = None,
    vflip: bool | None = None,
    lcd_rotation: int | None = None,
    front_camera: bool | None = None,
    reset_gc_heap: bool = False,
    backups: str | PathLike[str] = BACKUPS_FOLDER,
    progress: Progress | None = None,
) -> Flashed:
    """What `host flash` does. Raises InputError for what is refused, and BoardError where the board or link fails."""
    if board is not None and (board := board.lower()) not in profiles():
        raise InputError(f"there is no board {board!r}; the boards are {', '.join(profiles())}")
    if lcd_rotation not in (None, 0, 1, 2, 3):
        raise InputError(f"lcd_rotation is 0 to 3 quarter turns, not {lcd_rotation!r}")
    loaded = bundle if isinstance(bundle, Bundle) else load_bundle(Path(bundle))
    plan = plan_flash(loaded, Path(firmware) if firmware else None, release, keep_main, reset_gc_heap)
    orientation_options = {
        "name": board,
        "hmirror": hmirror,
        "vflip": vflip,
        "lcd_rotation": lcd_rotation,
        "front_camera": front_camera,
    }
    return install(plan, choose_port(port, board), orientation_options, progress=progress, backups=Path(backups))


def install(
    plan: FlashPlan,
    port: str,
    orientation_options: Mapping[str, Any],
    *,
    may_displace: Callable[[], None] | None = None,
    progress: Progress | None = None,
    backups: Path = BACKUPS_FOLDER,
) -> Flashed:
    """`orientation_options` holds fields of `Orientation`; those that are None stay as last flashed.

    `may_displace` marks the model as one of the tool's own. It is called before that takes the place of anything
    else, and raises to refuse. The bundle that was on the board is then saved too.
    """
    if plan.maixpy and is_virtual(port) and _is_for_emulated_chip(plan.maixpy):
        from k210_host.virtual.board import require_emulator

        require_emulator()
    with installer_on(port, Backup(port, backups), progress, orientation_options.get("name")) as installer:
        installer.may_burn = not plan.by_stub
        job = _Flashing(installer, plan, orientation_options, may_displace and cache(may_displace))
        if plan.maixpy:
            installer.retrying(partial(job.install_maixpy, plan.maixpy))
        fault = installer.retrying(job.install_bundle)
        error = _told(fault) if fault else None
        return Flashed(**installer.changes(), research_only=plan.settings.research_only, error=error)


def update(board: Session, bundle: Bundle, progress: Progress | None = None) -> None:
    """Give a stopped recogniser another model, which its next run loads. The camera goes on, and stays steady.

    Only where the scripts differ too, or the flash stub has to write, is the board restarted.
    """
    installer = Installer(board.port, progress, Backup(board.port.name), board)
    installer.retrying(_Flashing(installer, plan_flash(bundle, keep_main=True), {}, None).write_bundle)
    if any(path.startswith("/flash/k210_") and path.endswith(".py") for path in installer.files_written):
        installer.reconnect()


def would_displace(board: Session, models: Sequence[Region]) -> bool:
    """Whether flashing the tool's own `models` would replace another bundle, or anything in flash that is not ours."""
    if _users_bundle(board):
        return True
    known = [span for region in models if (span := model_at(board, region.address)) and _is_tools_own(board, span)]
    return bool(foreign_spans(board, read_journal(board), without([region.span for region in models], known)))


class _Flashing:
    def __init__(
        self,
        installer: Installer,
        plan: FlashPlan,
        orientation_options: Mapping[str, Any],
        may_displace: Callable[[], None] | None,
    ) -> None:
        self._installer, self._plan, self._orientation_options, self._may_displace = (
            installer,
            plan,
            orientation_options,
            may_displace,
        )

    def install_maixpy(self, image: Region) -> None:
        installer, plan = self._installer, self._plan
        try:
            board = installer.board
        except NoMaixPy:
            board = None
        _, profile = self._kind_of(board)
        keeps_gc_heap = board and not (plan.resets_gc_heap or board.is_stand_in)
        refuse_unfit(plan, profile, abilities(image, board.facts["gc_heap"] if board and keeps_gc_heap else None))
        check_chip([image, *plan.regions], board.facts["flash_bytes"] if board else profile.flash_mib << 20)
        if board:
            self._ask(board)
        # A stand-in that gives way to a real MaixPy is no program that anybody would want back.
        if board and not (board.is_stand_in and _is_for_emulated_chip(image)):
            installer.write_verified(self._prepare([image], {}, read_journal(board)).blocks)
        else:
            installer.write_verified(blocks_of([image]))

    def install_bundle(self) -> Fault | None:
        installer = self._installer
        settings = self.write_bundle()
        installer.progress.step("Checking that the board runs it")
        if self._plan.keep_main:
            try:
                return _first_frame(start_run(installer.board, frames=1), settings)
            finally:
                repl.release(installer.port)
        return self._watch_start(settings)

    def write_bundle(self) -> BoardSettings:
        installer, plan = self._installer, self._plan
        installer.progress.step("Connecting")
        board = installer.board
        if plan.resets_gc_heap and board.facts["gc_heap"] != USUAL_GC_HEAP_BYTES[board.platform]:
            board.call("set_gc_heap", USUAL_GC_HEAP_BYTES[board.platform])
            board = installer.reconnect()
        settings, profile = self._kind_of(board)
        check_chip(plan.regions, board.facts["flash_bytes"])
        refuse_overlap_with_maixpy(plan, board.firmware_end)
        heaps = board.facts["heap_free"], board.facts["gc_heap"]
        takes_v4 = plan.summary.version == 4 and board.call("takes_v4")
        refuse_unfit(plan, profile, Abilities(f"the board's {board.platform}", board.platform, *heaps, takes_v4))
        self._ask(board)
        journal = read_journal(board)
        difference = self._prepare(plan.regions, self._files(board, settings, profile, journal), journal)
        # Our scripts go before the model, since they refuse one that is not theirs.
        installer.write_files(difference.files)
        installer.write_verified(difference.blocks)
        return settings

    def _kind_of(self, board: Session | None) -> tuple[BoardSettings, Profile]:
        if earlier := board and flashed_settings(board):
            usual = earlier.board
        elif name := self._plan.maixpy and board_of(self._plan.maixpy):
            usual = profiles()[name].orientation
        else:
            usual = usual_orientation(board) if board else self._installer.port.profile.orientation
        orientation = orientation_for(usual, self._orientation_options)
        return self._plan.settings_for(orientation), profiles().get(orientation.name, self._installer.port.profile)

    def _ask(self, board: Session) -> None:
        if self._may_displace and would_displace(board, [self._plan.model]):
            self._may_displace()

    def _files(self, board: Session, settings: BoardSettings, profile: Profile, journal: Journal) -> Files:
        # A board with an SD card boots from it, and looks there first for modules.
        volumes = ["/flash", "/sd"] if board.has_sd else ["/flash"]
        wanted = self._plan.files(settings, profile, volumes)
        in_the_way = [path.replace("/flash/", "/sd/") for path in wanted if path.startswith("/flash/k210_")]
        if not self._plan.keep_main:
            in_the_way += [f"{volume}/{name}" for volume in volumes for name in (*START_SCRIPTS, *COVER_SCRIPTS)]
        left_over = files_still_ours(board, journal, lambda path: not (path in wanted or path.endswith(START_SCRIPTS)))
        return wanted | {path: None for path in [*in_the_way, *left_over] if path not in wanted}

    def _prepare(self, regions: Sequence[Region], files: Files, journal: Journal) -> Difference:
        """Save what will be replaced, and record on the board what will be ours."""
        installer, board, backup = self._installer, self._installer.board, self._installer.backup
        difference = installer.compare(regions, files)
        if not (difference.blocks or difference.files):
            return difference
        if journal.backups is None:
            journal.backups = backups_by_port(board.port.name, board.system["id"], backup.root) if journal.files else []
            journal.has_unlisted_backups = bool(journal.files) and not journal.backups
        backup.index.follows = [name for name in journal.backups if not backup.folder or name != backup.folder.name]
        installer.save_foreign(difference, journal)
        if self._may_displace and files and (model := _users_bundle(board)):
            ours = [path for path in difference.files if (path, difference.present.get(path)) in journal.files]
            things = [Saved(path, read_file(board, path) or b"", "flashed") for path in ours]
            if all(item.place != model.address for item in backup.index.items):
                things.append(Saved(model.address, read_flash(board, *model), "flashed", ".kmodel"))
            backup.save(board.system["id"], things)
        if backup.folder and backup.folder.name not in journal.backups:
            journal.backups.append(backup.folder.name)
        journal.files = [(path, one) for path, one in journal.files if difference.present.get(path, one) == one]
        claim_remainders(board, journal, difference.blocks)
        journal.claim(difference.blocks, difference.files.items())
        write_journal(board, journal)
        return difference

    def _watch_start(self, settings: BoardSettings) -> Fault | None:
        """Watch the board start as it will without a host, up to its first frame."""
        port = self._installer.port
        self._installer.reboot()
        if not repl.await_boot(port):
            raise LinkError(f"the board did not restart; {port.heard()}")
        return _first_frame((lines for _ in range(_BOOTS) for lines in follow(port)), settings)


def _first_frame(lines: Iterable[bytes], settings: BoardSettings) -> Fault | None:
    started = has_restarted = False
    for record in parse(lines):
        match record:
            case Start():
                started = record.settings == settings and record.model_digest == settings.model_digest
            case Frame() if started:
                return None
            case Fault(kind="camera" | "unsteady" | "app") if started:
                return record
            case Fault(kind="reset") if not (started or has_restarted):
                has_restarted = True
            case Fault(kind="model" | "memory" | "settings" | "firmware", text=text) | Crash(text=text):
                raise BoardError(f"the board was written and read back, but does not run the model: {text}")
            case Frame() | Fault():
                break
    raise LinkError("the board did not report our firmware and this model after a restart")


def _is_for_emulated_chip(image: Region) -> bool:
    from k210_host.virtual.flash import is_machine_code

    return is_machine_code(image.data)


def _told(fault: Fault) -> str:
    if fault.kind == "app":
        return f"the model is in place, but {fault.text}. Correct app.py and flash again"
    remedy = remedy_for(reason_for(fault), [fault.text])
    return f"the model is in place, but the camera does not work: {fault.text}. {remedy}"


def _users_bundle(board: Session) -> Span | None:
    """Where the model of the flashed bundle lies, unless that is damaged or is one of the tool's own."""
    if not (settings := flashed_settings(board)) or settings.model_digest in _tools_own_digests():
        return None
    model = Span(settings.address, settings.model_bytes)
    return model if flash_digests(board, [model]) == [settings.model_digest] else None


def _is_tools_own(board: Session, model: Span) -> bool:
    return flash_digests(board, [model])[0] in _tools_own_digests()


@cache
def _tools_own_digests() -> set[str]:
    from k210_host.demo import BUNDLE_FOLDER
    from k210_host.operations.selftest_model import probe_model

    return {digest_of(load_bundle(BUNDLE_FOLDER).flash_bytes()), digest_of(probe_model())}
