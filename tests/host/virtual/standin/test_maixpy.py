"""Boot, the REPLs, the language and the files."""

import shutil
from pathlib import Path

import pytest
from serial import SerialException

from k210_host.base.errors import InputError
from k210_host.virtual.standin import process as child
from support.virtual import RAW_PROMPT, Terminal, drain, open_port, prepare, set_lines

BOARD = Path("board")


@pytest.fixture(params=["cpython", "micropython"])
def either(request):
    options = f"?micropython={request.getfixturevalue('micropython')}" if request.param == "micropython" else ""
    with open_port(f"sim{options}") as port:
        yield Terminal(port)


@pytest.fixture
def board():
    with open_port("sim") as port:
        yield Terminal(port)


def boot_text(name):
    with open_port(name) as port:
        return drain(port, 2).decode()


def test_a_new_board_boots_to_a_prompt_and_a_welcome():
    text = boot_text(f"sim:{BOARD}")
    marks = ["[MAIXPY] Pll0:", "gc heap=", "[MaixPy] init end\r\n", "Official Site", "(virtual) with kendryte", ">>> "]
    assert [text.index(mark) for mark in marks] == sorted(text.index(mark) for mark in marks)
    assert (BOARD / "lcd.txt").read_text() == "Welcome to MaixPy\n"


def test_scripts_run_in_order_and_a_card_hides_those_in_flash():
    scripts = {"flash/boot.py": "x = 'flash'", "flash/main.py": "print('from', x)", "sd/main.py": "print('from card')"}
    name = prepare(BOARD, files=scripts)
    assert "from flash\r\n" in boot_text(name)
    assert "from card\r\n" in boot_text(f"{name}?fault=sd-card")
    (BOARD / "sd/cover.main.py").write_text("print('covered')")
    assert boot_text(f"{name}?fault=sd-card").count("init end") == 2
    assert "covered\r\n" in boot_text(name)


def test_ctrl_c_in_the_boot_window_skips_the_scripts_and_a_raw_soft_reboot_skips_main():
    with open_port(prepare(BOARD, files={"flash/boot.py": "a = 1", "flash/main.py": "b = 2"})) as port:
        board = Terminal(port)
        assert board.error("a").startswith("NameError")
        port.write(b"\x04")
        text = port.read_until(RAW_PROMPT)
        assert text.startswith(b"OK\r\n[MaixPy]: soft reboot\r\n[MaixPy] gc heap=")
        assert board.run("print(a, 'b' in globals())") == "1 False"


def test_ide_mode_looks_dead_until_the_next_reset():
    with open_port("sim?fault=ide-mode") as port:
        assert drain(port).endswith(b"init end\r\n")
        port.write(b"\x03\x01")
        assert drain(port) == b""
        set_lines(port, (0, 1), (0, 0))
        assert drain(port).endswith(b">>> ")


def test_the_friendly_repl_edits_continues_and_pastes():
    with open_port("sim") as port:
        drain(port)
        port.write(b"1/4\x083\r")
        assert drain(port).endswith(b"\r\n0.3333333\r\n>>> ")
        port.write(b"for i in (1, 2):\r print(i)\r\r")
        assert drain(port).endswith(b"... \r\n1\r\n2\r\n>>> ")
        port.write(b"\x05x = 5\rprint(x)\x04")
        assert drain(port).endswith(b"\r\n5\r\n>>> ")


def test_the_raw_repl_drops_pending_text_and_has_no_raw_paste(board):
    board.port.write(b"\x05A\x01")
    assert drain(board.port) == RAW_PROMPT
    board.port.write(b"nonsense\x03")
    assert board.attempt("print(1)\nraise SystemExit") == ("1", "")
    assert board.attempt("\nundefined")[1].startswith('Traceback (most recent call last):\n  File "<stdin>", line 2')


def test_the_pcs_own_modules_and_newer_syntax_are_out_of_reach(either):
    for module in ("socket", "builtins", "pipe", "os.path"):
        assert either.error(f"import {module}") == f"ImportError: no module named '{module}'"
    for code in ("{**{}}", "async def f(): pass", "1 +"):
        assert either.error(code) == "SyntaxError: invalid syntax"


def test_real_micropython_has_a_512_kib_heap(micropython):
    with open_port(f"sim?micropython={micropython}") as port:
        board = Terminal(port)
        assert board.run("a = bytearray(300000); print(len(a))") == "300000"
        assert board.error("b = bytearray(300000)").startswith("MemoryError")


def test_the_receive_ring_loses_what_does_not_fit_and_ctrl_c_with_it(board):
    board.start("import time, machine; time.sleep(1); print(len(machine.UART.repl_uart().read()))")
    board.port.write(b"x" * 3000 + b"\x03")
    assert board.finish() == ("2048", "")


