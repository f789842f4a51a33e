"""The same scenarios on the virtual board and, with `-m hardware`, on the board at K210_PORT."""

import json
import os
import zipfile

import pytest

from k210_host.operations.selftest_model import write_probe
from k210_host.telemetry.records import Frame, StockIn
from support.bundles import make_bundle, picture
from support.firmware import alone, only

HARDWARE_PORT = os.environ.get("K210_PORT", "")
CHECKS = 8


@pytest.mark.parametrize(
    ("port", "source"),
    [("sim:board?rounding=R01", "virtual"), pytest.param(HARDWARE_PORT, "hardware", marks=pytest.mark.hardware)],
)
def test_every_scenario_passes_on_a_board_that_holds_the_demo(host, port, source):
    host("flash", "--port", port, "--force")
    result = host("selftest", "--port", port, "-o", "report.zip", "--json", status=None).json
    assert [check["seen"] for check in result.get("checks", ()) if not check["passed"]] == []
    assert (result["passed"], result["source"], len(result["checks"])) == (True, source, CHECKS)
    with zipfile.ZipFile("report.zip") as report:
        seen = {check["name"]: check["seen"] for check in json.loads(report.read("report.json"))["checks"]}
        assert {"wire.log", "frames.log", "crosscheck.log", "doctor.txt"} <= set(report.namelist())
    assert seen["rounding"].endswith(("rounding R01", "rounding R") if source == "hardware" else "rounding R01")


def test_the_probe_counts_no_stock_while_the_board_runs_alone_between_two_checks(host, tmp_path):
    host("flash", write_probe(tmp_path / "probe").folder, "--port", "sim:board")
    for scene in ("apple", "lime", "plum", "empty"):
        printed = alone("sim:board", 1, picture(tmp_path / f"{scene}.png", scene))
        assert only(Frame, printed)[-1].boxes and not only(StockIn, printed)


def test_a_board_that_computes_otherwise_fails(host):
    result = host("selftest", "--port", "sim:board?fault=bgr,wrong-anchors", "--json", status=3).json
    assert {check["name"] for check in result["checks"] if not check["passed"]} >= {"rounding", "run_yolo2"}


def test_a_dead_port_still_gives_a_report(host):
    result = host("selftest", "--port", "sim:board?fault=silence", "--json", status=3).json
    assert (result["source"], zipfile.is_zipfile(result["report"])) == ("unknown", True)


def test_it_leaves_somebodys_model_alone_unless_told(host, tmp_path):
    host("flash", make_bundle(tmp_path / "mine"), "--port", "sim:board")
    assert "left alone" in host("selftest", "--port", "sim:board", status=2).stderr
