"""MaixPy's raw REPL: getting into it from whatever the board is doing, and running code there."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from k210_host.base.errors import BoardError
from k210_host.link.discovery import ports_text
from k210_host.link.isp import MANUAL_BOOT_STEPS, Isp
from k210_host.link.port import BAUD_LADDER, BOOT_BAUD, LinkError, Port
from k210_host.link.reset import pulse, wirings_to_try

RECEIVE_RING_BYTES = 2048
BOOT_MARKS = (b"] init end", b"[YAHBOOM] Build")
"""The last words before the 200 ms in which Ctrl-C keeps a board from running its scripts."""
END_OF_OUTPUT = b"\x04"
END_OF_RUN = b"\x04>"
CABLE_ADVICE = "Try a shorter cable or another USB socket"

_INTERRUPT_AND_ENTER_RAW = b"\x03\x01"
_RAW_PROMPT = b"raw REPL; CTRL-B to exit\r\n>"
_STOPPED_IN_BOOT = re.compile(rb'Flash:0x.*File "_boot.py", line \d+[^\n]*\nKeyboardInterrupt', re.DOTALL)
# A second Ctrl-C cancels one that is still pending inside a long C call, so they go singly, this far apart.
_INTERRUPT_INTERVAL_S = 0.1
_INTERRUPT_TIMEOUT_S = 1.5
_BOOT_TIMEOUT_S = 4.0
# On its first boot MaixPy erases its file system's 768 sectors one by one, and says so with this spelling.
_FORMATTING = "Formating"
_FORMAT_TIMEOUT_S = 180
# The pause lets the REPL's "OK" leave the transmitter, which a reset would cut off.
_RESET = b"import machine,utime\nutime.sleep_ms(3)\nmachine.reset()"


class NoMaixPy(BoardError):
    """No MaixPy that this tool can work with answers on the port."""


def interrupt(port: Port, timeout_s: float = _INTERRUPT_TIMEOUT_S) -> bytes:
    """Stop what is running and reach the raw prompt. Returns what the board said up to there, or nothing."""
    deadline_s = port.now_s() + timeout_s
    while port.now_s() < deadline_s:
        port.write(_INTERRUPT_AND_ENTER_RAW)
        with suppress(LinkError):
            said = port.read_until(_RAW_PROMPT, _INTERRUPT_INTERVAL_S) + _RAW_PROMPT
            if b"KeyboardInterrupt" in said and port.after_interrupt_s:
                port.sleep(port.after_interrupt_s)
            return said
    return b""


def await_boot(port: Port) -> bool:
    if port.waits_for(BOOT_MARKS, _BOOT_TIMEOUT_S):
        return True
    return _FORMATTING in port.heard() and port.waits_for(BOOT_MARKS, _FORMAT_TIMEOUT_S)


def catch_boot(port: Port) -> bool:
    """Stop a booting board in the 200 ms before it runs boot.py and main.py."""
    await_boot(port)
    return bool(interrupt(port))


def start(port: Port, code: bytes) -> None:
    if len(code) >= RECEIVE_RING_BYTES:
        raise ValueError(f"{len(code)} bytes of code would overflow the board's receive ring")
    port.discard()
    port.write(code + b"\x04")
    port.read_until(b"OK", 1 + port.wire_time_s(len(code)))


def finish(port: Port, timeout_s: float) -> bytes:
    """What the started code printed. Our code raises nothing, so a traceback means that it was damaged on its way."""
    printed, _, traceback = port.read_until(END_OF_RUN, timeout_s).rpartition(END_OF_OUTPUT)
    if traceback:
        raise LinkError(f"the link damages what is sent at {port.baud:,} baud")
    return printed


def run(port: Port, code: bytes, timeout_s: float) -> bytes:
    start(port, code)
    return finish(port, timeout_s)


def resynchronise(port: Port) -> None:
    port.discard()
    if not interrupt(port):
        raise LinkError(f"the board stopped answering at {port.baud:,} baud; {port.heard()}")


def reboot(port: Port) -> None:
    """From the raw prompt. It also puts the board back to 115200 baud."""
    try:
        start(port, _RESET)
    finally:
        port.set_baud(BOOT_BAUD)


def reach_prompt(port: Port, may_go_on: Callable[[], bool]) -> bool:
    """End at the raw prompt, and return whether the board has just booted, so that no script holds its memory.

    `may_go_on` is called at the prompt of a board that was running, which is then restarted unless it says yes.
    """
    heard = port.heard()
    for bauds, timeout_s in (([BOOT_BAUD], _INTERRUPT_TIMEOUT_S), (BAUD_LADDER[1:-1], 0.5)):
        for _ in _each_twin(port):
            # A killed command may have left the board at a higher rate, with events that a reset would lose.
            if said := _interrupt_at_any(port, bauds, timeout_s):
                if _STOPPED_IN_BOOT.search(said):
                    return True
                if may_go_on():
                    return False
                if _reboot_to_prompt(port):
                    return True
            elif _FORMATTING in port.heard() and catch_boot(port):
                return True
            heard = port.heard() if port.baud == BOOT_BAUD else heard
    for _ in _each_twin(port):
        if _reset_to_prompt(port):
            return True
        if Isp(port).reach_rom():
            raise NoMaixPy(
                f"the K210 on {port.name} answers from its boot ROM, but MaixPy does not start ({heard}). "
                "Install MaixPy v1 with `host flash --firmware maixpy.bin`"
            )
    raise NoMaixPy(
        f"no reply from a K210 on {port.name}, from MaixPy or the boot ROM, with any reset wiring ({heard}). "
        f"Check the cable and the port. {ports_text()} "
        f"To install MaixPy by hand, {MANUAL_BOOT_STEPS}, and run `host flash --firmware maixpy.bin`"
    )


def _each_twin(port: Port) -> Iterator[None]:
    """A Bit answers on its bridge's first port and a Go or an Amigo on the second, and their USB ids are the same."""
    yield
    if port.change_to_twin():
        yield
        port.change_to_twin()


def _interrupt_at_any(port: Port, bauds: Sequence[int], timeout_s: float) -> bytes:
    for baud in bauds:
        with suppress(LinkError):
            port.set_baud(baud)
            if said := interrupt(port, timeout_s):
                return said
    return b""


def _reboot_to_prompt(port: Port) -> bool:
    with suppress(LinkError):
        reboot(port)
    return catch_boot(port)


def _reset_to_prompt(port: Port) -> bool:
    for wiring in wirings_to_try(port):
        pulse(port, wiring.into_firmware)
        if catch_boot(port):
            return True
    port.set_lines(False, False)
    return False


def release(port: Port) -> None:
    """Leave the board running its own main.py at 115200 baud, as far as the link still allows."""
    with suppress(BoardError):
        if interrupt(port):
            reboot(port)
        else:
            pulse(port, wirings_to_try(port)[0].into_firmware)
