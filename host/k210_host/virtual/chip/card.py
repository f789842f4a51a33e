"""An SD card on the second SPI bus, kept as an image file."""

import struct
from pathlib import Path

from k210_host.base.errors import InputError
from k210_host.virtual.chip.machine import Machine
from k210_host.virtual.chip.spi import Dma, Spi
from k210_host.virtual.chip.system import Sysctl

_SECTOR = 512
_SIZE_UNIT = 512 << 10
_NEW_CARD_SECTORS, _PARTITION_START = 1 << 17, 2048
_IDLE, _READY, _BAD_ADDRESS, _ILLEGAL = b"\x01", b"\x00", b"\x20", b"\x04"
_START_BLOCK, _START_NEXT_BLOCK, _ACCEPTED, _CRC = b"\xfe", b"\xfc", b"\x05", b"\xff\xff"


def make_card(path: Path) -> None:
    """An empty card of 64 MiB, with one FAT16 partition."""
    sectors, table_sectors, signature = _NEW_CARD_SECTORS - _PARTITION_START, 128, b"\x55\xaa"
    partition = struct.pack("<B3xB3xII", 0, 6, _PARTITION_START, sectors)
    layout = (_SECTOR, 4, 1, 2, 512, 0, 0xF8, table_sectors, 63, 255, _PARTITION_START, sectors, 0x80, 0x29, 1)
    boot = b"\xeb\x3c\x90MSDOS5.0" + struct.pack("<HBHBHHBHHHIIBxBI", *layout) + b"NO NAME    FAT16   "
    table = b"\xf8\xff\xff\xff".ljust(table_sectors * _SECTOR, b"\0")
    with path.open("wb") as file:
        file.write((bytes(446) + partition).ljust(510, b"\0") + signature)
        file.seek(_PARTITION_START * _SECTOR)
        file.write(boot.ljust(510, b"\0") + signature + 2 * table)
        file.truncate(_NEW_CARD_SECTORS * _SECTOR)


class Card(Spi):
    """A high-capacity card in SPI mode."""

    def __init__(self, machine: Machine, sysctl: Sysctl, dma: Dma, path: Path) -> None:
        super().__init__(machine, sysctl, dma, 1)
        self._path, self._size = path, path.stat().st_size
        if self._size < _SIZE_UNIT:
            raise InputError(f"{path} is too small to be the image of an SD card; delete it to get an empty card")
        self._heard, self._reply = b"", b""
        self._state = _IDLE
        self._reading: int | None = None
        self._writing: int | None = None

    def send(self, data: bytes) -> None:
        self._heard = (self._heard + data).lstrip(b"\xff")
        while self._heard:
            if self._writing is not None and self._heard[:1] in (_START_BLOCK, _START_NEXT_BLOCK):
                length = 1 + _SECTOR + len(_CRC)
                if len(self._heard) < length:
                    return
                self._write(self._writing, self._heard[1 : 1 + _SECTOR])
            elif self._heard[0] >> 6 == 1:
                length = 6
                if len(self._heard) < length:
                    return
                self._reading = self._writing = None
                self._reply = self._obey(self._heard[0] & 63, int.from_bytes(self._heard[1:5]))
            else:
                length = 1
            self._heard = self._heard[length:].lstrip(b"\xff")

    def receive(self, count: int) -> bytes:
        if not self._reply and self._reading is not None:
            self._reply = self._block(self._reading)
            self._reading += 1
        data, self._reply = self._reply[:count], self._reply[count:]
        return data.ljust(count, b"\xff")

    def _obey(self, command: int, argument: int) -> bytes:
        if command in (17, 18, 24, 25) and (argument + 1) * _SECTOR > self._size:
            return _BAD_ADDRESS
        match command:
            case 0 | 41:
                self._state = _READY if command else _IDLE
            case 8:
                return self._state + (argument & 0xFFF).to_bytes(4)
            case 9:
                size = (self._size // _SIZE_UNIT - 1).to_bytes(3)
                return _READY + _START_BLOCK + b"\x40\x0e\0\x32\x5b\x59\0" + size + b"\x7f\x80\x0a\x40\0\1" + _CRC
            case 10:
                return _READY + _START_BLOCK + b"\0VIRTUAL".ljust(16, b"\0") + _CRC
            case 17:
                return _READY + self._block(argument)
            case 18:
                self._reading = argument
            case 24 | 25:
                self._writing = argument
            case 58:
                return self._state + b"\xc0\xff\x80\0"
            case 12 | 13 | 16 | 23 | 55 | 59:
                pass
            case _:
                return _ILLEGAL
        return self._state

    def _block(self, sector: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(sector * _SECTOR)
            return _START_BLOCK + file.read(_SECTOR).ljust(_SECTOR, b"\0") + _CRC

    def _write(self, sector: int, data: bytes) -> None:
        with self._path.open("r+b") as file:
            file.seek(sector * _SECTOR)
            file.write(data)
        self._writing, self._reply = sector + 1, _ACCEPTED
