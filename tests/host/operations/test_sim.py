"""`host sim`: how a script's run is judged, on both boards."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from k210_host.base.kfpkg import Entry, write_kfpkg
from support.models import colour_classifier
from support.riscv import assemble
from support.virtual import maixpy_image, real_board

THREAD = "import _thread, time\ndef work():\n    {}\n_thread.start_new_thread(work, ())\ntime.sleep_ms(20)\n"


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    return tmp_path_factory.mktemp("boards")


@pytest.fixture(params=[None, *(pytest.param(build, marks=pytest.mark.maixpy) for build in ("standard", "0.6.0"))])
def sim(request, host, boards):
    if build := request.param:
        if not (boards / build).exists():
            real_board(boards / build, build)
        shutil.copytree(boards / build, "board")

    def run(script, *words, status):
        Path("script.py").write_text(script, "utf-8")
        return host("sim", "script.py", "--port", "sim:board", "--force", "--seconds", 4, *words, status=status)

    return run


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ('raise ValueError("bad value\\nsecond line")', "ended with ValueError: bad value after"),
        ('raise ValueError("got " + str(list(range(1500))))', "ended with ValueError: got [0, 1, 2"),
        (
            "import sys\ntry:\n    1 / 0\nexcept Exception as e:\n    sys.print_exception(e)\nprint('Done: 1')",
            "ZeroDiv",
        ),
        ("import sys\ntry:\n    1 / 0\nexcept Exception as e:\n    sys.print_exception(e)\n[][0]", "IndexError"),
        ("class Stop(Exception):\n    pass\nraise Stop", "ended with Stop"),
        ("import sys\nsys.exit(1)", "ended with SystemExit: 1"),
        ("raise SystemExit('no camera')", "ended with SystemExit: no camera"),
        ("import machine, time\ntime.sleep(0.2)\nmachine.reset()", "restarts"),
    ],
    ids=["two lines", "long", "caught", "the last", "own class", "exit", "exit with words", "restarts"],
)
def test_a_script_that_fails_gives_status_1_and_the_cause(sim, script, said):
    assert said in sim(script, status=1).stderr


@pytest.mark.parametrize(
    "script",
    [
        "print('ValueError: only words')",
        "import sys\nprint(__name__)\nsys.exit(0)",
        "import sys\nsys.exit()",
        "import time\nwhile True: time.sleep(0.1)",
        "import machine, os, time\nfor name in 'ab':\n    if name not in os.listdir():\n"
        "        open(name, 'w').close()\n        machine.reset()\nwhile True: time.sleep(0.1)",
    ],
    ids=["words", "exit 0", "exit", "endless", "two restarts"],
)
def test_a_healthy_script_gives_status_0(sim, script):
    assert "This was a virtual board" in sim(script, status=0).stderr


def test_a_banner_without_a_v_ends_the_run(sim):
    banner = 'MicroPython 9720594 on 2020-11-27\nType "help()" for more information.\n>>> '
    assert "The run ended after" in sim(f"import time\nprint({banner!r}, end='')\ntime.sleep(9)", status=0).stderr


def test_a_script_that_may_exit_keeps_its_name_and_line_numbers(sim):
    said = sim("import sys\nprint(__name__)\n1 / 0\nsys.exit()", status=1).stdout
    assert "__main__" in said
    assert '"main.py", line 3' in said


def test_a_model_at_another_address_than_the_scripts_gets_a_hint(sim):
    Path("m.kmodel").write_bytes(colour_classifier())
    script = "import KPU\nKPU.load(0x400000)"
    assert "--model m.kmodel@0x400000" in sim(script, "--model", "m.kmodel", status=1).stderr
    sim(script, "--model", "m.kmodel@0x400000", status=0)


def test_the_lcd_is_saved_again_and_again_or_its_absence_is_explained(sim):
    for _ in range(2):
        sim("import lcd\nlcd.init()\nlcd.clear((0, 0, 255))", status=0)
    assert Image.open("lcd.png").getpixel((5, 5))[2] > 240
    Path("lcd.png").unlink()
    assert "No lcd.png was written" in sim("print(1)", status=0).stderr
    assert not Path("lcd.png").exists()


def test_a_package_may_bring_a_whole_file_system(host):
    files = Entry(0xD00000, b"\x55" * 0x300000, "files.img")
    write_kfpkg(Path("all.kfpkg"), [Entry(0, assemble(""), "a.bin", is_firmware=True), files])
    host("sim", "--firmware", "all.kfpkg", "--seconds", 0.1, "--port", "sim:board")
    assert Path("board/flash.bin").read_bytes()[0xD00000:] == files.data


@pytest.mark.maixpy
@pytest.mark.parametrize(
    "script",
    [
        THREAD.format("raise ValueError('boom')") + "while True: time.sleep(0.5)",
        THREAD.format("time.sleep(0.5); raise ValueError('boom')"),
        THREAD.format("while True: print('tick'); time.sleep_ms(2)") + "raise ValueError('boom')",
    ],
    ids=["in a thread", "after the script", "beside a thread"],
)
def test_threads_hide_no_exception(host, script):
    Path("script.py").write_text(script, "utf-8")
    assert "ValueError" in host("sim", "script.py", "--firmware", maixpy_image(), "--seconds", 2, status=1).stderr
