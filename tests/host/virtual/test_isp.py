"""The boot ROM, the stub and the wire, driven with raw frames."""

import struct

import pytest
from serial import SerialException

from k210_host.base import slip
from k210_host.base.flash_map import wrap_firmware
from k210_host.link.isp import flash_stub
from support.models import colour_classifier
from support.virtual import INTO_ISP, MODEL_ADDRESS, ask, drain, frame, open_port, set_lines, start_stub

INTO_MAIXPY = {"dan": [(0, 0), (0, 1), (0, 0)], "kd233": [(0, 0), (1, 0), (0, 0)], "goD": [(0, 0), (1, 0), (1, 1)]}


def stored(length, address=MODEL_ADDRESS):
    with open_port("sim") as port:
        return port.board.parts.flash.read(address, length)


@pytest.fixture
def stub():
    with open_port("sim") as port:
        start_stub(port)
        yield port


@pytest.mark.parametrize("board", [*INTO_ISP, "none"])
@pytest.mark.parametrize("pattern", INTO_ISP)
def test_only_a_boards_own_pattern_reaches_its_rom(board, pattern):
    with open_port(f"sim?board={board}") as port:
        set_lines(port, *INTO_ISP[pattern])
        port.reset_input_buffer()
        # goD's pattern also ends by releasing RTS while DTR is held, which is all that dan needs.
        assert (ask(port, frame(0xC2)) == "c2e0") == (board == pattern or (board, pattern) == ("dan", "goD"))
        if board == pattern:
            set_lines(port, *INTO_MAIXPY[pattern])
            assert b"init end" in drain(port, 0.1)


def test_lines_left_as_pyserial_sets_them_hold_the_board_in_reset():
    with open_port("sim") as port:
        set_lines(port, (1, 1))
        assert drain(port) == b""


def test_the_rom_refuses_what_is_damaged_or_too_long_and_cannot_reach_flash():
    with open_port("sim") as port:
        set_lines(port, *INTO_ISP["dan"])
        port.reset_input_buffer()
        assert ask(port, frame(0xC3, 0x80000000, b"abcd").replace(b"abcd", b"abce")) == "c3e2"
        assert ask(port, frame(0xC3, 0x80000000, bytes(1025))) == "c3e1"
        assert ask(port, frame(0xD4, MODEL_ADDRESS, b"abcd")) == "d4e3"


def test_a_damaged_stub_never_answers():
    with open_port("sim") as port:
        start_stub(port, flash_stub()[:-1] + b"?", initialise=False)
        assert ask(port, frame(0xD2)) == ""


def test_the_stub_writes_nothing_before_it_is_initialised():
    with open_port("sim") as port:
        start_stub(port, initialise=False)
        replies = [ask(port, request) for request in (frame(0xD4, 0, b"x"), frame(0xD9), frame(0xD7, 2), frame(0xC2))]
    assert replies == ["d4e3", "d9e3", "d7e3", "c200"]


def test_a_write_keeps_its_neighbours_wraps_at_24_bits_and_outlives_the_port(stub):
    assert ask(stub, frame(0xD4, 0x1000000 + MODEL_ADDRESS, b"12345")) == "d4e0"
    assert ask(stub, bytes.fromhex("c0 d4 00 00 00 82 d7 24 5d 00 00 40 00 02 00 00 00 db dc db dd c0")) == "d4e0"
    assert ask(stub, frame(0xD4, MODEL_ADDRESS, b"abcd").replace(b"abcd", b"abce")) == "d4e2"
    stub.close()
    assert stored(6) == b"\xc0\xdb345\xff"


def test_erasing(stub):
    ask(stub, frame(0xD4, MODEL_ADDRESS + 4095, b"ab"))
    assert ask(stub, frame(0xD3, MODEL_ADDRESS + 1, length=4096)) == "d3e1"
    assert ask(stub, frame(0xD8, MODEL_ADDRESS, length=4096)) == "d8e0"
    assert [ask(stub, frame(op)) for op in (0xD9, 0xD4, 0xD5)] == ["d9e7", "d4e7", "d5e7"]
    stub.clock.sleep(0.1)
    assert ask(stub, frame(0xD9)) == "d9e0"
    stub.close()
    assert stored(2, MODEL_ADDRESS + 4095) == b"\xffb"


