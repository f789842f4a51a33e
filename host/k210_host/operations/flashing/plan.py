"""What a flash would put on a board, and every reason to refuse it before anything is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.base.flash_map import Region, check_layout, check_model_range
from k210_host.base.limits import MAX_BOARD_SETTINGS_BYTES
from k210_host.bundle.describe import board_summary
from k210_host.bundle.release import why_research_only
from k210_host.bundle.settings import BoardSettings, Orientation, board_files, board_settings
from k210_host.bundle.store import Bundle
from k210_host.kmodel.checker import check_structure
from k210_host.kmodel.memory import KIB, canmv_obstacle, fit_text, needed_bytes
from k210_host.kmodel.summary import Summary
from k210_host.link.boards import Profile, fitted, profiles
from k210_host.operations.flashing.images import USUAL_GC_HEAP_BYTES, Abilities, read_firmware
from k210_host.operations.flashing.installed import board_scripts

RESET_GC_HEAP_ADVICE = "`host flash --reset-gc-heap` puts it back"


@dataclass(frozen=True)
class FlashPlan:
    """Everything that can be checked without a board has been."""

    bundle: Bundle
    settings: BoardSettings
    model: Region
    summary: Summary
    maixpy: Region | None
    extras: Sequence[Region]
    """What a kfpkg holds besides MaixPy."""
    keep_main: bool
    by_stub: bool = False
    """Write through the flash stub, even where MaixPy's own driver would do."""
    resets_gc_heap: bool = False

    @property
    def regions(self) -> list[Region]:
        return [self.model, *self.extras]

    def settings_for(self, orientation: Orientation) -> BoardSettings:
        return fitted(self.settings, orientation)

    def files(
        self, settings: BoardSettings, profile: Profile, volumes: Sequence[str] = ("/flash",)
    ) -> dict[str, bytes]:
        """The start-up scripts come last, so that a board never starts half of the rest."""
        modules = dict(board_scripts())
        main = modules.pop("main.py")
        everything = modules | board_files(self.bundle, settings)
        files = {f"/flash/{name}": data for name, data in everything.items() if data}
        names = () if self.keep_main else dict.fromkeys([profile.start_script, "main.py"])
        return files | {f"{volume}/{name}": main for volume in volumes for name in names}


def plan_flash(
    bundle: Bundle,
    firmware: Path | None = None,
    release: bool = False,
    keep_main: bool = False,
    resets_gc_heap: bool = False,
) -> FlashPlan:
    if release and (reason := why_research_only(bundle)):
        raise InputError(f"{bundle.folder} cannot be released: {reason}")
    summary = board_summary(bundle)
    for path in filter(None, (bundle.kmodel_path, bundle.finder_path)):
        if problems := check_structure(path.read_bytes()):
            raise InputError(f"{path} would not run on the chip:\n  " + "\n  ".join(problems[:20]))
    model = Region(bundle.manifest.address, bundle.flash_bytes(), "the model")
    package = read_firmware(firmware) if firmware else []
    check_layout([*package, model])
    settings = replace(board_settings(bundle), research_only=not release, dense_bytes=summary.dense_bytes)
    if (size := len(settings.to_json())) > MAX_BOARD_SETTINGS_BYTES:
        raise InputError(
            f"the labels of {bundle.folder} make {size:,} bytes of settings, and the board's memory has room for "
            f"{MAX_BOARD_SETTINGS_BYTES:,}; shorten them, or leave out the Chinese names, at 6 bytes a character"
        )
    maixpy = next((region for region in package if region.address == 0), None)
    extras = [region for region in package if region.address]
    return FlashPlan(bundle, settings, model, summary, maixpy, extras, keep_main, resets_gc_heap=resets_gc_heap)


def orientation_for(usual: Orientation, chosen: Mapping[str, Any]) -> Orientation:
    given = {key: value for key, value in chosen.items() if value is not None}
    return replace(profiles()[given["name"]].orientation if "name" in given else usual, **given)


def refuse_overlap_with_maixpy(plan: FlashPlan, firmware_end: int) -> None:
    check_model_range(*plan.model.span, firmware_end)
    for region in plan.extras:
        if region.address < firmware_end:
            raise InputError(f"{region} would overwrite MaixPy, which takes the flash up to {firmware_end:#x}")


def refuse_unfit(plan: FlashPlan, profile: Profile, firmware: Abilities) -> None:
    if plan.summary.version == 4 and not firmware.takes_v4:
        raise InputError(
            f"this is a kmodel V4, and {firmware.name} loads only V3 (load error:2002, ERR_KMODEL_VERSION). "
            "Flash a build with V4 support using --firmware, or compile the ONNX file to V3 with `host compile`"
        )
    if firmware.platform == "CanMV" and (obstacle := canmv_obstacle(plan.summary)):
        raise InputError(f"CanMV cannot run this model: it {obstacle}. Install MaixPy with --firmware")
    refuse_small_heap(plan, profile, firmware)


def refuse_small_heap(plan: FlashPlan, profile: Profile, firmware: Abilities) -> None:
    needed = needed_bytes(
        plan.summary, profile.lcd_bytes, runtime="canmv" if firmware.platform == "CanMV" else "maixpy"
    )
    if (short := needed - firmware.heap_bytes) <= 0:
        return
    advice = "Use a smaller model, or a roomier MaixPy such as a minimum build, which --firmware installs: "
    advice += fit_text(plan.summary, profile.lcd_bytes)
    if (gain := firmware.gc_heap_bytes - USUAL_GC_HEAP_BYTES[firmware.platform]) > 0:
        offer = f"{gc_heap_text(firmware.platform, firmware.gc_heap_bytes)}. {RESET_GC_HEAP_ADVICE}"
        advice = offer if gain >= short else f"{offer}, but that is not enough. {advice}"
    raise InputError(
        f"the model does not fit the memory: {firmware.name} has {firmware.heap_bytes // KIB:,} KB free, which is "
        f"{-(-short // KIB):,} KB short (load error:2006, ERR_NO_MEM). {advice}"
    )


def gc_heap_text(platform: str, size_bytes: int) -> str:
    return (
        f"The GC heap has been set to {size_bytes // KIB:,} KB, where {platform} usually has "
        f"{USUAL_GC_HEAP_BYTES[platform] // KIB:,}. Models share their memory with it"
    )
