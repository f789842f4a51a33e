"""What to try, for each way in which a run can go wrong."""

import re
from collections.abc import Sequence

_CAMERA = "Power off, reseat the camera's ribbon cable, and run host doctor. A newer sensor may need a newer MaixPy."

_MEMORY = (
    "The model and the camera's buffers do not fit MaixPy's system heap. Flash a minimum build of MaixPy, or use a "
    "smaller model; host inspect shows which builds it fits."
)

# The first that matches is given, so a narrow pattern stands before a wide one.
_FOR_ERROR_TEXT = {
    r"ENOMEM|ERR_NO_MEM|SYSCALL: Out of memory|Model buffer memory|load error: ?6\b": _MEMORY,
    r"region_layer_init.*\(\d\d? KB of system heap": _MEMORY,
    r"MemoryError": (
        "The script ran out of MicroPython's own heap, which does not hold the model. Keep fewer copies of pictures "
        "and outputs, call gc.collect(), or enlarge the heap with Maix.utils.gc_heap_size()."
    ),
    r"no sensor|Reset Failed|Sensor timeout|not found sensor": _CAMERA,
    r"load error:2002|ERR_KMODEL_VERSION|we only support V3|kpu_model_get_size|load error -[23]\b": (
        "There is no model at that address, or one of a version that this MaixPy cannot load. "
        "Run host doctor to see which, then host flash."
    ),
    r"region_layer_init": (
        "run_yolo2 could not set up its decoder. Check that the number of anchors in init_yolo2 suits the model's "
        "output, and that memory is left for its buffers; host inspect shows both."
    ),
    r"AttributeError: '(?:Image|module)' object has no attribute|ImportError: no module named": (
        "The script calls something that this build of MaixPy lacks; minimum builds leave out most image functions. "
        "Flash the standard build with host flash --firmware, or do without that call."
    ),
    r"//\.///": (
        "The model's outputs are NaN, which MaixPy prints as //./////; the wrong memory may be read as floats. "
        "Check the kmodel with host inspect and the script's set_outputs shape, then run host flash and host selftest."
    ),
    r"ERR_READ_FILE": "Check the model's path, and that the SD card is FAT32 with an MBR.",
    r"check img format": "Set the camera window to the model's input size; after an edit, call pix_to_ai().",
    r"set_outputs|ERR_OUTPUTS_SET": "A V4 model needs its output shape; make the bundle again with the right one.",
    r"core dump": (
        "MaixPy itself crashed, which a V4 model on a build without V4 support or a weak power supply can cause. "
        "Run host doctor."
    ),
}
_OTHER_ERROR = "The board's script stopped with an error. Mend it, or run host flash to put our scripts on the board."
_NO_FRAME = "Check the terminal's baud rate (115200), and that the script prints V3_FORWARD lines."

_FOR_REASON = {
    "camera_fault": _CAMERA,
    "camera_dark": "Take the cap off the lens and light the scene. If it stays black, run host doctor.",
    "out_of_memory": _MEMORY,
    "script_fault": "Mend the script that is named, and flash again. Without --keep-main, our main.py replaces yours.",
    "board_crashed": _OTHER_ERROR,
    "other_scene": "Leave out --scene, or record this scene with host accept.",
    "model_fault": "Run host flash, which rewrites what differs and verifies it.",
    "settings_fault": "Run host flash: the last flash did not finish.",
    "bundle_mismatch": "Run host flash with this bundle, or name the board's own bundle with --bundle.",
    "too_many_boxes": "Run it again: from its next start the board decodes by itself, with no limit of 10 boxes.",
    "reset_mid_run": "Frames are never joined across a reset. Check the power supply and the cable, and run it again.",
    "board_silent": "The board hung or lost power. Press reset, and run host doctor.",
    "board_unplugged": "Check the USB cable and run it again.",
    "board_fault": "Run host flash to restore the scripts, then host doctor.",
    "start_damaged": "The link is losing bytes. Try a shorter cable or another USB port, and run it again.",
    "frames_lost": "The link is losing bytes. Try a shorter cable or another USB port, and run it again.",
    "labels_unknown": "Name the classes with --bundle, or record from the moment that the board starts.",
    "not_proven": "Record the scene with host accept, whose frames hold the board's own decisions.",
    "not_finite": "The model gives nan or huge values. Run host flash, then host gate.",
    "too_few_hits": "See the scores with host report; try thresholds with host tune.",
    "false_accepts": "Look for a threshold with host tune, or train with photos of this scene as negatives.",
}
_VAGUE_REASONS = (
    "too_few_frames",
    "board_crashed",
    "board_silent",
    "reset_mid_run",
    "camera_fault",
    "model_fault",
    "board_fault",
)


def remedy_for(reason: str, errors: Sequence[str] = ()) -> str:
    """The board's own error text tells more than the reason does, where it is a known one."""
    for pattern, remedy in _FOR_ERROR_TEXT.items() if reason in _VAGUE_REASONS else ():
        if any(re.search(pattern, error) for error in errors):
            return remedy
    return _FOR_REASON.get(reason, "")


def remedy_for_short_run(errors: Sequence[str], crashed: bool, has_frames: bool) -> str:
    """A longer recording helps only where the board was running well."""
    otherwise = _OTHER_ERROR if crashed else "Record a longer run." if has_frames else _NO_FRAME
    return remedy_for("too_few_frames", errors) or otherwise
