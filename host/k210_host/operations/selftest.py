"""Checks on a real board all that was built against a virtual one, and writes a report of it."""

import io
import platform
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from k210_firmware.k210_rule import ACCEPTED, REJECTIONS
from k210_host.base.errors import BoardError, InputError
from k210_host.base.files import refuse_folder, refuse_overwrite, replacing
from k210_host.bundle.store import Bundle, load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.scenes import write_scenes
from k210_host.inference.items import ItemFinder, with_finder
from k210_host.inference.loading import integer_network
from k210_host.judging.crosscheck import Crosscheck
from k210_host.kmodel.simulator import Simulator
from k210_host.link.discovery import choose_port
from k210_host.link.session import attach
from k210_host.link.trace import trace_to
from k210_host.link.transfer import forward, open_model
from k210_host.operations.doctor import doctor
from k210_host.operations.flash import Flashed, install, would_displace
from k210_host.operations.flashing.plan import plan_flash
from k210_host.operations.run import board_run
from k210_host.operations.selftest_model import write_probe
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import Fault, Frame, Record
from k210_host.vision import rgb565
from k210_host.vision.images import find_images, open_rgb
from k210_host.vision.preprocess import Pixels, preprocess

Seen = tuple[bool, str]
"""Whether a scenario passed, and what was seen."""

REPORT_FORMAT = 1

_PICTURES = 3
_TRACE_LINE_CHARACTERS = 240
_STREAM_FRAMES = 100
_CROSSCHECK_FRAMES = 5
# A board may fuse a float multiply and add.
_FLOAT_TOLERANCE = 1e-4


class Check(msgspec.Struct):
    name: str
    passed: bool
    seen: str
    seconds: float


class SelfTested(msgspec.Struct, kw_only=True):
    """The fields are those of --json, and of report.json in the report."""

    format: int = REPORT_FORMAT
    passed: bool
    source: str
    host: str
    checks: list[Check]
    flashes: list[dict[str, Any]]
    report: Path


def _refuse() -> None:
    raise InputError("the board holds a different model or other data, which was left alone")


