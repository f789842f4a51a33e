"""Register accesses, and the devices too busy for Python: the UARTs, the core timers and the interrupt controller."""

from typing import Any

import numpy as np
from numba import cfunc, njit, types

from k210_host.virtual.chip.state import (
    CALL,
    CALL_IF_CHANGED,
    CHIP_TYPE,
    COMPARE_SLOT,
    COMPILED_PAGES,
    ENABLE_SLOT,
    FIRST_QUEUE,
    LINE_BYTES,
    NEVER,
    OPTIONS,
    PAGE_WORDS,
    PRIORITY_SLOT,
    RX_BYTES,
    SECOND,
    SENT_CAPACITY,
    SOFT_SLOT,
    TARGET_SLOT,
    TIME_SLOT,
    UARTS,
    USB_FRAME_PS,
    call,
)

_FIRST_PYTHON_SLOT = len(COMPILED_PAGES)
_SOFT, _TIMER, _EXTERNAL = 1 << 3, 1 << 7, 1 << 11
_CYCLES_PER_TIME_TICK = 50
_UARTHS_SOURCE, _UART1_SOURCE = 33, 11
_UARTHS_FLAG = 1 << 31
_BITS_PER_BYTE = 10
_POLLS_BEFORE_PROBE = 4


@njit(**OPTIONS)
def _disturb(chip: Any) -> None:
    """Something has changed that a waiting core may be waiting for."""
    for number in range(2):
        chip.cores[number].disturbed = 1
        chip.cores[number].polls = 0


@njit(**OPTIONS)
def _due_by(chip: Any, at: int) -> None:
    core = chip.cores[chip.running]
    chip.due = min(chip.due, at)
    core.limit, core.attention = min(core.limit, at), 0


@njit(**OPTIONS)
def _best_source(chip: Any, target: int) -> int:
    """Versions of the SDK differ on where the second core's registers are, so both places count."""
    best = 0
    level = (
        chip.registers[(TARGET_SLOT + target) * PAGE_WORDS] | chip.registers[(TARGET_SLOT + 2 * target) * PAGE_WORDS]
    )
    for group in range(3):
        first = ENABLE_SLOT * PAGE_WORDS + group
        enabled = chip.registers[first + 32 * target] | chip.registers[first + 64 * target]
        sources, source = chip.raised[group] & ~chip.claimed[group] & enabled, 32 * group
        while sources:
            if sources & 1 and chip.registers[PRIORITY_SLOT * PAGE_WORDS + source] > level:
                best, level = source, chip.registers[PRIORITY_SLOT * PAGE_WORDS + source]
            sources, source = sources >> 1, source + 1
    return best


@njit(**OPTIONS)
def _update_interrupts(chip: Any) -> None:
    for index in range(UARTS):
        source = _UART1_SOURCE + index - 1 if index else _UARTHS_SOURCE
        enabled = chip.registers[index * PAGE_WORDS + 1] & 1 if index else chip.registers[4] & 2
        chip.raised[source >> 5] &= ~(1 << (source & 31))
        if enabled and chip.uarts[index].rx_count > chip.uarts[index].rx_taken:
            chip.raised[source >> 5] |= 1 << (source & 31)
    for number in range(2):
        core = chip.cores[number]
        pending = _SOFT * (chip.registers[SOFT_SLOT * PAGE_WORDS + number] & 1)
        pending |= _TIMER * (max(core.clock, chip.now) >= core.timer_at)
        pending |= _EXTERNAL * (_best_source(chip, number) > 0)
        if pending != core.pending:
            core.pending, core.attention = pending, 0
            # A core that interrupts itself to yield may still be doing no more than wait.
            core.disturbed |= number != chip.running or core.parked


@njit(**OPTIONS)
def _byte_ps(chip: Any, index: int) -> int:
    hz = chip.apb_hz if index else chip.cpu_hz
    return int(_BITS_PER_BYTE * max(1, chip.uarts[index].bit_ticks) * (SECOND / hz))


@njit(**OPTIONS)
def _start_byte(chip: Any, index: int, at: int) -> None:
    uart = chip.uarts[index]
    uart.sent_at = NEVER
    if uart.tx_count > uart.tx_taken:
        uart.shifted, uart.shift_ps = uart.tx[uart.tx_taken & 15], _byte_ps(chip, index)
        uart.tx_taken += 1
        uart.sent_at = at + uart.shift_ps


