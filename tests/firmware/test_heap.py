import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

import k210_firmware
from k210_host.bundle.settings import board_settings, digest_of
from k210_host.bundle.store import load_bundle
from support.bundles import ANCHORS, make_bundle


@pytest.mark.parametrize("anchors", [None, ANCHORS], ids=["classifier", "detector"])
def test_the_heap_stays_flat_over_10000_frames(micropython, anchors):
    settings = board_settings(load_bundle(make_bundle(Path("b"), anchors=anchors)))
    Path("settings.json").write_bytes(replace(settings, model_digest=digest_of(bytes(settings.model_bytes))).to_json())
    script, firmware = Path(__file__).with_name("long_run.py"), Path(k210_firmware.__file__).parent
    command = [micropython, "-X", "heapsize=512k", script, firmware, "settings.json", "10000"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    in_use = [int(line.split()[1]) for line in lines if line.startswith("HEAP")]
    assert len(in_use) == 10, lines[-3:]
    assert max(in_use) - min(in_use) < 1024
    assert sum(line.startswith("@E") for line in lines) == 200
