"""What is wired to the board: the [pins] and [camera] tables of bundle.toml."""

from msgspec import field

from k210_host.bundle.tables import Pin, Table


class Pins(Table, frozen=True, omit_defaults=True):
    """Each is an IO number, true for the board's usual pin, or false for none."""

    led: Pin | bool = False
    button: Pin | bool = False
    door: Pin | bool = False


class CameraView(Table, frozen=True, omit_defaults=True):
    centred: bool = False
    """Whether the model sees the middle of the camera's frame, and not its top left."""
    retired: bool = field(default=True, name="quick_start")
    """Bundles of format 2 may name it. It has no effect."""
