"""The emulated chip's cores, clock and crashes, with programs that are assembled here, and with kflash's own stub."""

import random
import re
import struct
import sys
import zipfile
from pathlib import Path

import pytest
from serial import SerialException

from k210_host.base.errors import InputError
from k210_host.base.flash_map import wrap_firmware
from k210_host.base.kfpkg import Entry, write_kfpkg
from support.riscv import RAM, assemble, board_with, read_word
from support.virtual import MODEL_ADDRESS, ask, drain, frame, open_port, set_lines, start_stub

CPU_HZ = 390_000_000
WORD_S = 40 / 115_200
SAYS_HI = assemble("li a0 0x0A216948; jal ra put")
RESET = "li t0 0x50440030; addi t1 zero 1; sw t1 t0 0"
# It waits for the console's FIFO to empty.
DRAIN = "li t0 0x50230000; busy: lwu t1 t0 0x14; andi t1 t1 64; beq t1 zero busy"


def seconds_to_word(program):
    with open_port(board_with(assemble(f"{program}; jal ra put"))) as port:
        port.timeout = 60
        read_word(port)
        return port.clock.monotonic() - WORD_S


def test_the_second_core_runs_and_shares_memory_with_the_first():
    first = "li s0 0x80100000; wait: lwu a0 s0 0; beq a0 zero wait; jal ra put"
    second = "li s1 1000000; work: addi s1 s1 -1; bne s1 zero work; li s0 0x40100000; li t1 777; sw t1 s0 0"
    with open_port(board_with(assemble(first, second))) as port:
        assert read_word(port) == 777
        assert port.clock.monotonic() == pytest.approx(2_000_000 / CPU_HZ + WORD_S, abs=0.0015)


def test_the_clock_follows_the_pll_and_an_instruction_is_a_cycle():
    work = "li s0 3900000; work: addi s0 s0 -1; bne s0 zero work"
    pll = "li t0 0x50440008; li t1 {}; sw t1 t0 0"
    half, full = pll.format(29 << 4 | 1 << 10), pll.format(59 << 4 | 1 << 10)
    assert seconds_to_word(work) == pytest.approx(0.02, abs=0.0015)
    assert seconds_to_word(f"{half}; {work}; {full}") == pytest.approx(0.04, abs=0.0015)


def test_a_wait_on_the_cycle_counter_ends_on_time():
    wait = f"li s0 {10 * CPU_HZ}; wait: csrr t0 mcycle; bltu t0 s0 wait"
    assert seconds_to_word(wait) == pytest.approx(10, abs=0.002)


def test_the_timer_interrupt_wakes_a_sleeping_core():
    program = f"""
        li t0 handler; csrw mtvec t0; li t0 0x02004000; li t1 {CPU_HZ // 50}; sw t1 t0 0; sw zero t0 4
        addi t0 zero 128; csrw mie t0; addi t0 zero 8; csrw mstatus t0; wfi
        addi a0 s1 0; jal ra put; jal zero _end
        handler: csrr s1 mcause; csrw mie zero; mret"""
    with open_port(board_with(assemble(program))) as port:
        assert read_word(port) == 7
        assert port.clock.monotonic() == pytest.approx(1, abs=0.002)


def test_a_full_receive_fifo_drops_what_follows():
    echo = f"li s0 {CPU_HZ // 10}; wait: csrr t0 mcycle; bltu t0 s0 wait; echo: jal ra get; jal ra put; jal zero echo"
    with open_port(board_with(assemble(echo))) as port:
        port.clock.sleep(0.01)
        port.write(struct.pack(">8I", *range(8)))
        assert drain(port) == struct.pack("<4I", *range(4))


def test_a_reset_cuts_off_what_the_uart_has_not_sent():
    again = "li t0 0x50440060; lwu t0 t0 0; andi t0 t0 16; bne t0 zero _end"
    for waits, heard in (("", b""), (DRAIN, b"Hi!\n")):
        with open_port(board_with(assemble(f"{again}; li a0 0x0A216948; jal ra put; {waits}; {RESET}"))) as port:
            assert drain(port) == heard


