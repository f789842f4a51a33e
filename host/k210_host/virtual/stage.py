"""The board's parts, and the interface of each program that can run on them."""

import math
from collections import Counter
from dataclasses import dataclass, field

from k210_host.virtual.camera import Scene
from k210_host.virtual.flash import Flash
from k210_host.virtual.header import Header
from k210_host.virtual.lcd import Panel
from k210_host.virtual.options import Options
from k210_host.virtual.volumes import Volumes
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
    panel: Panel = field(default_factory=Panel)
    _strikes: Counter[str] = field(default_factory=Counter)

    def strikes(self, fault: str) -> bool:
        """Whether a fault that happens a set number of times happens now."""
        self._strikes[fault] += 1
        return self._strikes[fault] <= self.options.faults.get(fault, 0)


class Stage:
    """A program on the chip. This one does nothing, like a chip that has crashed or is held in reset."""

    wake_at_s = math.inf

    def receive(self, data: bytes) -> None:
        """Bytes have arrived from the host."""

    def wake(self) -> None:
        """The clock has reached `wake_at_s`."""

    def stop(self, power_lost: bool = False) -> None:
        """The chip is being reset or switched off."""
