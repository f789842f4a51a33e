"""A package for a factory, flashed by the real kflash."""

import struct
from pathlib import Path

import pytest

from k210_host.base.flash_map import FILE_SYSTEM_START
from k210_host.base.kfpkg import read_kfpkg
from k210_host.operations.flashing.installed import board_scripts
from support.bundles import make_bundle, padded, picture
from support.firmware import started
from support.models import colour_classifier
from support.peers import run_kflash
from support.virtual import MODEL_ADDRESS, Terminal, drain, maixpy_image, open_port

APP = "def on_stock_in(event):\n    print('GOT', event['label'])\n"


def files_in(volume):
    """Read as SPIFFS does, by way of the first page of each block."""
    files = {}
    for page in range(len(volume) // 4096):
        owner = page % 32 and struct.unpack_from("<H", volume, page // 32 * 32 * 4096 + 2 * (page % 32 - 1))[0]
        if 0x8000 < owner < 0xFFFF:
            length, name = struct.unpack_from("<Ix128s", volume, page * 4096 + 8)
            pages = struct.unpack_from(f"<{-(-length // 4091)}H", volume, page * 4096 + 142)
            files[name.rstrip(b"\0").decode()] = b"".join(volume[at * 4096 + 5 :][:4091] for at in pages)[:length]
    return files


@pytest.fixture
def bundle():
    folder = make_bundle(Path("b"))
    (folder / "app.py").write_text(APP, "utf-8")
    return folder


def test_a_package_holds_the_model_and_every_script(host, bundle):
    host("flash", bundle, "--export", "all.kfpkg", "--board", "m5stickv")
    entries = {entry.address: entry.data for entry in read_kfpkg(Path("all.kfpkg"))}
    files = files_in(entries[FILE_SYSTEM_START])
    assert entries[MODEL_ADDRESS] == (bundle / "model.kmodel").read_bytes()
    assert {name: files[f"/{name}"] for name in board_scripts()} == board_scripts()
    assert (files["/app.py"], files["/boot.py"]) == (APP.encode(), files["/main.py"])
    assert b'"name":"m5stickv"' in files["/k210_settings.json"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["old.kfpkg"], "already exists"),
        (["all.zip"], "must end in .kfpkg"),
        (["all.kfpkg", "--keep-main"], "app.py"),
        (["all.kfpkg", "--port", "sim"], "leave out --port"),
        (["all.kfpkg", "--release"], "has not passed"),
    ],
)
def test_what_cannot_be_exported_is_refused(host, bundle, words, cause):
    Path("old.kfpkg").write_bytes(b"old")
    assert cause in host("flash", bundle, "--export", *words, status=2).stderr
    assert [path.read_bytes() for path in Path().glob("*.kfpkg")] == [b"old"]


@pytest.mark.parametrize(("length", "sizes"), [(1 << 20, "8 or 16 MiB"), ((1 << 20) + 1, "only boards with 16 MiB")])
def test_a_package_says_which_boards_it_fits(host, length, sizes):
    bundle = make_bundle(Path("b"), padded(colour_classifier(), length))
    assert sizes in host("flash", bundle, "--export", "all.kfpkg").stdout


@pytest.mark.maixpy
def test_kflash_alone_makes_a_board_that_recognises(host, bundle):
    host("flash", bundle, "--export", "all.kfpkg", "--firmware", maixpy_image("minimum"))
    run_kflash("sim:board?fault=no-maixpy", "all.kfpkg")
    with open_port("sim:board", picture(Path("lime.png"), "lime")) as port:
        printed = started(port) + drain(port, 2)
    assert (b"Formating" in printed, printed.count(b"GOT lime")) == (False, 1)
    again = host("flash", bundle, "--port", "sim:board", "--json").json
    assert (again["blocks_written"], again["files_written"]) == (0, [])
    # The volume takes changes as one of MaixPy's own making does.
    result = host("flash", make_bundle(bundle, threshold=0.6), "--port", "sim:board", "--json").json
    assert (result["files_written"], result["backup"]) == (["/flash/k210_settings.json"], None)
    with open_port("sim:board") as port:
        assert Terminal(port).run("print(open('app.py').read())") == APP.strip()
