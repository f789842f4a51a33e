"""When a picture counts as steady, on made-up films of a sensor that settles."""

import numpy as np
import pytest

from k210_firmware.k210_exposure import GIVE_UP_MS, Settling, zone_colours
from k210_host.vision import rgb565

SIDE = 48
ROOM = np.random.default_rng(0).uniform(40, 200, (3, SIDE, SIDE))
WALL = np.full((3, SIDE, SIDE), 128.0)


def steady_at_s(film, noise=0.0):
    """`film(seconds)` gives the picture. Ten are taken in a second."""
    settling, random = Settling(), np.random.default_rng(1)
    for now_ms in range(0, GIVE_UP_MS, 100):
        planes = (film(now_ms / 1000) + random.normal(0, noise, ROOM.shape)).clip(0, 255).astype(np.uint8)
        if settling.is_steady(zone_colours(rgb565.pack(planes), SIDE, SIDE), now_ms):
            return now_ms / 1000
    return None


def ramp(start, seconds):
    return lambda time_s: start + (1 - start) * min(1, time_s / seconds)


GAINS = {
    "from dark": ramp(0.1, 5),
    "from bright": ramp(3, 5),
    "from all white": ramp(30, 4),
    "after a black pause": lambda time_s: ramp(0, 1)(max(0, time_s - 3)),
    "with a long tail": lambda time_s: 1 - 0.8 * np.exp(-time_s / 1.2),
    "in steps": lambda time_s: ramp(0.3, 4)(time_s // 0.8 * 0.8),
    "only blue": lambda time_s: np.array([1, 1, ramp(0.5, 3)(time_s)])[:, None, None],
    "slower than any known": ramp(0.2, 8),
}


@pytest.mark.parametrize("scene", [ROOM, WALL], ids=["room", "wall"])
@pytest.mark.parametrize("gain", GAINS.values(), ids=GAINS)
def test_a_steady_picture_is_within_4_percent_of_its_final_brightness(gain, scene):
    found_s = steady_at_s(lambda time_s: scene * gain(time_s))
    assert np.abs(gain(found_s) - 1).max() < 0.04


@pytest.mark.parametrize("noise", [0, 6])
def test_a_picture_that_is_right_at_once_takes_a_second(noise):
    assert steady_at_s(lambda _: ROOM, noise) == 1


def test_a_hand_that_moves_does_not_hold_the_start_up():
    def film(time_s):
        picture, left = ROOM.copy(), int(time_s * 70) % (SIDE - 14)
        picture[:, 20:, left : left + 14] = 230
        return picture

    assert steady_at_s(film) == 1


def test_a_white_table_does_not_hide_the_change_in_the_rest():
    scene = ROOM.copy()
    scene[:, 16:] = 2000
    assert steady_at_s(lambda time_s: scene * ramp(0.3, 3)(time_s)) > 3


@pytest.mark.parametrize(("depth", "steadies"), [(0.025, True), (0.2, False)])
def test_a_little_hunting_is_put_up_with_in_the_end(depth, steadies):
    assert (steady_at_s(lambda time_s: ROOM * (1 + depth * np.sin(5 * time_s))) is not None) == steadies