@njit(**OPTIONS)
def _depth(index: int) -> int:
    return 16 if index else 8


@njit(**OPTIONS)
def _read_uart(chip: Any, index: int, register: int, stored: int) -> int:
    uart = chip.uarts[index]
    has_input, is_full = uart.rx_count > uart.rx_taken, uart.tx_count - uart.tx_taken >= _depth(index)
    if register == (0 if index else 1):
        if not has_input:
            return 0 if index else _UARTHS_FLAG
        uart.rx_taken += 1
        _disturb(chip)
        _update_interrupts(chip)
        return np.int64(uart.rx[uart.rx_taken - 1 & RX_BYTES - 1])  # type: ignore[return-value]
    if index == 0:
        return _UARTHS_FLAG * is_full if register == 0 else 2 * has_input if register == 5 else stored
    if register == 2:
        return 4 if has_input else 1
    # The SDK sets the mode in which bit 5 of the line status means that the FIFO is full.
    return has_input + 32 * is_full + 64 * (uart.sent_at == NEVER) if register == 5 else stored


@njit(**OPTIONS)
def _write_uart(chip: Any, index: int, register: int, value: int) -> None:
    uart, first = chip.uarts[index], index * PAGE_WORDS
    if index and register < 2 and chip.registers[first + 3] & 0x80:
        if register:
            uart.latch_high = value & 255
        else:
            uart.latch_low = value & 255
    elif register:
        chip.registers[first + register] = value
    elif uart.tx_count - uart.tx_taken < _depth(index):
        uart.tx[uart.tx_count & 15] = value & 255
        uart.tx_count += 1
        if uart.sent_at == NEVER:
            _start_byte(chip, index, chip.cores[chip.running].clock)
            _due_by(chip, uart.sent_at)
    if index:
        uart.bit_ticks = uart.latch_high << 12 | uart.latch_low << 4 | chip.registers[first + 48] & 15
    else:
        uart.bit_ticks = (chip.registers[6] & 0xFFFF) + 1
    _disturb(chip)


