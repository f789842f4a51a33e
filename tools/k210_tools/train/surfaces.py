"""Drawn surfaces, plates, bags and stains: what lies under, over and beside an item, and is none itself."""

import colorsys
from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from k210_host.base.arrays import Floats
from k210_host.vision.augment import random_view
from k210_tools.train.views import NOISE_PX, clouds, noise

Rng = np.random.Generator
SIDE_PX = NOISE_PX
_STOCK = 200
_DOWN, _ACROSS = np.mgrid[:SIDE_PX, :SIDE_PX].astype(np.float32) / SIDE_PX


def _colour(rng: Rng, pale_chance: float = 0.5) -> Floats:
    is_pale = rng.random() < pale_chance
    saturation, value = (rng.uniform(0, 0.14), rng.uniform(0.5, 1)) if is_pale else (rng.random(), rng.uniform(0.05, 1))
    return np.array(colorsys.hsv_to_rgb(rng.random(), saturation, value), np.float32)


def _mixed(share: Floats, one: Floats, other: Floats) -> Floats:
    return one + np.clip(share, 0, 1)[..., None] * (other - one)


def _picture(values: Floats) -> Image.Image:
    return Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8))


def _plain(rng: Rng) -> Floats:
    streaks = noise(rng, rng.uniform(3, 12), 1) * rng.uniform(0, 0.04)
    return _colour(rng, 0.6) * (1 + streaks + clouds(rng, 0.8) * rng.uniform(0, 0.03))[..., None]


def _wood(rng: Rng) -> Floats:
    tone = np.array(colorsys.hsv_to_rgb(rng.uniform(0.03, 0.12), rng.uniform(0.2, 0.8), rng.uniform(0.25, 0.95)))
    rings = np.sin(_ACROSS * rng.uniform(20, 120) + noise(rng, 4, 2) * rng.uniform(1, 8))
    grain = noise(rng, 90, 5) + noise(rng, 25, 2) + rings * rng.uniform(0, 1.5)
    planks = _ACROSS * rng.uniform(0.5, 6) + rng.random()
    shade = rng.normal(1, 0.1, 8)[planks.astype(int)] * np.where(planks % 1 < 0.03, rng.uniform(0.3, 1), 1)
    return np.asarray(tone * (shade + grain * rng.uniform(0.02, 0.1))[..., None])


def _cloth(rng: Rng) -> Floats:
    waves, folds = np.exp(rng.uniform(2.8, 5.2)), noise(rng, rng.uniform(2, 7), rng.uniform(2, 5))
    one, other = (np.sin((way + folds * rng.uniform(0, 0.015)) * waves) for way in (_ACROSS, _DOWN))
    edge = rng.uniform(-0.2, 0.9)
    patterns = [one > edge, ((one > edge) * 1.0 + (other > edge)) / 2, 0 * one, noise(rng, 24) > 0.8]
    if waves > 45:
        patterns += [one * other > 0, one + other > 1.1]
    woven = _mixed(patterns[rng.integers(len(patterns))] * rng.uniform(0.3, 1), _colour(rng, 0.4), _colour(rng, 0.4))
    return woven * (1 + folds * rng.uniform(0, 0.14) + noise(rng, 120) * rng.uniform(0, 0.08))[..., None]


def _stone(rng: Rng) -> Floats:
    veins = np.exp(-np.abs(clouds(rng)) * rng.uniform(2, 12))
    share = veins if rng.random() < 0.4 else 0.4 + clouds(rng, rng.uniform(0.9, 1.5)) * 0.12
    tiles = rng.uniform(0.5, 6)
    joints = ((_ACROSS * tiles + 0.3) % 1 < 0.025) | ((_DOWN * tiles + 0.3) % 1 < 0.025)
    stone = _mixed(share * rng.uniform(0.2, 1), _colour(rng, 0.7), _colour(rng, 0.4))
    return _mixed(joints * float(rng.random() < 0.4), stone, _colour(rng))


def surface(rng: Rng) -> Image.Image:
    """Unevenly lit, and sometimes with the table's edge or a cast shadow in view."""
    kinds = (_plain, _plain, _plain, _wood, _wood, _cloth, _cloth, _stone)
    values = kinds[rng.integers(len(kinds))](rng)
    for _ in range(rng.choice(3, p=(0.75, 0.18, 0.07))):
        angle = rng.uniform(0, 2 * np.pi)
        beyond = (_ACROSS - 0.5) * np.cos(angle) + (_DOWN - 0.5) * np.sin(angle) - rng.uniform(0.15, 0.45)
        values = _mixed(beyond * SIDE_PX, values, kinds[rng.integers(len(kinds))](rng) * rng.uniform(0.1, 1))
    off_centre = (_ACROSS - rng.uniform(0.3, 0.7)) ** 2 + (_DOWN - rng.uniform(0.3, 0.7)) ** 2
    light = 1 + noise(rng, 2) * rng.uniform(0, 0.1) - off_centre * rng.uniform(0, 1.2) * (rng.random() < 0.5)
    if rng.random() < 0.25:
        light = light * (1 - rng.uniform(0.1, 0.5) * ((noise(rng, 3) - 0.6) * rng.uniform(1, 8)).clip(0, 1))
    if rng.random() < 0.15:
        light = light + rng.uniform(0.1, 0.6) * np.exp(-off_centre * rng.uniform(10, 120))
    return _picture(values * light[..., None])


