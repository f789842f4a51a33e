"""What the firmware keeps in /flash."""

import binascii
import hashlib

from utime import ticks_us

SETTINGS_PATH = "/flash/k210_settings.json"
_RUNS_PATH = "/flash/k210_runs.txt"
_CROWDED_PATH = "/flash/k210_crowded.txt"


def read(path: str) -> str:
    """A file's text, or nothing where there is no such file."""
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def _write(path: str, text: str) -> bool:
    """A full file system must not stop recognition."""
    try:
        with open(path, "w") as file:
            file.write(text)
    except OSError:
        return False
    return True


def _short_hash(text: str) -> str:
    return binascii.hexlify(hashlib.sha256(text.encode()).digest()[:6]).decode()


def new_run_id(settings_json: str) -> str:
    """The board has no clock to tell runs apart. Each id comes from the last, stirred by the jitter of start-up."""
    run_id = _short_hash("%s %d %s" % (read(_RUNS_PATH), ticks_us(), settings_json))
    _write(_RUNS_PATH, run_id)
    return run_id


def was_crowded(settings_json: str) -> bool:
    """Whether run_yolo2 has overflowed under these very settings."""
    return read(_CROWDED_PATH) == _short_hash(settings_json)


def mark_crowded(settings_json: str) -> bool:
    return _write(_CROWDED_PATH, _short_hash(settings_json))
