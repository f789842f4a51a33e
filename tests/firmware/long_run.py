"""Runs on MicroPython: the whole firmware for many frames, on hardware fakes that are quick and hold no state.

Usage: micropython long_run.py FIRMWARE_FOLDER SETTINGS_FILE FRAMES. It prints the heap in use every 1,000 frames.
"""

import gc
import sys

PIXELS = bytearray(b"\x84\x10" * 32 * 32)
frame = 0


def nothing(*_, **__):
    pass


class Fake:
    def __init__(self, **known):
        for name in known:
            setattr(self, name, known[name])

    def __getattr__(self, _):
        return nothing


def snapshot():
    global frame  # noqa: PLW0603
    frame += 1
    if frame % 1000 == 0:
        gc.collect()
        print("HEAP", gc.mem_alloc())
    return Fake(to_bytes=lambda: PIXELS, height=lambda: 32)


def in_view():
    """Each class in turn for 25 frames, then nothing for 25."""
    return frame // 50 % 3 if frame % 50 < 25 else None


def forward(*_):
    return tuple([9.0 * (class_id == in_view()) + frame % 7 / 10 for class_id in range(3)])


def run_yolo2(*_):
    side = lambda: frame % 30  # noqa: E731
    return None if in_view() is None else [Fake(classid=in_view, value=lambda: 0.9, x=side, y=side, w=side, h=side)]


sys.path.insert(0, sys.argv[1])
sys.modules.update(
    sensor=Fake(snapshot=snapshot),
    KPU=Fake(forward=forward, run_yolo2=run_yolo2, get_output=forward),
    Maix=Fake(utils=Fake(flash_read=lambda _, count: bytes(count))),
    os=Fake(uname=lambda: Fake(machine="virtual", release="0")),
    image=Fake(),
    lcd=Fake(),
    machine=Fake(),
)
storage = __import__("k210_storage")
storage.SETTINGS_PATH = sys.argv[2]
storage._RUNS_PATH = sys.argv[2] + ".runs"
__import__("k210_app").run(frames=int(sys.argv[3]))