def selftest(
    port: str | None = None,
    *,
    camera: str | None = None,
    report: Path | None = None,
    force: bool = False,
    may_displace: Callable[[], None] = _refuse,
    on_check: Callable[[Check], None] = lambda check: None,
) -> SelfTested:
    """The board ends up with the demo. Unless `force`, `may_displace` is called first if that replaces something."""
    report = report or Path(f"k210-selftest-{datetime.now():%Y%m%d-%H%M%S}.zip")
    refuse_folder(report, "the report")
    refuse_overwrite(report, force)
    board, wire, checks = _Scenarios(choose_port(port), camera), io.StringIO(), []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, trace_to(wire):
        probe, demo = write_probe(Path(scratch, "probe")), load_bundle(BUNDLE_FOLDER)
        if not force:
            board.ask_first([probe, demo], may_displace)
        for check in _checks(board, probe, demo):
            checks.append(check)
            on_check(check)
    result = SelfTested(
        passed=all(check.passed for check in checks),
        source=board.flashes[0].source if board.flashes else "unknown",
        host=f"k210-host {metadata.version('k210-host')}, Python {platform.python_version()}, {platform.platform()}",
        checks=checks,
        flashes=[one.as_json() for one in board.flashes],
        report=report,
    )
    with replacing(report) as scratch_path, zipfile.ZipFile(scratch_path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("report.json", msgspec.json.format(msgspec.json.encode(result, enc_hook=str)))
        for name, data in {**board.files, "wire.log": _shortened(wire.getvalue()).encode()}.items():
            archive.writestr(name, data)
    return result


def _shortened(trace: str) -> str:
    """Models and pictures would make up nearly all of it."""
    return "".join(line[:_TRACE_LINE_CHARACTERS] + "\n" for line in trace.splitlines())


def _test_pictures(bundle: Bundle) -> list[Pixels]:
    """Noise, unless a finder would see nothing in it and leave the namer untried."""
    width, height = bundle.manifest.input.width, bundle.manifest.input.height
    if not bundle.manifest.finder:
        return list(np.random.default_rng(0).integers(0, 256, (_PICTURES, 3, height, width), np.uint8))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        scenes = write_scenes(Path(scratch), "banana", _PICTURES)
        return [preprocess(open_rgb(path), width, height) for path in find_images(scenes)]


def _checks(board: "_Scenarios", probe: Bundle, demo: Bundle) -> Iterator[Check]:
    scenarios: dict[str, Callable[[], Seen]] = {
        "doctor": board.doctor,
        "flash the probe": lambda: board.flash(probe, by_stub=True),
        "rounding": lambda: board.arithmetic(probe),
        "run_yolo2": board.boxes,
        "flash the demo": lambda: board.flash(demo),
        "flash it again": lambda: board.flash(demo, is_there=True),
        "demo arithmetic": lambda: board.arithmetic(demo),
        "frames": board.stream,
    }
    for name, scenario in scenarios.items():
        started_s = time.monotonic()
        try:
            passed, seen = scenario()
        except BoardError as error:
            passed, seen = False, str(error)
        yield Check(name, passed, seen, round(time.monotonic() - started_s, 2))
        if name.startswith("flash the") and not passed and "fell back" not in seen:
            return


class _Scenarios:
    def __init__(self, port: str, camera: str | None) -> None:
        self.files: dict[str, bytes] = {}
        self.flashes: list[Flashed] = []
        self._port = port
        self._camera = camera
        self._may_displace: Callable[[], None] = lambda: None

    def ask_first(self, bundles: list[Bundle], may_displace: Callable[[], None]) -> None:
        """Once, for all the flashes. Where the board cannot be reached now, the first flash asks."""
        self._may_displace = cache(may_displace)
        with suppress(BoardError):
            with attach(self._port) as board:
                displaces = would_displace(board, [plan_flash(bundle).model for bundle in bundles])
            if displaces:
                self._may_displace()
            self._may_displace = lambda: None

    def doctor(self) -> Seen:
        findings = doctor(self._port, camera=self._camera).findings
        lines = (f"{finding.level} {finding.topic}: {finding.text}\n" for finding in findings)
        self.files["doctor.txt"] = "".join(lines).encode()
        # What an earlier flash left is about to be replaced.
        problems = [one.text for one in findings if one.level == "problem" and one.topic in ("board", "camera")]
        return not problems, "; ".join(problems) or "the board and its camera answer"

    def flash(self, bundle: Bundle, by_stub: bool = False, is_there: bool = False) -> Seen:
        plan = replace(plan_flash(bundle), by_stub=by_stub)
        self.flashes.append(done := install(plan, self._port, {}, may_displace=self._may_displace))
        seen = f"{done.blocks_written} blocks written" + (f" at {done.baud:,} baud" if done.baud else "")
        trouble = done.error or (done.fallback and f"it fell back to the flash stub: {done.fallback}")
        return not trouble and not (is_there and (done.blocks_written or done.files_written)), trouble or seen

    def arithmetic(self, bundle: Bundle) -> Seen:
        """Which of the simulator's roundings, if any, the board equals."""
        pictures = [rgb565.reduce(picture) for picture in _test_pictures(bundle)]
        with attach(self._port) as board:
            open_model(board)
            outputs = b"".join(forward(board, rgb565.pack(picture)) for picture in pictures)
        self.files[f"outputs-{bundle.folder.name}.f32"] = outputs
        errors, manifest = {}, bundle.manifest
        for rounding in ("R", "R01"):
            namer, settings = integer_network(Simulator(bundle.kmodel_path, rounding), manifest), manifest.finder
            path = bundle.finder_path
            finder = ItemFinder(Simulator(path, rounding), settings) if settings and path else None
            expected = np.concatenate([with_finder(namer, bundle, finder).run(one).ravel() for one in pictures])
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
        is_whole = len(frames) == _STREAM_FRAMES and not any(isinstance(record, Fault) for record in records)
        return is_whole, "; ".join(seen)

    def _run(self, log_name: str, frames: int, preview: bool = False, tensors: bool = False) -> list[Record]:
        with board_run(self._port, self._camera, frames, preview, tensors) as chunks:
            self.files[log_name] = b"".join(chunks)
        return list(parse([self.files[log_name]]))
