"""Other people's tools, run unchanged against a virtual board and on its clock."""

import contextlib
import io
from unittest.mock import patch

import kflash
import serial

from k210_host.virtual.address import url_for
from support.virtual import open_port


def run_kflash(name, file, baud=1_500_000, board="dan"):
    """Returns the seconds that it took on the board's clock."""
    port = serial.serial_for_url(url_for(name, None), do_not_open=True)

    def open_board(*_, **settings):
        port.apply_settings({key: value for key, value in settings.items() if key != "port"})
        port.open()
        return port

    with (
        contextlib.closing(port),
        patch("serial.Serial", open_board),
        patch("time.sleep", port.clock.sleep),
        patch("time.time", port.clock.monotonic),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        kflash.KFlash().process(terminal=False, dev="virtual", baudrate=baud, board=board, file=str(file))
    return port.clock.monotonic()


@contextlib.contextmanager
def mpremote_on(name, camera=None):
    """mpremote at the raw REPL, with no soft reset. The port is opened for it, with DTR and RTS left alone."""
    from mpremote.transport_serial import SerialTransport

    with (
        open_port(name, camera) as port,
        patch("serial.serial_for_url", lambda *_, **__: port),
        patch("time.sleep", port.clock.sleep),
        patch("time.monotonic", port.clock.monotonic),
    ):
        port.read_until(b"init end")
        transport = SerialTransport("virtual")
        transport.enter_raw_repl(soft_reset=False)
        yield transport
