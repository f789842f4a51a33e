"""Harder negatives. Rooms are drab and most objects are not, so a network would take any vivid patch for an object."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

RECOLOUR_CHANCE = 0.4
MOST_DECOYS = 3
SIDE_FRACTIONS = (0.12, 0.6)
# Hue and saturation are Pillow's, from 0 to 255.
HUES = 256
HUE_CLEARANCE = 10
LEAST_SATURATION = 80


def object_colours(photo: Image.Image, objects: np.ndarray) -> np.ndarray:
    """[objects, 3]: the mean RGB of the middle of each box."""
    corners = objects[:, :4].clip(0, 1) * (photo.size * 2)
    middles = 0.75 * corners + 0.25 * corners[:, [2, 3, 0, 1]]
    means = [photo.resize((1, 1), Image.Resampling.BOX, box=(*middle,)) for middle in middles]
    return np.array([np.asarray(mean)[0, 0] for mean in means])


class Decoys:
    """Things that share a colour or a shape with the objects, but not both. `colours` are those of labelled objects."""

    def __init__(self, colours: Sequence[np.ndarray]) -> None:
        self._colours = np.concatenate(colours)
        hues, saturations = _hues_and_saturations(self._colours)
        taken = hues[saturations >= LEAST_SATURATION, None] + np.arange(-HUE_CLEARANCE, HUE_CLEARANCE + 1)
        self._is_foreign = ~np.isin(np.arange(HUES), taken % HUES)

    def in_foreign_colours(
        self, photo: Image.Image, objects: np.ndarray, rng: np.random.Generator
    ) -> Image.Image | None:
        """The photo with its objects in hues that no labelled object has, if there are such hues."""
        hues, saturations = _hues_and_saturations(object_colours(photo, objects))
        turns = np.flatnonzero(self._is_foreign[(hues[:, None] + np.arange(HUES)) % HUES].all(0))
        if saturations.min() < LEAST_SATURATION or not len(turns):
            return None
        # The hues nearest to the real ones are the hardest to tell from them.
        turn = int(turns[round(rng.beta(0.4, 0.4) * (len(turns) - 1))])
        hue, *others = photo.convert("HSV").split()
        return Image.merge("HSV", [hue.point(lambda value: (value + turn) % HUES), *others]).convert("RGB")

    def added_to(self, room: Image.Image, rng: np.random.Generator) -> Image.Image:
        """An empty scene, perhaps in other colours, with some of what is in it dyed like an object or at random."""
        if rng.random() < RECOLOUR_CHANCE:
            bands = room.split()
            room = Image.merge("RGB", [bands[band] for band in rng.permutation(3)] if rng.random() < 0.5 else bands)
            room = ImageEnhance.Color(room).enhance(rng.uniform(1, 3))
        for _ in range(rng.integers(MOST_DECOYS + 1)):
            fractions = np.exp(rng.uniform(*np.log(SIDE_FRACTIONS)) + rng.normal(0, 0.2, 2)).clip(max=1)
            size = np.ceil(fractions * room.size).astype(int)
            place = (rng.random(2) * (room.size - size)).astype(int)
            texture = ImageOps.autocontrast(room.crop((*place.tolist(), *(place + size).tolist())).convert("L"))
            colour = rng.choice(self._colours) if rng.random() < 0.5 else rng.beta(0.5, 0.5, 3) * 255
            room.paste(_dyed(texture, colour, rng), place.tolist(), _outline(texture, rng))
        return room


def _hues_and_saturations(colours: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(colours[None]).convert("HSV"), dtype=int)[0, :, :2].T


def _dyed(texture: Image.Image, colour: np.ndarray, rng: np.random.Generator) -> Image.Image:
    shades = np.linspace(rng.uniform(0.2, 0.8), 1.2, 256) * colour[:, None]
    return texture.convert("RGB").point(shades.clip(0, 255).astype(int).ravel().tolist())


def _outline(texture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A soft blob that follows the texture's own edges. A network would learn to spot a sharp, drawn outline."""
    corners = rng.integers(5, 24)
    angles = (np.arange(corners) + rng.random(corners)) * 2 * np.pi / corners
    points = (1 + rng.uniform(0.65, 1, corners) * np.array([np.cos(angles), np.sin(angles)])).T / 2 * texture.size
    blob = Image.new("L", texture.size)
    ImageDraw.Draw(blob).polygon(points.ravel().tolist(), fill=255)
    soft = np.asarray(blob.filter(ImageFilter.BoxBlur(min(texture.size) / 10)), dtype=np.float32)
    shade = np.asarray(texture, dtype=np.float32)
    unlike_the_middle = np.abs(shade - shade[texture.height // 2, texture.width // 2])
    return Image.fromarray((4 * (soft - 64 - 0.7 * unlike_the_middle)).clip(0, 255).astype(np.uint8))
