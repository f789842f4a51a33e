"""How each family of boards ties DTR and RTS to the chip's RESET and IO16 pins."""

from typing import NamedTuple

from k210_host.virtual.options import Wiring


class Lines(NamedTuple):
    dtr: bool
    rts: bool


class Pins(NamedTuple):
    held_in_reset: bool = False
    io16_low: bool = False


_BOTH, _DTR_ALONE = Lines(dtr=True, rts=True), Lines(dtr=True, rts=False)


def pin_changes(wiring: Wiring, before: Lines, after: Lines) -> list[Pins]:
    """The states that the pins go through when the lines change."""
    if wiring == "dan":
        return [Pins(held_in_reset=after.rts, io16_low=after.dtr)]
    if wiring == "kd233":
        return [Pins(held_in_reset=after.dtr, io16_low=after.rts)]
    if wiring == "goD" and {before, after} == {_BOTH, _DTR_ALONE}:
        # The Maix Go's debug probe watches the lines, and pulses RESET itself.
        return [Pins(held_in_reset=True), Pins(io16_low=after == _DTR_ALONE)]
    return []
