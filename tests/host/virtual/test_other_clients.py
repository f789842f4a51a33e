"""Clients that we did not write."""

import json
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.peers import run_kflash
from support.virtual import MODEL_ADDRESS, Terminal, drain, open_port


@pytest.mark.parametrize(("wiring", "board"), [("dan", None), ("kd233", "goE"), ("goD", "goD")])
def test_kflash_writes_a_kfpkg(wiring, board):
    data = random.Random(1).randbytes(100_000)
    files = [
        {"address": 0, "bin": "maixpy.bin", "sha256Prefix": True},
        {"address": MODEL_ADDRESS, "bin": "data.bin", "sha256Prefix": False},
    ]
    with zipfile.ZipFile("all.kfpkg", "w") as package:
        package.writestr("flash-list.json", json.dumps({"version": "0.1.0", "files": files}, indent=1))
        package.writestr("maixpy.bin", b"a program")
        package.writestr("data.bin", data)
    name = f"sim?board={wiring}&fault=no-maixpy"
    run_kflash(name, "all.kfpkg", board=board)
    with open_port(name) as port:
        code = f"from Maix import utils; print(sum(utils.flash_read({MODEL_ADDRESS}, {len(data)})))"
        assert Terminal(port).run(code) == str(sum(data))
        assert port.board.parts.flash.read(MODEL_ADDRESS, len(data)) == data


def test_a_kmodel_given_to_kflash_replaces_maixpy():
    Path("model.kmodel").write_bytes(b"\3\0\0\0" + bytes(1000))
    run_kflash("sim", "model.kmodel")
    with open_port("sim") as port:
        assert drain(port) == b""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pty")
def test_mpremote_runs_code_and_copies_a_file_through_host_sim(host):
    Path("tools.py").write_text("answer = 6 * 7\n")
    serve = [sys.executable, "-m", "k210_host", "sim", "--port", "sim:board"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            connect = [sys.executable, "-m", "mpremote", "connect", server.stdout.readline().strip()]
            code = "import os, tools; print(tools.answer, os.uname().machine)"
            steps = ["cp", "tools.py", ":", "+", "ls", "+", "exec", code]
            printed = subprocess.run([*connect, *steps], capture_output=True, text=True, timeout=120, check=True).stdout
            assert "the port is busy" in host("sim", "--port", "sim:board", status=3).stderr
        finally:
            server.terminate()
    assert "15 tools.py" in printed
    assert "42 Sipeed_M1 (virtual)" in printed


@pytest.mark.posix
def test_host_sim_serves_no_real_port(host):
    assert "COM9 is not one" in host("sim", "--port", "COM9", status=2).stderr
