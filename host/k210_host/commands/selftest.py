"""host selftest"""

import io
import json
import logging
import platform
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import click

from k210_host.base.errors import BoardError
from k210_host.base.files import refuse_folder, refuse_overwrite, replacing
from k210_host.bundle.store import Bundle, load_bundle
from k210_host.commands.options import PATH, camera_option, force_option, port_option
from k210_host.commands.output import finish, json_option, note
from k210_host.commands.progress import ask_to_replace, flash_port, progress_bars
from k210_host.demo import BUNDLE_FOLDER
from k210_host.link.discovery import choose_port
from k210_host.operations.flash import plan_flash
from k210_host.operations.selftest import Bench, Seen
from k210_host.operations.selftest_model import write_probe

REPORT_FORMAT = 1


@contextmanager
def _wire_log() -> Iterator[io.StringIO]:
    text, logger = io.StringIO(), logging.getLogger("k210_host.link")
    handler = logging.StreamHandler(text)
    handler.setFormatter(logging.Formatter("%(relativeCreated)d %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield text
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def _attempt(name: str, scenario: Callable[[], Seen]) -> dict[str, Any]:
    started_s = time.monotonic()
    try:
        passed, seen = scenario()
    except BoardError as error:
        passed, seen = False, str(error)
    note(f"{'ok' if passed else 'FAILED':<8}{name:<22}{seen}")
    return {"name": name, "passed": passed, "seen": seen, "seconds": round(time.monotonic() - started_s, 2)}


def _run_scenarios(bench: Bench, probe: Bundle, demo: Bundle) -> Iterator[dict[str, Any]]:
    yield _attempt("doctor", bench.doctor)
    stages: list[dict[str, Callable[[], Seen]]] = [
        {
            "flash the probe": lambda: bench.flash(probe),
            "rounding": lambda: bench.arithmetic(probe),
            "run_yolo2": bench.boxes,
        },
        {
            "flash the demo": lambda: bench.flash(demo),
            "flash it again": lambda: bench.flash(demo, at_most_blocks=0),
            "demo arithmetic": lambda: bench.arithmetic(demo),
            "frames": bench.stream,
        },
    ]
    for stage in stages:
        for name, scenario in stage.items():
            yield (check := _attempt(name, scenario))
            if name.startswith("flash the") and not check["passed"]:
                return


def _write_report(path: Path, report: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("report.json", json.dumps(report, indent=1, default=str))
        for name, data in files.items():
            archive.writestr(name, data)


@click.command("selftest")
@port_option
@camera_option
@click.option("--output", "-o", type=PATH, help="The report. Default: k210-selftest-DATE.zip.")
@force_option
@json_option(passed=False)
def command(port: str | None, camera: str | None, output: Path | None, force: bool) -> None:
    """Check on a real board all that was built against a virtual one, and write a report to send us.

    Point the camera at anything lit. The board ends up with the demo model; it asks before replacing another.
    """
    chosen = choose_port(port)
    flashes: list[Mapping[str, Any]] = []
    report_path = output or Path(f"k210-selftest-{datetime.now():%Y%m%d-%H%M%S}.zip")
    refuse_folder(report_path, "the report")
    refuse_overwrite(report_path, force)

    def flash(bundle: Bundle) -> Mapping[str, Any]:
        with progress_bars() as bars:
            ask = None if force or flashes else lambda: ask_to_replace(chosen, bars)
            flashes.append(flash_port(chosen, plan_flash(bundle), bars, may_replace=ask).result)
        return flashes[-1]

    bench = Bench(chosen, camera, flash)
    with tempfile.TemporaryDirectory() as scratch, _wire_log() as wire:
        checks = list(_run_scenarios(bench, write_probe(Path(scratch, "probe")), load_bundle(BUNDLE_FOLDER)))
    failed = [check["name"] for check in checks if not check["passed"]]
    report = {
        "format": REPORT_FORMAT,
        "passed": not failed,
        "source": flashes[0]["source"] if flashes else "unknown",
        "host": f"k210-host {metadata.version('k210-host')}, Python {platform.python_version()}, {platform.platform()}",
        "checks": checks,
        "flashes": flashes,
    }
    _write_report(report_path, report, {**bench.files, "wire.log": wire.getvalue().encode()})
    lines = [f"FAILED: {', '.join(failed)}" if failed else f"All {len(checks)} checks passed"]
    lines[0] += f" (source {report['source']}). The report is {report_path}."
    lines += [
        f"What the board held is in {one['backup']}; `host restore` puts it back." for one in flashes if one["backup"]
    ]
    finish({**report, "report": report_path}, "\n".join(lines), BoardError.exit_status if failed else 0)
