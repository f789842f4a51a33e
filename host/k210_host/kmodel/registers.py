"""The twelve 64-bit registers that describe a KPU convolution. Field names are the vendor's."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from k210_host.kmodel.layout import WEIGHTS_PER_LOAD, FeatureMap, Pool

Registers = Mapping[str, int]

WORDS = struct.Struct("<12Q")


class Field(NamedTuple):
    word: int
    first_bit: int
    bits: int
    signed: bool = False

    def read(self, word: int) -> int:
        value = word >> self.first_bit & (1 << self.bits) - 1
        return value - (value >> self.bits - 1 << self.bits) if self.signed else value

    def place(self, value: int) -> int:
        word = (value & (1 << self.bits) - 1) << self.first_bit
        if self.read(word) != value:
            raise OverflowError(f"{value} does not fit {self.bits} bits")
        return word


FIELDS = {
    "int_en": Field(0, 0, 1),
    "ram_flag": Field(0, 1, 1),
    "full_add": Field(0, 2, 1),
    "depth_wise_layer": Field(0, 3, 1),
    "image_src_addr": Field(1, 0, 15),
    "image_dst_addr": Field(1, 32, 15),
    "i_ch_num": Field(2, 0, 10),
    "o_ch_num": Field(2, 32, 10),
    "o_ch_num_coef": Field(2, 48, 10),
    "i_row_wid": Field(3, 0, 10),
    "i_col_high": Field(3, 10, 9),
    "o_row_wid": Field(3, 32, 10),
    "o_col_high": Field(3, 42, 9),
    "kernel_type": Field(4, 0, 3),
    "pad_type": Field(4, 3, 1),
    "pool_type": Field(4, 4, 4),
    "first_stride": Field(4, 8, 1),
    "bypass_conv": Field(4, 9, 1),
    "load_para": Field(4, 10, 1),
    "dma_burst_size": Field(4, 16, 8),
    "pad_value": Field(4, 24, 8),
    "load_coor": Field(5, 0, 1),
    "load_time": Field(5, 1, 6),
    "para_size": Field(5, 15, 17),
    "coef_column_offset": Field(6, 0, 4),
    "coef_row_offset": Field(6, 4, 12),
    "channel_switch_addr": Field(7, 0, 15),
    "row_switch_addr": Field(7, 16, 4),
    "coef_size": Field(7, 20, 8),
    "coef_group": Field(7, 28, 3),
    "load_act": Field(7, 31, 1),
    "wb_channel_switch_addr": Field(8, 0, 15),
    "wb_row_switch_addr": Field(8, 16, 4),
    "wb_group": Field(8, 20, 3),
    "shr_w": Field(9, 0, 4),
    "shr_x": Field(9, 4, 4),
    "arg_w": Field(9, 8, 24, signed=True),
    "arg_x": Field(9, 32, 24, signed=True),
    "arg_add": Field(10, 0, 40, signed=True),
    "send_data_out": Field(11, 0, 1),
    "channel_byte_num": Field(11, 16, 16),
    "dma_total_byte": Field(11, 32, 32),
}
"""The three table addresses are left out: the runtime overwrites them."""

ARITHMETIC_FIELDS = ("pad_value", "shr_w", "shr_x", "arg_w", "arg_x", "arg_add")


def unpack_registers(data: bytes) -> Registers:
    words = WORDS.unpack(data)
    return {name: field.read(words[field.word]) for name, field in FIELDS.items()}


def pack_registers(registers: Registers) -> bytes:
    words = [0] * 12
    for name, field in FIELDS.items():
        words[field.word] |= field.place(registers[name])
    return WORDS.pack(*words)


def channels_per_load(in_channels: int, out_channels: int, kernel: int, depthwise: bool) -> int:
    return out_channels if depthwise else min(out_channels, WEIGHTS_PER_LOAD // (kernel * kernel * in_channels))


def structural_registers(
    source: FeatureMap, target: FeatureMap, kernel: int, depthwise: bool, pool: Pool, weight_bytes: int = 1
) -> dict[str, int]:
    """Every field that follows from the layer's geometry; the arithmetic fields are zero."""
    per_load = channels_per_load(source.channels, target.channels, kernel, depthwise)
    return dict.fromkeys(FIELDS, 0) | {
        "depth_wise_layer": int(depthwise),
        "image_src_addr": source.line,
        "image_dst_addr": target.line,
        "i_ch_num": source.channels - 1,
        "o_ch_num": target.channels - 1,
        "o_ch_num_coef": per_load - 1,
        "i_row_wid": source.width - 1,
        "i_col_high": source.height - 1,
        "o_row_wid": target.width - 1,
        "o_col_high": target.height - 1,
        "kernel_type": int(kernel == 3),
        "pool_type": int(pool),
        "load_para": 1,
        "dma_burst_size": 15,
        "load_coor": 1,
        "load_time": -(-target.channels // per_load) - 1,
        "para_size": per_load * kernel * kernel * (1 if depthwise else source.channels) * weight_bytes,
        "channel_switch_addr": source.lines_per_row * source.height,
        "row_switch_addr": source.lines_per_row,
        "coef_group": source.channels_per_line,
        "load_act": 1,
        "wb_channel_switch_addr": target.lines_per_row * target.height,
        "wb_row_switch_addr": target.lines_per_row,
        "wb_group": target.channels_per_line,
        "channel_byte_num": target.width * target.height - 1,
        "dma_total_byte": target.size - 1,
    }
