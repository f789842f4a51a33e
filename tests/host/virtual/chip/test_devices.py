"""The emulated chip's devices, driven register by register as Kendryte's SDK drives them."""

import hashlib
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from k210_host.kmodel.layout import FeatureMap
from k210_host.kmodel.registers import pack_registers
from k210_host.kmodel.timing import convolution_cycles
from support.models import pointwise
from support.riscv import Monitor, board_with
from support.virtual import open_port

BUFFER, KPU_RAM = 0x8010_0000, 0x4060_0000
FPIOA, GPIOHS, UART1, DMA, SHA = 0x502B_0000, 0x3800_1000, 0x5021_0000, 0x5000_0000, 0x502C_0000
LCD_SPI, CARD_SPI, FLASH_SPI, DVP, KPU = 0x5200_0000, 0x5300_0000, 0x5400_0000, 0x5043_0000, 0x4080_0000
I2S0 = 0x5025_0000
PLIC_PRIORITY, PLIC_ENABLE, PLIC_CLAIM = 0x0C00_0000, 0x0C00_2000, 0x0C20_0004


@pytest.fixture
def start():
    ports = []

    def start(options="", camera=None, flash=None):
        ports.append(open_port(board_with(Monitor.PROGRAM, f"settle=0&{options}", flash), camera))
        return Monitor(ports[-1])

    yield start
    for port in ports:
        port.close()


def spi(chip, base, sent, count=0):
    chip[base + 4], chip[base + 0x10] = max(0, count - 1), 1
    for byte in sent:
        chip[base + 0x60] = byte
    received = bytes(chip[base + 0x60] for _ in range(count))
    chip[base + 0x10] = 0
    return received


def dma(chip, source, target, count, width_code):
    chip[DMA + 0x100], chip[DMA + 0x108], chip[DMA + 0x110] = source, target, count - 1
    chip[DMA + 0x118], chip[DMA + 0x180], chip[DMA + 0x18] = width_code << 8, 2, 0x101


def test_flash_programming_only_clears_bits_and_an_erase_takes_its_time(start):
    chip = start(flash={0x200000: b"\x0f\xf0"})
    spi(chip, FLASH_SPI, b"\x02\x20\0\0\x3c\x3c\x3c")
    assert spi(chip, FLASH_SPI, b"\x03\x20\0\0", 4) == b"\x0c\x30\x3c\xff"
    spi(chip, FLASH_SPI, b"\xd8\x20\0\0")
    began_s = chip.port.clock.monotonic()
    assert [spi(chip, FLASH_SPI, b"\x05", 1) for _ in range(2)] == [b"\x03", b"\0"]
    assert chip.port.clock.monotonic() - began_s == pytest.approx(0.15, abs=0.005)
    assert spi(chip, FLASH_SPI, b"\x03\x20\0\0", 2) == b"\xff\xff"


@pytest.mark.parametrize(("options", "size_code"), [("", 24), ("flash_mib=8", 23)])
def test_the_flash_chip_gives_its_size_and_a_maker_that_does_not_exist(start, options, size_code):
    assert spi(start(options), FLASH_SPI, b"\x9f", 3) == bytes([0x56, 0x40, size_code])


def test_dma_copies_and_then_interrupts(start):
    chip = start()
    chip.write(BUFFER, b"twelve bytes")
    chip[PLIC_PRIORITY + 4 * 27], chip[PLIC_ENABLE] = 1, 1 << 27
    assert chip[PLIC_CLAIM] == 0
    dma(chip, BUFFER, BUFFER + 0x100, 3, 2)
    assert (chip.read(BUFFER + 0x100, 16), chip[PLIC_CLAIM]) == (b"twelve bytes\0\0\0\0", 27)


def test_dma_pointed_outside_memory_is_a_crash(start):
    chip = start()
    dma(chip, BUFFER, 0x807F_FFFC, 2, 2)
    assert "a device was pointed at 0x807ffffc" in chip.port.crash


@pytest.mark.parametrize(("blocks", "is_right"), [(2, True), (0xFFFF, True), (1, False), (0x400_0001, False)])
def test_sha256_is_right_only_if_its_16_bit_count_covers_every_block(start, blocks, is_right):
    chip, message = start(), b"banana" * 11
    chip[SHA + 0x28], chip[SHA + 0x2C] = blocks, 1
    for (word,) in struct.iter_unpack("<I", (message + b"\x80").ljust(120, b"\0") + (8 * len(message)).to_bytes(8)):
        chip[SHA + 0x20] = word
    digest = b"".join(struct.pack("<I", chip[SHA + 28 - at]) for at in range(0, 32, 4))
    assert (digest == hashlib.sha256(message).digest()) == is_right


