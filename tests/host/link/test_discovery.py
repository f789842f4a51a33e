import errno
import socket
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pytest
import serial
from serial import rfc2217
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from k210_host.base.errors import BoardError, InputError
from k210_host.base.text import split_options
from k210_host.link.boards import profiles
from k210_host.link.discovery import choose_port
from k210_host.link.port import Port, open_failure
from k210_host.link.reset import WIRINGS
from k210_host.virtual.address import url_for
from support.bundles import make_bundle
from support.virtual import open_port

DOCK = ("COM12", 0x1A86, 0x7523, None)
BLUETOOTH = ("COM3", None, None, None)
TWO_PORT_BRIDGE = [("COM10", 0x0403, 0x6010, "FT1234B"), ("COM9", 0x0403, 0x6010, "FT1234A")]


@pytest.fixture
def plug_in(monkeypatch):
    def plug(*ports):
        infos = []
        for device, vid, pid, serial_number in ports:
            infos.append(info := ListPortInfo(device, skip_link_detection=True))
            info.vid, info.pid, info.serial_number = vid, pid, serial_number
        monkeypatch.setattr(list_ports, "comports", lambda: infos)

    return plug


def test_the_option_wins_then_the_variable_then_the_only_board(plug_in, monkeypatch):
    plug_in(BLUETOOTH, DOCK)
    assert choose_port(None) == "COM12"
    monkeypatch.setenv("K210_PORT", "COM7")
    assert (choose_port(None), choose_port("COM9")) == ("COM7", "COM9")


def test_a_two_port_bridge_is_one_board(plug_in):
    plug_in(*TWO_PORT_BRIDGE)
    assert (choose_port(None), choose_port(None, "amigo")) == ("COM9", "COM10")


def test_no_board_lists_the_ports_and_never_falls_back_to_the_virtual_one(plug_in):
    plug_in(BLUETOOTH)
    with pytest.raises(BoardError, match=r"no board found.*COM3"):
        choose_port(None)


def test_several_boards_need_a_choice(plug_in):
    plug_in(DOCK, *TWO_PORT_BRIDGE)
    with pytest.raises(InputError, match=r"COM9.*COM10.*COM12"):
        choose_port(None)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (serial.SerialException("could not open port 'COM10': PermissionError(13, '拒绝访问。', None, 5)"), "busy"),
        (
            serial.SerialException("could not open port 'COM10': FileNotFoundError(2, '找不到', None, 2)"),
            "no such port",
        ),
        (
            serial.SerialException(
                "Cannot configure port, something went wrong. Original message: "
                "PermissionError(13, '连到系统上的设备没有发挥作用。', None, 31)"
            ),
            "CH340 driver 3.8",
        ),
        (serial.SerialException(errno.EACCES, "could not open port /dev/ttyUSB0"), "dialout"),
    ],
)
def test_windows_and_posix_open_errors_are_told_apart(error, cause):
    assert cause in open_failure(error)


def test_a_port_that_another_program_holds_is_busy(host, tmp_path):
    with open_port("sim:board"):
        result = host("flash", make_bundle(tmp_path / "b"), "--port", "sim:board", "--json", status=3)
    assert "busy" in result.json["error"]
    assert (result.json["verified"], result.json["blocks_written"]) == (False, 0)


def test_every_board_names_known_wirings():
    assert set(profiles()) == {"dock", "bit", "go", "maixduino", "cube", "amigo", "m5stickv"}
    assert all(set(profile.wirings) <= set(WIRINGS) for profile in profiles().values())


@pytest.mark.parametrize(
    ("name", "options"),
    [("sim", "noise=2"), ("sim:why?/板 [1]#%41", ""), ("sim:why?/b", "camera=a/?.jpg"), (r"sim:\\?\C:\board", "")],
)
def test_a_question_mark_in_a_path_starts_no_options(name, options):
    assert split_options(f"{name}?{options}" if options else name) == (name, options)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:serial")
def test_a_port_served_by_rfc_2217_opens():
    def echo():
        with server.accept()[0] as link:
            manager = rfc2217.PortManager(serial.serial_for_url("loop://"), SimpleNamespace(write=link.sendall))
            while data := link.recv(1024):
                link.sendall(b"".join(manager.filter(data)))

    with socket.create_server(("127.0.0.1", 0)) as server:
        Thread(target=echo, daemon=True).start()
        with Port(f"rfc2217://127.0.0.1:{server.getsockname()[1]}") as port:
            port.write(b"hello!")
            assert port.read_until(b"!", 10) == b"hello"


def test_a_board_that_answers_on_its_bridges_second_port_is_found(host, plug_in, monkeypatch):
    plug_in(*TWO_PORT_BRIDGE)
    behind = {"COM9": url_for("sim:nothing?fault=silence", None), "COM10": url_for("sim:amigo?board=kd233", None)}
    open_url = serial.serial_for_url
    monkeypatch.setattr(serial, "serial_for_url", lambda name, *more, **named: open_url(behind[name], *more, **named))
    result = host("flash", make_bundle(Path("b")), "--json").json
    assert (result["port"], result["verified"]) == ("COM10", True)
