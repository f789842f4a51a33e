"""A board's camera, worked from the host. The board need not have been flashed."""

import re
from pathlib import Path

import msgspec
from PIL import Image

from k210_host.base.errors import BoardError
from k210_host.base.files import replacing
from k210_host.bundle.settings import BoardSettings
from k210_host.judging.remedies import remedy_for
from k210_host.link.session import RemoteError, Session
from k210_host.link.transfer import download_held, load_code
from k210_host.operations.flashing.installed import usual_orientation
from k210_host.vision import rgb565

DEFAULT_WINDOW_PX = (224, 224)
# The camera is probed, and then left to settle.
_OPEN_TIMEOUT_S = 40
_SENSORS = {0x2642: "OV2640", 0x7742: "OV7740", 0x9D: "GC0328", 0x45: "GC2145", 0x1519: "MT9D111"}
_NO_MEMORY = re.compile(r"ENOMEM|^OSError: 12$")


class CameraFault(BoardError):
    def __init__(self, seen: str, reason: str) -> None:
        self.seen, self.remedy = seen, remedy_for(reason, [seen])
        super().__init__(f"{seen}. {self.remedy}")


class Camera:
    """It is set up by the firmware's own code, so it sees what the flashed model sees."""

    def __init__(
        self,
        board: Session,
        settings: BoardSettings | None,
        window_px: tuple[int, int] | None = None,
        centred: bool | None = None,
    ) -> None:
        """`settings` are the board's. The window and its place are theirs too, unless they are given."""
        self._board = board
        self.window_px = window_px or (settings.camera_window if settings else DEFAULT_WINDOW_PX)
        self._centred = bool(settings and settings.centred) if centred is None else centred
        is_flashed_view = settings and ((*self.window_px, 3), self._centred) == (settings.input, settings.centred)
        if not (board.just_booted or (is_flashed_view and board.may_go_on_alone)):
            board.connect(board.port.baud)
        load_code(board, "repl/k210_probe.py")
        sensor_id = self._open(settings) if board.just_booted else self._call("borrow_camera")
        self.sensor = _SENSORS.get(sensor_id, f"OV{sensor_id:04X}")

    def _open(self, settings: BoardSettings | None) -> int:
        for file_name in ("k210_exposure.py", "k210_camera.py"):
            load_code(self._board, file_name)
        view = {
            "input": (*self.window_px, 3),
            "camera_window": self.window_px,
            "centred": self._centred,
            "board": msgspec.to_builtins(settings.board if settings else usual_orientation(self._board)),
        }
        return self._call("open_camera", view)

    def expose(self) -> None:
        """Take a picture, and leave it on the board."""
        if self._call("take_picture"):
            raise CameraFault("the camera's picture is black", "camera_dark")

    def save(self, path: Path) -> None:
        """The picture that was exposed, as PNG, which keeps its values exactly."""
        width, height = self.window_px
        planes = rgb565.unpack(download_held(self._board, 2 * width * height), width, height)
        with replacing(path) as scratch:
            Image.fromarray(planes.transpose(1, 2, 0)).save(scratch, "PNG")

    def _call(self, function: str, *arguments: object) -> int:
        try:
            return int(self._board.call(function, *arguments, timeout_s=_OPEN_TIMEOUT_S))
        except RemoteError as error:
            said = _one_line(f"{error.printed}\n{error.cause}")
            if error.cause.startswith("Unsteady: "):
                raise CameraFault(error.cause.partition(": ")[2], "camera_unsteady") from error
            if _NO_MEMORY.search(error.cause):
                raise CameraFault(f"there is no memory for the camera's picture: {said}", "out_of_memory") from error
            raise CameraFault(f"the camera does not work: {said}", "camera_fault") from error


def _one_line(printed: str) -> str:
    return "; ".join(line.strip() for line in printed.splitlines() if line.strip())
