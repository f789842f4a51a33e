"""What a port name can ask of a virtual board: its make, its camera and its faults."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from k210_host.base.errors import InputError
from k210_host.virtual.sensors import SENSORS

# Each fault, with the value that it takes when the port name gives none. None: it takes no value.
FAULTS: dict[str, float | None] = {
    "drop-bytes": 2000,
    "flip-bytes": 2000,
    "baud-ceiling": 460_800,
    "link-cut": 50_000,
    "power-cut": 50_000,
    "crc-reply": 1,
    "bad-write": 1,
    "no-maixpy": None,
    "ide-mode": None,
    "sd-card": None,
    "small-heap": 512,
    "frozen-load": None,
    "silence": 0,
    "reset": 10,
    "core-dump": 10,
    "unplug": 10,
    "dead-camera": 0,
    "capped-lens": None,
    "non-finite": 1,
    "wrong-anchors": 1.5,
    "wrong-classes": None,
    "wrong-threshold": 0.75,
    "wrong-nms": 0.7,
    "bgr": None,
    "range": None,
    "layout": None,
    "crop": 0.75,
}
STAND_IN_FAULTS = frozenset(
    {"small-heap", "frozen-load", "non-finite", "bgr", "range", "layout", "crop"}
    | {name for name in FAULTS if name.startswith("wrong-")}
)
"""These are planted inside MaixPy, so a real firmware cannot have them."""
_NEVER_ZERO = {"drop-bytes", "flip-bytes", "non-finite", "crop"}
_FRACTIONS = {"wrong-threshold", "wrong-nms", "crop"}

Wiring = Literal["dan", "kd233", "goD", "none"]


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    camera: str | None = None
    board: Wiring = "dan"
    build: Literal["full", "minimum", "canmv"] = "full"
    micropython: str | None = None
    rounding: Literal["R", "R01"] = "R"
    forward_ms: Annotated[float, Meta(ge=0, le=60_000)] = 25.0
    fps: Annotated[float, Meta(ge=1, le=120)] | None = None
    sensor: str = "ov2640"
    sensor_power: Literal["always", "pmu"] = "always"
    settle: Annotated[float, Meta(ge=0)] | None = None
    """Seconds until exposure and white balance are right."""
    mount: Literal["upright", "inverted"] = "upright"
    aim: Literal["window", "frame"] = "window"
    flash_mib: Literal[8, 16] = 16
    noise: Annotated[float, Meta(ge=0, le=255)] = 0.0
    seed: Annotated[int, Meta(ge=0)] = 0
    faults: dict[str, float] = field(default_factory=dict)


def parse_options(pairs: Iterable[tuple[str, str]]) -> Options:
    plain: dict[str, str] = {}
    faults: dict[str, float] = {}
    for key, text in pairs:
        if key == "fault":
            faults.update(_parse_fault(word) for word in text.split(","))
        else:
            plain[key] = text
    if plain.get("settle") == "never":
        plain["settle"] = "inf"
    if plain.get("sensor", "ov2640") not in SENSORS:
        raise InputError(f"the virtual board has no sensor {plain['sensor']!r}; it has {', '.join(SENSORS)}")
    try:
        return msgspec.convert({"faults": faults, **plain}, Options, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(
            f"bad option for the virtual board: {error}. It takes fault=NAME, board=dan|kd233|goD|none, "
            "build=full|minimum|canmv, rounding=R|R01, aim=window|frame, flash_mib=8|16, "
            "sensor=NAME, sensor_power=always|pmu, settle=SECONDS|never, mount=upright|inverted, "
            "forward_ms, fps, noise, seed and micropython"
        ) from error


def _parse_fault(word: str) -> tuple[str, float]:
    name, _, text = word.partition(":")
    if name not in FAULTS:
        raise InputError(f"the virtual board has no fault {name!r}; it has {', '.join(FAULTS)}")
    if not text:
        return name, FAULTS[name] or 0
    if FAULTS[name] is None:
        raise InputError(f"the fault {name} takes no value, but was given {text!r}")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= (1 if name in _FRACTIONS else 1e12) or (value == 0 and name in _NEVER_ZERO):
        raise InputError(f"the fault {name} cannot take the value {text!r}; try {name}:{FAULTS[name]:g}")
    return name, value