@njit(**OPTIONS)
def _move_bytes(chip: Any, index: int) -> None:
    uart = chip.uarts[index]
    while uart.sent_at <= chip.now:
        if chip.sent_count < SENT_CAPACITY:
            sent = chip.sent[chip.sent_count]
            sent.pin, sent.byte, sent.byte_ps, sent.at = uart.tx_pin, uart.shifted, uart.shift_ps, uart.sent_at
            chip.sent_count += 1
        chip.deadline = min(chip.deadline, uart.sent_at + USB_FRAME_PS)
        _start_byte(chip, index, uart.sent_at)
        _disturb(chip)
    if uart.arrives_at <= chip.now:
        for _ in range(min(1 + uart.slack, uart.line_count - uart.line_taken)):
            if uart.rx_count - uart.rx_taken < _depth(index) + 2 * uart.slack:
                uart.rx[uart.rx_count & RX_BYTES - 1] = uart.line[uart.line_taken & LINE_BYTES - 1]
                uart.rx_count += 1
            else:
                uart.overruns += 1
            uart.line_taken += 1
        # A core whose clock was moved on in one step would have served its interrupts meanwhile.
        count = min(1 + uart.slack, uart.line_count - uart.line_taken)
        after = max(uart.arrives_at + count * uart.line_ps, chip.cores[0].clock + uart.line_ps // 2)
        uart.arrives_at = after if count else NEVER
        _disturb(chip)


@njit(**OPTIONS)
def _call_python(chip: Any, word: int, is_write: int) -> int:
    chip.access_word, chip.moment = 2 * word + is_write, chip.cores[chip.running].clock
    call(chip.call_python, (0,))
    _disturb(chip)
    _update_interrupts(chip)
    _due_by(chip, chip.deadline)
    return int(chip.access_value)


@njit(**OPTIONS)
def _read_word(chip: Any, word: int) -> int:
    slot, register, value = word >> 10, word & PAGE_WORDS - 1, int(np.int64(chip.registers[word]))
    core, action = chip.cores[chip.running], chip.on_read[word]
    if slot < UARTS:
        return _read_uart(chip, slot, register, value)
    if slot == TIME_SLOT:
        core.clock_reads += 1
        cycles = chip.cycles_base + int((core.clock - chip.cycles_since) * (chip.cpu_hz / SECOND))
        return int(cycles // _CYCLES_PER_TIME_TICK >> 32 * (register & 1) & 0xFFFF_FFFF)
    if TARGET_SLOT <= slot < _FIRST_PYTHON_SLOT and register == 1:
        source = _best_source(chip, min(slot - TARGET_SLOT, 1))
        chip.claimed[source >> 5] |= 1 << (source & 31)
        _update_interrupts(chip)
        return source
    if action >= FIRST_QUEUE:
        queue = chip.queues[action - FIRST_QUEUE]
        if queue.taken >= queue.count:
            _call_python(chip, word, 0)
        queue.taken += 1
        _disturb(chip)
        return int(np.int64(queue.words[min(queue.taken, len(queue.words)) - 1]))
    return _call_python(chip, word, 0) if action == CALL else value


@njit(**OPTIONS)
def _write_interrupt_register(chip: Any, word: int, value: int) -> None:
    slot, register = word >> 10, word & PAGE_WORDS - 1
    if slot >= TARGET_SLOT and register == 1:
        chip.claimed[min(value >> 5, 2)] &= ~(1 << (value & 31))
        return
    chip.registers[word] = value
    if slot == COMPARE_SLOT and register < 4:
        ticks = chip.registers[word & ~1] + 2.0**32 * chip.registers[word | 1]
        at = chip.cycles_since + (ticks * _CYCLES_PER_TIME_TICK - chip.cycles_base) * (SECOND / chip.cpu_hz)
        chip.cores[register >> 1].timer_at = at_ps = int(min(at + 1, NEVER))
        if at_ps > chip.now:
            _due_by(chip, at_ps)


@cfunc(types.int64(types.voidptr, types.int64, types.uint32, CHIP_TYPE), **OPTIONS)
def load(engine: Any, offset: int, size: int, chip: Any) -> int:
    value, core = _read_word(chip, offset >> 2), chip.cores[chip.running]
    core.polls = core.polls + 1 if core.polled == offset >> 3 else 1
    core.polled = offset >> 3
    if core.polls == _POLLS_BEFORE_PROBE and not core.quiet and not core.frozen_reads:
        core.probe_at = core.probe_gap = core.attention = 0
    return value >> 8 * (offset & 3) & (1 << 8 * size) - 1


@cfunc(types.void(types.voidptr, types.int64, types.uint32, types.int64, CHIP_TYPE), **OPTIONS)
def store(engine: Any, offset: int, size: int, part: int, chip: Any) -> None:
    """Unicorn gives a 64-bit access as two halves, the low one first."""
    word, shift = offset >> 2, 8 * (offset & 3)
    old, mask = np.int64(chip.registers[word]), (1 << 8 * size) - 1 << shift
    value, action = int(old & ~mask | part << shift & mask), chip.on_write[word]
    if word < _FIRST_PYTHON_SLOT * PAGE_WORDS:
        if word < UARTS * PAGE_WORDS:
            _write_uart(chip, word >> 10, word & PAGE_WORDS - 1, value)
        else:
            _write_interrupt_register(chip, word, value)
        _update_interrupts(chip)
        return
    chip.registers[word], chip.access_value, chip.access_old = value, value, old
    if action >= FIRST_QUEUE:
        queue = chip.queues[action - FIRST_QUEUE]
        queue.words[min(queue.count, len(queue.words) - 1)] = value
        queue.count += 1
        _disturb(chip)
        if queue.count >= queue.wanted:
            _call_python(chip, word, 1)
    elif action == CALL or (action == CALL_IF_CHANGED and value != old):
        _call_python(chip, word, 1)
    elif value != old:
        _disturb(chip)


@cfunc(types.int32(CHIP_TYPE), **OPTIONS)
def tick(chip: Any) -> int:
    """Bring the devices up to `now`, and set when they are next due."""
    due = NEVER
    for index in range(UARTS):
        _move_bytes(chip, index)
        due = min(due, chip.uarts[index].sent_at, chip.uarts[index].arrives_at)
    for number in range(2):
        if chip.cores[number].timer_at > chip.now:
            due = min(due, chip.cores[number].timer_at)
    _update_interrupts(chip)
    chip.due = max(chip.now + 1, min(due, chip.deadline))
    return 0
