"""Writes all that a flash would put on a board into one kfpkg, which kflash flashes by itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from k210_host.base.errors import InputError
from k210_host.base.files import refuse_folder, refuse_overwrite
from k210_host.base.flash_map import FILE_SYSTEM_START, check_chip
from k210_host.base.kfpkg import Entry, write_kfpkg
from k210_host.kmodel.memory import BUILDS, fit_text
from k210_host.link.boards import likeliest_profile, profiles
from k210_host.operations.flashing.images import Abilities, abilities, board_of, program_of
from k210_host.operations.flashing.journal import JOURNAL_PATH, Journal
from k210_host.operations.flashing.plan import FlashPlan, orientation_for, refuse_unfit
from k210_host.operations.flashing.spiffs import volume_image

# Sipeed's largest build ends below this.
_ABOVE_EVERY_MAIXPY = 0x280000


class Exported(msgspec.Struct, kw_only=True):
    """The fields are those of --json."""

    export: Path
    board: str
    has_maixpy: bool
    research_only: bool
    files: list[str]
    memory: str
    flash_mib: list[int]
    """The sizes of flash chip that the package works on."""


def export(plan: FlashPlan, path: Path, orientation: Mapping[str, Any], force: bool = False) -> Exported:
    """`orientation` holds fields of `Orientation`; those that are None are the kind of board's own."""
    if path.suffix != ".kfpkg":
        raise InputError(f"kflash knows a package by its name, so {path} must end in .kfpkg")
    if plan.keep_main:
        raise InputError(
            "a package replaces all the board's files, so it cannot keep a main.py; use the bundle's app.py"
        )
    refuse_folder(path, "the package")
    refuse_overwrite(path, force)
    usual = profiles()[(plan.maixpy and board_of(plan.maixpy)) or likeliest_profile(None).orientation.name]
    settings = plan.settings_for(orientation_for(usual.orientation, orientation))
    profile = profiles()[settings.board.name]
    check_chip(plan.regions, profile.flash_mib << 20)
    if plan.maixpy:
        refuse_unfit(plan, profile, abilities(plan.maixpy))
    else:
        most_bytes = max(build.heap_bytes for build in BUILDS)
        refuse_unfit(plan, profile, Abilities("the roomiest build", "MaixPy", most_bytes, 0, takes_v4=True))
        if low := [region for region in plan.regions if region.address < _ABOVE_EVERY_MAIXPY]:
            raise InputError(f"{low[0]} may overwrite the boards' MaixPy; add the MaixPy to use with --firmware")
    files, journal = plan.files(settings, profile), Journal(backups=[])
    journal.claim(plan.regions, files.items())
    files[JOURNAL_PATH] = msgspec.json.encode(journal)
    volume = volume_image({name.removeprefix("/flash"): data for name, data in files.items()})
    entries = [
        *([Entry(0, program_of(plan.maixpy), "maixpy.bin", is_firmware=True)] if plan.maixpy else []),
        # The scripts go before the model, since they refuse one that is not theirs.
        Entry(FILE_SYSTEM_START, volume, "files.img"),
        Entry(plan.model.address, plan.model.data, "model.kmodel"),
        *(Entry(region.address, region.data, f"{region.address:#x}.bin") for region in plan.extras),
    ]
    write_kfpkg(path, entries)
    return Exported(
        export=path,
        board=settings.board.name,
        has_maixpy=bool(plan.maixpy),
        research_only=settings.research_only,
        files=list(files),
        memory=fit_text(plan.summary, profile.lcd_bytes),
        flash_mib=[
            mib for mib in (8, 16) if all(one.span.end <= FILE_SYSTEM_START % (mib << 20) for one in plan.regions)
        ],
    )
