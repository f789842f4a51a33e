"""Undoes our flashes: the board gets back what it held before them, model and scripts together."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from k210_host.base.errors import InputError
from k210_host.base.flash_map import ERASED, Region, Span, check_chip, overlaid, without
from k210_host.link import repl
from k210_host.link.discovery import choose_port
from k210_host.link.session import Session
from k210_host.operations.flashing.backup import (
    BACKUPS_FOLDER,
    Backup,
    Saved,
    backups_by_port,
    find_backup,
    read_backup,
)
from k210_host.operations.flashing.installed import LEFT_BY_RUNS
from k210_host.operations.flashing.installer import Changes, Installer, Progress, installer_on
from k210_host.operations.flashing.journal import (
    JOURNAL_PATH,
    claim_remainders,
    files_still_ours,
    read_journal,
    write_journal,
)


class Restored(Changes, kw_only=True):
    restored: list[Path]
    """The backups that were put back."""
    earlier: list[str]
    """The names of backups of a still earlier state, to which another restore goes back."""


class _Step(NamedTuple):
    """One flash's backup. `folder` is None where it cannot be found."""

    name: str
    folder: Path | None
    things: list[Saved]


class _Undo(NamedTuple):
    folders: list[Path]
    things: list[Saved]
    """Where several hold the same place, the first counts."""
    earlier: list[str]
    removes_ours: bool


def restore(
    backup: str | PathLike[str] | None = None,
    port: str | None = None,
    *,
    backups: str | PathLike[str] = BACKUPS_FOLDER,
    progress: Progress | None = None,
) -> Restored:
    """What `host restore` does. `backup` names the folder whose state is wanted, where that is not the latest."""
    named, root, port = Path(backup) if backup else None, Path(backups), choose_port(port)
    named = named.parent if named and named.is_file() else named
    chosen = _Step(named.resolve().name, named, read_backup(named)) if named else None
    with installer_on(port, Backup(port, root, by_restore=True), progress) as installer:
        undo = installer.retrying(lambda: _plan(installer.board, chosen, root))
        installer.retrying(lambda: _put_back(installer, undo))
        repl.release(installer.port)
        return Restored(**installer.changes(), restored=undo.folders, earlier=undo.earlier)


def _plan(board: Session, chosen: _Step | None, root: Path) -> _Undo:
    journal = read_journal(board)
    roots = [root, *([chosen.folder.resolve().parent] if chosen and chosen.folder else [])]
    if (names := journal.backups) is None:
        names = backups_by_port(board.port.name, board.system["id"], root)
    elif journal.has_unlisted_backups:
        names = [*backups_by_port(board.port.name, "", roots[-1]), *names]
    if not (names or chosen) and (journal.backups is None or journal.has_unlisted_backups):
        others = ", ".join(sorted(str(path.parent) for path in root.glob("*/backup.json")))
        advice = f"; name one of: {others}" if others else "; run this in the folder where the board was first flashed"
        raise InputError(f"{root} holds no backup made of the board on {board.port.name}{advice}")
    if chosen and chosen.name not in names:
        return _Undo([chosen.folder] if chosen.folder else [], chosen.things, names, removes_ours=False)
    folders = [find_backup(name, roots) for name in names]
    steps = [_Step(name, one, read_backup(one) if one else []) for name, one in zip(names, folders, strict=True)]
    last = names.index(chosen.name) if chosen else len(steps) - 1
    begins = [at for at in range(last + 1) if _begins_anew(steps[at], steps[:at], bool(chosen) and at == last)]
    # With our files gone, a state that was made on top of them is of no use.
    begins = begins if journal.files or chosen else []
    first = max(begins, default=0)
    if missing := [step.name for step in steps[first:] if not step.folder]:
        raise InputError(
            f"what the board held is partly in the backup {' and '.join(missing)}, which is not in {root}. Copy it "
            "there. To put back only what one folder holds, give that folder another name and restore it by that name"
        )
    older = [thing for step in steps[:first] for thing in step.things]
    things = [
        thing
        for step in [*steps[last : last + 1 if chosen else 0], *steps[first:]]
        for thing in step.things
        if (thing.origin == "found" or (begins and step is steps[first])) and not _is_among(thing, older)
    ]
    # A script that imports our modules was written after a flash whose record is lost.
    needs_ours = any(isinstance(thing.place, str) and b"k210_app" in thing.data for thing in things)
    found = [step.folder for step in steps[first:] if step.folder]
    return _Undo(found, things, names[:first], removes_ours=bool(steps) and not (begins or needs_ours))


def _begins_anew(step: _Step, before: Sequence[_Step], is_named: bool) -> bool:
    """Whether a backup is of a state that the user made after our first flash, and would want back as it was.

    A bundle can be flashed again, so unless it is asked for, work from before the first flash comes before it.
    """
    older = [thing for one in before for thing in one.things]
    if any(one.origin == "edited" and not one.is_welcome and not _is_among(one, older) for one in step.things):
        return True
    has_older_work = any(one.origin != "flashed" and not one.is_welcome for one in older)
    return any(one.origin == "flashed" for one in step.things) and (is_named or not has_older_work)


def _is_among(thing: Saved, others: Sequence[Saved]) -> bool:
    for other in others:
        if isinstance(thing.place, int) and isinstance(other.place, int):
            if thing.place >= other.place and other.data.startswith(thing.data, thing.place - other.place):
                return True
        elif (thing.place, thing.data) == (other.place, other.data):
            return True
    return False


def _regions(things: Sequence[Saved]) -> list[Region]:
    return [Region(one.place, one.data, "the backup") for one in things if isinstance(one.place, int)]


def _files(things: Sequence[Saved]) -> dict[str, bytes]:
    return {one.place: one.data for one in reversed(things) if isinstance(one.place, str)}


def _put_back(installer: Installer, undo: _Undo) -> None:
    board = installer.board
    journal, regions = read_journal(board), _regions(undo.things)
    files: dict[str, bytes | None] = dict(_files(undo.things))
    if not board.has_sd and (on_card := [path for path in files if path.startswith("/sd/")]):
        raise InputError(f"the backup holds {', '.join(on_card)}, and the board has no SD card; put the card back in")
    if undo.removes_ours:
        # What our blocks replaced is in a backup, unless it was blank.
        ours = without(journal.spans, [Span(0, board.firmware_end)])
        regions += [Region(span.address, ERASED * span.length, "blank flash") for span in ours]
        files |= {path: None for path in [*files_still_ours(board, journal), *LEFT_BY_RUNS] if path not in files}
    regions = overlaid(regions)
    check_chip(regions, board.facts["flash_bytes"])
    difference = installer.compare(regions, files)
    worth_saving = {path: data for path, data in difference.files.items() if path not in LEFT_BY_RUNS}
    installer.save_foreign(difference._replace(files=worth_saving), journal)
    claim_remainders(board, journal, difference.blocks)
    # Our scripts refuse a model that is not theirs, and other people's do not, so the model goes first.
    installer.write_verified(difference.blocks)
    installer.write_files(difference.files)
    if undo.removes_ours and JOURNAL_PATH in installer.board.files:
        installer.write_files({JOURNAL_PATH: None})
    elif journal.backups not in (None, undo.earlier):
        flashed = [thing for thing in undo.things if thing.origin == "flashed"]
        journal.backups = undo.earlier
        journal.claim(_regions(flashed), _files(flashed).items())
        write_journal(installer.board, journal)