def plate(rng: Rng) -> Image.Image:
    """Round or squarish, with a rim; or now and then a chopping board."""
    power = rng.choice([2, 2, 2, 2, 4, 12])
    across, down = 2 * _ACROSS - 1, 2 * _DOWN - 1
    radius = (np.abs(across) ** power + np.abs(down) ** power) ** (1 / power)
    glaze, well = _colour(rng, 0.7), rng.uniform(0.55, 0.88)
    if glaze.min() > 0.45:
        glaze = glaze / glaze.max() * rng.uniform(0.75, 1)
    slope = np.exp(-(((radius - well) / rng.uniform(0.02, 0.14)) ** 2))
    values = glaze * (1 + slope * (across * rng.uniform(0.03, 0.25) - rng.uniform(0, 0.12)))[..., None]
    for _ in range(rng.choice(3, p=(0.55, 0.3, 0.15))):
        band = np.abs(radius - rng.uniform(well, 0.98)) < rng.uniform(0.01, 0.1)
        values = _mixed(band * (noise(rng, 30) > rng.choice([-9, 0.2])), values, _colour(rng, 0.1))
    if power > 4 and rng.random() < 0.6:
        values = _wood(rng)
    return _picture(np.dstack([values * (1 + 0.02 * noise(rng, 3))[..., None], (0.98 - radius) * 80]))


def bag(rng: Rng) -> Image.Image:
    """Thin, crumpled plastic, gathered towards one end."""
    angles = np.sort(rng.uniform(0, 2 * np.pi, 14))
    reach = rng.uniform(0.36, 0.5, 14)
    outline = Image.new("L", (SIDE_PX, SIDE_PX))
    corners = (0.5 + reach * np.stack([np.cos(angles), np.sin(angles)])).T * SIDE_PX
    ImageDraw.Draw(outline).polygon(corners.ravel().tolist(), 255)
    fan = np.arctan2(_ACROSS - 0.5, _DOWN + 0.1) * rng.uniform(10, 30) + clouds(rng, 0.5) * 2
    creases = np.exp(-np.abs(np.sin(fan)) * 5) * noise(rng, 8).clip(0) + np.exp(-np.abs(clouds(rng)) * 12) * 0.5
    cover = rng.uniform(0.08, 0.4) + 0.08 * noise(rng, 5) + 0.45 * creases + (0.35 - _DOWN).clip(0) * 1.5
    alpha = cover * np.asarray(outline.filter(ImageFilter.BoxBlur(1))) / 255
    white = (rng.uniform(0.72, 0.92) + 0.2 * creases + 0.04 * noise(rng, 14))[..., None] * rng.uniform(0.95, 1, 3)
    return _picture(np.dstack([white, alpha]))


@cache
def _stock(draw: Callable[[Rng], Image.Image], number: int) -> Image.Image:
    """Drawing one takes longer than a training step spends on a picture."""
    return draw(np.random.default_rng([4, number]))


def any_surface(size: tuple[int, int], rng: Rng) -> Image.Image:
    return random_view(_stock(surface, int(rng.integers(_STOCK))), size, 0.1, rng)


def on_a_surface(view: Image.Image, rng: Rng) -> Image.Image:
    """A round, long or bent piece of the view, so that a food photographed in heaps is also known alone on a table."""
    thickness = rng.uniform(0.7, 1) if rng.random() < 0.55 else rng.uniform(0.22, 0.6)
    angle, (x, y) = rng.uniform(0, 2 * np.pi), rng.normal(0.5, 0.03, 2)
    along = ((_ACROSS - x) * np.cos(angle) + (_DOWN - y) * np.sin(angle)) / rng.uniform(0.36, 0.48)
    aside = ((_DOWN - y) * np.cos(angle) - (_ACROSS - x) * np.sin(angle)) / 0.43
    bend = rng.uniform(0, 0.8) * (1 - thickness) * (along**2 - 0.4)
    outline = _picture(20 * (1 - along**2 - ((aside - bend) / thickness) ** 2)).resize(view.size)
    table = any_surface(view.size, rng)
    table.paste(0, tuple(rng.integers(-5, 6, 2).tolist()), outline.point(lambda level: level // 4))
    return Image.composite(view, table, outline)


def without_food(table: Image.Image, rng: Rng) -> Image.Image:
    """The table with something that a finder may box by mistake: a stain, an empty plate or bag, or furniture."""
    table, draw = table.copy(), rng.random()
    if draw < 0.3:
        stain = Image.new("L", table.size)
        ImageDraw.Draw(stain).ellipse(_any_box(table.size, rng), int(rng.uniform(20, 90)))
        blotchy = ImageChops.multiply(stain, _stock(_blotches, int(rng.integers(_STOCK))).resize(table.size))
        colour = colorsys.hsv_to_rgb(rng.uniform(0, 0.3), rng.random(), rng.uniform(0.3, 1))
        table.paste(tuple(int(255 * part) for part in colour), mask=blotchy.filter(ImageFilter.BoxBlur(3)))
    elif draw < 0.45:
        thing = _stock(plate if draw < 0.37 else bag, int(rng.integers(_STOCK))).resize(table.size)
        table.paste(thing, mask=thing)
    elif draw < 0.8:
        for _ in range(rng.integers(2, 9)):
            panel = Image.new("L", table.size)
            ImageDraw.Draw(panel).rectangle(_any_box(table.size, rng, rng.uniform(0, 0.3, 2)), 255)
            table.paste(any_surface(table.size, rng), mask=panel.rotate(rng.normal(0, 12)))
    return table


def _blotches(rng: Rng) -> Image.Image:
    return _picture(0.8 + 0.3 * clouds(rng))


def _any_box(size: tuple[int, int], rng: Rng, spread: Floats | float = 0.08) -> list[float]:
    centre, reach = rng.normal(0.5, spread, 2), np.exp(rng.uniform(-2.5, -0.7, 2))
    return [*((centre - reach) * size), *((centre + reach) * size)]
