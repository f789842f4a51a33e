"""Generated films of real photos that enter, jitter, overlap and leave, with the truth about each."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from k210_host.inference.decision import decide
from k210_host.inference.model import Model
from k210_host.vision import rgb565
from k210_host.vision.images import open_rgb

SIDE_PX = 224
NOISE = 6
"""The standard deviation of the sensor's noise, of 255."""
_JITTER_PX = 3
_QUIET_S = 3.0
_GROUPS_ON_A_BACKGROUND = 12
_HAND = ""

Point = tuple[float, float]
Sighting = tuple[str, Point | None]


class Photo(NamedTuple):
    label: str
    picture: Image.Image


class Presentation(NamedTuple):
    """It moves through three `places` at four times: enters, comes to rest, starts to leave and has gone."""

    label: str
    picture: Image.Image
    places: tuple[Point, Point, Point]
    times_s: tuple[float, float, float, float]

    def place(self, at_s: float) -> Point:
        (start, rest, end), times_s = self.places, self.times_s
        x, y = (np.interp(at_s, times_s, axis) for axis in zip(start, rest, rest, end, strict=True))
        return float(x), float(y)


@dataclass
class Film:
    layers: list[Presentation] = field(default_factory=list)
    backgrounds: list[tuple[float, Image.Image]] = field(default_factory=list)
    length_s: float = _QUIET_S

    @property
    def items(self) -> list[Presentation]:
        return [layer for layer in self.layers if layer.label != _HAND]

    def frame(self, at_s: float) -> Image.Image:
        shake = random.Random(round(at_s * 1000))
        picture = next(one for since_s, one in reversed(self.backgrounds) if since_s <= at_s).copy()
        for layer in self.layers:
            if layer.times_s[0] <= at_s <= layer.times_s[3]:
                x, y = (value + shake.uniform(-_JITTER_PX, _JITTER_PX) for value in layer.place(at_s))
                _paste(picture, layer.picture, (x, y))
        return picture

    def frames(self, fps: float) -> Iterator[Image.Image]:
        return (self.frame(number / fps) for number in range(math.ceil(self.length_s * fps)))


def _paste(picture: Image.Image, item: Image.Image, centre: Point) -> None:
    picture.paste(item, (round(centre[0] - item.width / 2), round(centre[1] - item.height / 2)), item)


def output_for(model: Model, picture: Image.Image, noise_seed: int | None = None) -> np.ndarray:
    pixels = np.asarray(picture).transpose(2, 0, 1)
    if noise_seed is not None:
        noise = np.random.default_rng(noise_seed).standard_normal(pixels.shape, np.float32)
        pixels = (pixels + NOISE * noise).round().clip(0, 255).astype(np.uint8)
    return model.networks["int8"].run(rgb565.reduce(pixels))


def sightings(model: Model, output: np.ndarray) -> list[Sighting]:
    """What the model accepts in one frame, with no counter."""
    names, size = model.manifest.names, model.size
    if model.manifest.detection:
        boxes = model.detections(output, size, model.manifest.thresholds.score).boxes()
        return [(names[box.class_id], (box.x + box.w / 2, box.y + box.h / 2)) for box in boxes]
    decision = decide(model.networks["int8"].probabilities(output), model.manifest)
    return [(names[decision.class_id], None)] * decision.accepted


def share_named(film: Film, item: Presentation, seen_at: Callable[[float], list[Sighting]]) -> float:
    """Of the frames in which it rests with no hand in view. A box names the item that it is nearest to."""
    named = []
    for at_s in np.arange(math.ceil(item.times_s[1] * 10), item.times_s[2] * 10) / 10:
        in_view = [layer for layer in film.layers if layer.times_s[0] <= at_s <= layer.times_s[3]]
        if all(layer.label != _HAND for layer in in_view):
            places = [place for label, place in seen_at(at_s) if label == item.label]
            named.append(any(place is None or _nearest(in_view, place, at_s) is item for place in places))
    return sum(named) / max(1, len(named))


