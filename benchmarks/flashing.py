"""Flashing on the virtual board's modelled clock, beside kflash on the same board."""

import contextlib
import io
import json
import random
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import kflash
import serial

from benchmarks.harness import Row, run_host
from k210_host.virtual.address import url_for

MODEL_BYTES = 1_070_440


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    source = reference / "models/grocery_mobilenet"
    kmodel = (source / "nncase.v3.kmodel").read_bytes()
    kmodel += random.Random(0).randbytes(MODEL_BYTES - len(kmodel))
    default_s, fast_s = (_kflash_s(kmodel, baud, scratch) for baud in (115_200, 1_500_000))

    def flash_s(model: bytes, threshold: float) -> float:
        Path("model.kmodel").write_bytes(model)
        options = "--labels", source / "labels.txt", "--threshold", threshold, "--force"
        run_host("bundle", "model.kmodel", *options, "-o", "bundle")
        return json.loads(run_host("flash", "bundle", "--port", "sim", "--json"))["modelled_s"]

    fast = "kflash at 1.5 Mbaud"
    yield Row(f"{MODEL_BYTES:,} bytes to a fresh board", flash_s(kmodel, 0.5), "s", default_s, "kflash, defaults")
    yield Row("The same again", flash_s(kmodel, 0.5), "s", fast_s, fast)
    yield Row("A changed threshold", flash_s(kmodel, 0.6), "s", fast_s, fast)
    yield Row("The last 70 KB changed", flash_s(kmodel[:-70_000] + bytes(70_000), 0.6), "s", fast_s, fast)


def _kflash_s(kmodel: bytes, baud: int, scratch: Path) -> float:
    with zipfile.ZipFile("model.kfpkg", "w") as package:
        entry = {"address": 0x400000, "bin": "model.kmodel", "sha256Prefix": False}
        package.writestr("flash-list.json", json.dumps({"version": "0.1.0", "files": [entry]}, indent=1))
        package.writestr("model.kmodel", kmodel)
    board = serial.serial_for_url(url_for(f"sim:{scratch / 'kflash'}", None), do_not_open=True)

    def open_board(*_: Any, **settings: Any) -> Any:
        board.apply_settings({key: value for key, value in settings.items() if key != "port"})
        board.open()
        return board

    with (
        patch("serial.Serial", open_board),
        patch("time.sleep", board.clock.sleep),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        kflash.KFlash().process(terminal=False, dev="virtual", baudrate=baud, board="dan", file="model.kfpkg")
    board.close()
    return float(board.clock.monotonic())
