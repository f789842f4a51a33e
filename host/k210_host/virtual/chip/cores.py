"""The two cores: their clocks, traps and turns, and how their waiting is skipped.

Firmware waits by spinning, which is most of what it executes. A probe notes the core's place (the anchor), its
registers and each page that it then writes. If the core comes back to the anchor with all of those as they were, and
nothing has disturbed it, the loop can never end by itself, so the core is parked until something happens.

A loop that reads the cycle counter is probed with the counter held still. If that repeats, only time can end it, and
its clock leaps at each turn by a small part of what it has waited so far. Code that does any work is never skipped.
"""

from typing import Any

import numpy as np
from numba import cfunc, njit, types
from unicorn import riscv_const, unicorn_const

from k210_host.virtual.chip.state import (
    CHIP_TYPE,
    COMPARED_REGISTERS,
    CRASHED,
    DEVICE_WINDOW,
    MEMORY_WINDOW,
    OPTIONS,
    PAGE_BYTES,
    RAM,
    RAM_BYTES,
    RUNNING,
    SECOND,
    TRACKED_PAGES,
    UNCACHED_RAM,
    call,
)

_X0, _PC = riscv_const.UC_RISCV_REG_X0, riscv_const.UC_RISCV_REG_PC
_MSTATUS, _MIE = riscv_const.UC_RISCV_REG_MSTATUS, riscv_const.UC_RISCV_REG_MIE
_MEPC, _MCAUSE = riscv_const.UC_RISCV_REG_MEPC, riscv_const.UC_RISCV_REG_MCAUSE
_MTVEC = riscv_const.UC_RISCV_REG_MTVEC
_FETCH, _WRITE = unicorn_const.UC_MEM_FETCH, unicorn_const.UC_MEM_WRITE
_MAY_READ, _MAY_WRITE, _MAY_RUN = unicorn_const.UC_PROT_READ, unicorn_const.UC_PROT_WRITE, unicorn_const.UC_PROT_EXEC
_FLUSH_TLB = unicorn_const.UC_CTL_TLB_FLUSH | unicorn_const.UC_CTL_IO_WRITE << 30

_SYSTEM_OPCODE, _WFI = 0x73, 0x1050_0073
_MHARTID, _MIP = 0xF14, 0x344
_COUNTERS = (0xB00, 0xB02, 0xC00, 0xC02)
_FETCH_FAULT, _LOAD_FAULT, _STORE_FAULT, _USER_ECALL, _MACHINE_ECALL = 1, 5, 7, 8, 11
_SOFT, _TIMER, _EXTERNAL = 3, 7, 11
_INTERRUPT = -(1 << 63)
_PAGE_LONGS = PAGE_BYTES // 8

TURN_PS = SECOND // 10_000
"""How far one core may run ahead of the other."""
_LONGEST_LEAP_PS = SECOND // 5000
_LEAP_DIVISOR = 32

# The rest are counts of instructions, or of visits, and change only how soon a wait is noticed.
_FIRST_GAP, _USUAL_GAP, _LONGEST_GAP = 256, 1 << 14, 1 << 18
_INTERRUPT_ALLOWANCE = 4000
_MAX_MISSES, _MISSES_PER_COPY = 400, 50
_CLOSE_READS = 8000
_FIRST_FREEZE, _FEWEST_FROZEN, _MOST_FROZEN = 4, 8, 80


@njit(**OPTIONS)
def _get(chip: Any, core: Any, register: int) -> int:
    call(chip.reg_read, (core.engine, register, chip.scratch.ctypes.data))
    return int(chip.scratch[0])


@njit(**OPTIONS)
def _set(chip: Any, core: Any, register: int, value: int) -> None:
    chip.scratch[0] = value
    call(chip.reg_write, (core.engine, register, chip.scratch.ctypes.data))


@njit(**OPTIONS)
def _save_context(chip: Any, core: Any) -> None:
    call(chip.context_save, (core.engine, core.context.ctypes.data))


@njit(**OPTIONS)
def _copy_page(chip: Any, core: Any, index: int) -> None:
    first = np.uint64(core.written[index] * _PAGE_LONGS)
    for at in range(_PAGE_LONGS):
        core.copies[index, at] = chip.ram[first + np.uint64(at)]