def _nearest(items: Sequence[Presentation], place: Point, at_s: float) -> Presentation:
    return min(items, key=lambda item: math.dist(item.place(at_s), place))


def cut_outs(paths: Sequence[Path]) -> Iterator[Photo]:
    """Of the Pascal VOC photos that show one fruit on white."""
    for path in paths:
        fruits = ElementTree.parse(path.with_suffix(".xml")).findall("object")
        if len(fruits) != 1:
            continue
        corners = [int(fruits[0].findtext(f"bndbox/{name}", "0")) for name in ("xmin", "ymin", "xmax", "ymax")]
        picture = ImageOps.contain(open_rgb(path).crop(corners), (SIDE_PX, SIDE_PX))
        coloured = np.asarray(picture).min(axis=2) < 225
        if coloured.mean() < 0.88:
            mask = Image.fromarray(coloured.astype(np.uint8) * 255)
            picture.putalpha(mask.filter(ImageFilter.MaxFilter(5)).filter(ImageFilter.MinFilter(7)))
            yield Photo(fruits[0].findtext("name", ""), picture)


def whole_photos(paths: Sequence[Path]) -> Iterator[Photo]:
    """Each is named by its folder."""
    return (Photo(path.parent.name, ImageOps.fit(open_rgb(path), (240, 240)).convert("RGBA")) for path in paths)


def make_film(model: Model, photos: Sequence[Photo], scenes: Sequence[Path], count: int, seed: int) -> Film:
    """A detector gets groups of one to three items, a classifier a row of up to three that replace one another."""
    chance, film = random.Random(seed), Film()
    empty = [ImageOps.fit(open_rgb(path), (SIDE_PX, SIDE_PX)) for path in scenes]
    empty = [picture for picture in empty if not sightings(model, output_for(model, picture))]
    add_group = _add_neighbours if model.manifest.detection else _add_row
    groups = 0
    while len(film.items) < count:
        if groups % _GROUPS_ON_A_BACKGROUND == 0:
            film.backgrounds.append((film.length_s if groups else 0, _background(empty, chance)))
        groups += 1
        before = len(film.layers)
        add_group(film, model, photos, chance)
        if group := film.layers[before:]:
            if chance.random() < 0.25:
                film.layers.append(_hand_over(chance.choice(group), chance))
            # A classifier cannot tell two of a kind apart, unless the view is empty between them.
            gap_s = chance.uniform(0.3 if model.manifest.detection else 1.0, 1.5)
            film.length_s = max(item.times_s[3] for item in group) + gap_s
    film.length_s += _QUIET_S
    return film


def _background(scenes: Sequence[Image.Image], chance: random.Random) -> Image.Image:
    """A room, or as often a pale wall like a fridge's."""
    scene = chance.choice(scenes)
    return Image.blend(scene, Image.new("RGB", scene.size, "white"), chance.choice((0, 0.9)))


def _add_neighbours(film: Film, model: Model, photos: Sequence[Photo], chance: random.Random) -> None:
    at_s, placed = film.length_s, []
    for _ in range(chance.choice((1, 2, 2, 3, 3))):
        for _ in range(30):
            photo, size = chance.choice(photos), chance.randint(95, 150)
            picture = ImageOps.contain(photo.picture, (size, size))
            place = (chance.uniform(55, 169), chance.uniform(55, 169))
            # Neighbours overlap by up to a quarter of their width.
            apart = all(math.dist(place, other) > 0.75 * (size + width) / 2 for other, width in placed)
            if apart and _is_known(film, model, Photo(photo.label, picture), place):
                placed.append((place, size))
                film.layers.append(_presentation(Photo(photo.label, picture), place, at_s, chance))
                at_s += chance.uniform(0, 0.9)
                break


