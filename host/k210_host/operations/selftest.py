"""The scenarios of `host selftest`. Each gives (passed, what was seen), and may keep files for the report."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from k210_firmware.k210_rule import ACCEPTED, REJECTIONS
from k210_host.bundle.store import Bundle
from k210_host.judging.crosscheck import Crosscheck
from k210_host.kmodel.simulator import Simulator
from k210_host.link.session import attach
from k210_host.link.transfer import forward, open_model
from k210_host.operations.doctor import examine
from k210_host.operations.run import board_run
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import Fault, Frame, Record
from k210_host.vision import rgb565

Seen = tuple[bool, str]

_PICTURES = 3
_STREAM_FRAMES = 100
_CROSSCHECK_FRAMES = 5
# A board may fuse a float multiply and add.
_FLOAT_TOLERANCE = 1e-4


class Bench:
    def __init__(self, port: str, camera: str | None, flash: Callable[[Bundle], Mapping[str, Any]]) -> None:
        self.files: dict[str, bytes] = {}
        self._port = port
        self._camera = camera
        self._flash = flash

    def doctor(self) -> Seen:
        findings = list(examine(self._port, self._camera, None))
        lines = (f"{finding.level} {finding.topic}: {finding.text}\n" for finding in findings)
        self.files["doctor.txt"] = "".join(lines).encode()
        # What an earlier flash left is about to be replaced.
        problems = [one.text for one in findings if one.level == "problem" and one.topic in ("board", "camera")]
        return not problems, "; ".join(problems) or "the board and its camera answer"

    def flash(self, bundle: Bundle, at_most_blocks: int | None = None) -> Seen:
        result = self._flash(bundle)
        written = result["blocks_written"]
        seen = f"{written} blocks written" + (f" at {result['baud']:,} baud" if written else "")
        return "error" not in result and (at_most_blocks is None or written <= at_most_blocks), result.get(
            "error", seen
        )

    def arithmetic(self, bundle: Bundle) -> Seen:
        """Which of the simulator's roundings, if any, the board equals."""
        contract = bundle.manifest.input
        noise = np.random.default_rng(0).integers(0, 256, (_PICTURES, 3, contract.height, contract.width), np.uint8)
        pictures = [rgb565.reduce(picture) for picture in noise]
        with attach(self._port) as board:
            open_model(board)
            outputs = b"".join(forward(board, rgb565.pack(picture)) for picture in pictures)
        self.files[f"outputs-{bundle.folder.name}.f32"] = outputs
        errors = {}
        for rounding in ("R", "R01"):
            simulator = Simulator(bundle.kmodel_path, rounding)
            expected = np.concatenate([simulator.run(picture)[0] for picture in pictures])
            got = np.frombuffer(outputs, "<f4")
            errors[rounding] = float(np.abs(got - expected).max()) if got.shape == expected.shape else np.inf
        if matching := [rounding for rounding, error in errors.items() if error <= _FLOAT_TOLERANCE]:
            return True, f"equal to the simulator with rounding {' and '.join(matching)}"
        return False, "differs from the simulator by " + ", ".join(f"{errors[name]:.3g} ({name})" for name in errors)

    def boxes(self) -> Seen:
        check = Crosscheck(_CROSSCHECK_FRAMES)
        check.feed(self._run("crosscheck.log", _CROSSCHECK_FRAMES, tensors=True))
        result = check.result()
        return result.passed, result.explanation

    def stream(self) -> Seen:
        records = self._run("frames.log", _STREAM_FRAMES, preview=True)
        frames = [one for one in records if isinstance(one, Frame) and one.decision in (ACCEPTED, *REJECTIONS)]
        seen = [f"{len(frames)} of {_STREAM_FRAMES} frames were lit, finite and intact"]
        seen += [f"forward takes {frame.elapsed_ms} ms" for frame in frames[-1:]]
        seen += [record.text for record in records if isinstance(record, Fault)]
        return len(frames) == _STREAM_FRAMES, "; ".join(seen)

    def _run(self, log_name: str, frames: int, preview: bool = False, tensors: bool = False) -> list[Record]:
        with board_run(self._port, self._camera, frames, preview, tensors) as chunks:
            self.files[log_name] = b"".join(chunks)
        return list(parse([self.files[log_name]]))
