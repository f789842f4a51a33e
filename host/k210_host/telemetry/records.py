"""What a serial stream holds. docs/internals/telemetry.md gives each record's wire format."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from k210_firmware.k210_rule import NOT_FINITE
from k210_host.bundle.counting import Direction
from k210_host.bundle.settings import BoardSettings
from k210_host.telemetry.grammar import read_pairs, read_values

MAX_FRAMES = 1_000_000
"""The most that one verdict covers."""

UNDECIDED = "?"
"""The decision of a bare V3_FORWARD line, which holds none. The other letters are the rule's."""

Source = Literal["hardware", "virtual", "unknown"]


class Box(Struct, array_like=True, gc=False):
    class_id: Annotated[int, Meta(ge=-1)]
    """-1 for an unknown item, whose label is empty."""
    score: float
    x: int
    y: int
    w: int
    h: int
    label: str = ""


class Frame(Struct, gc=False):
    """One intact frame. `sequence` is None on a bare line, and `boxes` is None for a classifier."""

    elapsed_ms: int
    label: str | None
    """The top result, whether accepted or not."""
    decision: str
    classes: int = 0
    pairs_text: str = ""
    """Left as text, because most readers need only the top label."""
    sequence: int | None = None
    state: str = ""
    votes: int = 0
    log_sum_exp: float | None = None
    boxes: tuple[Box, ...] | None = None
    items: tuple[Box, ...] = ()
    """What a finder found, in the camera window's pixels. The first is the main item, which the rest is about."""

    @property
    def is_sample(self) -> bool:
        """Whether the frame counts towards `agree`, `window` and `release`. Ten a second do, at most."""
        return not self.state.islower()

    @property
    def ranking(self) -> list[tuple[str, float]]:
        """Labels with their values as printed, best first."""
        if self.boxes is None:
            return read_pairs(self.pairs_text)
        return [(box.label, box.score) for box in sorted(self.boxes, key=lambda box: -box.score)]

    @property
    def scores(self) -> list[tuple[str, float]]:
        """Labels with their probabilities, best first. Empty where the frame does not give them."""
        if self.decision == NOT_FINITE:
            return []
        ranking = self.ranking
        if self.log_sum_exp is not None:
            return [(label, math.exp(min(0.0, value - self.log_sum_exp))) for label, value in ranking]
        return ranking if self.sequence is not None or could_be_probabilities(self.values) else []

    @property
    def values(self) -> list[float]:
        """A classifier's values alone, which are quicker to read than its ranking."""
        return read_values(self.pairs_text)


def could_be_probabilities(values: list[float]) -> bool:
    return min(values) >= 0 and sum(values) <= 1.001


class Request(Struct):
    """What `host accept` was asked to judge. The host writes it at the top of the log."""

    scene: Annotated[str, Meta(min_length=1)]
    frames: Annotated[int, Meta(ge=1, le=MAX_FRAMES)]
    pictures: str = ""
    """The tag that ends the name of the folder, beside the log, with this run's pictures."""


class Start(Struct, kw_only=True):
    version: int = field(name="v")
    source: Literal["hardware", "virtual"]
    machine: str = ""
    maixpy: str = ""
    maixpy_version: str = ""
    board_id: str = ""
    run: str
    model_digest: str
    decoding: str = ""
    second_buffer: bool = False
    frames: Annotated[int, Meta(ge=0)] | None = None
    settings: BoardSettings


Milliseconds = Annotated[int, Meta(ge=0, le=2**62)]
EventNumber = Annotated[int, Meta(ge=0, le=2**31)]
BoardId = Annotated[str, Meta(pattern=r"^[0-9A-Za-z_-]{0,64}\Z")]


class StockIn(Struct, kw_only=True):
    """An item that went in, or out. An unknown item has class -1 and an empty label."""

    id: str
    """The run's id and the event's number in it, joined by a hyphen."""
    board: BoardId = ""
    sequence: int = field(name="seq")
    class_id: int = field(name="class")
    label: str
    score: float
    uptime_ms: Milliseconds = field(name="ms")
    at_start: bool = False
    direction: Direction = "in"
    box: tuple[int, int, int, int] | None = None
    """Left, top, width and height, in the pixels of its frame's boxes."""
    replaces: EventNumber = 0
    """The number of the event in which this same item was unknown."""

    @property
    def run(self) -> str:
        return self.id.rpartition("-")[0]

    @property
    def number(self) -> int:
        """From 1. It is 0 where the id has none."""
        digits = self.id.rpartition("-")[2]
        return int(digits) if digits.isdecimal() and len(digits) < 10 else 0


class QueueStatus(Struct, kw_only=True):
    """The state of the board's counter. Events `first` to `last` wait for the host's acknowledgement."""

    board: BoardId
    run: str
    first: EventNumber
    last: EventNumber
    lost: EventNumber = 0
    """Events that a full queue has dropped since the host last acknowledged one."""
    for_controller: EventNumber = 0
    """Events that wait for the controller's acknowledgement."""
    uptime_ms: Milliseconds = field(name="ms", default=0)
    paused: bool = False
    direction: Direction = "in"
    held: tuple[int, ...] = ()
    """The class of each counted item in view."""
    settled: bool = False
    """Whether every item that was in view at the start has been counted, or has gone."""


class Fault(Struct):
    kind: str
    text: str


class TensorPiece(Struct):
    """Part of a frame's raw float32 output. `offset` and `total` are as the board sent them."""

    sequence: int
    offset: int
    total: int
    data: bytes


class Preview(Struct):
    width: int
    height: int
    rgb565: bytes


class Damage(Struct):
    """A line holding part of a record that cannot be read."""

    text: str
    part: Literal["frame", "start", "other"] = "frame"
    """The record it belonged to."""


class Boot(Struct):
    complete: bool
    """False for a core dump and the first lines of a start-up, which show a reset even if its last line is lost."""


class Crash(Struct):
    """The last line of a traceback, or the first of a core dump."""

    text: str


class Interrupt(Struct):
    """Someone pressed Ctrl-C at the board."""


class Message(Struct):
    text: str


class Lost(Struct):
    """Numbered frames that never arrived intact. Each takes up its slot."""

    count: int


class Reset(Struct):
    """The frames after this do not continue those before it."""

    boots: int


Record = (
    Frame
    | Request
    | Start
    | StockIn
    | QueueStatus
    | Fault
    | TensorPiece
    | Preview
    | Damage
    | Boot
    | Crash
    | Interrupt
    | Message
    | Lost
    | Reset
)
