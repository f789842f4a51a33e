"""Resetting a board through DTR and RTS. Boards wire the two lines to RESET and BOOT in three ways."""

from typing import NamedTuple

from k210_host.link.port import BOOT_BAUD, Port

_STEP_S = 0.1

Lines = tuple[tuple[int, int], ...]


class Wiring(NamedTuple):
    """Each step is (DTR, RTS)."""

    into_isp: Lines
    into_firmware: Lines


WIRINGS = {
    "dan": Wiring(((0, 0), (0, 1), (1, 0)), ((0, 0), (0, 1), (0, 0))),
    "kd233": Wiring(((0, 0), (1, 0), (0, 1)), ((0, 0), (1, 0), (0, 0))),
    "goD": Wiring(((1, 1), (1, 0), (1, 0)), ((0, 0), (1, 0), (1, 1))),
}


def wirings_to_try(port: Port) -> list[Wiring]:
    """The board's own first. The rest follow, since a USB id does not prove which board it is."""
    return [WIRINGS[name] for name in dict.fromkeys([*port.profile.wirings, *WIRINGS])]


def pulse(port: Port, steps: Lines) -> None:
    port.set_baud(BOOT_BAUD)
    for dtr, rts in steps[:-1]:
        if port.lines != (dtr, rts):
            port.set_lines(bool(dtr), bool(rts))
            port.sleep(_STEP_S)
    port.discard()
    port.set_lines(*map(bool, steps[-1]))
