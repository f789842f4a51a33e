"""The memory that the compiled parts of the chip share with Python. Times are in picoseconds since the reset."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

SECOND = 10**12
NEVER = 1 << 62
# A USB bridge is polled this often.
USB_FRAME_PS = SECOND // 1000

RAM, UNCACHED_RAM, RAM_BYTES = 0x8000_0000, 0x4000_0000, 8 << 20
PAGE_BYTES = 4096
PAGE_WORDS = PAGE_BYTES // 4

# Every page of registers has a slot in one array. The compiled devices come first, in this order.
COMPILED_PAGES = (
    *(0x3800_0000, 0x5021_0000, 0x5022_0000, 0x5023_0000),  # UARTHS, then UART1 to UART3
    *(0x0200_0000, 0x0200_4000, 0x0200_B000),  # CLINT
    *(0x0C00_0000, 0x0C00_2000, 0x0C20_0000, 0x0C20_1000, 0x0C20_2000),  # PLIC
)
UARTS = 4
SOFT_SLOT, COMPARE_SLOT, TIME_SLOT, PRIORITY_SLOT, ENABLE_SLOT, TARGET_SLOT = range(UARTS, UARTS + 6)
SLOTS = 48
# Where Unicorn finds the slots: as a device, and as memory for the pages that only hold what was written.
DEVICE_WINDOW, MEMORY_WINDOW = 0x1000_0000, 0x2000_0000

# What an access to a register sets off. FIRST_QUEUE and above name a queue of words.
PLAIN, CALL, CALL_IF_CHANGED, FIRST_QUEUE = range(4)
QUEUES, QUEUE_WORDS = 8, 1024

LINE_BYTES = 1 << 20
RX_BYTES = 512
SENT_CAPACITY = 1 << 14
TRACKED_PAGES = 24
COMPARED_REGISTERS = 63
CONTEXT_WORDS = 1024

# Why the cores have stopped.
RUNNING, CRASHED, FAILED_IN_PYTHON = range(3)


def _record(integers: str, **others: Any) -> np.dtype[np.void]:
    arrays = [(name, *layout) for name, layout in others.items()]
    return np.dtype([*arrays, *((name, np.int64) for name in integers.split())], align=True)


CORE = _record(
    "engine pc clock executed attention limit pending timer_at last_word exception stop_asked asleep "
    # See cores.py for how these tell that the core is only waiting.
    "anchor anchored_at probe_at probe_gap misses disturbed written_count period "
    "parked quiet worked checked_at waiting waiting_since interrupted "
    "clock_reads clock_reads_at_anchor last_read_at streak freeze_at frozen_reads frozen_cycles polled polls",
    context=(np.int64, CONTEXT_WORDS),
    registers=(np.int64, COMPARED_REGISTERS),
    written=(np.int64, TRACKED_PAGES),
    copies=(np.int64, (TRACKED_PAGES, PAGE_BYTES // 8)),
)
UART = _record(
    "bit_ticks latch_low latch_high tx_pin rx_taken rx_count tx_taken tx_count shifted shift_ps sent_at "
    "line_taken line_count line_ps arrives_at overruns slack",
    rx=(np.uint8, RX_BYTES),
    tx=(np.uint8, 16),
    line=(np.uint8, LINE_BYTES),
)
QUEUE = _record("taken count wanted", words=(np.uint32, QUEUE_WORDS))
SENT = _record("pin byte byte_ps at")
CHIP = _record(
    "now moment deadline due running status fault_address cycle_ps cycles_base cycles_since cpu_hz apb_hz "
    "sent_count slot_count access_word access_value access_old "
    # Where a saved context keeps x1, which the other 62 compared registers follow, and mstatus.
    "first_register_word status_word "
    # The addresses of C functions.
    "emu_start emu_stop reg_read reg_write context_save context_restore control tick call_python",
    ram=(np.int64, RAM_BYTES // 8),
    registers=(np.uint32, SLOTS * PAGE_WORDS),
    on_read=(np.int8, SLOTS * PAGE_WORDS),
    on_write=(np.int8, SLOTS * PAGE_WORDS),
    pages=(np.int64, SLOTS),
    read_as_memory=(np.int64, SLOTS),
    block_lengths=(np.int16, RAM_BYTES // 2),
    holds_code=(np.int8, RAM_BYTES // PAGE_BYTES),
    raised=(np.int64, 3),
    claimed=(np.int64, 3),
    scratch=(np.int64, 1),
    cores=(CORE, 2),
    uarts=(UART, UARTS),
    queues=(QUEUE, QUEUES),
    sent=(SENT, SENT_CAPACITY),
)
CHIP_TYPE = numba.from_dtype(CHIP)

# Compiled code names a function of another file only by its address: numba's cache would miss a change to it.
OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "_nrt": False}


def _call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call a C function that takes integers and pointers, and returns an int."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        given = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        words = [builder.ptrtoint(value, word) if value.type.is_pointer else value for value in given]
        function = builder.inttoptr(values[0], ir.FunctionType(ir.IntType(32), [word] * len(words)).as_pointer())
        return builder.call(function, words)

    return numba.int32(address, arguments), generate


call: Any = intrinsic(_call)
