import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from k210_host.base.errors import InputError
from k210_host.vision import rgb565
from k210_host.vision.images import find_images, open_rgb
from k210_host.vision.preprocess import preprocess


def test_photos_are_found_in_name_order_among_other_files(tmp_path):
    folder = tmp_path / "照片 [1]"
    for name in ["b.JPG", "a.png", "a.xml", "Thumbs.db", "._a.png", "more/c.jpeg", "__MACOSX/d.jpg"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    assert [path.name for path in find_images(folder)] == ["a.png", "b.JPG", "c.jpeg"]
    assert [path.name for path in find_images(tmp_path / "*" / "a*")] == ["a.png"]
    with pytest.raises(InputError, match="no photo matches"):
        find_images(tmp_path / "z*")


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), (255, 0, 0)),
        ("deep.png", Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), (100, 100, 100)),
        ("deep.tif", Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)), (100, 100, 100)),
        ("opaque.png", Image.new("RGBA", (8, 8), (1, 2, 3, 255)), (1, 2, 3)),
        ("clear.png", Image.new("RGBA", (8, 8), (0, 0, 0, 0)), (255, 255, 255)),
        ("palette.gif", Image.new("RGB", (8, 8), (0, 0, 255)), (0, 0, 255)),
    ],
)
def test_every_colour_mode_opens_as_it_looks(tmp_path, name, image, colour):
    image.save(tmp_path / name)
    assert open_rgb(tmp_path / name).getpixel((4, 4)) == colour


def test_exif_rotation_is_applied(tmp_path):
    stored, exif = Image.new("RGB", (4, 2)), Image.Exif()
    stored.putpixel((0, 0), (255, 0, 0))
    exif[0x0112] = 6
    stored.save(tmp_path / "phone.png", exif=exif)
    upright = open_rgb(tmp_path / "phone.png")
    assert (upright.size, upright.getpixel((1, 0))) == ((2, 4), (255, 0, 0))


@pytest.mark.parametrize("side", [11_500, 60_000])
def test_a_huge_photo_is_refused_from_its_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.new("1", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match=r"huge\.png is over the limit"):
        open_rgb(path)


@pytest.mark.parametrize("kept_bytes", [0, 900])
def test_a_cut_off_photo_is_named(tmp_path, kept_bytes):
    path = tmp_path / "cut.jpg"
    Image.effect_noise((64, 64), 60).save(path)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        open_rgb(path)


def test_a_crop_keeps_the_centre_and_a_stretch_keeps_the_edges():
    photo = Image.new("RGB", (90, 30), "red")
    photo.paste("green", (30, 0, 60, 30))
    photo.paste("blue", (37, 7, 52, 22))
    assert preprocess(photo, 10, 10)[0].max() == 0
    assert preprocess(photo, 10, 10, crop_ratio=0.5)[2].min() == 255
    assert preprocess(photo, 30, 10)[0, 0, 0] == preprocess(photo, 10, 10, fit="stretch")[0, 0, 0] == 255
    assert preprocess(photo, 8, 6, channels=1).shape == (1, 6, 8)


def test_rgb565_is_high_byte_first_and_rounds_as_the_board_does():
    pixels = np.array([[[255, 24]], [[0, 44]], [[8, 255]]], np.uint8)
    assert rgb565.pack(pixels) == bytes([0xF8, 0x01, 0x19, 0x7F])
    assert rgb565.reduce(pixels).tolist() == [[[255, 25]], [[0, 45]], [[8, 255]]]


def test_every_rgb565_word_survives_a_round_trip():
    words = np.arange(1 << 16, dtype=">u2").tobytes()
    assert rgb565.pack(rgb565.unpack(words, 256, 256)) == words


def test_a_glob_works_inside_a_folder_with_brackets(tmp_path):
    (folder := tmp_path / "photos [1]").mkdir()
    for name in ("a.png", "b.jpg"):
        (folder / name).touch()
    assert find_images(folder / "*.png") == [folder / "a.png"]
