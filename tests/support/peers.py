"""Other people's tools, run unchanged against a virtual board and on its clock."""

import contextlib
import io
from unittest.mock import patch

import kflash
import serial

from k210_host.virtual.address import url_for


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
