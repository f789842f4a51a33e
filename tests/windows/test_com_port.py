"""Windows' Python, pyserial's Win32 code and a COM port whose DTR and RTS reset the board."""

import csv
from pathlib import Path

import pytest

from k210_host.demo.scenes import write_scenes

pytestmark = pytest.mark.wine

COM9 = "--port", "COM9"


def test_the_demo_passes_in_a_chinese_folder_and_code_page(windows, monkeypatch):
    Path("我的 食物").mkdir()
    monkeypatch.chdir("我的 食物")
    assert windows.host("demo", "--json", K210_HOME=str(Path("主目录").absolute()), WIN_LOCALE="zh_CN.UTF-8")["passed"]


@pytest.mark.parametrize("wiring", ["dan", "kd233"])
def test_flash_accept_and_watch(windows, wiring):
    # One still scene, so that the count is the same however long the board runs alone between the commands.
    board, banana = f"sim:board?board={wiring}&sensor=ov5642", write_scenes(Path("banana"), "banana", 1)
    flashed = windows.host("flash", *COM9, "--json", board=board)
    assert flashed["verified"]
    assert flashed["blocks_written"] > 0
    if wiring == "dan":
        words = "accept", *COM9, "--scene", "banana", "--junit", "NUL", "--json"
        assert windows.host(*words, board=board, camera=banana)["passed"]
        for _power_up in range(2):
            windows.host("watch", *COM9, "--frames", 60, "--ledger", "库存.csv", board=board, camera=banana)
        rows = list(csv.DictReader(Path("库存.csv").read_text("utf-8-sig").splitlines()))
        assert [row["label"] for row in rows] == ["banana"]