def test_a_null_object_takes_a_store_and_still_reads_as_zeros(start):
    chip = start()
    chip[0x18] = 7
    assert (chip[0x18], chip.port.crash) == (0, None)


def test_dma_sends_and_receives_through_a_uart_at_its_rate(start):
    chip, text, ticks = start(), b"more than a FIFO holds", 195_000_000 // 9600
    peer = chip.port.board.header.connect(board_tx=10, board_rx=11, baud=9600)
    chip[FPIOA + 4 * 10], chip[UART1 + 0xC] = 65, 0x80
    chip[UART1 + 4], chip[UART1], chip[UART1 + 0xC0], chip[UART1 + 0xC] = ticks >> 12, ticks >> 4 & 255, ticks & 15, 3
    chip.write(BUFFER, struct.pack(f"<{len(text)}I", *text))
    dma(chip, BUFFER, UART1, len(text), 2)
    assert seconds_of_dma(chip) == pytest.approx(len(text) / 960, abs=0.002)
    assert peer.read() == text
    chip[FPIOA + 4 * 11] = 64
    dma(chip, UART1, BUFFER + 0x100, len(text), 2)
    peer.write(text[::-1])
    assert seconds_of_dma(chip) == pytest.approx(len(text) / 960, abs=0.01)
    assert chip.read(BUFFER + 0x100, 4 * len(text))[::4] == text[::-1]


def seconds_of_dma(chip):
    began_s = chip.port.clock.monotonic()
    while chip[DMA + 0x18] & 1 and chip.port.clock.monotonic() < began_s + 1:
        pass
    return chip.port.clock.monotonic() - began_s


@pytest.mark.parametrize(("config", "samples"), [(0, 1000), (1 << 9, 2000)])
def test_sound_takes_its_own_time_and_a_microphone_hears_silence(start, config, samples):
    chip, sample_rate = start(), 26_000_000 / (128 * 13)
    chip[0x5044_0044], chip[I2S0 + 0x10] = 12, config
    dma(chip, BUFFER, I2S0 + 0x1C8, 2000, 2)
    assert seconds_of_dma(chip) == pytest.approx(samples / sample_rate, abs=0.002)
    chip.write(BUFFER, b"not yet silence!")
    dma(chip, I2S0 + 0x1C0, BUFFER, 4, 2)
    assert (chip.read(BUFFER, 16), chip.port.crash) == (bytes(16), None)


def test_gpio_drives_a_pin_and_notes_an_edge_on_another(start):
    chip = start()
    header = chip.port.board.header
    chip[FPIOA + 4 * 12], chip[FPIOA + 4 * 16] = 24, 25
    chip[GPIOHS + 8], chip[GPIOHS + 0xC], chip[GPIOHS + 0x24] = 1, 1, 3
    assert [(change.pin, change.level) for change in header.changes] == [(12, 0), (12, 1)]
    assert (chip[GPIOHS] & 2, chip[GPIOHS + 0x24] & 2) == (2, 0)
    header.drive(16, 0)
    assert (chip[GPIOHS] & 2, chip[GPIOHS + 0x24] & 2) == (0, 2)


@pytest.mark.parametrize("baud", [9600, 4800])
def test_a_second_uart_is_understood_only_at_its_own_rate(start, baud):
    chip = start()
    peer, ticks = chip.port.board.header.connect(board_tx=10, board_rx=11, baud=baud), 195_000_000 // 9600
    chip[FPIOA + 4 * 10], chip[FPIOA + 4 * 11], chip[UART1 + 0xC] = 65, 64, 0x80
    chip[UART1 + 4], chip[UART1], chip[UART1 + 0xC0] = ticks >> 12, ticks >> 4 & 255, ticks & 15
    chip[UART1 + 0xC], chip[UART1] = 3, ord("?")
    peer.write(b"!")
    chip.port.clock.sleep(0.01)
    assert (peer.read() == b"?", chip[UART1] == ord("!")) == (baud == 9600, baud == 9600)


def test_the_sd_card_is_an_image_file(start):
    chip, sector = start("fault=sd-card"), bytes(range(256)) * 2
    assert spi(chip, CARD_SPI, b"\x40\0\0\0\0\x95", 1) == b"\x01"
    assert spi(chip, CARD_SPI, b"\x58\0\0\0\5\xff", 1) == b"\x01"
    assert spi(chip, CARD_SPI, b"\xfe" + sector + b"\xff\xff", 1) == b"\x05"
    assert spi(chip, CARD_SPI, b"\x51\0\0\0\5\xff", 6) == b"\0\xfe\0\1\2\3"
    with Path("board/sd.img").open("rb") as card:
        image = card.read(6 * 512)
    assert (image[510:512], image[5 * 512 :]) == (b"\x55\xaa", sector)


