import colorsys

import numpy as np
from PIL import Image

from k210_tools.detect.decoys import Decoys, object_colours

WHOLE = np.array([[0, 0, 1, 1, 0]])
RED, YELLOW = (200, 0, 0), (200, 200, 0)


def recoloured(colour, labelled_colours, seed=0):
    decoys = Decoys([np.array(labelled_colours, np.uint8)])
    return decoys.in_foreign_colours(Image.new("RGB", (4, 4), colour), WHOLE, np.random.default_rng(seed))


def test_an_objects_colour_is_that_of_its_middle():
    photo = Image.new("RGB", (100, 40), "white")
    photo.paste(RED, (60, 8, 90, 32))
    assert object_colours(photo, np.array([[0.5, 0, 1, 1, 0]])).tolist() == [list(RED)]


def test_a_recoloured_object_never_has_the_hue_of_a_labelled_one():
    pixels = [recoloured(RED, [RED, YELLOW], seed).getpixel((0, 0)) for seed in range(100)]
    degrees = np.array([colorsys.rgb_to_hsv(*pixel)[0] * 360 for pixel in pixels])
    assert np.abs(degrees[:, None] - [0, 60, 360]).min() > 12
    assert np.ptp(degrees) > 300


def test_nothing_is_recoloured_where_hue_says_nothing():
    rainbow = [[round(200 * value) for value in colorsys.hsv_to_rgb(step / 16, 1, 1)] for step in range(16)]
    assert recoloured(RED, rainbow) is None
    assert recoloured((120, 110, 110), [RED]) is None