def _add_row(film: Film, model: Model, photos: Sequence[Photo], chance: random.Random) -> None:
    at_s, centre, shown = film.length_s, (SIDE_PX / 2, SIDE_PX / 2), []
    for _ in range(chance.choice((1, 2, 3))):
        photo = chance.choice(photos)
        if photo.label not in shown and _is_known(film, model, photo, centre):
            shown.append(photo.label)
            film.layers.append(_presentation(photo, centre, at_s, chance))
            at_s = film.layers[-1].times_s[2] + chance.uniform(0, 0.3)


def _is_known(film: Film, model: Model, photo: Photo, place: Point) -> bool:
    picture = film.backgrounds[-1][1].copy()
    _paste(picture, photo.picture, place)
    return [label for label, _ in sightings(model, output_for(model, picture))] == [photo.label]


def _beyond_an_edge(place: Point, picture: Image.Image, chance: random.Random) -> Point:
    reach, (x, y) = max(picture.size) / 2 + _JITTER_PX, (value + chance.uniform(-30, 30) for value in place)
    return chance.choice([(-reach, y), (SIDE_PX + reach, y), (x, -reach), (x, SIDE_PX + reach)])


def _presentation(photo: Photo, place: Point, at_s: float, chance: random.Random) -> Presentation:
    lengths_s = (at_s, chance.uniform(0.3, 0.7), chance.uniform(0.9, 2.2), chance.uniform(0.3, 0.7))
    start, end = (_beyond_an_edge(place, photo.picture, chance) for _ in range(2))
    return Presentation(photo.label, photo.picture, (start, place, end), tuple(np.cumsum(lengths_s).tolist()))


def _hand_over(item: Presentation, chance: random.Random) -> Presentation:
    """A plain shape of a hand's colour, which covers the item for about half a second."""
    hand = Image.new("RGBA", (item.picture.width + 20, item.picture.height + 20))
    ImageDraw.Draw(hand).rounded_rectangle((0, 0, *hand.size), 30, (196, 160, 140))
    place, at_s = item.places[1], chance.uniform(item.times_s[1], item.times_s[2] - 0.7)
    start, end = (_beyond_an_edge(place, hand, chance) for _ in range(2))
    return Presentation(_HAND, hand, (start, place, end), (at_s, at_s + 0.2, at_s + 0.5, at_s + 0.7))


class Score(NamedTuple):
    recognised: int
    missed: int
    surplus: int
    """Events beyond one for each item: an item counted again, under its own label or another."""

    @property
    def percent_right(self) -> float:
        return 100 * (1 - (self.missed + self.surplus) / self.recognised)


def match(
    items: Sequence[Presentation], recognised: Sequence[bool], events: Sequence[tuple[float, str]]
) -> tuple[list[Presentation], list[tuple[float, str]]]:
    """The recognised items with no event, and the events with no item. An event is (time, label).

    An item that the model does not recognise may take one event of any label, or none.
    """
    left, missed = sorted(events), []
    for known, item in sorted(zip(recognised, items, strict=True), key=lambda pair: (not pair[0], pair[1].times_s[3])):
        during = [event for event in left if item.times_s[0] - 0.5 <= event[0] <= item.times_s[3] + 0.5]
        if fitting := [event for event in during if event[1] == item.label] or ([] if known else during):
            left.remove(fitting[0])
        elif known:
            missed.append(item)
    return missed, left


def score(film: Film, recognised: Sequence[bool], events: Sequence[tuple[float, str]]) -> Score:
    return Score(sum(recognised), *map(len, match(film.items, recognised, events)))


def film_for(model: Model, reference: Path, count: int, seed: int, for_tuning: bool = False) -> Film:
    """Tuning gets other photos and backgrounds than the figures that are reported."""
    data, part = reference / "data", "train" if for_tuning else "dev"
    if model.manifest.detection:
        photos = cut_outs(sorted(data.glob("fruit_voc/[td]*/*.jpg"))[for_tuning::2])
    else:
        photos = whole_photos(random.Random(seed).sample(sorted(data.glob("grocery/dev/*/*.jpg"))[for_tuning::2], 300))
    return make_film(model, list(photos), sorted(data.glob(f"empty_scenes/{part}/*.jpg")), count, seed)
