"""The chip as Python sees it: Unicorn's two engines, the queue of events, and what a device is built on."""

import ctypes
import heapq
import itertools
import mmap
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import unicorn
from numpy.typing import NDArray
from unicorn.riscv_const import UC_RISCV_REG_MSTATUS, UC_RISCV_REG_PC, UC_RISCV_REG_X1
from unicorn.unicorn_py3.unicorn import uclib

from k210_host.virtual.chip import bus, cores, state
from k210_host.virtual.chip.state import NEVER, PAGE_BYTES, PAGE_WORDS, RAM, RAM_BYTES, SECOND, UNCACHED_RAM

Words = NDArray[np.uint32]
Action = Callable[[], None]

_CAUSES = {1: "fault fetch", 2: "illegal instruction", 3: "breakpoint", 5: "fault load", 7: "fault store"}
_CODE_CACHE_BYTES = 128 << 20
_run_cores = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(cores.run.address or 0)
_tick = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(bus.tick.address or 0)


class Crash(Exception):
    """The firmware has done what a chip cannot go on from."""

    def __init__(self, kind: str, cause: int = 7, detail: str = "") -> None:
        super().__init__(kind)
        self.kind, self.cause, self.detail = kind, cause, detail


def _address_of(function: Any) -> int:
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)


class Machine:
    def __init__(self, program: bytes) -> None:
        memory = np.frombuffer(mmap.mmap(-1, state.CHIP.itemsize), state.CHIP)
        self.state, self._address = memory[0], memory.ctypes.data
        self.ram: NDArray[np.uint8] = self.state["ram"].view(np.uint8)
        self.ram[: len(program)] = np.frombuffer(program, np.uint8)
        self.now = 0
        """The time of the access or the event that is being handled."""
        self.is_halted = False
        self.handlers: dict[int, Callable[..., int | None]] = {}
        self._raised = memoryview(self.state["raised"])
        self._events: list[tuple[int, int, Action]] = []
        self._order = itertools.count()
        self._queue_count = 0
        self._error: BaseException | None = None
        for base in state.COMPILED_PAGES:
            self.add_page(base)
        self.state["uarts"]["sent_at"] = self.state["uarts"]["arrives_at"] = NEVER
        self.state["cores"]["pc"] = RAM
        self._server = self._serve()
        next(self._server)
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(self._server.send)
        self.state["call_python"], self.state["tick"] = _address_of(self._callback), bus.tick.address
        self.state["control"] = _address_of(uclib.uc_ctl)
        for name in ("emu_start", "emu_stop", "reg_read", "reg_write", "context_save", "context_restore"):
            self.state[name] = _address_of(getattr(uclib, f"uc_{name}"))
        self._engines = [self._make_engine(core) for core in self.state["cores"]]

    def _make_engine(self, core: Any) -> unicorn.Uc:
        engine: Any = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV64)
        engine.ctl_set_tcg_buffer_size(_CODE_CACHE_BYTES)
        engine.ctl_set_tlb_mode(unicorn.UC_TLB_VIRTUAL)
        engine.ctl_exits_enabled(True)
        registers = self.state["registers"]
        engine.mem_map_ptr(RAM, RAM_BYTES, unicorn.UC_PROT_ALL, self.ram.ctypes.data)
        engine.mem_map_ptr(state.MEMORY_WINDOW, registers.nbytes, unicorn.UC_PROT_READ, registers.ctypes.data)
        # Unicorn's Python class would put a Python function around each compiled one.
        handle, chip, pointer = engine._uch, ctypes.c_void_p(self._address), ctypes.c_void_p
        load, store = pointer(bus.load.address), pointer(bus.store.address)
        uclib.uc_mmio_map(handle, state.DEVICE_WINDOW, registers.nbytes, load, chip, store, chip)
        everywhere = ctypes.c_uint64(1), ctypes.c_uint64(0)
        for kind, hook in (
            (unicorn.UC_HOOK_BLOCK, cores.enter_block),
            (unicorn.UC_HOOK_INTR, cores.take_exception),
            (unicorn.UC_HOOK_TLB_FILL, cores.translate),
        ):
            uclib.uc_hook_add(handle, ctypes.byref(ctypes.c_size_t()), kind, pointer(hook.address), chip, *everywhere)
        core["engine"] = handle.value
        self._map_context(engine, core["context"])
        return engine

    def _map_context(self, engine: unicorn.Uc, words: NDArray[np.int64]) -> None:
        """A context's layout is Unicorn's own affair, so registers are found in it by marking them."""
        marks = {"first_register_word": (UC_RISCV_REG_X1, 0x4B32_3130), "status_word": (UC_RISCV_REG_MSTATUS, 0x19A2)}
        blank = engine.context_save()
        for register, mark in marks.values():
            engine.reg_write(register, mark)
        marked = engine.context_save()
        saved = ctypes.string_at(marked.context, marked.size)
        words.view(np.uint8)[: len(saved)] = np.frombuffer(saved, np.uint8)
        for name, (register, _) in marks.items():
            self.state[name] = words.tolist().index(engine.reg_read(register))
        engine.context_restore(blank)

    def close(self) -> None:
        """Devices and the machine refer to each other, so its memory would otherwise wait for a collection."""
        self._server.close()
        for kept in (self._engines, self.handlers, self._events):
            kept.clear()

    def _serve(self) -> Generator[int, int, None]:
        """Handle accesses for the compiled bus. As a generator it is always inside its `try`, even for Ctrl-C."""
        shared, handlers = self.state, self.handlers
        fields = memoryview(shared.base.view(np.int64))
        moment, word, value = (state.CHIP.fields[name][1] // 8 for name in ("moment", "access_word", "access_value"))  # type: ignore[index]
        while True:
            try:
                while True:
                    yield 0
                    self.now, key = fields[moment], fields[word]
                    if key & 1:
                        handlers[key](fields[value])
                    else:
                        fields[value] = handlers[key]() or 0
            except GeneratorExit:
                return
            except BaseException as error:
                self._error, shared["status"] = self._error or error, state.FAILED_IN_PYTHON

    def add_page(self, base: int) -> int:
        slot = int(self.state["slot_count"])
        self.state["pages"][slot], self.state["slot_count"] = base, slot + 1
        return slot

    def add_queue(self) -> int:
        self._queue_count += 1
        return self._queue_count - 1

    def memory(self, address: int, size: int) -> NDArray[np.uint8]:
        offset = address & RAM_BYTES - 1
        if address - offset not in (RAM, UNCACHED_RAM) or offset + size > RAM_BYTES:
            raise Crash("fault store", detail=f"a device was pointed at {address:#x}")
        return self.ram[offset : offset + size]

    def set_interrupt(self, source: int, is_raised: object) -> None:
        group, bit = source >> 5, 1 << (source & 31)
        self._raised[group] = self._raised[group] | bit if is_raised else self._raised[group] & ~bit

    def at(self, time_ps: int, action: Action) -> None:
        heapq.heappush(self._events, (time_ps, next(self._order), action))
        if time_ps < self.state["deadline"]:
            self.state["deadline"] = time_ps

    def spend(self, until_ps: int) -> None:
        """The core that made this access waits for a device."""
        self.state["cores"]["clock"][self.state["running"]] = self.now = max(self.now, until_ps)

    def set_clocks(self, cpu_hz: int, apb_hz: int) -> None:
        shared = self.state
        shared["cycles_base"] += (self.now - int(shared["cycles_since"])) * int(shared["cpu_hz"]) // SECOND
        shared["cycles_since"], shared["cpu_hz"], shared["apb_hz"] = self.now, cpu_hz, apb_hz
        shared["cycle_ps"] = round(SECOND / cpu_hz)

    def disturb(self) -> None:
        self.state["cores"]["disturbed"] = 1

    def halt(self) -> None:
        """The cores stop for good. The devices go on, so a watchdog still bites."""
        self.is_halted, self.state["status"] = True, state.RUNNING

    @property
    def is_dead(self) -> bool:
        return self.is_halted and not self._events

    @property
    def place(self) -> tuple[int, int]:
        """The core that ran last, and about where it is."""
        number = int(self.state["running"])
        crashed = self.state["status"] == state.CRASHED
        pc = self._engines[number].reg_read(UC_RISCV_REG_PC)
        return number, int(self.state["cores"]["pc"][number] if crashed else pc) % (1 << 64)

    def run(self, until_ps: int) -> None:
        """Run until then, or until the UARTs have something to hand over."""
        shared, events = self.state, self._events
        self.now = int(shared["now"])
        while True:
            if shared["sent_count"]:
                until_ps = min(until_ps, shared["sent"]["at"][0] + state.USB_FRAME_PS)
            if self.now >= until_ps:
                return
            shared["deadline"] = min(until_ps, events[0][0] if events else NEVER)
            if self.is_halted:
                shared["now"] = max(self.now, shared["deadline"])
            else:
                _run_cores(self._address)
            self.now = now = int(shared["now"])
            if shared["status"] != state.RUNNING:
                self._fail()
            if events and events[0][0] <= now:
                while events and events[0][0] <= now:
                    self.now, _, action = heapq.heappop(events)
                    action()
                self.now = now
                self.disturb()

    def _fail(self) -> None:
        _tick(self._address)
        if error := self._error:
            self._error = None
            raise error
        cause = int(self.state["cores"]["exception"][self.state["running"]])
        page = int(self.state["fault_address"]) % (1 << 64)
        detail = f"there is nothing at {page:#x}" if cause in (1, 5, 7) else ""
        raise Crash(_CAUSES.get(cause, "illegal instruction"), max(cause, 0), detail)


class Device:
    """A page of registers, which hold what is written to them. Offsets are in bytes."""

    def __init__(self, machine: Machine, base: int) -> None:
        self.machine, self.base = machine, base
        self._first = machine.add_page(base) * PAGE_WORDS
        self.words: Words = machine.state["registers"][self._first : self._first + PAGE_WORDS]
        self._words = memoryview(self.words)

    def __getitem__(self, offset: int) -> int:
        return self._words[offset >> 2]

    def __setitem__(self, offset: int, value: int) -> None:
        self._words[offset >> 2] = value

    @property
    def overwritten(self) -> int:
        """What the register held before the write that is being handled."""
        return int(self.machine.state["access_old"])

    def read_as_memory(self) -> None:
        self.machine.state["read_as_memory"][self._first * 4 // PAGE_BYTES] = 1

    def on_read(self, offset: int, handler: Callable[[], int | None], action: int = state.CALL) -> None:
        word = self._first + (offset >> 2)
        self.machine.state["on_read"][word], self.machine.handlers[2 * word] = action, handler

    def on_write(self, offset: int, handler: Callable[[int], None], action: int = state.CALL) -> None:
        word = self._first + (offset >> 2)
        self.machine.state["on_write"][word], self.machine.handlers[2 * word + 1] = action, handler

    def on_change(self, offset: int, handler: Callable[[int], None]) -> None:
        self.on_write(offset, handler, state.CALL_IF_CHANGED)


class Queue:
    """Words that pass through one register in bulk, so that Python is not called for each."""

    def __init__(self, machine: Machine) -> None:
        index = machine.add_queue()
        self._queue, self._action = machine.state["queues"][index], state.FIRST_QUEUE + index
        self._words: Words = self._queue["words"]

    def collect(
        self, device: Device, offsets: list[int], take: Callable[[Words], None], wanted: int = state.QUEUE_WORDS
    ) -> None:
        """Hand what is written to `take`, when there are that many words or on `drain`."""
        self._queue["wanted"], self._take = wanted, take
        for offset in offsets:
            device.on_write(offset, self.drain, self._action)

    def drain(self, _: int = 0) -> None:
        if count := self._queue["count"]:
            self._queue["count"] = 0
            self._take(self._words[:count].copy())

    def supply(self, device: Device, offset: int, more: Callable[[], Words]) -> None:
        """Answer reads from what `more` gives."""

        def refill() -> None:
            self.discard()
            words = more()
            self._words[: len(words)], self._queue["count"] = words, len(words)

        device.on_read(offset, refill, self._action)

    def discard(self) -> None:
        self._queue["taken"] = self._queue["count"] = 0


def picoseconds(seconds: float) -> int:
    return round(seconds * SECOND)
