"""Both heaps stay flat while fifteen items come and go, and events wait for a host that never comes."""

import os
from pathlib import Path

import pytest
from PIL import Image

from support.bundles import ANCHORS
from support.firmware import bundle_with, started, with_options
from support.virtual import drain, open_port, real_board

FRAMES = int(os.environ.get("K210_HEAP_FRAMES", "1000"))
"""docs/internals/firmware.md gives the result for 10,000, which takes minutes."""
BAUD = 1_500_000
APP = f"""import gc, machine, k210_app
from Maix import utils
events = 0
def on_frame(frame):
    global events
    inventory = k210_app.app.inventory()
    if not frame["seq"]:
        machine.UART.repl_uart().init({BAUD}, 8, None, 1)
    if inventory.queue.last > events and len(frame["boxes"]) == len(inventory.counter.held()) == 15:
        events = inventory.queue.last
        gc.collect()
        print("HEAP", frame["seq"], inventory.queue.last, gc.mem_alloc(), utils.heap_free())
"""


@pytest.mark.parametrize("kind", ["stand-in", pytest.param("real", marks=pytest.mark.maixpy)])
def test_the_heaps_stay_flat_with_fifteen_tracked_items(host, micropython, kind):
    if kind == "real":
        port = real_board(Path("board"), options="fps=60")
    else:
        port = with_options("sim:board", f"micropython={micropython}&fps=30")
    host("flash", bundle_with(APP, anchors=ANCHORS, decoder="sigmoid"), "--port", port, status=None)
    Path("shelf").mkdir()
    for number in range(200):
        shelf = Image.new("RGB", (64, 64), "grey")
        for cell in range(15 if number < 100 else 0):
            x, y = 16 * (cell % 4), 16 * (cell // 4)
            shelf.paste(("red", "lime", "blue")[cell % 3], (x, y, x + 16, y + 16))
        shelf.save(f"shelf/{number:03}.png")
    samples, pending = [], b""
    with open_port(port, "shelf") as board:
        started(board)
        board.baudrate = BAUD
        while not samples or samples[-1][0] < FRAMES:
            *lines, pending = (pending + drain(board, 5)).split(b"\n")
            assert any(line.startswith(b"@B") for line in lines)
            samples += [list(map(int, line.split()[1:])) for line in lines if line.startswith(b"HEAP")]
    _, events, python_heap, system_heap = zip(*samples[1:], strict=True)
    print(f"{samples[-1][0]} frames, {events[-1]} events, Python's heap from {min(python_heap)} to {max(python_heap)}")
    assert events[-1] >= 15 * FRAMES // 250
    assert max(python_heap) - min(python_heap) < 4096
    assert len(set(system_heap)) == 1