@njit(**OPTIONS)
def _drop_anchor(chip: Any, core: Any, address: int) -> None:
    if core.written_count > TRACKED_PAGES // 3:
        # `translate` hears only of the first write to a page, so it must hear of them all again.
        call(chip.control, (core.engine, _FLUSH_TLB))
        core.written_count = 0
    for index in range(core.written_count):
        _copy_page(chip, core, index)
    if not core.parked:
        _save_context(chip, core)
        for index in range(COMPARED_REGISTERS):
            core.registers[index] = core.context[chip.first_register_word + index]
    core.anchor, core.anchored_at, core.clock_reads_at_anchor = address, core.executed, core.clock_reads
    core.disturbed = core.parked = 0


@njit(**OPTIONS)
def _repeats(chip: Any, core: Any) -> bool:
    _save_context(chip, core)
    for index in range(COMPARED_REGISTERS):
        if core.registers[index] != core.context[chip.first_register_word + index]:
            return False
    for index in range(core.written_count):
        first, difference = np.uint64(core.written[index] * _PAGE_LONGS), 0
        for at in range(_PAGE_LONGS):
            difference |= core.copies[index, at] ^ chip.ram[first + np.uint64(at)]
        if difference:
            core.misses += _MISSES_PER_COPY // 10
            return False
    return True


