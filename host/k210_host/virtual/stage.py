"""The board's parts, and the interface of each program that can run on them."""

import hashlib
import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from k210_host.virtual.camera import Scene
from k210_host.virtual.flash import Flash
from k210_host.virtual.folder import Volumes
from k210_host.virtual.header import Header
from k210_host.virtual.options import Options
from k210_host.virtual.screen import Screen
from k210_host.virtual.wire import Wire


@dataclass
class Parts:
    """What outlives a reset."""

    options: Options
    wire: Wire
    flash: Flash
    volumes: Volumes
    scene: Scene
    header: Header
    unique_id: bytes
    card: Path | None
    """The image of the emulated chip's SD card, if one is in the slot."""
    start_number: int = 0
    """How often the board has ever started."""
    crash: str | None = None
    """How the emulated chip last crashed."""
    screen: Screen = field(default_factory=Screen)
    _strikes: Counter[str] = field(default_factory=Counter)

    def power_up_noise(self, count: int) -> bytes:
        """What memory holds before anything is written: different at each start, and the same in a repeated run."""
        return hashlib.shake_128(self.unique_id + self.start_number.to_bytes(8)).digest(count)

    def strikes(self, fault: str) -> bool:
        """Whether a fault that happens a set number of times happens now."""
        self._strikes[fault] += 1
        return self._strikes[fault] <= self.options.faults.get(fault, 0)


class Stage:
    """A program on the chip. This one does nothing, like a chip that has crashed or is held in reset."""

    wake_at_s = math.inf
    hears_each_byte = False
    """Whether it is given bytes as they start to cross the wire, and times their arrival itself."""

    def run_until(self, deadline_s: float) -> float:
        """Run while the clock moves, and return the time reached, which is sooner if the host has bytes to read."""
        return deadline_s

    def receive(self, data: bytes) -> None:
        """Bytes have arrived from the host."""

    def wake(self) -> None:
        """The clock has reached `wake_at_s`."""

    def stop(self, power_lost: bool = False) -> None:
        """The chip is being reset or switched off."""
