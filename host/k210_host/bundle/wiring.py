"""What is wired to the board: the [pins] and [camera] tables of bundle.toml."""

from typing import Annotated

from msgspec import Meta

from k210_host.bundle.tables import Table

Pin = Annotated[int, Meta(ge=0, le=47)]


class Pins(Table, frozen=True, omit_defaults=True):
    """Each is an IO number, true for the board's usual pin, or false for none."""

    led: Pin | bool = False
    button: Pin | bool = False
    door: Pin | bool = False


class CameraView(Table, frozen=True, omit_defaults=True):
    centred: bool = False
    """Whether the model sees the middle of the camera's frame, and not its top left."""
    quick_start: bool = True
    """Whether the firmware sets an OV2640 up itself, which is two seconds quicker than MaixPy's driver."""
