from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from k210_host.vision.images import find_images, open_rgb
from k210_tools.data.collages import PREVIEW_PX, holds_collage, is_collage
from support.photos import class_folders


def scene(seed, size=(150, 120)):
    blotches = np.random.default_rng(seed).integers(0, 230, (9, 9, 3), np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def cut_out(seed):
    picture = Image.new("RGB", (150, 120), "white")
    ImageDraw.Draw(picture).ellipse((15, 10, 135, 110), scene(seed).getpixel((0, 0)))
    return picture


def pasted(photos, columns, border_px=0, colour="white"):
    width, height = (side + border_px for side in photos[0].size)
    sheet = Image.new("RGB", (columns * width + border_px, -(-len(photos) // columns) * height + border_px), colour)
    for at, photo in enumerate(photos):
        sheet.paste(photo, (at % columns * width + border_px, at // columns * height + border_px))
    return sheet


@pytest.mark.parametrize(("border_px", "colour"), [(0, "white"), (1, "black"), (12, "white"), (6, "orange")])
def test_two_to_nine_photos_are_found_in_rows_or_columns(border_px, colour):
    for count, columns in [(2, 1), (2, 2), (3, 3), (4, 2), (5, 3), (7, 3), (9, 3), (9, 9)]:
        assert is_collage(pasted([scene(seed) for seed in range(count)], columns, border_px, colour)), (count, columns)


def test_unequal_photos_and_cut_outs_on_white_are_found():
    inset = scene(0, (400, 300))
    inset.paste(scene(1, (110, 300)))
    assert is_collage(inset)
    assert is_collage(pasted([cut_out(0), cut_out(1)], 2))


def test_cut_outs_that_touch_are_found():
    pair = pasted([cut_out(0), cut_out(1)], 2)
    pair.paste("brown", (130, 56, 170, 64))
    assert is_collage(pair)


def test_a_coloured_gutter_is_found_between_photos_that_do_not_fill_their_cells():
    sheet = Image.new("RGB", (320, 300), "navy")
    sheet.paste(scene(0, (150, 130)), (0, 0))
    sheet.paste(scene(1, (150, 130)), (170, 170))
    assert is_collage(sheet)


def test_a_soft_edge_that_looks_sharp_in_a_preview_is_cleared():
    scene_with_edge = scene(0, (300, 300))
    scene_with_edge.paste(scene(1, (110, 300)))
    scene_with_edge.filter(ImageFilter.BoxBlur((2, 0))).save(file := Path("door.jpg"), quality=95)
    assert is_collage(open_rgb(file, at_least_px=PREVIEW_PX))
    assert not holds_collage(file, open_rgb(file, at_least_px=PREVIEW_PX))


def test_one_photo_is_no_collage_in_bars_in_a_frame_or_over_a_caption():
    photo = scene(0, (320, 240))
    captioned = photo.copy()
    captioned.paste(scene(1, (320, 24)), (0, 216))
    bare_table = Image.new("RGB", (320, 240), "tan")
    for left in (20, 200):
        ImageDraw.Draw(bare_table).ellipse((left, 60, left + 100, 180), "darkred")
    singles = [photo, ImageOps.pad(photo, (320, 640)), ImageOps.expand(photo, 120, "white"), captioned, bare_table]
    singles += [cut_out(0), Image.new("L", (64, 64)), scene(0, (1, 900)), scene(0, (8, 8))]
    assert [is_collage(one) for one in singles] == [False] * len(singles)


def test_data_names_them_and_keeps_them(host):
    class_folders("d")
    pasted([scene(seed, (900, 700)) for seed in range(4)], 2).save("d/red/four.jpg")
    Path("d/red/broken.jpg").write_bytes(b"no photo")
    four = Path("d/red/four.jpg").absolute()
    assert host("data", "d", "--json").json["collages"] == [str(four)]
    assert "1 of 13 photos look like collages" in (text := host("data", "d").output)
    assert str(four) in text


def test_real_photos_are_told_from_collages_of_them(shared):
    files = find_images(shared / "data/grocery/dev")[::4][:160]
    photos = [open_rgb(file).resize((224, 224)) for file in files]
    assert sum(is_collage(pasted(photos[start::40], 2, start % 2 * 4)) for start in range(40)) >= 36
    assert sum(holds_collage(file, open_rgb(file, at_least_px=PREVIEW_PX)) for file in files) <= 1
