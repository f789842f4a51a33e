"""Put a model on a K210 board and prove that it works there."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from k210_host.base.errors import HostError
    from k210_host.kmodel.simulator import Simulator
    from k210_host.operations.accept import accept
    from k210_host.operations.flash import flash
    from k210_host.operations.replay import replay
    from k210_host.operations.watch import watch
    from k210_host.vision.yolo2 import decode_yolo2

__all__ = ["HostError", "Simulator", "accept", "decode_yolo2", "flash", "replay", "watch"]

# Loaded on first use, so that commands which need no numpy start quickly.
_MODULES = {
    "HostError": "base.errors",
    "Simulator": "kmodel.simulator",
    "decode_yolo2": "vision.yolo2",
    "flash": "operations.flash",
    "accept": "operations.accept",
    "replay": "operations.replay",
    "watch": "operations.watch",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
