"""Slips at the command line end in a message, and in one JSON object where that was asked for."""

import os
import sys
from pathlib import Path

import pytest

from k210_host.bundle.store import load_bundle
from support.bundles import make_bundle
from support.logs import Log
from support.models import colour_classifier


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("replay gone.log --scene banana", "gone.log"),
        ("replay run.log --scene banana --frames 0", "--frames"),
        ("replay run.log --scene banana --ledger .", "is a folder"),
        ("accept --scene banana --port sim:a --port sim:b --log .", "is a folder"),
    ],
)
def test_bad_usage_gives_the_fixed_keys_too(host, words, cause):
    Log().see("banana", 30).save("run.log")
    result = host(*words.split(), "--json", status=2).json
    assert cause in result["error"]
    assert (result["passed"], result["hits"]) == (False, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes any bytes as a name")
def test_names_from_a_zip_file_made_on_chinese_windows(host):
    name = os.fsdecode("香蕉".encode("gbk"))
    Path(f"{name}.kmodel").write_bytes(colour_classifier())
    Path("labels.txt").write_text("a,b,c")
    host("bundle", f"{name}.kmodel", "--labels", "labels.txt", "-o", "fruit")
    Log().see("banana", 30).save(f"logs/{name}.log")
    assert "rename it" in host("regress", "logs", "--update", status=2).stderr


def test_a_bundle_loads_whatever_its_labels_hold():
    labels = ("a\u2028b", 'c"\\', "#d")
    assert load_bundle(make_bundle(Path("fruit"), labels=labels)).manifest.names == list(labels)


@pytest.mark.parametrize(
    ("before", "after"),
    [('"place": 4194304', '"place": -1'), ('.014996"', 'Z"'), ('"items"', '"x": ' + "[" * 5000)],
    ids=["address", "time zone", "nesting"],
)
def test_a_damaged_backup_is_refused_by_name(host, before, after):
    text = (Path(__file__).parents[2] / "formats/backup-v1/backup.json").read_text()
    Path("backup.json").write_text(text.replace(before, after))
    assert "Error: backup.json is damaged" in host("restore", "backup.json", "--port", "sim", status=2).stderr
