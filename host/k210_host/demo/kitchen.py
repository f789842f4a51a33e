"""A small kitchen for a virtual camera: drawn foods are put down on a counter one at a time, and taken away."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import count, cycle
from typing import Literal

import numpy as np
from PIL import Image

from k210_host.demo.produce import KINDS, OTHER_KINDS
from k210_host.demo.scenes import SIDE_PX, draw_items

Direction = Literal["in", "out"]

FRAMES_PER_S = 10
STRANGER = "aubergine"
"""A food that the demo model has never seen."""
SHOPPING = ("banana", "apple", STRANGER, "tomato", "carrot", STRANGER, "orange", "lemon", "cucumber", "banana", "pear")

_TABLE_SEED, _LENGTH_PX = 2, 140
_RESTING_FRAMES, _EMPTY_FRAMES = 22, 10
_FULL_PANTRY = 12


@cache
def counter() -> Image.Image:
    return draw_items([], _TABLE_SEED)


def on_counter(label: str, seed: int) -> Image.Image:
    x, y = (SIDE_PX * np.random.default_rng(seed).uniform(0.42, 0.58, 2)).astype(int).tolist()
    return draw_items([(label, x, y, seed)], _TABLE_SEED, _LENGTH_PX)


def kitchen_frames(
    stock: Callable[[], Mapping[str, int]], mode: Callable[[], str | None], set_mode: Callable[[Direction], None]
) -> Iterator[Image.Image]:
    """The cook shops until the pantry is full and then uses some up, until somebody else chooses a mode."""
    shopping, own_mode, is_in_charge = cycle(SHOPPING), "in", True
    for seed in count():
        in_stock = {label: left for label, left in stock().items() if left > 0 and label in KINDS | OTHER_KINDS}
        is_in_charge = is_in_charge and mode() in (None, own_mode)
        is_time_to_cook = sum(in_stock.values()) >= _FULL_PANTRY or (seed % 6 == 5 and bool(in_stock))
        wanted: Direction = "out" if is_time_to_cook else "in"
        if is_in_charge and own_mode != wanted:
            own_mode = wanted
            set_mode(wanted)
        yield from [counter()] * _EMPTY_FRAMES
        if mode() != "out":
            yield from [on_counter(next(shopping), seed)] * _RESTING_FRAMES
        elif in_stock:
            yield from [on_counter(max(in_stock, key=in_stock.__getitem__), seed)] * _RESTING_FRAMES
        yield from [counter()] * _EMPTY_FRAMES
