"""Jobs on a board that stays powered between commands, as a real one does."""

from pathlib import Path

import pytest
from PIL import Image

from k210_host.bundle.store import load_bundle, update_manifest
from k210_host.bundle.wiring import CameraView
from k210_host.link import session
from k210_host.link.port import BOOT_BAUD, Port
from k210_host.operations.flash import update
from k210_host.operations.run import start_run
from k210_host.telemetry.parser import parse
from k210_host.telemetry.records import Frame
from support.bundles import make_bundle, padded, picture
from support.models import colour_classifier
from support.virtual import real_board

RENAMED = ("apple", "green", "plum")


@pytest.fixture(params=["stand-in", *(pytest.param(name, marks=pytest.mark.maixpy) for name in ("standard", "canmv"))])
def powered(request, host, monkeypatch):
    """An open port with a recogniser that sees a lime. Every command gets this same port."""
    name = "sim:board" if request.param == "stand-in" else real_board("board", request.param)
    host("flash", make_bundle(Path("b")), "--port", name)
    with Port(f"{name}?settle=3&sensor=ov5642", str(picture(Path("lime.png"), "lime"))) as port:
        port.read_until(b"V3_FORWARD", 20)
        monkeypatch.setattr(session, "Port", lambda *_: Unclosed(port))
        yield port


class Unclosed:
    def __init__(self, port):
        self.port = port

    def __enter__(self):
        return self.port

    def __exit__(self, *_):
        pass


def starts(port):
    return port._serial.board.parts.start_number


def test_accept_and_capture_leave_a_steady_board_running(host, powered):
    before = starts(powered)
    for _ in range(2):
        assert host("accept", "--scene", "lime", "--frames", 5, "--port", "sim", "--json").json["hits"] == 5
        (photo,) = host("capture", "lime", "-n", 1, "--port", "sim", "--json").json["files"]
        assert Image.open(photo).getcolors() == [(32 * 32, (0, 255, 0))]
    powered.discard()
    assert powered.waits_for(b"V3_FORWARD", 1)
    assert starts(powered) == before


def test_another_window_takes_a_restart(host, powered):
    (photo,) = host("capture", "lime", "-n", 1, "--size", "64x48", "--port", "sim", "--json").json["files"]
    assert Image.open(photo).getcolors() == [(64 * 48, (0, 255, 0))]


def test_a_board_whose_camera_is_off_is_started_through_its_own_scripts(host, powered):
    board = session.Session(powered, BOOT_BAUD, resume=True)
    board.call("exec", "flashed_app().close(); open('/flash/main.py', 'w').close()")
    assert "no script starts" in host("accept", "--scene", "lime", "--port", "sim", status=3).output


@pytest.mark.parametrize("model", [colour_classifier(), padded(colour_classifier(), 70_000)], ids=["labels", "model"])
def test_a_new_model_runs_at_once_and_after_the_next_start(powered, model):
    board, before = session.Session(powered, resume=True), starts(powered)
    update(board, load_bundle(make_bundle(Path("new"), model, RENAMED)))
    updated_s = powered.now_s()
    assert [one.label for one in parse(start_run(board, 2)) if isinstance(one, Frame)] == ["green"] * 2
    if not board.is_stand_in or model == colour_classifier():
        assert (starts(powered), powered.now_s() - updated_s < 2) == (before, True)
    board.let_go()
    assert powered.waits_for(b"top5=[('green'", 20)


def test_a_new_view_of_the_same_model_starts_the_camera_again(powered):
    board, bundle = session.Session(powered, resume=True), make_bundle(Path("new"))
    update(board, update_manifest(load_bundle(bundle), camera=CameraView(centred=True)))
    assert b"find ov5642" in b"".join(start_run(board, 1))
