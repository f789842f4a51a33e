"""The firmware's own decoders with 44 classes, on a real MicroPython with the board's 512 KiB heap.

The times are this PC's, not a K210's. An array stands in for the fmap, so that reads are C calls, as on the board.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row
from k210_firmware import k210_decode

CLASSES, GRID, BINS = 44, 7, 8
ANCHORS_CELLS = [1.0, 1.0, 1.7, 2.2, 3.0, 2.5, 4.2, 4.6, 6.1, 5.8]
SCRIPT = """
import gc, sys, utime
from array import array
sys.path.append({folder!r})
from k210_decode import *
with open({path!r}, "rb") as file:
    fmap = array("f", file.read())
decoder = {decoder}
gc.collect()
gc.disable()
before = gc.mem_alloc()
boxes = len(decoder.boxes([fmap]))
allocated = gc.mem_alloc() - before
gc.enable()
started = utime.ticks_us()
for _ in range(200):
    decoder.boxes([fmap])
print([boxes, allocated, utime.ticks_diff(utime.ticks_us(), started) / 200])
"""


def decoder_call(decoder: str, channels: int, anchors: list[float]) -> str:
    shapes = {"input": (224, 224), "output_shape": (channels, GRID, GRID), "labels": range(CLASSES)}
    return f"Decoder({shapes | {'decoder': decoder, 'anchors': anchors, 'threshold': 0.5, 'nms': 0.45}})"


def anchor_free_scene(cells: np.ndarray) -> tuple[np.ndarray, str]:
    output = np.full((4 * BINS + CLASSES, GRID * GRID), -8, np.float32)
    output[1 : 4 * BINS : BINS] = 4
    output[4 * BINS + cells % CLASSES, cells] = 2
    return output, decoder_call("dfl", len(output), [])


def yolo2_scene(cells: np.ndarray) -> tuple[np.ndarray, str]:
    output = np.zeros((5, 5 + CLASSES, GRID * GRID), np.float32)
    output[:, 4] = -8
    output[0, 4, cells] = 2
    output[0, 5 + cells % CLASSES, cells] = 8
    return output, decoder_call("softmax", 5 * (5 + CLASSES), ANCHORS_CELLS)


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    micropython = os.environ.get("K210_MICROPYTHON") or shutil.which("micropython")
    if not micropython:
        raise RuntimeError("no MicroPython; put it on PATH or set K210_MICROPYTHON")
    path = scratch / "output.bin"
    for name, scene in (("anchor-free", anchor_free_scene), ("YOLOv2", yolo2_scene)):
        for objects in (0, 1, 15):
            output, decoder = scene(np.arange(objects) * 3)
            path.write_bytes(output.tobytes())
            script = SCRIPT.format(folder=str(Path(k210_decode.__file__).parent), path=str(path), decoder=decoder)
            printed = subprocess.check_output([micropython, "-X", "heapsize=512k", "-c", script])
            boxes, allocated_bytes, time_us = json.loads(printed)
            yield Row(f"{name}, {CLASSES} classes, {boxes} boxes: time a frame", time_us / 1000, "ms")
            yield Row(f"{name}, {CLASSES} classes, {boxes} boxes: heap allocated", allocated_bytes / 1024, "KiB")