@njit(**OPTIONS)
def _leap(core: Any) -> None:
    """The same number of instructions as in the proven turn means that the loop is still waiting."""
    if core.interrupted or core.executed - core.anchored_at == core.period:
        if not core.disturbed:
            leap = min((core.clock - core.waiting_since) // _LEAP_DIVISOR, _LONGEST_LEAP_PS)
            core.clock += max(0, min(leap, core.limit - core.clock))
        core.anchored_at, core.probe_at = core.executed, core.executed + core.period + 1
        core.disturbed = core.interrupted = 0


@njit(**OPTIONS)
def _visit_anchor(chip: Any, core: Any) -> None:
    if core.waiting:
        _leap(core)
    elif core.disturbed:
        core.misses += _MISSES_PER_COPY
        _drop_anchor(chip, core, core.anchor)
    elif core.written_count <= TRACKED_PAGES and _repeats(chip, core):
        core.period, core.anchored_at = core.executed - core.anchored_at, core.executed
        core.probe_at, core.probe_gap = core.executed + core.period + 1, 0
        core.quiet, core.misses, core.frozen_reads, core.interrupted = 1, 0, 0, 0
        core.waiting, core.waiting_since = core.clock_reads != core.clock_reads_at_anchor, core.clock
        core.parked = not core.waiting
    else:
        core.misses += 1
    if core.misses > _MAX_MISSES:
        core.anchor = 0


@njit(**OPTIONS)
def _start_probe(chip: Any, core: Any, address: int) -> None:
    if core.waiting:
        core.streak, core.freeze_at = 0, _FIRST_FREEZE
        core.limit = min(core.limit, core.clock + TURN_PS)
    core.quiet = core.waiting = core.parked = core.misses = 0
    core.worked = 1
    core.probe_gap = _USUAL_GAP if core.probe_gap >= _LONGEST_GAP else max(_FIRST_GAP, 4 * core.probe_gap)
    core.probe_at = core.executed + core.probe_gap
    _drop_anchor(chip, core, address)


@njit(**OPTIONS)
def _read_counter(chip: Any, core: Any) -> int:
    cycles = int(chip.cycles_base + (core.clock - chip.cycles_since) * (chip.cpu_hz / SECOND))
    core.clock_reads += 1
    core.streak += 1
    if core.executed - core.last_read_at > _CLOSE_READS:
        core.streak, core.freeze_at, core.frozen_reads = 0, _FIRST_FREEZE, 0
    core.last_read_at = core.executed
    if core.waiting:
        return cycles
    if core.frozen_reads:
        core.frozen_reads += 1
        if core.frozen_reads == 3:
            # By now the loop holds no earlier reading.
            core.probe_at, core.probe_gap = 0, _LONGEST_GAP // 4 if core.streak > 100 else _USUAL_GAP // 4
        if core.frozen_reads <= min(max(core.streak // 3, _FEWEST_FROZEN), _MOST_FROZEN):
            return int(core.frozen_cycles)
        core.frozen_reads = 0
    elif core.streak >= core.freeze_at:
        core.frozen_reads, core.frozen_cycles = 1, cycles
        core.freeze_at = core.streak + min(3 * core.streak + _FEWEST_FROZEN, 1000)
    return cycles


@njit(**OPTIONS)
def _correct_csr_read(chip: Any, core: Any) -> None:
    """Unicorn cannot set these registers, so the value that was read is replaced."""
    word, core.last_word = core.last_word, 0
    csr, target = word >> 20, word >> 7 & 31
    if target and word >> 12 & 7:
        if csr == _MHARTID:
            _set(chip, core, _X0 + target, chip.running)
        elif csr == _MIP:
            _set(chip, core, _X0 + target, core.pending)
        elif csr in _COUNTERS:
            _set(chip, core, _X0 + target, _read_counter(chip, core))


@njit(**OPTIONS)
def _half(chip: Any, offset: int) -> int:
    return int(chip.ram[(offset & RAM_BYTES - 1) >> 3] >> 8 * (offset & 6) & 0xFFFF)


@njit(**OPTIONS)
def _word(chip: Any, offset: int) -> int:
    return _half(chip, offset) | _half(chip, offset + 2) << 16


@njit(**OPTIONS)
def _measure(chip: Any, offset: int, size: int) -> int:
    """A block's count of instructions, negative if it ends in a system instruction. A CSR access ends a block."""
    count, end, last = 0, offset + size, 0
    while offset < end:
        last = _half(chip, offset)
        count, offset = count + 1, offset + (4 if last & 3 == 3 else 2)
    return -count if last & 0x7F == _SYSTEM_OPCODE else max(count, 1)


@njit(**OPTIONS)
def _ready_interrupts(chip: Any, core: Any) -> int:
    if core.pending and _get(chip, core, _MSTATUS) & 8:
        return int(core.pending & _get(chip, core, _MIE))
    return 0


@njit(**OPTIONS)
def _attend(chip: Any, core: Any, address: int, size: int) -> None:
    if core.last_word:
        _correct_csr_read(chip, core)
    stops = core.clock >= core.limit or chip.status != RUNNING or _ready_interrupts(chip, core) != 0
    if not stops:
        if address == core.anchor:
            _visit_anchor(chip, core)
        if core.executed >= core.probe_at:
            _start_probe(chip, core, address)
    if stops or core.parked:
        core.pc, core.stop_asked, core.attention = address, 1, 0
        call(chip.emu_stop, (core.engine,))
        return
    offset = address & RAM_BYTES - 1
    if chip.block_lengths[offset >> 1] == 0:
        chip.block_lengths[offset >> 1] = _measure(chip, offset, size)
    length = chip.block_lengths[offset >> 1]
    core.attention = min(core.probe_at, core.executed + (core.limit - core.clock) // chip.cycle_ps + 1)
    if length < 0:
        core.last_word, core.attention = _word(chip, offset + size - 4), 0
    core.executed += abs(length)
    core.clock += abs(length) * chip.cycle_ps


@cfunc(types.void(types.voidptr, types.int64, types.uint32, CHIP_TYPE), **OPTIONS)
def enter_block(engine: Any, address: int, size: int, chip: Any) -> None:
    """Unicorn calls this before each run of instructions without a jump. One instruction counts as one cycle."""
    core, length = chip.cores[np.uint64(chip.running)], chip.block_lengths[(address & RAM_BYTES - 1) >> 1]
    if length <= 0 or core.executed >= core.attention or address == core.anchor:
        _attend(chip, core, address, np.int64(size))
    else:
        core.executed += length
        core.clock += length * chip.cycle_ps


@cfunc(types.void(types.voidptr, types.uint32, CHIP_TYPE), **OPTIONS)
def take_exception(engine: Any, cause: int, chip: Any) -> None:
    core = chip.cores[chip.running]
    core.exception, core.pc = cause, _get(chip, core, _PC) - 4
    call(chip.emu_stop, (core.engine,))


@njit(**OPTIONS)
def _note_write(chip: Any, core: Any, page: int) -> None:
    for index in range(min(core.written_count, TRACKED_PAGES)):
        if core.written[index] == page:
            return
    if core.written_count < TRACKED_PAGES:
        core.written[core.written_count] = page
        _copy_page(chip, core, core.written_count)
    core.written_count += 1


@cfunc(types.boolean(types.voidptr, types.int64, types.int32, types.CPointer(types.int64), CHIP_TYPE), **OPTIONS)
def translate(engine: Any, address: int, access: int, entry: Any, chip: Any) -> bool:
    """The memory map. Unicorn writes several times faster to a page that may not be run."""
    core = chip.cores[chip.running]
    if address & -RAM_BYTES in (RAM, UNCACHED_RAM):
        page = (address & RAM_BYTES - 1) // PAGE_BYTES
        chip.holds_code[page] |= access == _FETCH
        entry[0], entry[1] = RAM + page * PAGE_BYTES, _MAY_READ | _MAY_RUN * chip.holds_code[page]
        if access == _WRITE:
            _note_write(chip, core, page)
            entry[1] |= _MAY_WRITE
        return True
    for slot in range(chip.slot_count if access != _FETCH else 0):
        if chip.pages[slot] == address & -PAGE_BYTES:
            entry[0], entry[1] = DEVICE_WINDOW + slot * PAGE_BYTES, _MAY_READ | _MAY_WRITE
            if chip.read_as_memory[slot] and access != _WRITE:
                entry[0], entry[1] = MEMORY_WINDOW + slot * PAGE_BYTES, _MAY_READ
            return True
    core.exception = _FETCH_FAULT if access == _FETCH else _STORE_FAULT if access == _WRITE else _LOAD_FAULT
    chip.fault_address = address
    return False


@njit(**OPTIONS)
def _enter_trap(chip: Any, core: Any, cause: int) -> None:
    # Writing mstatus as a register would empty Unicorn's caches at every trap.
    _save_context(chip, core)
    status = core.context[chip.status_word]
    core.context[chip.status_word] = status & ~0x88 | (status & 8) << 4 | 0x1800
    call(chip.context_restore, (core.engine, core.context.ctypes.data))
    _set(chip, core, _MEPC, core.pc)
    _set(chip, core, _MCAUSE, cause)
    core.pc, core.parked = _get(chip, core, _MTVEC) & ~3, 0


@njit(**OPTIONS)
def _interrupt(chip: Any, core: Any, ready: int) -> None:
    cause = _EXTERNAL if ready >> _EXTERNAL & 1 else _SOFT if ready >> _SOFT & 1 else _TIMER
    if cause != _SOFT:
        core.disturbed = core.worked = core.interrupted = 1
        if core.quiet:
            core.probe_at = core.executed + 2 * core.period + _INTERRUPT_ALLOWANCE
    _enter_trap(chip, core, _INTERRUPT | cause)


@njit(**OPTIONS)
def _take_turn(chip: Any, core: Any) -> None:
    core.worked = not (core.quiet or core.asleep)
    while core.clock < core.limit and chip.status == RUNNING:
        if core.asleep:
            if not core.pending & _get(chip, core, _MIE):
                core.parked, core.disturbed = 1, 0
                return
            core.asleep, core.parked, core.worked = 0, 0, 1
        ready = _ready_interrupts(chip, core)
        if ready:
            _interrupt(chip, core, ready)
        core.stop_asked, core.exception, core.attention = 0, -1, 0
        call(chip.emu_start, (core.engine, core.pc, 0, 0, 0))
        if core.stop_asked:
            if core.parked and not core.disturbed:
                return
        elif core.exception in (_USER_ECALL, _MACHINE_ECALL):
            _enter_trap(chip, core, _MACHINE_ECALL)
        else:
            if core.exception in (-1, _FETCH_FAULT, _LOAD_FAULT, _STORE_FAULT):
                core.pc, core.last_word = _get(chip, core, _PC), 0
            core.asleep = core.exception < 0 and _word(chip, core.pc - 4) == _WFI
            chip.status = chip.status if core.asleep else CRASHED


@cfunc(types.void(CHIP_TYPE), **OPTIONS)
def run(chip: Any) -> None:
    """Move `now` to `deadline`, which a device may bring forward."""
    while chip.now < chip.deadline and chip.status == RUNNING:
        call(chip.tick, (chip,))
        reached = -1
        for number in range(2):
            core, other = chip.cores[number], chip.cores[1 - number]
            # The second core seldom has work, so it looks for some only once a turn.
            too_soon = number == 1 and (chip.due if reached < 0 else reached) - core.checked_at < TURN_PS
            if chip.status != RUNNING or (core.parked and (too_soon or not core.disturbed)):
                continue
            chip.running = number
            core.clock = core.checked_at = max(core.clock, chip.now, reached - TURN_PS)
            is_alone = core.waiting and other.parked and not other.disturbed
            core.limit = chip.due if is_alone else min(chip.due, core.clock + TURN_PS, max(chip.now + TURN_PS, reached))
            _take_turn(chip, core)
            other.disturbed |= core.worked
            if core.worked or not core.parked:
                reached = max(reached, core.clock)
        chip.now = chip.due if reached < 0 else min(chip.due, reached)