def test_a_program_that_resets_at_once_does_not_stop_the_clock():
    with open_port(board_with(assemble(RESET))) as port:
        assert (port.read(1), port.clock.monotonic()) == (b"", 2)


def test_the_watchdog_restarts_a_chip_that_does_not_feed_it():
    program = "li t0 0x50440060; lwu a0 t0 0; jal ra put; li t0 0x50400000; addi t1 zero 7; sw t1 t0 4; sw t1 t0 0"
    with open_port(board_with(assemble(program))) as port:
        assert [read_word(port), read_word(port)] == [2, 4]
        assert port.clock.monotonic() == pytest.approx(2 * 2**23 / 13e6, abs=0.003)


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ("illegal", f"illegal instruction at {RAM + 8:#x} on core 0"),
        ("li t0 0x70000000; lwu t0 t0 0", f"fault load at {RAM + 24:#x} on core 0; there is nothing at 0x70000000"),
        ("li t0 0x70000000; sw zero t0 0", f"fault store at {RAM + 24:#x} on core 0"),
        ("li t0 0x90000000; jalr zero t0 0", "fault fetch at 0x90000000"),
        ("li t0 0x50450000; lwu t0 t0 0", "it has no AES unit"),
    ],
)
def test_a_crash_is_a_board_fault_with_its_address(host, program, said):
    assert said in host("sim", "--port", board_with(assemble(program)), "--seconds", 1, status=3).stderr


def test_every_command_names_the_crash(host):
    result = host("accept", "--scene", "empty", "--port", board_with(assemble("illegal")), status=3)
    assert f"illegal instruction at {RAM + 8:#x}" in result.output


@pytest.mark.parametrize("seed", range(10))
def test_random_bytes_as_a_firmware_end_in_a_crash_report(seed):
    with open_port(board_with(b"\x01\x00" + random.Random(seed).randbytes(4096))) as port:
        assert re.search(rb"crashed: [a-z ]+ at 0x", drain(port, 0.02))
        port.timeout = None
        with pytest.raises(SerialException, match="would never end"):
            port.read(1)


def test_a_run_repeats_exactly():
    program = "again: jal ra get; csrr a0 mcycle; jal ra put; jal zero again"

    def run():
        with open_port(board_with(assemble(program), "fault=drop-bytes:50&seed=3")) as port:
            port.clock.sleep(0.01)
            port.write(bytes(200))
            return drain(port), port.clock.monotonic()

    first = run()
    assert 150 < len(first[0]) < 200
    assert first == run()


def test_kflashs_stub_gives_a_stand_in_board_a_program_that_then_runs():
    with open_port("sim") as port:
        start_stub(port)
        before_s = port.clock.monotonic()
        assert ask(port, frame(0xD4, 0, wrap_firmware(SAYS_HI))) == "d4e0"
        assert port.clock.monotonic() - before_s > 0.15, "the erase of a block takes that long"
        set_lines(port, (0, 0))
        assert ask(port, frame(0xD5)) == "d5e0"
        assert drain(port).endswith(b"Hi!\n")


@pytest.mark.parametrize(
    ("options", "address", "replies", "wrong_bytes"),
    [
        ("", MODEL_ADDRESS, ["d4e0"], 0),
        ("fault=crc-reply", MODEL_ADDRESS, ["d4e2", "d4e0"], 0),
        ("fault=bad-write", MODEL_ADDRESS, ["d4e0"], 1),
        ("flash_mib=8", MODEL_ADDRESS + (8 << 20), ["d4e0"], 0),
    ],
)
def test_the_real_stub_writes_and_keeps_the_rest_of_a_block(options, address, replies, wrong_bytes):
    old, new = random.Random(0).randbytes(3000), random.Random(1).randbytes(1000)
    with open_port(board_with(SAYS_HI, options, {MODEL_ADDRESS: old})) as port:
        start_stub(port)
        assert [ask(port, frame(0xD4, address, new)) for _ in replies] == replies
        stored = port.board.parts.flash.read(MODEL_ADDRESS, 3001)
    assert sum(a != b for a, b in zip(stored, new + old[1000:] + b"\xff", strict=True)) == wrong_bytes


