"""The settings that the board runs with. They are generated from a bundle, and the board reports them back."""

import hashlib
import json
from importlib import resources
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from k210_firmware.k210_digest import digest
from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.base.threads import parse_python
from k210_host.bundle.counting import Controller, Direction
from k210_host.bundle.detection import Head
from k210_host.bundle.glyphs import GLYPHS_NAME, glyph_file
from k210_host.bundle.syntax import first_unsupported_line
from k210_host.bundle.wiring import Pins

if TYPE_CHECKING:
    from k210_host.bundle.store import Bundle

SETTINGS_VERSION = 1
FRAME_WIDTH, FRAME_HEIGHT = 320, 240
WINDOW_STEP_PX = 8
APP_NAME = "app.py"
MAX_APP_BYTES = 32 * 1024
SETTINGS_NAME = "k210_settings.json"
# The camera's largest buffer that the firmware can pad within, and the KPU's own limit.
_TALLEST_INPUT_PX = 256


class Orientation(Struct, frozen=True):
    name: str = "dock"
    hmirror: bool = False
    vflip: bool = False
    front_camera: bool = False
    upside_down: bool = False
    """How the board's maker mounts its camera. `hmirror` and `vflip` come on top of it."""
    backlight_pin: int = 0
    """A pin that must be low for the LCD to be lit."""
    lcd_type: int = 0
    lcd_rotation: int = 0
    pins: Pins = Pins()
    """The board's usual pins, for a bundle that asks for them."""


class FinderSettings(Struct, frozen=True):
    namer_bytes: int
    offset: int
    """Of the finder, from the address."""
    crop_px: int
    threshold: float


class BoardSettings(Struct, frozen=True, kw_only=True):
    v: int = SETTINGS_VERSION
    task: Literal["classifier", "detector"]
    labels: tuple[str, ...]
    zh: tuple[str | None, ...] = ()
    background: int = -1
    address: int
    kmodel_version: int = 3
    model_bytes: int
    model_sha256: str
    model_digest: str
    input: tuple[int, int, int]
    """Width, height, channels."""
    camera_window: tuple[int, int]
    centred: bool = False
    output_shape: tuple[int, int, int]
    output_sizes: tuple[int, ...] = ()
    """Of a V4 model with several outputs, how many values each has."""
    heads: tuple[Head, ...] = ()
    finder: FinderSettings | None = None
    values: Literal["logits", "probabilities"] = "logits"
    decoder: str = ""
    anchors: tuple[float, ...] = ()
    nms: float = 0.0
    threshold: float
    margin: float = 0.0
    tuned: bool = False
    agree: int = 4
    window: int = 6
    release: int = 10
    direction: Direction = "in"
    line: float | None = None
    inward: Literal["down", "up", "left", "right"] = "down"
    controller: Controller | None = None
    pins: Pins = Pins()
    app_digest: str = ""
    """Of the bundle's app.py. Without it, a file of that name on the board is somebody else's and is not run."""
    dense_bytes: int = 0
    """What CanMV takes of the system heap for a moment, each time that the model runs."""
    research_only: bool = True
    board: Orientation = Orientation()

    def to_json(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self), separators=(",", ":")).encode()

    def of_bundle_alone(self) -> "BoardSettings":
        """Without what a flash adds: the memory to leave free, the kind of board, and whether it was a release."""
        return msgspec.structs.replace(self, dense_bytes=0, research_only=True, board=Orientation())


def digest_of(data: bytes) -> str:
    """What the board gives for a file or a range of flash that holds `data`."""
    return digest(lambda offset, count: data[offset : offset + count], 0, len(data))


def camera_window(width: int, height: int) -> tuple[int, int]:
    """The model's own size where the camera can give it, else the largest window of about its shape.

    An input that is taller than the camera's frame gets all the frame's rows, and the board pads it below them.
    """
    if width > FRAME_WIDTH or height > _TALLEST_INPUT_PX:
        raise InputError(
            f"the model takes {width}x{height} pixels, but the camera's frame is {FRAME_WIDTH}x{FRAME_HEIGHT} and "
            f"can be padded to {FRAME_WIDTH}x{_TALLEST_INPUT_PX}; export it with a smaller input"
        )
    if height > FRAME_HEIGHT:
        return width + -width % WINDOW_STEP_PX, FRAME_HEIGHT
    if width % WINDOW_STEP_PX == height % WINDOW_STEP_PX == 0:
        return width, height
    zoom = min(FRAME_WIDTH / width, FRAME_HEIGHT / height)
    columns, rows = (max(round(side * zoom / WINDOW_STEP_PX), 1) for side in (width, height))
    return columns * WINDOW_STEP_PX, rows * WINDOW_STEP_PX