def test_the_reply_to_a_change_of_baud_leaves_at_the_new_rate(stub):
    stub.write(bytes.fromhex("c0 d6 00 00 00 b8 e4 85 73 00 00 00 00 04 00 00 00 60 e3 16 00 c0"))
    assert slip.END not in drain(stub, 0.05)
    assert ask(stub, frame(0xD2)) != "d2e0"
    stub.baudrate = 1_500_000
    started_s = stub.clock.monotonic()
    assert ask(stub, frame(0xD4, MODEL_ADDRESS, bytes(60_000))) == "d4e0"
    assert stub.clock.monotonic() - started_s == pytest.approx(60_022 * 10 / 1_500_000, abs=1e-4)


def test_a_lost_delimiter_leaves_the_stub_out_of_phase_until_a_lone_one(stub):
    assert ask(stub, frame(0xD2)[:-1]) == ""
    assert ask(stub, frame(0xD9)) == "d2e0"
    assert ask(stub, frame(0xD9)) == "d2e0"
    stub.write(slip.END)
    drain(stub)
    assert ask(stub, frame(0xD9)) == "d9e0"


def test_a_pipelined_frame_is_lost_and_an_overlong_one_refused(stub):
    stub.write(frame(0xD2) + frame(0xD9))
    assert drain(stub).hex() == "c0d2e0c0"
    assert ask(stub, frame(0xD4, MODEL_ADDRESS, bytes(65_537))) == "d2e1"


@pytest.mark.parametrize(
    ("image", "boots"),
    [
        (wrap_firmware(b"a program"), True),
        (wrap_firmware(b"a program")[:-1] + b"?", False),
        (wrap_firmware(colour_classifier()), False),
        (colour_classifier(), False),
    ],
    ids=["wrapped", "bad hash", "wrapped model", "bare model"],
)
def test_maixpy_boots_only_from_a_valid_image(image, boots):
    with open_port("sim?fault=no-maixpy") as port:
        assert drain(port) == b""
        start_stub(port)
        assert [ask(port, frame(0xD4, 0, image)), ask(port, frame(0xD5))] == ["d4e0", "d5e0"]
        assert (b"init end" in drain(port, 0.1)) == boots


def test_a_write_into_the_file_system_loses_its_files(stub):
    files = stub.board.parts.volumes.flash
    (files / "notes.txt").write_text("mine")
    ask(stub, frame(0xD4, 0xD00000 - 1, b"ab"))
    assert list(files.iterdir()) == []


@pytest.mark.parametrize(("fault", "reply", "kept"), [("crc-reply", "d4e2", b"\xff\xff"), ("bad-write", "d4e0", b"ar")])
def test_write_faults_strike_as_often_as_asked(fault, reply, kept):
    with open_port(f"sim?fault={fault}:1") as port:
        start_stub(port)
        assert [ask(port, frame(0xD4, MODEL_ADDRESS + at, b"ab")) for at in (0, 2)] == [reply, "d4e0"]
    assert stored(4) == kept + b"ab"


def test_a_power_cut_in_a_write_spoils_the_whole_block():
    with open_port("sim?fault=power-cut:20000") as port:
        start_stub(port)
        ask(port, frame(0xD4, MODEL_ADDRESS - 2, b"kept"))
        with pytest.raises(SerialException, match="disconnected"):
            port.write(frame(0xD4, MODEL_ADDRESS + 100, bytes(10_000)))
    assert stored(4, MODEL_ADDRESS - 2) == b"ke\xff\xff"


def test_nothing_gets_through_above_a_baud_ceiling():
    with open_port("sim?fault=baud-ceiling:460800") as port:
        start_stub(port)
        replies = []
        for baud in (460_800, 921_600):
            port.write(frame(0xD6, 0, struct.pack("<I", baud)))
            drain(port, 0.05)
            port.baudrate = baud
            replies.append(ask(port, frame(0xD2)))
    assert replies == ["d2e0", ""]


def test_damage_on_the_wire_follows_the_seed():
    def boot_text(options):
        with open_port(f"sim?{options}") as port:
            return drain(port, 0.1)

    clean, flipped = boot_text(""), boot_text("fault=flip-bytes:20&seed=1")
    assert len(flipped) == len(clean)
    assert {(a ^ b).bit_count() for a, b in zip(clean, flipped, strict=True)} == {0, 1}
    assert flipped == boot_text("fault=flip-bytes:20&seed=1") != boot_text("fault=flip-bytes:20&seed=2")
    assert 0.8 < len(boot_text("fault=drop-bytes:10")) / len(clean) < 0.97
    assert boot_text("fault=link-cut:50") == clean[:50]
    assert boot_text("fault=silence") == b""