def test_power_lost_during_a_write_spoils_the_block():
    old = bytes(1 << 16)
    name = board_with(SAYS_HI, flash={MODEL_ADDRESS: old})
    with open_port(name) as port:
        start_stub(port)
        port.write(frame(0xD4, MODEL_ADDRESS, b"new"))
        port.clock.sleep(0.5)
    with open_port(name) as port:
        stored = port.board.parts.flash.read(MODEL_ADDRESS, len(old))
    assert stored.startswith(b"new\0")
    assert stored.endswith(b"\xff")


def test_without_the_extra_a_board_is_left_as_it_was(host, monkeypatch):
    open_port("sim:board").close()
    before = Path("board/flash.bin").read_bytes()
    Path("maixpy.bin").write_bytes(
        SAYS_HI + b"MicroPython v0.6.2; MaixPy, with kendryte-k210 flash_read".ljust(600_000)
    )
    monkeypatch.setitem(sys.modules, "unicorn", None)
    for words in (["flash"], ["sim", "--seconds", 1, "--force"]):
        assert ".[emulate]" in host(*words, "--firmware", "maixpy.bin", "-p", "sim:board", status=2).stderr
    assert Path("board/flash.bin").read_bytes() == before


def test_a_fault_that_only_the_stand_in_has_is_refused():
    with pytest.raises(InputError, match="only the stand-in can have the fault bgr"):
        open_port(board_with(SAYS_HI, "fault=bgr"))


def test_host_sim_runs_a_program_on_a_temporary_board_or_a_kept_one(host):
    write_kfpkg(Path("hi.kfpkg"), [Entry(0, SAYS_HI, "hi.bin", is_firmware=True)])
    Path("a@b.kmodel").write_bytes(b"model")
    words = ["sim", "--firmware", "hi.kfpkg", "--model", "a@b.kmodel", "--model", "a@b.kmodel@0x500000", "--seconds", 1]
    assert host(*words).stdout == "Hi!\n\n"
    assert not list(Path().rglob("flash.bin"))
    host(*words, "--port", "sim:kept")
    flash = Path("kept/flash.bin").read_bytes()
    assert flash[0x300000:0x300005] == flash[0x500000:] == b"model"
    assert "pass --force" in host(*words, "--port", "sim:kept", status=2).stderr
    assert host("sim", "--port", "sim:kept", "--seconds", 1).stdout == "Hi!\n\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["script.py"], "name a firmware"),
        (["--firmware", "script.py"], "holds no K210 program"),
        (["--firmware", "empty.bin"], "holds no K210 program"),
        (["--firmware", "zip.bin"], "holds no K210 program"),
        (["--firmware", "hi.bin", "--model", "hi.bin@0x10"], "overlap"),
        (["--firmware", "hi.bin", "--model", "hi.bin@three"], "not an address"),
        (["--firmware", "hi.bin", "--model", "hi.bin@0xD00000"], "overwrite the file system"),
        (["--firmware", "hi.bin", "--model", "hi.bin@0x900000", "-p", "sim?flash_mib=8"], "8 MiB"),
        (["--firmware", "hi.bin", "--model", "missing.kmodel"], "missing.kmodel"),
        (["--firmware", "hi.bin", "--lcd", "script.py"], "script.py exists"),
    ],
)
def test_host_sim_refuses_what_it_cannot_use(host, words, said):
    for name, data in {"script.py": b"print(1)\n", "empty.bin": b"", "hi.bin": SAYS_HI}.items():
        Path(name).write_bytes(data)
    zipfile.ZipFile("zip.bin", "w").close()
    assert said in host("sim", *words, "--seconds", 1, status=2).stderr