def app_source(bundle: "Bundle") -> bytes | None:
    """The user's own code for the board, as it is flashed: UTF-8 with LF line ends, however it was saved."""
    path = bundle.folder / APP_NAME
    if not path.is_file():
        return None
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    if len(text.encode()) > MAX_APP_BYTES:
        raise InputError(f"{path} is larger than {MAX_APP_BYTES // 1024} KiB, which is all that the board can compile")
    try:
        parse_python(text)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid Python: {str(error).replace('<unknown>, ', '')}") from error
    if line := first_unsupported_line(text):
        raise InputError(
            f"line {line} of {path} has syntax that MaixPy's MicroPython 1.11 lacks, such as an f-string, := or an "
            "annotated variable; format text with % instead"
        )
    return text.encode()


def board_settings(bundle: "Bundle") -> BoardSettings:
    manifest, kmodel = bundle.manifest, bundle.flash_bytes()
    detection, contract = manifest.detection, manifest.input
    chinese = tuple(label.zh for label in manifest.labels)
    app = app_source(bundle)
    return BoardSettings(
        task=manifest.task,
        labels=tuple(manifest.names),
        zh=chinese if any(chinese) else (),
        background=manifest.background_id,
        address=manifest.address,
        kmodel_version=3 if kmodel[0] == 3 else 4,
        model_bytes=len(kmodel),
        model_sha256=hashlib.sha256(kmodel).hexdigest(),
        model_digest=digest_of(kmodel),
        input=(contract.width, contract.height, contract.channels),
        camera_window=camera_window(contract.width, contract.height),
        centred=manifest.camera.centred,
        output_shape=manifest.output.shape,
        output_sizes=_output_sizes(kmodel),
        heads=detection.heads if detection else (),
        finder=_finder_settings(bundle, len(kmodel)),
        values=manifest.output.values,
        decoder=detection.decoder if detection else "",
        anchors=tuple(side for anchor in detection.anchors_cells for side in anchor) if detection else (),
        nms=detection.nms if detection else 0.0,
        threshold=manifest.thresholds.score,
        margin=manifest.thresholds.margin,
        tuned=manifest.thresholds.tuned,
        agree=manifest.confirmation.agree,
        window=manifest.confirmation.window,
        release=manifest.confirmation.release,
        direction=manifest.counting.direction,
        line=manifest.counting.line,
        inward=manifest.counting.inward,
        controller=manifest.controller,
        pins=manifest.pins,
        app_digest=digest_of(app) if app else "",
    )


def _finder_settings(bundle: "Bundle", total_bytes: int) -> FinderSettings | None:
    if not ((finder := bundle.manifest.finder) and bundle.finder_path):
        return None
    offset = total_bytes - bundle.finder_path.stat().st_size
    return FinderSettings(bundle.kmodel_path.stat().st_size, offset, finder.crop_px, finder.threshold)


def _output_sizes(kmodel: bytes) -> tuple[int, ...]:
    if kmodel[0] == 3:
        return ()
    from k210_host.kmodel.summary import summarise

    sizes = tuple(summarise(kmodel).output_sizes)
    return sizes if len(sizes) > 1 else ()


def board_files(bundle: "Bundle", settings: BoardSettings) -> dict[str, bytes | None]:
    """What goes into /flash beside the firmware, by name and in the order to write. None removes a file.

    Without an app.py in the bundle, a file of that name on the board is left alone.
    """
    app = app_source(bundle)
    return {
        GLYPHS_NAME: glyph_file([*settings.labels, *filter(None, settings.zh)]),
        **({APP_NAME: app} if app else {}),
        SETTINGS_NAME: settings.to_json(),
    }


def mismatch(reported: BoardSettings, bundle: "Bundle") -> str | None:
    """How a board's settings differ from a bundle's, if they do."""
    ours, theirs = board_settings(bundle), reported.of_bundle_alone()
    if ours.model_sha256 != theirs.model_sha256:
        return "it holds another model"
    differing = [name for name in ours.__struct_fields__ if getattr(ours, name) != getattr(theirs, name)]
    return f"these settings differ: {', '.join(differing)}" if differing else None


def firmware_source(name: str) -> str:
    """`name` is a path inside firmware/, such as `repl/k210_probe.py`."""
    # Read as text, so that a Windows checkout's line ends do not change what is flashed.
    return resources.files("k210_firmware").joinpath(name).read_text(encoding="utf-8")


def firmware_files() -> dict[str, bytes]:
    """The scripts that go into /flash, by name."""
    names = sorted(entry.name for entry in resources.files("k210_firmware").iterdir() if entry.name.endswith(".py"))
    return {name: firmware_source(name).encode() for name in names if name != "__init__.py"}
