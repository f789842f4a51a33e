"""Jobs on a board, on the emulated chip's clock with the standard build, beside kflash and mpremote on the same chip.

Each time runs from power-up, which opening the port is, to the end of the job. It leaves out the PC's own work.
kflash runs at our baud rate, reads nothing back and does not wait for the board. mpremote's scripts give the exposure
the two seconds that it needs here, and are bound to 115200 baud.
"""

import base64
import json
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
from k210_host.bundle.store import load_bundle
from k210_host.commands.main import cli
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.scenes import write_scenes
from k210_host.link.session import attach
from k210_host.link.transfer import forward, open_model
from k210_host.operations.flash import update
from k210_host.virtual.protocol_sim import Serial
from k210_host.vision import rgb565

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.bundles import make_bundle, padded
from support.models import colour_classifier
from support.peers import mpremote_on, run_kflash
from support.virtual import MODEL_ADDRESS, real_board

FRAMES, PICTURES = 30, 10
MODEL_BYTES, KFLASH_BAUD = 1_070_440, 2_000_000
SIDE_PX = 224
PICTURE_BYTES = 2 * SIDE_PX * SIDE_PX

_CAMERA = f"""
import sensor, KPU, ubinascii
sensor.reset(dual_buff=True)
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
sensor.set_windowing(({SIDE_PX}, {SIDE_PX}))
sensor.run(1)
sensor.skip_frames(time=2000)
"""
_LOAD = f"task = KPU.load({MODEL_ADDRESS})\n"
_PRINT_PICTURE = f"""
pixels = memoryview(sensor.snapshot().to_bytes())
for at in range(0, {PICTURE_BYTES}, 3072):
    print(ubinascii.b2a_base64(pixels[at : at + 3072]).decode(), end="")
"""


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    yield from _flashes()
    port, scenes = real_board("board"), write_scenes(scratch / "banana", "banana", FRAMES)
    yield Row("`flash` of the demo to a fresh board", host_s("flash", BUNDLE_FOLDER, "--port", port), "s")
    yield Row("The same again", host_s("flash", BUNDLE_FOLDER, "--port", port), "s")
    words = ["--bundle", BUNDLE_FOLDER, "-o", "learnt", "--port", port, "--camera", reference / "data/grocery/dev/kiwi"]
    ours = host_s("learn", "kiwi", "-n", PICTURES, "--interval", 0, *words)
    yield Row(f"`learn` of a food from {PICTURES} pictures, with its flash", ours, "s")

    grocery = reference / "models/grocery_mobilenet"
    host_s("bundle", grocery / "nncase.v3.kmodel", "--labels", grocery / "labels.txt", "-o", "grocery")
    host_s("flash", "grocery", "--port", port)
    loop = f"for _ in range({FRAMES}):\n print(sorted(KPU.forward(task, sensor.snapshot())[:])[-5:])"
    ours = host_s("accept", "--scene", "banana", "--port", port, "--camera", _accepted_banana(reference))
    yield Row(f"`accept` of {FRAMES} frames", ours, "s", _mpremote_s(port, _CAMERA + _LOAD, loop), "mpremote")
    ours = host_s("capture", "banana", "-n", PICTURES, "--interval", 0, "--port", port, "--camera", scenes)
    peer = _mpremote_s(port, _CAMERA, *[_PRINT_PICTURE] * PICTURES)
    yield Row(f"`capture` of {PICTURES} pictures", ours, "s", peer, "mpremote")
    yield Row(f"The board's part of `gate`, {PICTURES} photos", *_gate_s(port, reference), "mpremote")


def _flashes() -> Iterator[Row]:
    first, second = (make_bundle(Path(f"{seed}"), padded(colour_classifier(), MODEL_BYTES, seed)) for seed in (1, 2))
    port, case = real_board("ours"), f"A model of {MODEL_BYTES:,} bytes and all the scripts, to a fresh board"
    host_s("flash", first, "--export", "whole.kfpkg")
    peer_s = run_kflash(real_board("whole"), "whole.kfpkg", KFLASH_BAUD)
    yield Row(case, host_s("flash", first, "--port", port), "s", peer_s, "kflash, our kfpkg")

    write_kfpkg(Path("model.kfpkg"), [Entry(MODEL_ADDRESS, (second / "model.kmodel").read_bytes(), "model.kmodel")])
    peer_s = run_kflash(real_board("model"), "model.kfpkg", KFLASH_BAUD)
    ours_s = host_s("flash", second, "--port", port)
    yield Row("Another model alone, up to its first steady frame", ours_s, "s", peer_s, "kflash")
    with attach(port) as board:
        update(board, load_bundle(first))
        yield Row("The same, until it is written and read back", board.port.now_s(), "s", peer_s, "kflash")


def _accepted_banana(reference: Path) -> Path:
    photos = sorted((reference / "data/grocery/dev/banana").glob("*.jpg"))
    answers = json.loads(CliRunner().invoke(cli, ["infer", "grocery", *map(str, photos), "--json"]).stdout)["images"]
    return next(photo for photo, answer in zip(photos, answers, strict=True) if answer["accepted"] == "banana")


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
