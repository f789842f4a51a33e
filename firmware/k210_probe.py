"""What `host doctor` and `host capture` call at the REPL, after k210_remote.py and k210_camera.py."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from k210_camera import Camera, is_dark
    from k210_remote import held


def open_camera(settings: dict) -> None:
    held["camera"] = Camera(settings)


def take_picture() -> bool:
    """Hold the camera's RGB565 pixels, and return whether they are black."""
    held["bytes"] = held["camera"].snapshot().to_bytes()
    return is_dark(held["bytes"])


def free_file_bytes() -> int:
    volume = os.statvfs("/flash")
    return volume[0] * volume[3]
