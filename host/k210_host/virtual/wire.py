"""The serial line: the modelled clock, both ends' baud rates, and what goes wrong with bytes on the way."""

import math
import random
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from k210_host.virtual.events import Disconnected
from k210_host.virtual.options import Options

BOOT_BAUD = 115_200
_BITS_PER_BYTE = 10
_BAUD_TOLERANCE = 0.03
# A USB bridge hands bytes over in packets.
_PACKET_BYTES = 256
# What a UART makes of another rate: runs of equal bits.
_GARBAGE = b"\x00\x80\x86\x98\x9e\xe0\xe6\xf8\xfe\xff"


class _Packet(NamedTuple):
    start_s: float
    end_s: float
    baud: int
    data: bytes


def packets(data: bytes) -> Iterator[bytes]:
    return (data[at : at + _PACKET_BYTES] for at in range(0, len(data), _PACKET_BYTES))


def wire_time_s(byte_count: int, baud: int) -> float:
    return byte_count * _BITS_PER_BYTE / baud


def rates_match(sent_baud: float, heard_baud: float) -> bool:
    return abs(sent_baud / heard_baud - 1) <= _BAUD_TOLERANCE


def garbled(data: bytes, sent_baud: float, heard_baud: float) -> bytes:
    count = math.ceil(len(data) * min(1, heard_baud / sent_baud))
    return bytes(random.Random(data).choices(_GARBAGE, k=count))


class Wire:
    def __init__(self, options: Options, now_s: float, host_baud: int) -> None:
        self.now_s = now_s
        self.board_baud = BOOT_BAUD
        self.host_baud = host_baud
        self.host_follows_board = False
        self.byte_count = 0
        self.received = bytearray()
        """What has reached the host and is still unread."""
        self.idle_at_s = now_s
        """When the board will have sent all that it was given."""
        self.on_send: Callable[[], None] = lambda: None
        self._faults = options.faults
        self._host_baud_since_s = now_s
        self._in_flight: deque[_Packet] = deque()
        self._random = random.Random(options.seed)
        self._next_hit = {name: self._gap(name) for name in ("flip-bytes", "drop-bytes") if name in self._faults}

    @property
    def sending_baud(self) -> int:
        return self.board_baud if self.host_follows_board else self.host_baud

    def set_host_baud(self, baud: int) -> None:
        if baud != self.host_baud:
            self.host_baud, self._host_baud_since_s = baud, self.now_s

    def send(self, data: bytes) -> None:
        """Queue bytes from the board."""
        self.on_send()
        for packet in packets(data):
            start_s = max(self.idle_at_s, self.now_s)
            self.idle_at_s = start_s + wire_time_s(len(packet), self.board_baud)
            self._in_flight.append(_Packet(start_s, self.idle_at_s, self.board_baud, packet))

    def reset_board_end(self) -> None:
        self._in_flight.clear()
        self.board_baud, self.idle_at_s = BOOT_BAUD, self.now_s

    @property
    def next_arrival_s(self) -> float:
        return self._in_flight[0].end_s if self._in_flight else math.inf

    def deliver_to_host(self) -> None:
        packet = self._in_flight.popleft()
        self.arrive(packet.data, packet.baud, packet.start_s)

    def arrive(self, data: bytes, baud: int, start_s: float) -> None:
        """Bytes that began to leave the board at `start_s` have reached the host."""
        data = self._carry(data, baud, self.host_baud, steady=self._host_baud_since_s <= start_s)
        if self._faults.get("silence") != 0:
            self.received += data

    def as_the_board_hears(self, packet: bytes) -> bytes:
        return self._carry(packet, self.host_baud, self.board_baud)

    def _carry(self, data: bytes, sent_baud: int, heard_baud: int, steady: bool = True) -> bytes:
        before, self.byte_count = self.byte_count, self.byte_count + len(data)
        if self.byte_count > self._faults.get("power-cut", math.inf):
            raise Disconnected
        if "link-cut" in self._faults:
            data = data[: max(0, int(self._faults["link-cut"]) - before)]
        too_fast = sent_baud > self._faults.get("baud-ceiling", math.inf)
        matched = self.host_follows_board or (steady and rates_match(sent_baud, heard_baud))
        if too_fast or not matched:
            return garbled(data, sent_baud, heard_baud)
        return self._damaged(data) if self._next_hit else data

    def _damaged(self, data: bytes) -> bytes:
        result = bytearray(data)
        for name in self._next_hit:
            at = self._next_hit[name]
            while at < len(result):
                if name == "drop-bytes":
                    del result[at]
                else:
                    result[at] ^= 1 << self._random.randrange(8)
                    at += 1
                at += self._gap(name)
            self._next_hit[name] = at - len(result)
        return bytes(result)

    def _gap(self, fault: str) -> int:
        return int(self._random.expovariate(1 / self._faults[fault]))
