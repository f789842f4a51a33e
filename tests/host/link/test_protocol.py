import hashlib
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k210_host.base import slip
from k210_host.base.flash_map import BLOCK_BYTES, Region, blocks_of
from k210_host.link.isp import STUB_SHA256, Op, flash_stub, request

TRICKY_BYTES = st.lists(st.sampled_from([0xC0, 0xDB, 0xDC, 0xDD, 0]), max_size=12).map(bytes) | st.binary()


@given(TRICKY_BYTES)
def test_slip_carries_any_bytes(payload):
    frame = slip.encode(payload)
    assert slip.END not in frame[1:-1]
    assert slip.unescape(frame[1:-1]) == payload


@pytest.mark.parametrize(
    ("frame", "as_kflash_sends"),
    [
        (request(Op.ROM_JUMP, 0x80000000), "c0c5000000fb6fc4d40000008000000000c0"),
        (request(Op.BAUD, 0, struct.pack("<I", 1_500_000)), "c0d6000000b8e48573000000000400000060e31600c0"),
        (request(Op.INIT_FLASH, 1), "c0d7000000f7df88a90100000000000000c0"),
        (request(Op.WRITE, 0x400000, b"\xc0\xdb"), "c0d400000082d7245d0000400002000000dbdcdbddc0"),
    ],
)
def test_requests_equal_kflashs(frame, as_kflash_sends):
    assert frame.hex() == as_kflash_sends


def test_the_stub_is_the_known_one():
    assert hashlib.sha256(flash_stub()).hexdigest() == STUB_SHA256


@given(st.integers(0, 0x20000), st.integers(1, 0x30000))
def test_blocks_cover_a_region_and_never_cross_a_boundary(address, length):
    blocks = blocks_of([Region(address, bytes(length), "")])
    assert [block.address for block in blocks] == [address, *(block.span.end for block in blocks[:-1])]
    assert blocks[-1].span.end == address + length
    assert all(block.address // BLOCK_BYTES == (block.span.end - 1) // BLOCK_BYTES for block in blocks)
