"""Jobs on a board, on the emulated chip's clock with the standard build, beside kflash and mpremote on the same chip.

Each time runs from power-up, which opening the port is, to the end of the job. It leaves out the PC's own work.
"""

import base64
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from click.testing import CliRunner
from PIL import Image

from benchmarks.harness import Row
from k210_host.base.kfpkg import Entry, write_kfpkg
from k210_host.commands.main import cli
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.scenes import write_scenes
from k210_host.link.session import attach
from k210_host.link.transfer import forward, open_model
from k210_host.operations.flashing.installed import board_scripts
from k210_host.virtual.protocol_sim import Serial
from k210_host.vision import rgb565

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.peers import mpremote_on, run_kflash
from support.virtual import MODEL_ADDRESS, real_board

FRAMES, PICTURES = 30, 10
SIDE_PX = 224
PICTURE_BYTES = 2 * SIDE_PX * SIDE_PX

_CAMERA = f"""
import sensor, KPU, ubinascii
sensor.reset()
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
sensor.set_windowing(({SIDE_PX}, {SIDE_PX}))
sensor.run(1)
sensor.skip_frames(10)
"""
_LOAD = f"task = KPU.load({MODEL_ADDRESS})\n"
_PRINT_PICTURE = f"""
pixels = memoryview(sensor.snapshot().to_bytes())
for at in range(0, {PICTURE_BYTES}, 3072):
    print(ubinascii.b2a_base64(pixels[at : at + 3072]).decode(), end="")
"""


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    both, demo = "kflash at 1.5 Mbaud, then mpremote", (BUNDLE_FOLDER / "model.kmodel").read_bytes()
    port, scenes = real_board("board"), write_scenes(scratch / "banana", "banana", FRAMES)
    fresh = host_s("flash", BUNDLE_FOLDER, "--port", port)
    yield Row(f"`flash` of the demo, {len(demo):,} bytes, to a fresh board", fresh, "s", _peers_flash_s(demo), both)
    yield Row("The same again", host_s("flash", BUNDLE_FOLDER, "--port", port), "s")

    loop = f"for _ in range({FRAMES}):\n print(sorted(KPU.forward(task, sensor.snapshot())[:])[-5:])"
    ours = host_s("accept", "--scene", "banana", "--port", port, "--camera", scenes)
    yield Row(f"`accept` of {FRAMES} frames", ours, "s", _mpremote_s(port, _CAMERA + _LOAD, loop), "mpremote")
    ours = host_s("capture", "banana", "-n", PICTURES, "--interval", 0, "--port", port, "--camera", scenes)
    peer = _mpremote_s(port, _CAMERA, *[_PRINT_PICTURE] * PICTURES)
    yield Row(f"`capture` of {PICTURES} pictures", ours, "s", peer, "mpremote")
    yield Row(f"The board's part of `gate`, {PICTURES} photos", *_gate_s(port, reference), "mpremote")
    words = ["--bundle", BUNDLE_FOLDER, "-o", "learnt", "--port", port, "--camera", reference / "data/grocery/dev/kiwi"]
    ours = host_s("learn", "kiwi", "-n", PICTURES, "--interval", 0, *words)
    yield Row(f"`learn` of a food from {PICTURES} pictures, with its flash", ours, "s")

    voc = reference / "models/public/voc20"
    Path("labels.txt").write_text("\n".join(f"class {number}" for number in range(20)), "utf-8")
    Path("anchors.txt").write_text("1.08 1.19 3.42 4.41 6.63 11.38 9.42 5.11 16.62 10.52", "utf-8")
    host_s("bundle", voc / "yolo.kmodel", "--labels", "labels.txt", "--anchors", "anchors.txt", "-o", "voc")
    large, port = (voc / "yolo.kmodel").read_bytes(), real_board("other")
    fresh = host_s("flash", "voc", "--port", port)
    yield Row(f"`flash` of a detector, {len(large):,} bytes, to a fresh board", fresh, "s", _peers_flash_s(large), both)
    yield Row(
        f"`crosscheck` of {FRAMES} frames", host_s("crosscheck", "--port", port, "--camera", voc / "dog.bmp"), "s"
    )
    yield Row("`flash` of the demo over that detector", host_s("flash", BUNDLE_FOLDER, "--port", port), "s")


def host_s(*words: object) -> float:
    """The time on the clocks of all the ports that a command opens."""
    times_s, close = [], Serial.close

    def timed_close(port: Serial) -> None:
        times_s.append(port.now_s if port.is_open else 0)
        close(port)

    with patch.object(Serial, "close", timed_close):
        result = CliRunner().invoke(cli, [str(word) for word in words], catch_exceptions=False)
    if result.exit_code:
        raise RuntimeError(result.output)
    return sum(times_s)


def _peers_flash_s(kmodel: bytes) -> float:
    """They verify nothing, and do not wait for the board to run."""
    port = real_board(f"peers-{len(kmodel)}")
    write_kfpkg(Path("model.kfpkg"), [Entry(MODEL_ADDRESS, kmodel, "model.kmodel")])
    kflash_s = run_kflash(port, "model.kfpkg")
    with mpremote_on(port) as board:
        for name, source in board_scripts().items():
            board.fs_writefile(f"/flash/{name}", source)
        print(f"kflash took {kflash_s:.1f} s and mpremote {board.serial.now_s:.1f} s", file=sys.stderr)
        return float(kflash_s + board.serial.now_s)


def _mpremote_s(port: str, *scripts: str) -> float:
    with mpremote_on(port) as board:
        for script in scripts:
            board.exec(script)
        return float(board.serial.now_s)


def _gate_pictures(reference: Path) -> list[bytes]:
    photos = random.Random(0).sample(sorted((reference / "data/grocery/dev").glob("*/*.jpg")), PICTURES)
    pixels = (np.asarray(Image.open(photo).convert("RGB").resize((SIDE_PX, SIDE_PX))) for photo in photos)
    return [rgb565.pack(picture.transpose(2, 0, 1)) for picture in pixels]


def _gate_s(port: str, reference: Path) -> tuple[float, str, float]:
    pictures = _gate_pictures(reference)
    with attach(port) as board:
        open_model(board)
        for picture in pictures:
            forward(board, picture)
        ours_s = board.port.now_s()
    scripts = [f"{_CAMERA}{_LOAD}picture = sensor.snapshot()\npixels = memoryview(picture.to_bytes())"]
    for picture in pictures:
        for at in range(0, PICTURE_BYTES, 3072):
            piece = picture[at : at + 3072]
            scripts.append(f"pixels[{at}:{at + len(piece)}] = ubinascii.a2b_base64({base64.b64encode(piece)!r})")
        scripts.append("picture.pix_to_ai()\nprint(KPU.forward(task, picture)[:])")
    return ours_s, "s", _mpremote_s(port, *scripts)
