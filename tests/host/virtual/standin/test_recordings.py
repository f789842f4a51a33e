"""The stand-in gives the answers that Sipeed's images gave to probes.txt.

To record them again: K210_RECORD=1 pytest -m maixpy tests/host/virtual/standin/test_recordings.py
"""

import json
import os
import re
from pathlib import Path

import pytest

from support.kmodels import tiny_v4
from support.models import colour_classifier, colour_detector
from support.photos import photo
from support.virtual import BUILDS, Terminal, open_port, prepare, real_board

HERE = Path(__file__).parent
PROBES = [line for line in (HERE / "probes.txt").read_text("utf-8").splitlines() if line and line[0] != "#"]
FLASH = {0x400000: colour_classifier(64), 0x500000: colour_detector(), 0x600000: b"LDMK\5\0\0\0", 0x700000: tiny_v4()}
# Python's own messages differ between its implementations.
TYPE_ONLY = ("AttributeError", "TypeError", "SyntaxError", "NameError")


def answers(port_name):
    """What each probe printed, and then its error."""
    with open_port(port_name, photo("patch.png", "grey", (64, 64), [("green", (16, 32, 32, 48))])) as port:
        port.timeout = 20
        board, found = Terminal(port), {}
        for probe in PROBES:
            printed, traceback = board.attempt(probe.replace("\\n", "\n"))
            error = traceback.rpartition("\n")[2]
            if error.startswith(TYPE_ONLY) and "MAIXPY" not in error and "sensor" not in error:
                error = error.partition(":")[0]
            found[probe] = f"{printed}\n{error}".strip()
    return found


def recorded(build):
    return json.loads((HERE / f"recordings/{build}.json").read_text("utf-8"))


@pytest.mark.parametrize(
    ("build", "options"),
    [("standard", ""), ("minimum", "build=minimum"), ("standard", "micropython={}")],
    ids=["standard", "minimum", "micropython"],
)
def test_the_stand_in_answers_as_maixpy_did(build, options, request):
    if "micropython" in options:
        options = options.format(request.getfixturevalue("micropython"))
    assert answers(f"{prepare(Path('board'), FLASH)}?{options}") == recorded(build)


@pytest.mark.parametrize("build", BUILDS)
def test_the_builds_differ_only_in_memory_and_in_the_models_that_they_take(build):
    standard = recorded("standard")
    differing = [probe for probe, answer in recorded(build).items() if answer != standard[probe]]
    assert [probe for probe in differing if not re.search(r"heap_free|^kpu\.load|v4", probe)] == []


@pytest.mark.maixpy
@pytest.mark.parametrize("build", BUILDS)
def test_the_recordings_are_current(build):
    found = answers(real_board(Path("board"), build, FLASH, options="settle=0"))
    if os.environ.get("K210_RECORD"):
        text = json.dumps(found, indent=1, ensure_ascii=False) + "\n"
        (HERE / f"recordings/{build}.json").write_text(text, "utf-8", newline="\n")
    assert found == recorded(build)
