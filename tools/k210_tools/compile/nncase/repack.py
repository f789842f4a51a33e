"""Moves the numbers of nncase's kmodel V5 into the V3 outline of the same network."""

import re
import struct
from collections.abc import Iterator

from msgspec.structs import replace

from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.cursor import Cursor
from k210_host.kmodel.registers import ARITHMETIC_FIELDS, unpack_registers
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import Model
from k210_host.kmodel.versions import require_version
from k210_tools.compile.lay_out.assembly import Assembly, dense_table
from k210_tools.compile.nncase.environment import NncaseError
from k210_tools.compile.ops import Dense

_INSTRUCTION_BYTES = {0: 44, 1: 44, 2: 152, 3: 76}
_DIFFERS = "nncase arranged this network with CPU steps that are not repacked"
_CONVOLUTION = 2
_DEQUANTIZE = 0x0B
_CONVERSION = re.compile(rb"\x05(.{4})\x05(.{4})\x5e([\x0b\x14])\x00", re.DOTALL)
"""In the CPU's code: two floats pushed, then a dequantize or quantize."""

Sections = dict[tuple[bytes, bytes], bytes]
"""By the names of the module and the section."""


def repack(v5: bytes, outline: Assembly) -> Model:
    sections = _sections(v5)
    convolutions = _convolutions(sections)
    # The first conversion is of the float input. The board's camera gives those bytes directly.
    conversions = list(_conversions(sections[b"stackvm", b".text"]))[1:]
    op_of = {index: op for op, index in outline.layer_of.items()}
    filled: list[layers.Layer] = []
    for index, blank in enumerate(outline.model.layers):
        if isinstance(blank, Convolution):
            filled.append(_fill_convolution(blank, next(convolutions, None)))
        elif isinstance(blank, layers.Dequantize | layers.Quantize):
            if not conversions or conversions[0][0] is not type(blank):
                raise NncaseError(_DIFFERS)
            _, scale, bias = conversions.pop(0)
            filled.append(replace(blank, scale=scale, bias=bias))
        elif isinstance(op := op_of.get(index), Dense):
            filled.append(replace(blank, table=dense_table(op.weights, op.bias)))
        else:
            filled.append(blank)
    if next(convolutions, None) or conversions:
        raise NncaseError(_DIFFERS)
    return replace(outline.model, layers=tuple(filled))


def _fill_convolution(blank: Convolution, found: Convolution | None) -> Convolution:
    if found is None or any(getattr(found, name) != getattr(blank, name) for name in ("weight_shape", "pool")):
        raise NncaseError(_DIFFERS)
    registers = {**blank.registers, **{name: found.registers[name] for name in ARITHMETIC_FIELDS}}
    return replace(found, registers=registers, copy_to=blank.copy_to)


def _sections(v5: bytes) -> Sections:
    require_version(v5, 5)
    cursor, found = Cursor(v5), {}
    for _ in range(cursor.unpack("8I")[5]):
        module_start = cursor.position
        module, _, _, module_bytes, pools, shared_pools, sections, functions, _ = cursor.unpack("16s8I")
        cursor.take(8 * (pools + shared_pools))
        for _ in range(functions):
            cursor.take(cursor.unpack("2I")[1] - 8)
        inside_rdata = {}
        for _ in range(sections):
            name, flags, start, size, _ = cursor.unpack("16s4I")
            key = (module.rstrip(b"\0"), name.rstrip(b"\0"))
            if flags & 1:
                inside_rdata[key] = slice(start, start + size)
            else:
                found[key] = cursor.take_at(cursor.position + start, size)
        found |= {key: found[key[0], b".rdata"][part] for key, part in inside_rdata.items()}
        cursor.position = module_start + module_bytes
    return found


def _convolutions(sections: Sections) -> Iterator[Convolution]:
    code, constants = (sections.get((b"k210", name), b"") for name in (b".text", b".rdata"))
    position = 0
    while position < len(code):
        if code[position] == _CONVOLUTION:
            ranges = struct.iter_unpack("<4x2I", code[position + 4 : position + 40])
            tables = [constants[start : start + size] for start, size in ranges]
            yield Convolution(unpack_registers(code[position + 56 : position + 152]), tables[0], tables[1], tables[2])
        position += _INSTRUCTION_BYTES[code[position]]


def _conversions(code: bytes) -> Iterator[tuple[type[layers.Layer], float, float]]:
    for first, second, operation in _CONVERSION.findall(code):
        a, b = struct.unpack("<2f", first + second)
        # nncase rounds where MaixPy truncates, and half a step makes up for that.
        yield (layers.Dequantize, a, b) if operation[0] == _DEQUANTIZE else (layers.Quantize, 1 / a, -(b + 0.5) / a)
