"""What the tables of bundle.toml are made of."""

from typing import Annotated

from msgspec import Meta, Struct

Fraction = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Pin = Annotated[int, Meta(ge=0, le=47)]
FrameCount = Annotated[int, Meta(ge=1, le=35)]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A misspelt key is an error, where it would otherwise leave a default in force."""
