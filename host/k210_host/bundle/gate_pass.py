"""What `host gate` proved of a bundle: the [gate] table of bundle.toml."""

from typing import Literal

from msgspec import field

from k210_host.bundle.tables import Table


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
