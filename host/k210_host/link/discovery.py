"""Which serial ports there are, and which of them to use."""

import os
from typing import NamedTuple

from serial.tools import list_ports

from k210_host.base.errors import BoardError, InputError
from k210_host.base.text import is_virtual
from k210_host.link.boards import likeliest_profile, profiles, profiles_with_usb_id

_TWO_PORT_BRIDGE = "0403:6010"


class PortInfo(NamedTuple):
    device: str
    description: str
    usb_id: str
    serial_number: str = ""
    socket: str = ""
    """Where on the USB tree it is plugged in, where the system tells."""

    @property
    def could_be_board(self) -> bool:
        return bool(profiles_with_usb_id(self.usb_id))


def list_serial_ports() -> list[PortInfo]:
    return [
        PortInfo(
            port.device,
            port.description,
            f"{port.vid or 0:04x}:{port.pid or 0:04x}",
            port.serial_number or "",
            (port.location or "").partition(":")[0],
        )
        for port in sorted(list_ports.comports())
    ]


def usb_id_of(name: str) -> str | None:
    if is_virtual(name):
        return None
    return next((port.usb_id for port in list_serial_ports() if port.device.casefold() == name.casefold()), None)


def ports_text() -> str:
    ports = [f"{port.device} ({port.description})" for port in list_serial_ports()]
    return f"The serial ports here are: {', '.join(ports)}." if ports else "This PC has no serial ports."


def choose_port(name: str | None, board: str | None = None) -> str:
    if chosen := (name or os.environ.get("K210_PORT", "")).strip():
        return chosen
    candidates = [port for port in list_serial_ports() if port.could_be_board]
    if not candidates:
        raise BoardError(
            f"no board found. {ports_text()} Check that the cable carries data and that the USB driver (CH340 or "
            "FTDI) is installed, or name the port with --port; `--port sim` is a virtual board"
        )
    if _is_one_bridge(candidates):
        profile = profiles()[board] if board else likeliest_profile(_TWO_PORT_BRIDGE)
        return candidates[profile.usb_port_index].device
    if len(candidates) > 1:
        raise InputError(f"several ports could be a board; choose one with --port. {ports_text()}")
    return candidates[0].device


def other_port_of_bridge(name: str) -> str | None:
    ports = [] if is_virtual(name) else list_serial_ports()
    named = [port for port in ports if port.device.casefold() == name.casefold()]
    twins = [other for port in named for other in ports if other != port and _is_one_bridge([port, other])]
    return twins[0].device if len(twins) == 1 else None


def _is_one_bridge(ports: list[PortInfo]) -> bool:
    # Windows adds A and B to the bridge's serial number.
    bridges = {(port.usb_id, port.serial_number.rstrip("AB"), port.socket) for port in ports}
    return len(ports) == 2 and len(bridges) == 1 and ports[0].usb_id == _TWO_PORT_BRIDGE
