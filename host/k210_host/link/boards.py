"""The supported boards, from their TOML files."""

from functools import cache
from importlib import resources

import msgspec
from msgspec.structs import asdict, replace

from k210_host.base.errors import InputError
from k210_host.bundle.settings import BoardSettings, Orientation
from k210_host.bundle.tables import Table
from k210_host.bundle.wiring import Pins

# USB ids name a bridge chip, not a board. Where boards share one, the plainest comes first.
_COMMONEST = ("dock", "bit")
_TAKEN_ON_EVERY_BOARD = {"USB serial port": (4, 5), "camera": tuple(range(40, 48))}


class Profile(Table, frozen=True):
    title: str
    usb_ids: tuple[str, ...]
    wirings: tuple[str, ...]
    isp_baud: int
    flash_mib: int
    orientation: Orientation
    pins: Pins
    taken_pins: dict[str, tuple[int, ...]]
    usb_port_index: int = 0
    """Which of a two-port bridge's ports reaches the K210."""
    lcd_bytes: int = 320 * 240 * 2
    """What the LCD's buffer takes of the system heap."""
    start_script: str = "main.py"
    buttons: tuple[int, ...] = ()
    """Pins that are wired to a button, and so can be nothing else."""


@cache
def profiles() -> dict[str, Profile]:
    files = {entry.name.removesuffix(".toml"): entry for entry in resources.files("k210_boards").iterdir()}
    names = [*_COMMONEST, *sorted(name for name, entry in files.items() if entry.name.endswith(".toml"))]
    found = {name: msgspec.toml.decode(files[name].read_bytes(), type=Profile) for name in names}
    return {name: replace(one, orientation=replace(one.orientation, name=name)) for name, one in found.items()}


def profiles_with_usb_id(usb_id: str | None) -> list[Profile]:
    return [profile for profile in profiles().values() if usb_id in profile.usb_ids]


def likeliest_profile(usb_id: str | None) -> Profile:
    return next(iter(profiles_with_usb_id(usb_id) or profiles().values()))


def fitted(settings: BoardSettings, orientation: Orientation) -> BoardSettings:
    """A bundle's settings for one kind of board. What is fixed by its maker is the profile's of today."""
    profile = profiles().get(orientation.name, profiles()[_COMMONEST[0]])
    _refuse_clashes(settings, profile)
    fixed = {key: getattr(profile.orientation, key) for key in ("upside_down", "backlight_pin", "lcd_type")}
    return replace(settings, board=replace(orientation, pins=profile.pins, **fixed))


def _refuse_clashes(settings: BoardSettings, profile: Profile) -> None:
    taken = _TAKEN_ON_EVERY_BOARD | profile.taken_pins
    users = {pin: f"the {part} of the {profile.title}" for part, pins in taken.items() for pin in pins}
    wanted = {
        f"pins.{name}": getattr(profile.pins, name) if pin is True else pin
        for name, pin in asdict(settings.pins).items()
        if pin is not False
    }
    if settings.controller:
        wanted |= {"controller.tx": settings.controller.tx, "controller.rx": settings.controller.rx}
    for key, pin in wanted.items():
        if pin in profile.buttons and key != "pins.button":
            users[pin] = f"a button of the {profile.title}"
        if pin in users:
            raise InputError(f"{key} in bundle.toml is IO{pin}, which {users[pin]} uses; choose another pin")
        users[pin] = key
