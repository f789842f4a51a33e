"""What to try, for each way in which a run can go wrong."""

import re
from collections.abc import Sequence

_CAMERA = "Power off, reseat the camera's ribbon cable, and run host doctor. A newer sensor may need a newer MaixPy."

_FOR_ERROR_TEXT = {
    r"no sensor|Reset Failed|Sensor timeout|not found sensor": _CAMERA,
    r"load error:2002|ERR_KMODEL_VERSION": (
        "There is no model at that address, or one of a version that this MaixPy cannot load. "
        "Run host doctor to see which, then host flash."
    ),
    r"ERR_NO_MEM|Out of memory|MemoryError|region_layer_init": (
        "The model does not fit the free memory. Use a minimum build of MaixPy or a smaller model; "
        "host inspect shows what it needs."
    ),
    r"ERR_READ_FILE": "Check the model's path, and that the SD card is FAT32 with an MBR.",
    r"check img format": "Set the camera window to the model's input size; after an edit, call pix_to_ai().",
    r"set_outputs|ERR_OUTPUTS_SET": "A V4 model needs its output shape; make the bundle again with the right one.",
    r"core dump": (
        "MaixPy itself crashed, which a V4 model on a build without V4 support or a weak power supply can cause. "
        "Run host doctor."
    ),
}

_FOR_REASON = {
    "camera_fault": _CAMERA,
    "camera_dark": "Take the cap off the lens and light the scene. If it stays black, run host doctor.",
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
    "too_few_frames": "Record a longer run.",
    "labels_unknown": "Name the classes with --bundle, or record from the moment that the board starts.",
    "not_proven": "Record the scene with host accept, whose frames hold decisions, or state yours with --threshold.",
    "not_simulated": "Use a real board, or make a V3 model with host compile.",
    "not_finite": "The model gives nan or huge values. Run host flash, then host gate.",
    "too_few_hits": "See the scores with host report; try thresholds with host tune.",
    "false_accepts": "Look for a threshold with host tune, or train with photos of this scene as negatives.",
}


def remedy_for(reason: str, errors: Sequence[str] = (), board_at_fault: bool = True) -> str:
    """The board's own error text tells more than the reason does, where it is a known one."""
    for pattern, remedy in _FOR_ERROR_TEXT.items() if board_at_fault else ():
        if any(re.search(pattern, error) for error in errors):
            return remedy
    return _FOR_REASON.get(reason, "")
