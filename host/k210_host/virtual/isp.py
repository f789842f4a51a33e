"""The boot ROM's serial loader, and an imitation of kflash's flash stub for boards that hold the stand-in.

The real stub takes over, on the emulated chip, if the flash holds a real firmware or is about to be given one.
"""

import hashlib
import math
import struct
import zlib
from collections.abc import Callable
from enum import IntEnum

from k210_host.base import slip
from k210_host.base.flash_map import BLOCK_BYTES, FILE_SYSTEM_START, FLASH_BYTES, SECTOR_BYTES
from k210_host.virtual.events import Halt, Jump, Reset
from k210_host.virtual.flash import ERASED, is_machine_code
from k210_host.virtual.stage import Parts, Stage

_HEADER = struct.Struct("<HHIII")
_MAX_FRAME_BYTES = _HEADER.size + BLOCK_BYTES
_SRAM_START = 0x80000000
_SRAM_BYTES = 6 << 20
_ROM_CHUNK_BYTES = 1024
_STUB_BYTES = 16_512
_STUB_SHA256 = "757776d0055048262ef92bd04a9f8cbad13647ec4f5c1f59494489a88d571129"
_STUB_GREETING = 0xD2
_STUB_WRITE = 0xD4
_STUB_BAUD = 0xD6
_STUB_INITIALISE = 0xD7
# Long enough for a client to see "busy"; the true time of an erase is unknown.
_BACKGROUND_ERASE_S = 0.01
_REBOOT_DELAY_S = 0.001


class Status(IntEnum):
    UNSET = 0x00
    OK = 0xE0
    BAD_LENGTH = 0xE1
    BAD_CRC = 0xE2
    INVALID = 0xE3
    BUSY = 0xE7


Handler = Callable[[int, int], Status | None]
"""Takes a request's address and length. None sends no reply."""


