"""The supported boards, from their TOML files."""

from functools import cache
from importlib import resources

import msgspec
from msgspec.structs import replace

from k210_host.bundle.settings import Orientation
from k210_host.bundle.tables import Table

# USB ids name a bridge chip, not a board. Where boards share one, the plainest comes first.
_COMMONEST = ("dock", "bit")


class Profile(Table, frozen=True):
    title: str
    usb_ids: tuple[str, ...]
    wirings: tuple[str, ...]
    isp_baud: int
    flash_mib: int
    orientation: Orientation
    usb_port_index: int = 0
    """Which of a two-port bridge's ports reaches the K210."""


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