@pytest.mark.parametrize(("keys", "interrupted"), [(b"\x03", True), (b"\x03\x03", False)])
def test_a_second_ctrl_c_cancels_the_first_during_a_native_call(board, keys, interrupted):
    board.run("import sensor; sensor.reset(); sensor.set_framesize(sensor.QVGA)")
    board.start("sensor.skip_frames(time=500)")
    board.port.write(keys)
    assert board.finish()[1].endswith("KeyboardInterrupt:") == interrupted


def test_binary_input_needs_kbd_intr_and_text_input_turns_cr_into_lf(either):
    either.start(
        "import sys, micropython; micropython.kbd_intr(-1); print([sys.stdin.buffer.read(2), sys.stdin.read(1)])"
    )
    either.port.write(b"\x03\r\r")
    assert either.finish() == (r"[b'\x03\r', '\n']", "")
    either.start("sys.stdin.buffer.read(2)")
    either.port.write(b"\x03")
    assert either.finish()[1].endswith("KeyboardInterrupt:")


def test_another_baud_rate_is_garbage_until_the_host_follows_and_a_reset_restores_it(board):
    port = board.port
    board.start("import machine; machine.UART.repl_uart().init(921600, 8, None, 1); print('hello' * 20)")
    garbage = drain(port)
    assert garbage
    assert b"hello" not in garbage
    port.baudrate = 921_600
    assert board.run("print('hello')") == "hello"
    port.write(b"machine.reset()\x04")
    port.baudrate = 115_200
    assert b"init end" in drain(port, 0.1)


def test_the_clock_counts_bytes_sleeps_and_timeouts(board):
    clock = board.port.clock
    board.start("import time; time.sleep(100); print('x' * 11515, end='')")
    started_s, board.port.timeout = clock.monotonic(), 200
    board.finish()
    assert clock.monotonic() - started_s == pytest.approx(101, abs=0.001)
    assert board.port.read(1) == b""
    assert clock.monotonic() - started_s == pytest.approx(301, abs=0.001)


def test_a_polling_loop_does_not_stop_the_clock(board):
    assert board.run("import time\nt = time.ticks_ms()\nwhile time.ticks_ms() - t < 500: pass\nprint('up')") == "up"


def test_a_loop_that_never_calls_the_board_can_still_be_interrupted(board, monkeypatch):
    monkeypatch.setattr(child, "_STUCK_INTERVALS", 1)
    board.start("while True: pass")
    assert drain(board.port) == b""
    monkeypatch.setattr(child, "_STUCK_INTERVALS", 100)
    board.port.write(b"\x03")
    assert board.finish()[1].endswith("KeyboardInterrupt:")
    assert board.run("print(1)") == "1"


def test_spiffs_has_two_open_files_and_under_3_mib(either):
    either.run("import os; open('old', 'w').close()")
    assert either.error("a = open('old'); b = open('old'); c = open('old')") == "OSError: [Errno 2] ENOENT"
    either.run("a.close(); b.close(); f = open('big', 'wb')")
    assert either.error("while True: f.write(bytes(65536))").startswith("OSError")
    assert 2_600_000 < int(either.run("print(os.stat('big')[6])")) < 3 << 20


def test_no_path_leaves_the_boards_folder(tmp_path):
    with open_port(f"sim:{BOARD}?fault=sd-card") as port:
        board = Terminal(port)
        assert board.error("open('/sd/../../out.txt', 'w')").endswith("ENODEV")
        board.run(r"import os; os.mkdir('d'); open('d/..\\..\\..\\out.txt', 'w').close()")
    assert [path.parent for path in tmp_path.rglob("*out.txt")] == [tmp_path / BOARD / "sd/d"]


def test_a_board_has_one_user_at_a_time():
    with open_port("sim"), pytest.raises(SerialException, match="busy"):
        open_port("sim")
    assert "init end" in boot_text("sim")


def test_a_format_1_folder_opens_and_a_newer_one_is_refused():
    shutil.copytree(Path(__file__).parents[3] / "formats/board-v1", "板 子")
    assert "kept from format 1" in boot_text("sim:板 子")
    Path("板 子/board.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="format 2; upgrade"):
        open_port("sim:板 子")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sim?fault=gremlins", "no fault 'gremlins'; it has drop-bytes"),
        ("sim?fault=drop-bytes:0", "try drop-bytes:2000"),
        ("sim?fault=sd-card:2", "takes no value"),
        ("sim?nosie=2", "unknown field `nosie`"),
        ("sim?sensor=ov9999", "no sensor 'ov9999'; it has ov2640"),
        ("sim?settle=soon", "settle=SECONDS|never"),
        ("sim?settle=nan", "settle"),
        ("sim?noise=-1", "noise"),
        ("sim?micropython=missing", "cannot start missing"),
        ("sim:.", "not a virtual board"),
        ("sim:flash.bin", "cannot keep a virtual board"),
    ],
)
def test_a_bad_port_name_is_explained(name, cause):
    Path("flash.bin").write_text("somebody's")
    with pytest.raises(InputError, match=cause):
        boot_text(name)
    assert Path("flash.bin").read_text() == "somebody's"
