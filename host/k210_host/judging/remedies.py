"""What to try, for each way in which a run can go wrong before it can be judged."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Remedy(NamedTuple):
    cause: str
    """board, memory, firmware, model_file, sd_card, script, dark or recording."""
    text: str
    next: str
    """The words after `host`. BUNDLE, LOG and SCENE are filled in where they are known."""


_ACCEPT_AGAIN = "accept --scene SCENE"
_CAMERA = Remedy(
    "board",
    "Power off, reseat the camera's ribbon cable, and run host doctor. A newer sensor may need a newer MaixPy.",
    "doctor",
)
_MEMORY = Remedy(
    "memory",
    "The model and the camera's buffers do not fit MaixPy's system heap. Flash a minimum build of MaixPy, or use a "
    "smaller model; host inspect shows which builds it fits.",
    "inspect KMODEL",
)
_LOSSY_LINK = Remedy(
    "board", "The link is losing bytes. Try a shorter cable or another USB port, and run it again.", _ACCEPT_AGAIN
)
_OTHER_ERROR = Remedy(
    "script",
    "The board's script stopped with an error. Mend it, or run host flash to put our scripts on the board.",
    "flash BUNDLE",
)

# The first that matches is given, so a narrow pattern stands before a wide one.
_FOR_ERROR_TEXT = {
    r"ENOMEM|ERR_NO_MEM|SYSCALL: Out|[Mm]odel buffer memory|load error: ?(?:200)?6\b": _MEMORY,
    r"region_layer_init.*\(\d\d? KB of system heap": _MEMORY,
    r"MemoryError": Remedy(
        "memory",
        "The script ran out of MicroPython's own heap, which does not hold the model. Keep fewer copies of pictures "
        "and outputs, call gc.collect(), or enlarge the heap with Maix.utils.gc_heap_size().",
        "doctor",
    ),
    r"no sensor|Reset Failed|Sensor timeout|not found sensor": _CAMERA,
    r"no module named '(?:KPU|Maix)'|'KPU' object has no attribute '(?:forward|run_yolo2|set_outputs)'": Remedy(
        "firmware",
        "The script is written for MaixPy v1, and the board runs CanMV, which has another KPU API. Install MaixPy v1, "
        "or use our scripts, which run on both.",
        "flash BUNDLE --firmware MAIXPY.bin",
    ),
    r"no module named 'maix[.']|has no attribute '(?:KPU|load_kmodel|run_with_output|regionlayer_yolo2)'": Remedy(
        "firmware",
        "The script is written for CanMV, and the board runs MaixPy v1, which has another KPU API. Install CanMV, or "
        "use our scripts, which run on both.",
        "flash BUNDLE --firmware CANMV.bin",
    ),
    r"no module named '(?:media|nncase_runtime|libs|aidemo)[.']|import name (?:camera|display|nn)\b": Remedy(
        "script",
        "The script is written for another chip, such as the K230 or MaixCAM. Use our scripts.",
        "flash BUNDLE",
    ),
    r"Failed to init model|load error:2015": Remedy(
        "model_file",
        "The firmware cannot read this kmodel. Its version must be V3 or V4, and nncase 1.0 and later write V5. "
        "If the version is right, check the address and the size that the script gives.",
        "inspect KMODEL",
    ),
    r"load error:2002|ERR_KMODEL_VERSION|we only support V3|kpu_model_get_size|load error -[23]\b": Remedy(
        "model_file",
        "There is no model at that address, or one of a version that this MaixPy cannot load. "
        "Run host doctor to see which, then host flash.",
        "doctor",
    ),
    r"region_layer_init": Remedy(
        "script",
        "run_yolo2 could not set up its decoder. Check that the number of anchors in init_yolo2 suits the model's "
        "output, and that memory is left for its buffers; host inspect shows both.",
        "inspect KMODEL",
    ),
    r"AttributeError: '(?:Image|module)' object has no attribute|ImportError: (?:no module named|can't import)": Remedy(
        "firmware",
        "The script calls something that this build of MaixPy lacks; minimum builds leave out most image functions. "
        "Flash the standard build, or do without that call. A module of your own must be copied to the board.",
        "flash BUNDLE --firmware MAIXPY.bin",
    ),
    r"//\.///": Remedy(
        "board",
        "The model's outputs are NaN, which MaixPy prints as //./////; the wrong memory may be read as floats. "
        "Check the kmodel with host inspect and the script's set_outputs shape, then run host flash and host selftest.",
        "inspect KMODEL",
    ),
    r"ENODEV": Remedy(
        "sd_card",
        "The script uses /sd, and no SD card is mounted. Put one in, formatted as FAT32 with an MBR, and press reset. "
        "A model in flash needs no card.",
        "flash BUNDLE",
    ),
    r"ERR_READ_FILE|ENOENT|Failed to (?:open|read) file": Remedy(
        "sd_card",
        "A file is not where the script looks. Check the model's path, and that the SD card is FAT32 with an MBR.",
        "doctor",
    ),
    r"check img format": Remedy(
        "script", "Set the camera window to the model's input size; after an edit, call pix_to_ai().", "inspect KMODEL"
    ),
    r"set_outputs|ERR_OUTPUTS_SET": Remedy(
        "script", "A V4 model needs its output shape; make the bundle again with the right one.", "inspect KMODEL"
    ),
    r"core dump": Remedy(
        "board",
        "MaixPy itself crashed, which a V4 model on a build without V4 support or a weak power supply can cause. "
        "Run host doctor.",
        "doctor",
    ),
}

_FOR_REASON = {
    "camera_fault": _CAMERA,
    "camera_dark": Remedy(
        "dark", "Take the cap off the lens and light the scene. If it stays black, run host doctor.", "doctor"
    ),
    "camera_unsteady": Remedy(
        "board",
        "Keep the board and the scene still while it starts, and avoid flickering light or a bright window in view. "
        "Then run it again.",
        _ACCEPT_AGAIN,
    ),
    "out_of_memory": _MEMORY,
    "script_fault": Remedy(
        "script",
        "Mend the script that is named, and flash again. Without --keep-main, our main.py replaces yours.",
        "flash BUNDLE",
    ),
    "board_crashed": _OTHER_ERROR,
    "other_scene": Remedy("recording", "A run proves only the scene that it shows. Record this one.", _ACCEPT_AGAIN),
    "no_item": Remedy(
        "recording",
        "An empty view says nothing about other food. Hold a food that the model was not taught in view.",
        f"{_ACCEPT_AGAIN} --preview",
    ),
    "model_fault": Remedy("board", "Run host flash, which rewrites what differs and verifies it.", "flash BUNDLE"),
    "settings_fault": Remedy("board", "Run host flash: the last flash did not finish.", "flash BUNDLE"),
    "bundle_mismatch": Remedy(
        "board", "Run host flash with this bundle, or name the board's own bundle with --bundle.", "flash BUNDLE"
    ),
    "too_many_boxes": Remedy(
        "board",
        "Run it again: from its next start the board decodes by itself, with no limit of 10 boxes.",
        _ACCEPT_AGAIN,
    ),
    "reset_mid_run": Remedy(
        "board",
        "Frames are never joined across a reset. Check the power supply and the cable, and run it again.",
        _ACCEPT_AGAIN,
    ),
    "board_silent": Remedy("board", "The board hung or lost power. Press reset, and run host doctor.", "doctor"),
    "board_unplugged": Remedy("board", "Check the USB cable and run it again.", _ACCEPT_AGAIN),
    "board_fault": Remedy("board", "Run host flash to restore the scripts, then host doctor.", "flash BUNDLE"),
    "start_damaged": _LOSSY_LINK,
    "frames_lost": _LOSSY_LINK,
    "labels_unknown": Remedy(
        "recording",
        "Name the classes with --bundle, or record from the moment that the board starts.",
        "replay LOG --scene SCENE --bundle BUNDLE",
    ),
    "not_proven": Remedy(
        "recording", "Record the scene with host accept, whose frames hold the board's own decisions.", _ACCEPT_AGAIN
    ),
    "not_finite": Remedy(
        "board", "The model gives nan or huge values. Run host flash, then host gate.", "flash BUNDLE"
    ),
    "too_few_frames": Remedy("recording", "Record a longer run.", _ACCEPT_AGAIN),
    "no_frames": Remedy(
        "recording", "Check the terminal's baud rate (115200), and that the script prints V3_FORWARD lines.", "doctor"
    ),
}
_VAGUE_REASONS = (
    "too_few_frames",
    "no_frames",
    "board_crashed",
    "board_silent",
    "reset_mid_run",
    "camera_fault",
    "model_fault",
    "board_fault",
)


def remedy(reason: str, errors: Sequence[str] = ()) -> Remedy | None:
    """The board's own error text tells more than the reason does, where it is a known one."""
    for pattern, found in _FOR_ERROR_TEXT.items() if reason in _VAGUE_REASONS else ():
        if any(re.search(pattern, error) for error in errors):
            return found
    return _FOR_REASON.get(reason)


def remedy_for(reason: str, errors: Sequence[str] = ()) -> str:
    return found.text if (found := remedy(reason, errors)) else ""
