"""The firmware's own decoder on the real MaixPy, by the emulated chip's clock. Needs K210_MAIXPY, as the tests do."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row
from k210_host.bundle.settings import firmware_source
from k210_host.kmodel.layer import Span
from k210_host.kmodel.v3.container import Model, write_model
from k210_host.kmodel.v3.layers import Dequantize
from k210_host.vision.detect import HeadMap, detect_in_heads

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.models import colour_strengths
from support.real_kpu import real_kpu

SIZE_PX, BINS, THRESHOLD, NMS = (224, 224), 16, 0.5, 0.45
CASES = (
    ("YOLOv3-tiny", "sigmoid", 20, (14, 7), 3),
    ("YOLOX", "yolox", 80, (28, 14, 7), 1),
    ("YOLOv8", "dfl", 3, (28, 14, 7), 1),
    ("YOLOv8", "dfl", 44, (28, 14, 7), 1),
    ("YOLOv8", "dfl", 80, (28, 14, 7), 1),
)
ITEM_CELLS = ((2, 2), (2, 10), (6, 6), (10, 2), (10, 10))
TIMED = """
gc.collect()
started = ticks_us()
found = decoder.boxes(fmaps)
print(len(found), ticks_us() - started)
"""


def scene(decoder: str, classes: int, grids: tuple[int, ...], anchors: int, items: int) -> list[np.ndarray]:
    """Noise far under the threshold. Each item passes it in six cells of the 14x14 grid, of which NMS keeps one."""
    box_fields, rng = 4 * BINS if decoder == "dfl" else 5, np.random.default_rng(0)
    maps = {side: rng.integers(-120, -40, (anchors, box_fields + classes, side, side)) / 9.7 for side in grids}
    for number, (row, column) in enumerate(ITEM_CELLS[:items]):
        cells = maps[14][0, :, row : row + 2, column : column + 3]
        cells[box_fields + number % classes] = 2 + rng.random((2, 3))
        if decoder == "dfl":
            cells[3:box_fields:BINS], cells[4:box_fields:BINS] = 4, 3
        else:
            cells[:5] = np.reshape([0, 0, 2, 2, 3], (5, 1, 1))
        cells[box_fields + number % classes, 0, 1] = 4
    return [values.reshape(-1, side, side).astype("<f4") for side, values in maps.items()]


def model_with_outputs(maps: list[np.ndarray]) -> bytes:
    """It is never run; loading it gives the decoder real fmaps to read."""
    starts = np.cumsum([0, *(values.nbytes for values in maps)]).tolist()
    layers = [Dequantize(0, start, values.size, 1, 0) for start, values in zip(starts, maps, strict=False)]
    outputs = tuple(Span(*layer.writes[0]) for layer in layers)
    return write_model(Model((colour_strengths(8), *layers), outputs, starts[-1]))


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    with real_kpu(scratch / "board", "standard") as kpu:
        kpu.terminal.put("/flash/k210_decode.py", firmware_source("k210_decode.py"))
        kpu.terminal.run("del planes\nimport gc, k210_decode")
        for name, decoder, classes, grids, anchors in CASES:
            empty, pairs = scene(decoder, classes, grids, anchors, 0), [[1, 1]] * anchors
            heads = [{"grid": one.shape[1:], "channels": one.shape[:1], "anchors_cells": pairs} for one in empty]
            settings = {"decoder": decoder, "labels": range(classes), "threshold": THRESHOLD, "nms": NMS}
            settings |= {"input": SIZE_PX, "output_shape": (), "anchors": [], "heads": heads}
            with kpu.loaded(model_with_outputs(empty)):
                kpu.terminal.run(f"decoder = k210_decode.Decoder({settings})")
                kpu.terminal.run(f"fmaps = [kpu.get_output(task, at) for at in range({len(grids)})]")
                for items in (0, 1, 5):
                    maps = scene(decoder, classes, grids, anchors, items)
                    for index, values in enumerate(maps):
                        kpu.output_bytes(index)[:] = values.ravel().view(np.uint8)
                    boxes, time_us = map(int, kpu.terminal.run(TIMED).split()[-2:])
                    joined, on_host = np.concatenate(maps, axis=None), [HeadMap(one.shape, pairs) for one in maps]
                    if boxes != len(detect_in_heads(decoder, joined, on_host, THRESHOLD, NMS, SIZE_PX, classes).scores):
                        raise RuntimeError(f"{name}: the board and the host find different boxes")
                    case = f"{name}, {classes} classes, {boxes} boxes"
                    yield Row(case, time_us / 1000, "ms")