@pytest.mark.parametrize("data_gpio", [31, 2])
def test_the_lcd_is_saved_as_a_picture_whichever_gpio_marks_its_data(start, data_gpio):
    chip = start()
    for command, data in ((0x2A, b"\0\0\0\1"), (0x2B, b"\0\0\0\1"), (0x2C, bytes.fromhex("f800 07e0 001f ffff"))):
        for is_data, sent in enumerate((bytes([command]), data)):
            chip[GPIOHS + 0xC] = is_data << data_gpio | 1 << 30
            spi(chip, LCD_SPI, sent)
    chip.port.close()
    pixels = np.asarray(Image.open("board/lcd.png")).tolist()
    assert pixels == [[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]]


def capture(chip, colour_format=1):
    """Ask for one frame with a window of 8 by 2, and give its red plane and its first two RGB565 pixels."""
    chip[DVP + 4], chip[DVP + 0x28] = KPU_RAM, BUFFER
    chip[DVP], chip[DVP + 0x10] = 2 << 20 | 1 << 12 | colour_format << 9 | 12, 0x100
    chip[DVP + 0x20] = 3 << 16
    chip.port.clock.sleep(0.07)
    return list(chip.read(KPU_RAM, 16)), chip[BUFFER]


def test_a_camera_window_is_the_top_left_of_the_frame(start):
    frame = np.zeros((240, 320, 3), np.uint8)
    frame[:2, :8, 0] = np.arange(240, 256).reshape(2, 8)
    Image.fromarray(frame).save("frame.png")
    assert capture(start(camera="frame.png")) == (list(range(240, 256)), 0xF000_F000)


@pytest.mark.parametrize(
    ("size", "options", "red"), [((500, 500), "", 0), ((500, 500), "aim=frame", 255), ((640, 480), "", 255)]
)
def test_a_photo_is_aimed_at_the_window_unless_it_is_a_whole_frame(start, size, options, red):
    photo = Image.new("RGB", size)
    photo.paste("red", (0, 0, 100, 100))
    photo.save("photo.png")
    assert capture(start(options, "photo.png"))[0][0] == red


def test_a_grey_frame_holds_luma(start):
    Image.new("RGB", (320, 240), (0, 200, 0)).save("green.png")
    assert capture(start(camera="green.png"), colour_format=3)[0] == [117] * 16


@pytest.mark.parametrize(("fault", "finishes"), [("capped-lens", True), ("dead-camera", False)])
def test_camera_faults(start, fault, finishes):
    chip = start(f"fault={fault}")
    assert capture(chip)[1] == 0
    assert bool(chip[DVP + 0x20] & 0x100) == finishes


def give_layer(chip, layer):
    words = np.frombuffer(pack_registers(layer.registers), "<u4").copy()
    words[[11, 9, 15]] = addresses = BUFFER, BUFFER + 0x1000, BUFFER + 0x2000
    for address, table in zip(addresses, (layer.weights, layer.batch_norm, layer.activation), strict=True):
        chip.write(address, table)
    chip[KPU + 0x40] = 1
    for index, word in enumerate(words.tolist()):
        chip[KPU + 4 * (index & 1)] = word


def test_the_kpu_convolves_in_the_time_that_the_timing_model_gives(start):
    chip, layer = start(), pointwise(FeatureMap(0, 1, 4, 4), [[3]])
    layer.registers["int_en"] = 1
    for row in range(4):
        chip.write(KPU_RAM + 64 * row, bytes(range(4 * row, 4 * row + 4)))
    # Its clock is slowed to about 100 kHz, so that the console can time it.
    chip[0x5044_000C], chip[0x5044_0038] = 15 | 15 << 10, 0
    give_layer(chip, layer)
    began_s = chip.port.clock.monotonic()
    while not chip[KPU + 0x10] & 1 and chip.port.clock.monotonic() < began_s + 1:
        pass
    assert chip.port.clock.monotonic() - began_s == pytest.approx(convolution_cycles(layer) * 256 / 26e6, abs=0.004)
    result = b"".join(chip.read(KPU_RAM + 64 * (layer.kpu_target.line + row), 4) for row in range(4))
    assert result == bytes(range(0, 48, 3))


def test_a_layer_that_the_kpu_cannot_run_is_a_crash(start):
    chip, layer = start(), pointwise(FeatureMap(0, 1, 4, 4), [[3]])
    layer.registers["kernel_type"] = 5
    give_layer(chip, layer)
    assert "the KPU was given a layer that it cannot run" in chip.port.crash
