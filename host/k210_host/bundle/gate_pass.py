"""What `host gate` proved of a bundle: the [gate] table of bundle.toml, and the limits that it is held to."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import field

from k210_host.bundle.tables import Table

LEAST_PHOTOS = 5
LEAST_OTHER_FOOD = 10
_UPPER_LIMITS = ("accuracy_loss", "tolerance", "other_food")


class Limits(NamedTuple):
    accuracy: float = 0.6
    """Top-1 or a detector's mAP, and the share of photos that is accepted rightly. Each class counts alike."""
    per_class: float = 0.5
    """The share of every class's photos that is accepted rightly."""
    agreement: float = 0.85
    """The share of photos with the same top class, from one layer to the next."""
    accuracy_loss: float = 0.1
    """The most that the simulator may lose against FP32."""
    tolerance: float = 0.1
    """The board's distance from the simulator on any photo, as a share of the spread of the simulator's output."""
    other_food: float = 0.25
    """The most of the photos of other food that may be accepted."""
    photos: int = 20
    """How many photos of each class are run, where the data has them."""
    board_photos: int = 30


def loosened(limits: Mapping[str, float]) -> list[str]:
    """The names of those that are looser than the defaults."""
    return [
        name
        for name, usual in Limits()._asdict().items()
        if not (limits.get(name, usual) <= usual if name in _UPPER_LIMITS else limits.get(name, usual) >= usual)
    ]


class GatePass(Table, frozen=True, omit_defaults=True):
    source: Literal["hardware", "virtual"]
    date: str
    model_sha256: str
    firmware_sha256: str
    settings_sha256: str
    data_sha256: str
    counts: dict[str, int] = field(default_factory=dict)
    """How many photos and classes the pass rests on."""
    limits: dict[str, float] = field(default_factory=dict)
    """The limits that it was held to."""
