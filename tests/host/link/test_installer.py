"""The write through the firmware's own flash driver. Only the driver is replaced, as the stand-in has none."""

from pathlib import Path

import pytest

from k210_host.link import transfer
from k210_host.link.session import Session
from k210_host.virtual.standin.system import System
from support.bundles import make_bundle, padded
from support.models import colour_classifier
from support.virtual import MODEL_ADDRESS

MODEL = padded(colour_classifier(), 70_000)
MAIXPY = b"another MaixPy build of MicroPython v1.11".ljust(70_000, b"\0")
DRIVER = """
def find_writer(path):
    return {is_found}
def _write(address, length, data):
    utils.gc_heap_size([address, binascii.hexlify(data[:length]).decode()])
"""


class Driver:
    def __init__(self):
        self.addresses, self.is_found = [], True
        self.misplace = lambda address: address


@pytest.fixture
def driver(monkeypatch):
    driver, statements, gc_heap_size = Driver(), transfer.statements, System.gc_heap_size

    def with_driver(name):
        return statements(name) + [DRIVER.format(is_found=driver.is_found)] * ("burner" in name)

    def write_or_tell_size(system, sector=None):
        if sector:
            driver.addresses.append(sector[0])
            system._flash.write(driver.misplace(sector[0]), bytes.fromhex(sector[1]))
        return gc_heap_size(system)

    monkeypatch.setattr(transfer, "statements", with_driver)
    monkeypatch.setattr(System, "gc_heap_size", write_or_tell_size)
    monkeypatch.setattr(Session, "is_stand_in", False)
    return driver


def flash(host, *words, status=0):
    result = host("flash", make_bundle(Path("b"), MODEL), "--port", "sim:board", *words, status=status)
    assert status or Path("board/flash.bin").read_bytes().startswith(MODEL, MODEL_ADDRESS)
    return result


def test_the_driver_alone_writes_each_sector_to_its_own_place(host, driver):
    result = flash(host, "--json").json
    assert (result["blocks_written"], result["fallback"]) == (2, None)
    assert driver.addresses == list(range(MODEL_ADDRESS, MODEL_ADDRESS + len(MODEL), 4096))


def test_what_the_driver_misplaces_is_read_back_written_again_and_reported(host, driver):
    driver.misplace = lambda address: MODEL_ADDRESS
    result = flash(host)
    assert "fell back to the slower flash stub: 2 of 2 blocks" in result.stdout
    assert "link failed" not in result.output


def test_a_fall_back_to_the_stub_fails_the_selftest(host, driver):
    driver.is_found = False
    checks = host("selftest", "--port", "sim:board", "--json", status=3).json["checks"]
    assert [(one["name"], "not laid out" in one["seen"]) for one in checks if not one["passed"]] == [
        ("flash the demo", True)
    ]


def test_maixpy_never_overwrites_itself(host, driver):
    Path("maixpy.bin").write_bytes(MAIXPY)
    assert flash(host, "--firmware", "maixpy.bin", "--json").json["fallback"] is None
    assert min(driver.addresses) == MODEL_ADDRESS


def test_a_script_that_does_not_read_back_is_an_error(host, monkeypatch):
    upload = transfer._upload
    monkeypatch.setattr(
        transfer, "_upload", lambda board, data, new_length: upload(board, data.replace(b"lime", b"lame"), new_length)
    )
    assert "k210_settings.json does not read back" in flash(host, status=3).stderr


def test_a_block_that_the_stub_keeps_writing_wrongly_is_an_error(host):
    words = ["flash", make_bundle(Path("b"), MODEL), "--port", "sim:board?fault=bad-write:99"]
    assert "still reads back wrong" in host(*words, status=3).stderr
