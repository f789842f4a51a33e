"""Sipeed's own MaixPy on the emulated chip."""

import hashlib
import json
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from k210_host.base.errors import InputError
from k210_host.base.flash_map import wrap_firmware
from support.bundles import make_bundle, picture
from support.virtual import BUILDS, Terminal, drain, maixpy_image, open_port, prepare, real_board

pytestmark = pytest.mark.maixpy

ROOT = Path(__file__).parents[4]


@contextmanager
def terminal(name, camera=None):
    with open_port(name, camera) as port:
        port.timeout = 60
        yield Terminal(port)


@pytest.fixture(scope="module")
def flashed(host, tmp_path_factory):
    """A board that was given the standard build and the colour classifier by `host flash`. Copy it before use."""
    root = tmp_path_factory.mktemp("flashed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        result = host("flash", make_bundle(root / "bundle"), "--firmware", maixpy_image(), "-p", "sim:dock", "--json")
    assert result.json["source"] == "virtual"
    return root / "dock"


@pytest.fixture
def dock(flashed):
    return f"sim:{shutil.copytree(flashed, 'dock')}"


@contextmanager
def served(name, *words):
    command = [sys.executable, "-m", "k210_host", "sim", "--port", name, *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


@pytest.mark.parametrize("build", BUILDS)
def test_each_build_boots_and_bears_the_virtual_marks(build):
    with open_port(real_board("board", build)) as port:
        assert b"Flash:0x56:" in port.read_until(b"gc heap")
        assert Terminal(port).run("import machine; print(machine.unique_id()[:7])") == "b'VIRTUAL'"


def test_the_manuals_plain_yolo_loop_draws_its_boxes_on_the_lcd(host, shared):
    page, voc = (ROOT / "docs/virtual-board.md").read_text("utf-8"), shared / "models/public/voc20"
    Path("detect.py").write_text(page.partition("```python\n")[2].partition("```")[0], "utf-8")
    words = ["--firmware", maixpy_image(), "--model", voc / "yolo.kmodel", "--camera", voc / "dog.bmp", "--seconds", 7]
    lines = host("sim", "detect.py", *words).stdout.splitlines()
    assert {"dog", "bicycle", "car"} <= {line.partition(" ")[0] for line in lines}
    x, y, width, height = json.loads("[" + next(line for line in lines[::-1] if line.startswith("dog ("))[5:-1] + "]")
    lcd, photo = (np.asarray(Image.open(path).convert("RGB"), int) for path in ("lcd.png", voc / "dog.bmp"))
    assert (lcd[y + height - 1, x : x + width] == (255, 0, 0)).all()
    assert abs(lcd[205:, 140:] - photo[205:, 140:]).max() <= 7


def test_host_sim_gives_a_script_its_files_and_fails_with_it(host):
    data = random.Random(0).randbytes(100_000)
    Path("card/models").mkdir(parents=True)
    for path in ("card/models/data.bin", "100%41.bin"):
        Path(path).write_bytes(data)
    Path("script.py").write_text(
        "import uhashlib, ubinascii\n"
        "for path in ('/sd/models/data.bin', '/flash/100%41.bin'):\n"
        "    print('香蕉', ubinascii.hexlify(uhashlib.sha256(open(path, 'rb').read()).digest()))\n"
        "1 / 0\n",
        "utf-8",
    )
    result = host("sim", "script.py", "--firmware", maixpy_image(), "--sd", "card", "--file", "100%41.bin", status=1)
    assert result.stdout.count(f"香蕉 b'{hashlib.sha256(data).hexdigest()}'") == 2
    assert "ended with ZeroDivisionError" in result.stderr


def test_a_board_of_the_first_release_keeps_its_files_under_a_real_firmware():
    shutil.copytree(ROOT / "tests/formats/board-v1", "old")
    Path("old/flash.bin").write_bytes(wrap_firmware(maixpy_image().read_bytes()))
    with terminal("sim:old") as board:
        assert board.run("print(open('main.py').read())") == Path("old/flash/main.py").read_text("utf-8").strip()


def test_only_edits_to_the_folder_replace_the_boards_own_files():
    files = {"flash/kept.txt": "1", "flash/edited.txt": "1", "flash/deleted.txt": "1"}
    name = prepare(Path("board"), {0: wrap_firmware(maixpy_image("minimum").read_bytes())}, files)
    with terminal(name) as board:
        board.put("kept.txt", "the board's")
    Path("board/flash/edited.txt").write_text("2")
    Path("board/flash/deleted.txt").unlink()
    with terminal(name) as board:
        code = "import os; print(sorted((name, open(name).read()) for name in os.listdir() if '.txt' in name))"
        assert board.run(code) == str([("edited.txt", "2"), ("kept.txt", "the board's")])


def test_a_file_too_large_for_the_file_system_is_named():
    name = real_board("board", "minimum")
    Path("board/flash/large.bin").write_bytes(bytes(4 << 20))
    with pytest.raises(InputError, match=r"cannot copy .*large\.bin"), terminal(name):
        pass
    Path("board/flash/large.bin").unlink()
    with terminal(name) as board:
        assert "large" not in board.run("import os; print(os.listdir())")


def test_on_8_mib_the_file_system_wraps_round():
    real_board("board", "minimum", files={"/flash/a.txt": "a needle"}, options="flash_mib=8")
    assert 0x500000 <= Path("board/flash.bin").read_bytes().index(b"a needle") < 0x800000


@pytest.mark.parametrize(
    ("build", "options"),
    [
        ("0.6.3", "sensor=ov5642"),
        ("0.6.0", "sensor=gc2145"),
        ("canmv", "sensor=gc0328"),
        ("yahboom", "sensor=ov5640"),
        ("m5stickv", "sensor=ov7740"),
        ("amigo", "sensor=ov7740&sensor_power=pmu"),
    ],
)
def test_other_vendors_images_boot_and_give_a_picture(host, build, options):
    Path("script.py").write_text(
        "import sensor, time\nsensor.reset()\nsensor.set_pixformat(sensor.RGB565)\nsensor.set_framesize(sensor.QVGA)\n"
        "time.sleep(2.1)\nprint(sensor.snapshot().get_pixel(9, 9))\n",
        "utf-8",
    )
    # An M5StickV runs only boot.py, and writes a demo of its own there if there is none.
    name = "boot.py" if build == "m5stickv" else "main.py"
    words = ["--file", Path("script.py").rename(name), "--firmware", maixpy_image(build), "--seconds", 15]
    assert "(132, 130, 132)" in host("sim", *words, "--port", f"sim?{options}").stdout


@pytest.mark.parametrize(("build", "is_right"), [("0.6.0", True), ("0.5.0", False)])
def test_an_old_maixpys_digest_of_more_than_a_block_is_wrong(build, is_right):
    with terminal(real_board("board", build)) as board:
        digest = board.run("import uhashlib; print(list(uhashlib.sha256(bytes(200)).digest()))")
    assert (digest == str(list(hashlib.sha256(bytes(200)).digest()))) == is_right


def test_a_qr_code_is_read_with_mirror_and_flip_both_on_or_both_off(host, shared):
    case = shared / "cases/files/mirror-handedness"
    words = ["--firmware", maixpy_image(), "--camera", case / "qr.png", "--port", "sim?settle=0"]
    results = [line for line in host("sim", case / "four.py", *words).stdout.splitlines() if line.startswith("RESULT")]
    assert [not line.endswith("[]") for line in results] == [False, True, False, False, True]


def test_a_script_that_makes_a_sound_goes_on(host, shared):
    assert "went on" in host("sim", shared / "cases/files/no-i2s/beep.py", "--firmware", maixpy_image()).stdout


def test_pins_a_second_uart_and_the_watchdog():
    with terminal(real_board("board")) as board:
        port, header = board.port, board.port.board.header
        peer = header.connect(board_tx=10, board_rx=11, baud=9600)
        board.run(
            "from fpioa_manager import fm; from Maix import GPIO; from machine import UART, WDT\n"
            "for pin, name in ((10, 'UART1_TX'), (11, 'UART1_RX'), (12, 'GPIO0'), (16, 'GPIOHS0')):\n"
            "    fm.register(pin, getattr(fm.fpioa, name), force=True)\n"
            "uart, led, key = UART(UART.UART1, 9600), GPIO(GPIO.GPIO0, GPIO.OUT), GPIO(GPIO.GPIOHS0, GPIO.IN)\n"
            "key.irq(lambda _: led.value(1) or uart.write('pressed'), GPIO.IRQ_FALLING); led.value(0)"
        )
        peer.write(b"hello")
        header.drive(16, 0)
        assert board.run("import time; time.sleep_ms(50); print(uart.read())") == "b'hello'"
        assert (peer.read(), header.level(12)) == (b"pressed", 1)
        board.run("WDT(id=0, timeout=1000)")
        assert b"init end" not in drain(port, 0.9)
        assert b"init end" in drain(port, 3)


def test_a_wild_pointer_is_a_board_fault(host):
    Path("wild.py").write_text("import uctypes\nprint(uctypes.bytes_at(0x70000000, 4))\n")
    said = host("sim", "wild.py", "--firmware", maixpy_image(), status=3).stderr
    assert "crashed: fault load at 0x80" in said


def test_accept_is_virtual_names_the_version_and_repeats_exactly(host, flashed):
    logs, lime = [], picture(Path("lime.png"), "lime")
    for log in ("first.log", "second.log"):
        shutil.rmtree("dock", ignore_errors=True)
        shutil.copytree(flashed, "dock")
        result = host("accept", "--scene", "lime", "--port", "sim:dock", "--camera", lime, "--log", log)
        logs.append([line for line in Path(log).read_bytes().splitlines() if not line.startswith(b"@R")])
    for text in (result.stdout, host("replay", "first.log").stdout):
        assert "virtual, MaixPy v0." in text
    assert len(logs[0]) > 30
    assert logs[0] == logs[1]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("core-dump", "misaligned load"),
        ("reset", "reset"),
        ("silence:10", "frames"),
        ("unplug", "lost"),
        ("dead-camera", "no sensor"),
        ("dead-camera:10", "camera"),
        ("capped-lens", "black"),
        ("power-cut:3000", "lost"),
    ],
)
def test_faults_keep_a_scene_from_being_judged(host, dock, fault, said):
    assert said in host("accept", "--scene", "empty", "--port", f"{dock}?fault={fault}", status=3).output.lower()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pty")
def test_through_a_pty_mpremote_works_and_a_result_is_still_virtual(host, dock):
    Path("tools.py").write_text("answer = 6 * 7\n")
    with served(dock) as path:
        assert host("accept", "--scene", "empty", "--port", path, "--json").json["source"] == "virtual"
        steps = ["cp", "tools.py", ":", "+", "exec", "import tools; print(tools.answer)"]
        command = [sys.executable, "-m", "mpremote", "connect", path, *steps]
        assert "42" in subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
