import json
import os
import subprocess
import sys
from pathlib import Path

from support.bundles import make_bundle

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "onnxruntime", "yaml", "defusedxml", "faster_coco_eval"]))
from k210_host.commands.main import main
main()
"""


def base_install(*words, **environment):
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *words]
    return subprocess.run(command, capture_output=True, encoding="ascii", env=os.environ | environment, check=False)


def test_the_demo_passes_with_no_extras_in_a_chinese_folder_on_an_ascii_console(tmp_path, monkeypatch):
    (folder := tmp_path / "我的 项目").mkdir()
    monkeypatch.chdir(folder)
    done = base_install("demo", "--json", TMPDIR=str(folder), TEMP=str(folder), PYTHONIOENCODING="ascii")
    result = json.loads(done.stdout)
    assert (done.returncode, result["passed"], result["source"]) == (0, True, "virtual")
    assert [scene["scene"] for scene in result["scenes"]] == ["banana", "empty"]


def test_piped_the_demo_tells_a_short_story(host):
    lines = host("demo").stdout.splitlines()
    assert len(lines) <= 12
    assert [line.split()[:2] for line in lines if "PASS" in line] == [["PASS", "banana"], ["PASS", "empty"]]
    assert any("VIRTUAL" in line for line in lines)


def test_a_command_that_needs_an_extra_says_which():
    Path("photos").mkdir()
    done = base_install("train", "photos", "-o", "run")
    assert (done.returncode, 'pip install ".[train]"' in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_flash_without_a_bundle_uses_the_demo_but_not_over_another_model(host):
    assert "demo model" in host("flash", "--port", "sim:board").stderr
    assert host("flash", "--port", "sim:board", "--json").json["blocks_written"] == 0
    host("flash", make_bundle(Path("mine")), "--port", "sim:board")
    assert "left alone" in host("flash", "--port", "sim:board", status=2).stderr
    assert host("flash", "--port", "sim:board", "--force", "--json").json["blocks_written"] > 0
