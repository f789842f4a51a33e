"""A board's camera, worked from the host. The board need not have been flashed."""

import re
from typing import NamedTuple

import msgspec

from k210_host.base.errors import BoardError
from k210_host.bundle.settings import BoardSettings
from k210_host.judging.remedies import remedy_for
from k210_host.link.session import RemoteError, Session
from k210_host.link.transfer import download_held, load_code

DEFAULT_WINDOW_PX = (224, 224)
# The camera is probed, and then left to settle.
_OPEN_TIMEOUT_S = 40
_NO_MEMORY = re.compile(r"ENOMEM|^OSError: 12$")


class CameraFault(BoardError):
    def __init__(self, seen: str, reason: str) -> None:
        self.seen, self.remedy = seen, remedy_for(reason, [seen])
        super().__init__(f"{seen}. {self.remedy}")


class Shot(NamedTuple):
    width: int
    height: int
    rgb565: bytes


class Camera:
    """It is set up by the firmware's own code, so it sees what the flashed model sees."""

    def __init__(
        self, board: Session, settings: BoardSettings | None, window_px: tuple[int, int] | None = None
    ) -> None:
        self._board = board
        self.window_px = window_px or (settings.camera_window if settings else DEFAULT_WINDOW_PX)
        orientation = msgspec.to_builtins(settings.board if settings else board.port.profile.orientation)
        for file_name in ("k210_exposure.py", "k210_camera.py", "repl/k210_probe.py"):
            load_code(board, file_name)
        view = {"input": (*self.window_px, 3), "camera_window": self.window_px, "board": orientation}
        self._call("open_camera", {**view, "centred": bool(settings and settings.centred)})
        self.probe_text = _one_line(board.printed)

    def expose(self) -> None:
        """Take a picture, and leave it on the board."""
        if self._call("take_picture"):
            raise CameraFault("the camera's picture is black", "camera_dark")

    def download(self) -> Shot:
        width, height = self.window_px
        return Shot(width, height, download_held(self._board, 2 * width * height))

    def _call(self, function: str, *arguments: object) -> object:
        try:
            return self._board.call(function, *arguments, timeout_s=_OPEN_TIMEOUT_S)
        except RemoteError as error:
            said = _one_line(f"{error.printed}\n{error.cause}")
            if _NO_MEMORY.search(error.cause):
                raise CameraFault(f"there is no memory for the camera's picture: {said}", "out_of_memory") from error
            raise CameraFault(f"the camera does not work: {said}", "camera_fault") from error


def _one_line(printed: str) -> str:
    return "; ".join(line.strip() for line in printed.splitlines() if line.strip())
