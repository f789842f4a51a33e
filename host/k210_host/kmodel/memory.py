"""What a model needs from MaixPy's system heap, and which builds have that much. docs/kmodel.md gives the method."""

from typing import NamedTuple

from k210_host.kmodel.summary import Summary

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


BUILDS = (
    Build("standard", "maixpy_v0.6.2_84.bin", 2532 * KIB, True),
    Build("minimum", "maixpy_v0.6.2_84_minimum_with_ide_support.bin", 4776 * KIB, False),
    Build("openmv_kmodel_v4", "maixpy_v0.6.2_84_openmv_kmodel_v4_with_ide_support.bin", 3912 * KIB, True),
    Build("lvgl", "maixpy_v0.6.2_84_with_lvgl.bin", 2344 * KIB, False),
)
STANDARD, MINIMUM = BUILDS[:2]


def needed_bytes(summary: Summary, lcd_bytes: int = LCD_BYTES, second_buffer: bool = False) -> int:
    """The peak, counted from boot, of opening the LCD, then loading the model, then starting the camera."""
    _, rows, columns = summary.input_shape or (0, 0, 0)
    camera_bytes = max(CAMERA_BYTES * (1 + second_buffer), _LARGE_CAMERA_BYTES * (5 * rows * columns > CAMERA_BYTES))
    running = summary.heap_bytes + camera_bytes + _run_yolo2_bytes(summary)
    return lcd_bytes + max(running, summary.file_bytes + LOADING_BYTES) + RESERVE_BYTES


def fitting_builds(summary: Summary, lcd_bytes: int = LCD_BYTES, second_buffer: bool = False) -> list[Build]:
    needed = needed_bytes(summary, lcd_bytes, second_buffer)
    return [build for build in _loading(summary) if needed <= build.heap_bytes]


def has_second_buffer(summary: Summary, build: Build) -> bool:
    """Whether the firmware can capture the next picture while the model runs. It cannot for a padded frame."""
    is_padded = summary.input_shape is not None and summary.input_shape[1] > _FRAME_ROWS
    return not is_padded and build in fitting_builds(summary, second_buffer=True)


def fit_text(summary: Summary, lcd_bytes: int = LCD_BYTES, second_buffer: bool = False) -> str:
    """One sentence, without its full stop."""
    needed_kib = -(-needed_bytes(summary, lcd_bytes, second_buffer) // KIB)
    start = f"with the LCD and the camera the model needs {needed_kib:,} KiB of MaixPy's heap"
    fitting = fitting_builds(summary, lcd_bytes, second_buffer)
    if not fitting:
        roomiest = max(_loading(summary), key=lambda build: build.heap_bytes)
        return f"{start}, and fits no build: the roomiest that loads it, {_named(roomiest)}, has too little"
    if len(fitting) == len(BUILDS):
        return f"{start}, and fits every build"
    fits = f"{start}, and fits these builds: {', '.join(map(_named, fitting))}"
    if STANDARD in fitting:
        return fits
    return f"{fits}. It does not fit {_named(STANDARD)}, so flash it with --firmware {fitting[0].image}"


def _named(build: Build) -> str:
    return f"{build.name} ({build.heap_bytes // KIB:,} KiB)"


def _loading(summary: Summary) -> list[Build]:
    return [build for build in BUILDS if build.takes_v4 or summary.version == 3]


def _run_yolo2_bytes(summary: Summary) -> int:
    """For an output that may be five anchors' boxes, run_yolo2 copies every value and adds two words a box."""
    channels, rows, columns = summary.output_shape or (0, 1, 1)
    may_run = len(summary.output_sizes) == 1 and rows * columns > 1 and channels % 5 == 0
    return 4 * (channels + 10) * rows * columns if may_run else 0