class Loader(Stage):
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._wire = parts.wire
        self._partial: bytearray | None = None
        # Never cleared, so a short or empty frame is read with the remains of earlier ones.
        self._buffer = bytearray(_MAX_FRAME_BYTES)
        self._sram = bytearray()
        self._flash_ready = False
        self._told: list[tuple[int, bytes]] = []
        self._erasing_until_s = -math.inf
        self._unknown = Status.INVALID
        self._handlers: dict[int, Handler] = {
            0xC2: self._greet,
            0xC3: self._write_sram,
            0xC5: self._jump,
            0xC6: self._set_rom_baud,
        }

    def receive(self, data: bytes) -> None:
        # Delimiters open and close strictly in turn, so one lost delimiter leaves the decoder out of phase.
        for index, piece in enumerate(data.split(slip.END)):
            if index and self._partial is None:
                self._partial = bytearray()
            elif index and self._partial is not None:
                frame, self._partial = slip.unescape(bytes(self._partial)), None
                self._obey(frame)
            if self._partial is not None:
                self._partial += piece

    def wake(self) -> None:
        raise Reset

    def stop(self, power_lost: bool = False) -> None:
        """Programming takes no modelled time, so a block is at risk from its request's header to its reply."""
        replying = self._wire.next_arrival_s < math.inf
        frame = bytes(self._buffer) if replying else slip.unescape(bytes(self._partial or b""))
        if power_lost and self._flash_ready and len(frame) >= _HEADER.size and frame[0] == _STUB_WRITE:
            address = _HEADER.unpack_from(frame)[3]
            self._program(address - address % BLOCK_BYTES, ERASED * BLOCK_BYTES)

    def _obey(self, frame: bytes) -> None:
        if self._wire.now_s < self._wire.idle_at_s:
            return
        if len(frame) > _MAX_FRAME_BYTES:
            self._reply(_STUB_GREETING, Status.BAD_LENGTH)
            return
        self._buffer[: len(frame)] = frame
        operation = self._buffer[0]
        handler = self._handlers.get(operation)
        if handler and operation in (_STUB_BAUD, _STUB_INITIALISE, _STUB_WRITE):
            told = [*self._told, (self._wire.board_baud, slip.encode(frame))]
            if operation != _STUB_WRITE:
                self._told = told
            elif self._begins_real_firmware(*_HEADER.unpack_from(self._buffer)[3:]):
                raise Jump(bytes(self._sram), told)
        status = handler(*_HEADER.unpack_from(self._buffer)[3:]) if handler else self._unknown
        if status is not None:
            self._reply(operation, status)

    def _begins_real_firmware(self, address: int, length: int) -> bool:
        return address == 0 and self._flash_ready and self._crc_holds(length) and is_machine_code(self._data(length))

    def _reply(self, operation: int, status: Status) -> None:
        self._wire.send(slip.encode(bytes([operation, status])))

    def _data(self, length: int) -> bytes:
        return bytes(self._buffer[_HEADER.size : _HEADER.size + length])

    def _crc_holds(self, length: int) -> bool:
        return bool(zlib.crc32(self._buffer[8 : _HEADER.size + length]) == _HEADER.unpack_from(self._buffer)[2])

    def _greet(self, address: int, length: int) -> Status:
        return Status.OK

    def _write_sram(self, address: int, length: int) -> Status:
        offset = address - _SRAM_START
        if length > _ROM_CHUNK_BYTES or not 0 <= offset <= _SRAM_BYTES - length:
            return Status.BAD_LENGTH
        if not self._crc_holds(length):
            return Status.BAD_CRC
        self._sram = self._sram.ljust(offset, b"\0")
        self._sram[offset : offset + length] = self._data(length)
        return Status.OK

    def _set_rom_baud(self, address: int, length: int) -> Status | None:
        if length != 4 or not self._crc_holds(length):
            return Status.BAD_CRC
        # The CH340 bridge of the dan family cannot follow the ROM's odd rates.
        if self._parts.options.board == "dan":
            raise Halt
        self._set_baud(address, length)
        return None

    def _jump(self, address: int, length: int) -> Status | None:
        if not self._crc_holds(0):
            return Status.BAD_CRC
        if address == _SRAM_START and is_machine_code(self._parts.flash.read(0, SECTOR_BYTES)):
            raise Jump(bytes(self._sram), [])
        if address != _SRAM_START or hashlib.sha256(self._sram[:_STUB_BYTES]).hexdigest() != _STUB_SHA256:
            raise Halt
        self._wire.reset_board_end()
        self._buffer = bytearray(_MAX_FRAME_BYTES)
        self._unknown = Status.UNSET
        self._handlers = {
            _STUB_GREETING: self._greet,
            0xD3: self._erase,
            _STUB_WRITE: self._write_flash,
            0xD5: self._reboot,
            _STUB_BAUD: self._set_baud,
            _STUB_INITIALISE: self._initialise,
            0xD8: self._erase_in_background,
            0xD9: self._flash_status,
        }
        return None

    def _set_baud(self, address: int, length: int) -> Status:
        if length != 4:
            return Status.BAD_LENGTH
        self._wire.board_baud = max(1, int.from_bytes(self._data(4), "little"))
        return Status.OK

    def _initialise(self, chip: int, length: int) -> Status:
        if chip > 1:
            return Status.INVALID
        self._flash_ready = True
        return Status.OK

    def _flash_status(self, address: int, length: int) -> Status:
        if not self._flash_ready:
            return Status.INVALID
        return Status.BUSY if self._wire.now_s < self._erasing_until_s else Status.OK

    def _write_flash(self, address: int, length: int) -> Status:
        if (status := self._flash_status(address, length)) != Status.OK:
            return status
        if length > BLOCK_BYTES:
            return Status.BAD_LENGTH
        if not self._crc_holds(length) or self._parts.strikes("crc-reply"):
            return Status.BAD_CRC
        data = bytearray(self._data(length))
        if data and self._parts.strikes("bad-write"):
            data[length // 2] ^= 0x10
        self._program(address, bytes(data))
        return Status.OK

    def _erase(self, address: int, length: int) -> Status:
        if (status := self._flash_status(address, length)) != Status.OK:
            return status
        if address % SECTOR_BYTES or length % SECTOR_BYTES:
            return Status.BAD_LENGTH
        self._program(address, ERASED * (FLASH_BYTES if address == length == 0 else min(length, FLASH_BYTES)))
        return Status.OK

    def _erase_in_background(self, address: int, length: int) -> Status:
        if (status := self._erase(address, length)) == Status.OK:
            self._erasing_until_s = self._wire.now_s + _BACKGROUND_ERASE_S
        return status

    def _reboot(self, address: int, length: int) -> Status:
        if self._wire.now_s < self._erasing_until_s:
            return Status.BUSY
        self.wake_at_s = self._wire.now_s + _REBOOT_DELAY_S
        return Status.OK

    def _program(self, address: int, data: bytes) -> None:
        self._parts.flash.write(address, data)
        if data and address % FLASH_BYTES + len(data) > FILE_SYSTEM_START:
            self._parts.volumes.format_flash()
