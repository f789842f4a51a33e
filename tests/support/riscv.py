"""Enough of a RISC-V assembler for small programs that test the emulated chip, and a monitor to drive its devices."""

import re
import struct
from pathlib import Path

from k210_host.base.flash_map import wrap_firmware
from support.virtual import prepare

RAM = 0x8000_0000
_NAMES = "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5"
_REGISTERS = {name: number for number, name in enumerate(_NAMES.split())}
_CSRS = {"mstatus": 0x300, "mie": 0x304, "mtvec": 0x305, "mcause": 0x342, "mcycle": 0xB00, "mhartid": 0xF14}
_IMMEDIATE = {"addi": (0x13, 0), "slli": (0x13, 1), "srli": (0x13, 5), "andi": (0x13, 7), "jalr": (0x67, 0)}
_IMMEDIATE |= {"addiw": (0x1B, 0), "lwu": (0x03, 6)}
_BRANCHES = {"beq": 0, "bne": 1, "bltu": 6}
_FIXED = {"mret": 0x3020_0073, "wfi": 0x1050_0073, "illegal": 0, "ret": 0x8067}

# The boot ROM leaves UART3 on the console's pins. `put` sends a0's four bytes, and `get` fills a0 with four.
_CONSOLE = """
put:  li t0 0x50230000; addi t1 zero 4
put1: lwu t2 t0 0x14; andi t2 t2 32; bne t2 zero put1
      sw a0 t0 0; srli a0 a0 8; addi t1 t1 -1; bne t1 zero put1; ret
get:  li t0 0x50230000; addi t1 zero 4; addi a0 zero 0
get1: lwu t2 t0 0x14; andi t2 t2 1; beq t2 zero get1
      lwu t2 t0 0; slli a0 a0 8; add a0 a0 t2; addi t1 t1 -1; bne t1 zero get1; ret
"""
_MONITOR = """
next:  jal ra get; addi s0 a0 0; andi t0 s0 1; bne t0 zero write
       lwu a0 s0 0; jal ra put; jal zero next
write: jal ra get; sw a0 s0 -1; jal zero next
"""


def _encode(name, *operands, at):
    if name in _FIXED:
        return _FIXED[name]
    first, second, third = (*operands, 0)[:3]
    if name in _IMMEDIATE:
        opcode, kind = _IMMEDIATE[name]
        return (third & 0xFFF) << 20 | second << 15 | kind << 12 | first << 7 | opcode
    if name in _BRANCHES:
        to = third - at
        spread = (to >> 12 & 1) << 31 | (to >> 5 & 63) << 25 | (to >> 1 & 15) << 8 | (to >> 11 & 1) << 7
        return spread | second << 20 | first << 15 | _BRANCHES[name] << 12 | 0x63
    if name == "jal":
        to = second - at
        spread = (to >> 20 & 1) << 31 | (to >> 1 & 1023) << 21 | (to >> 11 & 1) << 20 | (to >> 12 & 255) << 12
        return spread | first << 7 | 0x6F
    return {
        "add": third << 20 | second << 15 | first << 7 | 0x33,
        "sw": (third >> 5 & 127) << 25 | first << 20 | second << 15 | 2 << 12 | (third & 31) << 7 | 0x23,
        "lui": second << 12 | first << 7 | 0x37,
        "csrr": second << 20 | 2 << 12 | first << 7 | 0x73,
        "csrw": first << 20 | second << 15 | 1 << 12 | 0x73,
    }[name]


def _load_constant(register, value):
    """Any 32 bits, with the upper half of the register clear."""
    return [
        ("lui", register, value + 0x800 >> 12 & 0xF_FFFF),
        ("addiw", register, register, value),
        ("slli", register, register, 32),
        ("srli", register, register, 32),
    ]


def assemble(first_core, second_core="sleep: wfi; jal zero sleep"):
    """Statements end at `;` or a line's end. Loads and stores are `op register base offset`. A core that ends spins."""
    source = f"csrr t0 mhartid; bne t0 zero _second; {first_core}\n_end: jal zero _end\n_second: {second_core}"
    names, statements, at = _REGISTERS | _CSRS, [], RAM
    for statement in re.split(r"[;\n]", f"{source}\njal zero _end{_CONSOLE}"):
        *labels, text = statement.split(":")
        names |= {label.strip(): at for label in labels}
        if words := text.split():
            statements.append(words)
            at += 16 if words[0] == "li" else 4
    code = b""
    for name, *words in statements:
        operands = [names[word] if word in names else int(word, 0) for word in words]
        for instruction in _load_constant(*operands) if name == "li" else [(name, *operands)]:
            code += struct.pack("<I", _encode(*instruction, at=RAM + len(code)))
    return code


def board_with(program, options="", flash=None):
    return prepare(Path("board"), {0: wrap_firmware(program), **(flash or {})}) + f"?{options}"


def read_word(port):
    return struct.unpack("<I", port.read(4))[0]


class Monitor:
    """The chip's memory and registers, through a program that reads and writes them for whoever is on the console."""

    PROGRAM = assemble(_MONITOR)

    def __init__(self, port):
        self.port = port
        port.clock.sleep(0.001)

    def __getitem__(self, address):
        self.port.write(struct.pack(">I", address))
        return read_word(self.port)

    def __setitem__(self, address, value):
        self.port.write(struct.pack(">II", address | 1, value))
        self.port.clock.sleep(0.0001)

    def read(self, address, length):
        return b"".join(struct.pack("<I", self[address + at]) for at in range(0, length, 4))[:length]

    def write(self, address, data):
        for index, (word,) in enumerate(struct.iter_unpack("<I", data + bytes(-len(data) % 4))):
            self[address + 4 * index] = word
