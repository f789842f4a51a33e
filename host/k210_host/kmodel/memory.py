"""What a model needs from the firmware's system heap, and which builds can run it."""

from typing import NamedTuple

from k210_host.kmodel.summary import Summary
from k210_host.kmodel.versions import Runtime

KIB = 1024
LCD_BYTES = 152 * KIB
"""The frame buffer of a 320x240 screen. The Amigo's is twice as large."""
CAMERA_BYTES = 320 * 240 * 5
"""One buffer: RGB565 pixels and the KPU's three planes, for the whole frame whatever the window."""
_LARGE_CAMERA_BYTES = 352 * 288 * 5
"""For an input with more pixels than the frame, the firmware takes the next size of buffer to pad in."""
_FRAME_ROWS = 240
LOADING_BYTES = 260 * KIB
"""kpu.load reads the flash 64 KiB at a time, through a buffer that holds each byte in a word."""
RESERVE_BYTES = 32 * KIB
"""For the allocator's rounding, and for reading and writing files while the model is loaded."""


class Build(NamedTuple):
    name: str
    image: str
    heap_bytes: int
    """Free at boot."""
    takes_v4: bool
    runtime: Runtime = "maixpy"


BUILDS = (
    Build("standard", "maixpy_v0.6.2_84.bin", 2532 * KIB, True),
    Build("minimum", "maixpy_v0.6.2_84_minimum_with_ide_support.bin", 4776 * KIB, False),
    Build("openmv_kmodel_v4", "maixpy_v0.6.2_84_openmv_kmodel_v4_with_ide_support.bin", 3912 * KIB, True),
    Build("lvgl", "maixpy_v0.6.2_84_with_lvgl.bin", 2344 * KIB, False),
)
STANDARD, MINIMUM = BUILDS[:2]
CANMV_BUILDS = (
    Build("canmv_lite", "canmv_lite_v1.0.7.bin", 3260 * KIB, True, "canmv"),
    Build("canmv_yahboom", "canmv-dev-kit-V2.0.5.bin", 3036 * KIB, True, "canmv"),
)


def obstacle(summary: Summary, build: Build) -> str | None:
    """What stops the build from running the model, other than memory, as words to follow the build's name."""
    if summary.version == 4 and not build.takes_v4:
        return "does not load V4"
    return canmv_obstacle(summary) if build.runtime == "canmv" else None


def canmv_obstacle(summary: Summary) -> str | None:
    if len(summary.output_sizes) > 1:
        return f"reads only the first of a model's outputs, and this has {len(summary.output_sizes)}"
    if not summary.float_output:
        return "reads an output only as floats, and this model gives bytes"
    return "hangs at a quantised flatten layer, which this model has" if summary.has_quantised_flatten else None


def fits(summary: Summary, build: Build, lcd_bytes: int = LCD_BYTES, second_buffer: bool = False) -> bool:
    needed = needed_bytes(summary, lcd_bytes, second_buffer, build.runtime)
    return needed <= build.heap_bytes and not obstacle(summary, build)


def needed_bytes(
    summary: Summary, lcd_bytes: int = LCD_BYTES, second_buffer: bool = False, runtime: Runtime = "maixpy"
) -> int:
    """The peak, counted from boot, of opening the LCD, then loading the model, then starting the camera."""
    _, rows, columns = summary.input_shape or (0, 0, 0)
    camera_bytes = max(CAMERA_BYTES * (1 + second_buffer), _LARGE_CAMERA_BYTES * (5 * rows * columns > CAMERA_BYTES))
    working_bytes = summary.dense_bytes if runtime == "canmv" else _run_yolo2_bytes(summary)
    running = summary.heap_bytes + camera_bytes + working_bytes
    return lcd_bytes + max(running, summary.file_bytes + LOADING_BYTES) + RESERVE_BYTES


def fitting_builds(summary: Summary, lcd_bytes: int = LCD_BYTES, second_buffer: bool = False) -> list[Build]:
    """Of MaixPy's."""
    return [build for build in BUILDS if fits(summary, build, lcd_bytes, second_buffer)]


def has_second_buffer(summary: Summary, build: Build) -> bool:
    """Whether the firmware can capture the next picture while the model runs. It cannot for a padded frame."""
    is_padded = summary.input_shape is not None and summary.input_shape[1] > _FRAME_ROWS
    return not is_padded and fits(summary, build, second_buffer=True)


def fit_text(summary: Summary, lcd_bytes: int = LCD_BYTES, second_buffer: bool = False) -> str:
    """One sentence, without its full stop."""
    needed_kib = -(-needed_bytes(summary, lcd_bytes, second_buffer) // KIB)
    start = f"with the LCD and the camera the model needs {needed_kib:,} KiB of MaixPy's heap"
    fitting = fitting_builds(summary, lcd_bytes, second_buffer)
    if not fitting:
        roomiest = max((one for one in BUILDS if not obstacle(summary, one)), key=lambda build: build.heap_bytes)
        return f"{start}, and fits no build: the roomiest that loads it, {_named(roomiest)}, has too little"
    if len(fitting) == len(BUILDS):
        return f"{start}, and fits every build"
    listed = f"{start}, and fits these builds: {', '.join(map(_named, fitting))}"
    if STANDARD in fitting:
        return listed
    return f"{listed}. It does not fit {_named(STANDARD)}, so flash it with --firmware {fitting[0].image}"


def _named(build: Build) -> str:
    return f"{build.name} ({build.heap_bytes // KIB:,} KiB)"


def _run_yolo2_bytes(summary: Summary) -> int:
    """For an output that may be five anchors' boxes, run_yolo2 copies every value and adds two words a box."""
    channels, rows, columns = summary.output_shape or (0, 1, 1)
    may_run = len(summary.output_sizes) == 1 and rows * columns > 1 and channels % 5 == 0
    return 4 * (channels + 10) * rows * columns if may_run else 0
