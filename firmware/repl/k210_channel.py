"""The first code that the host sends to the REPL: checked requests and replies, and a safe change of baud rate."""

import binascii
import json

import micropython
from machine import UART
from utime import sleep_ms


def reply(value: object, error: "str | None" = None) -> None:
    text = json.dumps([value, error])
    print("\n=%08x%s" % (binascii.crc32(text.encode()), text))


def checked(crc: int, code: bytes) -> None:
    """Damaged code could harm files, so it is not run; the host sees no reply and sends it again."""
    if binascii.crc32(code) == crc:
        try:
            exec(code, globals())
        except Exception as error:
            reply(None, "%s: %s" % (type(error).__name__, error))


def set_baud(baud: int) -> UART:
    """The pause lets what was printed leave at the old rate."""
    uart = UART.repl_uart()
    sleep_ms(3)
    uart.init(baud, 8, None, 1, read_buf_len=2048 if baud == 115200 else 16384)
    return uart


def hears(uart: UART, word: bytes) -> bool:
    heard = b""
    for _ in range(150):
        sleep_ms(2)
        if uart.any():
            heard += uart.read(uart.any())
        if word in heard:
            return True
    return False


def try_baud(baud: int) -> None:
    """Keep the new rate only once it has worked both ways, so that a slow adapter cannot strand the board."""
    micropython.kbd_intr(-1)
    uart = set_baud(baud)
    if hears(uart, b"k210?"):
        print("k210!")
        if hears(uart, b"k210."):
            return
    set_baud(115200)
