import io
import struct
import tracemalloc
import zipfile

import pytest

from k210_host.base.errors import InputError
from k210_host.base.kfpkg import LISTING, Entry, parse_kfpkg

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


def package(member, method):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        archive.writestr(LISTING, '{"files": [{"address": 0x400000, "bin": "m.kmodel"}]}')
        archive.writestr("m.kmodel", member)
    return bytearray(data.getvalue())


@pytest.mark.parametrize("method", METHODS)
def test_every_way_of_zipping_is_read_and_its_damage_is_named(method):
    data = package(member := bytes(range(256)) * 99, method)
    assert parse_kfpkg(data, "m.kfpkg") == [Entry(0x400000, member, "m.kmodel")]
    data[data.rindex(b"PK\3\4") + 80] ^= 0xFF
    with pytest.raises(InputError, match="not a usable kfpkg"):
        parse_kfpkg(data, "m.kfpkg")


def test_a_member_that_understates_its_size_is_not_unpacked_whole():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_BZIP2, compresslevel=1) as archive:
        archive.writestr(LISTING, bytes(60 << 20))
    data = bytearray(buffer.getvalue())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 5000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="CRC"):
            parse_kfpkg(data, "m.kfpkg")
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()
