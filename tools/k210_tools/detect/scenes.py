"""Training scenes composed from labelled photos: cropped, turned, tiled into mosaics and put before other backdrops."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise, product

import numpy as np
from PIL import Image, ImageChops

from k210_tools.detect.decoys import Decoys, object_colours

TILES_A_SIDE = (1, 2, 3, 4)
TILING_CHANCES = (0.55, 0.35, 0.07, 0.03)
ZOOM_RANGE = (0.55, 1.25)
CAMERA_CROP_CHANCE = 0.3
"""Of the scenes that show one photo."""
CAMERA_ZOOM_RANGE = (1.0, 1.15)
TURN_CHANCE = 0.3
BACKDROP_CHANCE = 0.4
FOREIGN_COLOUR_CHANCE = 0.12
MOST_PHOTOS_FOR_COLOURS = 1000
LEAST_VISIBLE_FRACTION = 0.3
LEAST_SIDE_PX = 4
WHITE_LEVEL = 240
OPACITY_BY_DARKEST_CHANNEL = [min(255, max(0, (WHITE_LEVEL + 5 - level) * 10)) for level in range(256)]


class SceneComposer:
    """A photo's objects are rows of left, top, right, bottom (as fractions) and class. `backdrops` show no object."""

    def __init__(
        self,
        photo: Callable[[int], Image.Image],
        objects: Sequence[np.ndarray],
        backdrops: Sequence[int],
        size_px: tuple[int, int],
    ) -> None:
        self._photo = photo
        self._objects = objects
        self._backdrops = backdrops
        self._size_px = size_px

    @cached_property
    def _decoys(self) -> Decoys:
        labelled = [index for index, rows in enumerate(self._objects) if len(rows)]
        chosen = np.random.default_rng(0).permutation(labelled)[:MOST_PHOTOS_FOR_COLOURS]
        return Decoys([object_colours(self._photo(index), self._objects[index]) for index in chosen])

    def compose(self, index: int, rng: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
        """A scene that holds photo `index`, and the objects in it."""
        busy = bool(self._backdrops) and rng.random() < BACKDROP_CHANCE
        scene = self._backdrop(rng) if busy else Image.new("RGB", self._size_px, (int(rng.uniform(100, 256)),) * 3)
        tiles = self._tiles(rng)
        photos = rng.permutation([index, *rng.integers(len(self._objects), size=len(tiles) - 1)])
        rows = [self._place(scene, photo, tile, busy, rng) for photo, tile in zip(photos, tiles, strict=True)]
        return _turned(scene, np.concatenate(rows) / (*self._size_px, *self._size_px, 1), rng)

    def _backdrop(self, rng: np.random.Generator) -> Image.Image:
        photo = self._photo(self._backdrops[int(rng.integers(len(self._backdrops)))])
        size = rng.uniform(0.3, 1, 2) * photo.size
        corner = rng.random(2) * (photo.size - size)
        room = photo.resize(self._size_px, Image.Resampling.BILINEAR, box=(*corner, *(corner + size)))
        return self._decoys.added_to(room, rng)

    def _tiles(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Left, top, right and bottom, in pixels, of each tile of an uneven grid."""
        count = rng.choice(TILES_A_SIDE, p=TILING_CHANCES)
        lines = np.arange(count + 1.0)[:, None].repeat(2, axis=1)
        lines[1:-1] += rng.uniform(-0.3, 0.3, (count - 1, 2))
        xs, ys = np.rint(lines / count * self._size_px).T
        return [np.array([x0, y0, x1, y1]) for (x0, x1), (y0, y1) in product(pairwise(xs), pairwise(ys))]

    def _place(
        self, scene: Image.Image, index: int, tile: np.ndarray, cut_out: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw a photo in the tile, and return what shows of its objects, in pixels."""
        photo, objects = self._photo(index), self._objects[index]
        room = tile[2:] - tile[:2]
        if tuple(room) == scene.size and rng.random() < CAMERA_CROP_CHANCE:
            # The camera's window is the middle of its frame, in true proportions.
            scale = (room / photo.size).max() * rng.uniform(*CAMERA_ZOOM_RANGE)
            size, place = np.ceil(scale * np.array(photo.size)), np.full(2, 0.5)
        else:
            size, place = _drawn_size(room, photo.size, rng, has_objects=len(objects) > 0), rng.random(2)
        may_recolour = self._backdrops and len(objects) and rng.random() < FOREIGN_COLOUR_CHANCE
        if may_recolour and (decoy := self._decoys.in_foreign_colours(photo, objects, rng)):
            photo, objects = decoy, objects[:0]
        corner = np.rint(tile[:2] + place * (room - size))
        first, last = np.maximum(corner, tile[:2]), np.minimum(corner + size, tile[2:])
        window = (np.array([first, last]) - corner) / size * photo.size
        part = photo.resize((last - first).astype(int).tolist(), Image.Resampling.BILINEAR, box=(*window.flat,))
        if index in self._backdrops:
            part = self._decoys.added_to(part, rng)
        # Left on white, studio photos would teach that an object is whatever is not white.
        scene.paste(part, first.astype(int).tolist(), _not_white(part) if cut_out and _is_on_white(photo) else None)

        whole = objects[:, :4].reshape(-1, 2, 2) * size + corner
        shown = whole.clip(first, last)
        whole_sides, shown_sides = whole[:, 1] - whole[:, 0], shown[:, 1] - shown[:, 0]
        visible = shown_sides.prod(1) >= LEAST_VISIBLE_FRACTION * whole_sides.prod(1)
        return np.column_stack([shown.reshape(-1, 4), objects[:, 4]])[visible & (shown_sides.min(1) >= LEAST_SIDE_PX)]


def _drawn_size(
    room: np.ndarray, photo_size: tuple[int, int], rng: np.random.Generator, has_objects: bool
) -> np.ndarray:
    """Anything from stretched over the tile, as evaluation shows a photo, to its true shape, as the camera does."""
    shape_gap = np.log(photo_size[0] / photo_size[1] * room[1] / room[0])
    aspect = np.exp((shape_gap * rng.random() + rng.normal(0, 0.12)) * np.array([0.5, -0.5]))
    # A close-up of an empty scene is still empty, and makes a harder negative.
    zoom = rng.uniform(*ZOOM_RANGE) if has_objects else rng.uniform(1, 3)
    return np.rint(room * aspect * zoom).clip(min=1)


def _is_on_white(photo: Image.Image) -> bool:
    corners = product((0, photo.width - 1), (0, photo.height - 1))
    return all(np.min(photo.getpixel(corner) or 0) >= WHITE_LEVEL for corner in corners)


def _not_white(photo: Image.Image) -> Image.Image:
    red, green, blue = photo.split()
    return ImageChops.darker(ImageChops.darker(red, green), blue).point(OPACITY_BY_DARKEST_CHANNEL)


def _turned(scene: Image.Image, objects: np.ndarray, rng: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    """Mirrored half the time, and now and then on its side or upside down, as things lie under a camera."""
    any_way_up = rng.random() < TURN_CHANCE
    if any_way_up and scene.width == scene.height and rng.random() < 0.5:
        scene, objects = scene.transpose(Image.Transpose.TRANSPOSE), objects[:, [1, 0, 3, 2, 4]]
    if any_way_up and rng.random() < 0.5:
        scene = scene.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        objects[:, [1, 3]] = 1 - objects[:, [3, 1]]
    if rng.random() < 0.5:
        scene = scene.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        objects[:, [0, 2]] = 1 - objects[:, [2, 0]]
    return scene, objects
