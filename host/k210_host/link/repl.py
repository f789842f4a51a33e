"""MaixPy's raw REPL: getting into it from whatever the board is doing, and running code there."""

from contextlib import suppress

from k210_host.base.errors import BoardError
from k210_host.link.discovery import ports_text
from k210_host.link.isp import MANUAL_BOOT_STEPS, Isp
from k210_host.link.port import BAUD_LADDER, BOOT_BAUD, LinkError, Port
from k210_host.link.reset import pulse, wirings_to_try

RECEIVE_RING_BYTES = 2048
BOOT_MARK = b"init end"
END_OF_OUTPUT = b"\x04"
END_OF_RUN = b"\x04>"
BOOT_TIMEOUT_S = 4.0

_INTERRUPT_AND_ENTER_RAW = b"\x03\x01"
_RAW_PROMPT = b"raw REPL; CTRL-B to exit\r\n>"
# A second Ctrl-C cancels one that is still pending inside a long C call, so they go singly, this far apart.
_INTERRUPT_INTERVAL_S = 0.1
_INTERRUPT_TIMEOUT_S = 1.5


class NoMaixPy(BoardError):
    """No MaixPy that this tool can work with answers on the port."""


def interrupt(port: Port, timeout_s: float = _INTERRUPT_TIMEOUT_S) -> bool:
    """Stop what is running and reach the raw prompt."""
    deadline_s = port.now_s() + timeout_s
    while port.now_s() < deadline_s:
        port.write(_INTERRUPT_AND_ENTER_RAW)
        if port.waits_for(_RAW_PROMPT, _INTERRUPT_INTERVAL_S):
            return True
    return False


def catch_boot(port: Port, timeout_s: float = BOOT_TIMEOUT_S) -> bool:
    """Stop a booting board in the 200 ms before it runs boot.py and main.py."""
    port.waits_for(BOOT_MARK, timeout_s)
    return interrupt(port)


def start(port: Port, code: bytes) -> None:
    if len(code) >= RECEIVE_RING_BYTES:
        raise ValueError(f"{len(code)} bytes of code would overflow the board's receive ring")
    port.discard()
    port.write(code + b"\x04")
    port.read_until(b"OK", 1 + port.wire_time_s(len(code)))


def run(port: Port, code: bytes, timeout_s: float) -> bytes:
    """What the code printed. A traceback means that the code was damaged on its way."""
    start(port, code)
    printed, _, traceback = port.read_until(END_OF_RUN, timeout_s).rpartition(END_OF_OUTPUT)
    if traceback:
        raise LinkError(f"the board answered {traceback.decode(errors='replace').strip()[-200:]!r}")
    return printed


def reboot(port: Port) -> None:
    """From the raw prompt. It also puts the board back to 115200 baud."""
    try:
        start(port, b"import machine\nmachine.reset()")
    finally:
        port.set_baud(BOOT_BAUD)


def reach_prompt(port: Port) -> None:
    """End at the raw prompt of a board that has just booted, so that no script holds memory or the camera."""
    port.set_baud(BOOT_BAUD)
    if interrupt(port) and _reboot_to_prompt(port):
        return
    heard = port.heard()
    for wiring in wirings_to_try(port):
        pulse(port, wiring.into_firmware)
        if catch_boot(port):
            return
    port.set_lines(False, False)
    # With no reset line, the board may still be at the rate that a killed command left it at.
    for baud in BAUD_LADDER[1:]:
        with suppress(LinkError):
            port.set_baud(baud)
            if interrupt(port, 0.5) and _reboot_to_prompt(port):
                return
    if Isp(port).reach_rom():
        raise NoMaixPy(
            f"the K210 on {port.name} answers from its boot ROM, but MaixPy does not start ({heard}). "
            "Install MaixPy v1 with `host flash --firmware maixpy.bin`"
        )
    raise NoMaixPy(
        f"no reply from a K210 on {port.name}, from MaixPy or the boot ROM, with any reset wiring ({heard}). "
        f"Check the cable and the port; a Bit, Go or Amigo shows two ports and only one works. {ports_text()} "
        f"To install MaixPy by hand, {MANUAL_BOOT_STEPS}, and run `host flash --firmware maixpy.bin`"
    )


def _reboot_to_prompt(port: Port) -> bool:
    with suppress(LinkError):
        reboot(port)
    return catch_boot(port)


def release(port: Port) -> None:
    """Leave the board running its own main.py at 115200 baud, as far as the link still allows."""
    with suppress(BoardError):
        if interrupt(port):
            reboot(port)
        else:
            pulse(port, wirings_to_try(port)[0].into_firmware)
