"""Training pictures made of cut-outs: whole scenes with boxes for the finder, and single crops for the namer."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from k210_host.demo.produce import KINDS, draw_item
from k210_host.vision.augment import random_view
from k210_host.vision.images import find_images, open_rgb
from k210_tools.pretrain import sources
from k210_tools.train import surfaces
from k210_tools.train.surfaces import Rng
from k210_tools.train.views import disguised

Choice = TypeVar("Choice")
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the picture."""

BILINEAR, NEAREST = Image.Resampling.BILINEAR, Image.Resampling.NEAREST
WHOLE: Box = (0, 0, 1, 1)
LEAST_ITEM = 0.1
"""A thing whose longer side is a smaller share of the picture is a crumb, a coin or a crop mark, and no item."""
_SOURCE_SHARES = {"grocery": 0.42, "fruits360": 0.25, "tabletop": 0.16, "rubbish": 0.09, "carton": 0.05, "drawn": 0.03}


def pick(choices: list[Choice], rng: Rng) -> Choice:
    return choices[rng.integers(len(choices))]


def turned(cutout: Image.Image, side_px: float, rng: Rng, angle: float | None = None) -> Image.Image:
    """At any angle, with the longer side of its box `side_px` long."""
    scale = 1.3 * side_px / max(cutout.size)
    stretch = math.exp(rng.uniform(-0.1, 0.1))
    small = cutout.resize((int(cutout.width * scale * stretch) + 2, int(cutout.height * scale / stretch) + 2), BILINEAR)
    if angle is None and rng.random() < 0.5:
        small = small.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    small = small.rotate(rng.uniform(0, 360) if angle is None else angle, NEAREST, expand=True)
    left, top, right, bottom = box = small.getbbox() or (0, 0, 1, 1)
    scale = side_px / max(right - left, bottom - top)
    return small.resize((int((right - left) * scale) + 1, int((bottom - top) * scale) + 1), BILINEAR, box)


class Scene:
    def __init__(self, ground: Image.Image, rng: Rng) -> None:
        self.picture, self.side_px = ground, ground.width
        self._shadow_offset, self._shadow_depth = rng.normal(0, 0.07, 2), rng.uniform(-0.1, 0.65)

    def put(self, thing: Image.Image, x: float, y: float, casts_shadow: bool = True) -> Box:
        left, top = round(x * self.side_px - thing.width / 2), round(y * self.side_px - thing.height / 2)
        if casts_shadow and self._shadow_depth > 0:
            size = min(thing.size)
            margin = size // 5 + 1
            shadow = Image.new("L", (thing.width + 2 * margin, thing.height + 2 * margin))
            shadow.paste(int(255 * self._shadow_depth), (margin, margin), thing)
            across, down = (self._shadow_offset * size).astype(int).tolist()
            place = left - margin + across, top - margin + down
            self.picture.paste(0, place, shadow.filter(ImageFilter.BoxBlur(margin * 0.7)))
        self.picture.paste(thing, (left, top), thing)
        side = self.side_px
        return left / side, top / side, (left + thing.width) / side, (top + thing.height) / side


class Props:
    """Everything that scenes are made of."""

    def __init__(self, data: Path, cutouts: Path) -> None:
        rng = np.random.default_rng(0)
        index = json.loads((cutouts / "index.json").read_text())
        things = [(entry["kind"], Image.open(cutouts / f"{at}.png").copy()) for at, entry in enumerate(index)]
        things += [(f"drawn/{name}", draw_item(kind, n, 120, rng)) for name, kind in KINDS.items() for n in range(18)]
        things = [(kind, cutout.crop(cutout.getbbox())) for kind, cutout in things if _is_whole(kind, cutout)]
        self.kinds, self.cutouts = [kind for kind, _ in things], [cutout for _, cutout in things]
        for cutout in self.cutouts:
            cutout.thumbnail((128, 128))
        self.of_kind: dict[str, list[int]] = defaultdict(list)
        for number, kind in enumerate(self.kinds):
            self.of_kind[kind].append(number)
        self._kinds_of = {name: [k for k in self.of_kind if k.startswith(name)] for name in (*_SOURCE_SHARES, "hands")}
        self.bananas = [self.cutouts[n] for n in self.of_kind["fruits360/Banana"] if _is_long(self.cutouts[n])]
        heaps = find_images(data / "grocery/train")
        self.heaps, self.heap_kinds = list(map(open_rgb, heaps)), [f"grocery/{sources.grocery_kind(p)}" for p in heaps]
        self.rooms = list(map(open_rgb, find_images(data / "empty_scenes/train")))
        self.hands = list(map(open_rgb, sources.training_part(data / "hands")))
        self.cartons = list(map(open_rgb, find_images(data / "grocery/unknown/train")))
        self.rubbish = list(map(open_rgb, sources.training_part(data / "rubbish")))
        self.tables = [(open_rgb(p), [b for _, b in sources.tabletop_boxes(p)]) for p in sources.tabletop_photos(data)]
        boxed = [(open_rgb(data / one["photo"]), one["box"]) for one in index if one["kind"].startswith("rubbish")]
        self._boxed_rubbish = [(photo, [tuple(np.divide(box, photo.size * 2))]) for photo, box in boxed]
        self._surfaces = [surfaces.surface(rng) for _ in range(2500)]
        self._plates = [surfaces.plate(rng) for _ in range(300)]
        self._bags = [surfaces.bag(rng) for _ in range(150)]

    def any_cutout(self, rng: Rng) -> int:
        source = list(_SOURCE_SHARES)[np.searchsorted(np.cumsum(list(_SOURCE_SHARES.values())), rng.random() * 0.999)]
        return pick(self.of_kind[pick(self._kinds_of[source], rng)], rng)

    def _any_thing(self, rng: Rng) -> Image.Image:
        return disguised(self.cutouts[self.any_cutout(rng)], int(rng.integers(1, 500)) * (rng.random() < 0.35))

    def _ground(self, side_px: int, least_area: float, rng: Rng) -> Image.Image:
        if rng.random() < 0.12:
            return random_view(pick(self.rooms, rng), (side_px, side_px), 0.02, rng, most_area=0.3)
        ground = pick(self._surfaces, rng)
        if rng.random() < 0.3:
            return random_view(ground.rotate(rng.uniform(0, 90)).crop((24, 24, 136, 136)), (side_px, side_px), 0.5, rng)
        return random_view(ground, (side_px, side_px), least_area, rng)

    def bunch(self, piece: Image.Image, rng: Rng) -> Image.Image:
        """Long pieces fanned out from one end, as bananas grow."""
        piece = piece if piece.width >= piece.height else piece.transpose(Image.Transpose.ROTATE_90)
        piece = piece.resize((96, max(8, 96 * piece.height // piece.width)), BILINEAR)
        whole, step = Image.new("RGBA", (200, 200)), rng.uniform(9, 20)
        one = whole.copy()
        one.paste(piece, (96, 100 - piece.height // 3))
        for number in range(rng.integers(2, 5)):
            whole.alpha_composite(one.rotate(step * number, translate=(0, -3 * number)))
        return whole.crop(whole.getbbox())

    def _pile(self, rng: Rng) -> Image.Image:
        """Many small pieces together, as of grapes or beans, are one item."""
        piece, pile = self._any_thing(rng), Image.new("RGBA", (96, 96))
        pieces = [turned(piece, side, rng) for side in [rng.uniform(10, 20)] * 3]
        for x, y in (rng.beta(2.5, 2.5, (rng.integers(25, 70), 2)) * (76, rng.uniform(45, 76))).astype(int).tolist():
            pile.alpha_composite(pick(pieces, rng), (x, y))
        return pile.crop(pile.getbbox())

    def _hand(self, scene: Scene, x: float, y: float, size: float, rng: Rng) -> None:
        """It reaches in with its fingers near x, y."""
        hand = self.cutouts[pick(self.of_kind[pick(self._kinds_of["hands"], rng)], rng)]
        arm = Image.new("RGBA", (hand.width, 3 * hand.height))
        wrist = hand.crop((0, hand.height - 5, hand.width, hand.height - 4))
        arm.paste(wrist.resize(arm.size, NEAREST).crop((0, 0, hand.width, 2 * hand.height + 5)), (0, hand.height - 5))
        arm.alpha_composite(hand)
        if rng.random() < 0.4 and (span := wrist.getbbox()):
            cuff = (span[0] - 3, hand.height * rng.uniform(1, 1.5), span[2] + 3, arm.height)
            ImageDraw.Draw(arm).rectangle(cuff, tuple((rng.random(3) * rng.uniform(20, 255)).astype(int).tolist()))
        gain = rng.uniform(0.8, 1.6) * rng.uniform((1, 0.9, 0.92), (1.08, 1, 1.1))
        arm = arm.point(np.concatenate([*(np.arange(256) * gain[:, None]).clip(0, 255), np.arange(256)]).tolist())
        angle, scale = rng.uniform(0, 2 * math.pi), size * scene.side_px / hand.height
        arm = arm.resize((int(arm.width * scale) + 1, int(arm.height * scale) + 1), BILINEAR)
        arm = arm.rotate(math.degrees(angle), NEAREST, expand=True)
        scene.put(arm, x + 1.3 * size * math.sin(angle), y + 1.3 * size * math.cos(angle))

    def crop(self, item: Image.Image, side_px: int, rng: Rng) -> Image.Image:
        """What the namer is given of an item that the finder has boxed."""
        seen_px = min(side_px, round(math.exp(rng.uniform(math.log(36), math.log(170)))))
        scene = Scene(self._ground(seen_px, 0.05, rng), rng)
        if rng.random() < 0.25:
            scene.put(turned(pick(self._plates, rng), seen_px * rng.uniform(1, 2), rng, 0), *rng.uniform(0.3, 0.7, 2))
        size, is_held = rng.uniform(0.72, 0.98), rng.random() < 0.1
        if is_held:
            self._hand(scene, rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.7), rng.uniform(0.8, 1.3), rng)
        for _ in range(rng.choice(4, p=(0.6, 0.22, 0.12, 0.06))):
            other, angle = item if rng.random() < 0.6 else self._any_thing(rng), rng.uniform(0, 2 * math.pi)
            reach = size * rng.uniform(0.8, 1.1)
            scene.put(turned(other, size * seen_px, rng), 0.5 + reach * math.cos(angle), 0.5 + reach * math.sin(angle))
        place = rng.normal(0.5, 0.03, 2)
        if rng.random() < 0.12:
            place[rng.integers(2)] += rng.choice([-1, 1]) * rng.uniform(0.15, 0.45)
        scene.put(turned(item, size * seen_px, rng), *place)
        if rng.random() < 0.1:
            scene.put(turned(pick(self._bags, rng), seen_px * rng.uniform(1.2, 1.8), rng), 0.5, 0.5, False)
        return scene.picture.resize((side_px, side_px), NEAREST)

    def scene(self, side_px: int, rng: Rng) -> tuple[Image.Image, list[Box]]:
        """What the finder is given, and the boxes that it should find."""
        size, draw = (side_px, side_px), rng.random()
        if draw < 0.09:
            return disguised(
                random_view(pick(self.heaps, rng), size, 0.45, rng), int(rng.integers(500)) * (draw < 0.02)
            ), [WHOLE]
        if draw < 0.097:
            return random_view(pick(self.cartons, rng), size, 0.7, rng), [WHOLE]
        if draw < 0.14:
            return random_view(pick(self.rooms, rng), size, 0.1, rng), []
        if draw < 0.16:
            return random_view(pick(self.hands, rng), size, 0.6, rng), []
        if draw < 0.21:
            return _real_table(*pick(self.tables, rng), side_px, rng)
        if draw < 0.235:
            return _real_table(*pick(self._boxed_rubbish, rng), side_px, rng)
        return self._composed(side_px, rng)

    def _composed(self, side_px: int, rng: Rng) -> tuple[Image.Image, list[Box]]:
        scene = Scene(self._ground(side_px, 0.4, rng), rng)
        count = rng.choice(8, p=(0.13, 0.33, 0.19, 0.19, 0.06, 0.04, 0.03, 0.03))
        size = math.exp(rng.uniform(math.log(0.13), math.log(1.0 / max(1, count) ** 0.65)))
        if 0 < count < 4 and rng.random() < 0.3 / count:
            size = rng.uniform(0.55, 1.4) / count**0.5
        x, y = 0.5 + (rng.random(2) - 0.5) * max(0.35, 1.05 - 0.8 * size)
        if rng.random() < 0.28:
            plate_size = min(1.4, max(0.4, size * max(1, count) ** 0.5 * rng.uniform(1.25, 3)))
            plate = turned(pick(self._plates, rng), plate_size * side_px, rng)
            scene.put(plate, *rng.normal((x, y), 0.06 * plate_size))
        for _ in range(rng.integers(1, 5) * (rng.random() < 0.25)):
            scene.put(turned(self._any_thing(rng), rng.uniform(0.02, 0.075) * side_px, rng), *rng.random(2))
        hand_draw = rng.random()
        if hand_draw < (0.08 if count else 0.3):
            self._hand(scene, x, y, min(0.7, max(0.25, size * rng.uniform(0.9, 1.6))), rng)
        is_one_kind, touch, thing = rng.random() < 0.55, rng.random() < 0.55, self._any_thing(rng)
        boxes: list[Box] = []
        for _ in range(count):
            shown = self._item(thing if is_one_kind else self._any_thing(rng), rng)
            length = size * (rng.uniform(0.88, 1.12) if is_one_kind else rng.uniform(0.65, 1.4))
            shown = turned(shown, max(LEAST_ITEM * 1.15, length) * side_px, rng)
            if place := _free_place(boxes, np.array(shown.size) / side_px, touch, rng) if boxes else (x, y):
                boxes.append(scene.put(shown, *place))
        if boxes and hand_draw > 0.95:
            self._hand(scene, x + rng.choice([-0.45, 0.45]) * size, y, min(0.6, max(0.25, size)), rng)
        if rng.random() < 0.12:
            bag = turned(pick(self._bags, rng), side_px * min(1.3, size * rng.uniform(2, 4)), rng)
            scene.put(bag, rng.normal(x, 0.05), rng.normal(y, 0.05), False)
        return scene.picture, _in_view(boxes)

    def _item(self, thing: Image.Image, rng: Rng) -> Image.Image:
        """Long, bent things are rare among the cut-outs, and a bunch of them is much like a hand. So are pale ones."""
        draw = rng.random()
        if draw < 0.2:
            kind = pick(["fruits360/Banana", "tabletop/2", "grocery/banana/banana", "drawn/banana"], rng)
            banana = pick(self.bananas, rng) if "360" in kind else self.cutouts[pick(self.of_kind[kind], rng)]
            if kind.startswith(("fruits360", "drawn")) and rng.random() < 0.65:
                banana = (self.bunch if rng.random() < 0.3 else _side_by_side)(banana, rng)
            banana = _paler(banana, rng.uniform(0, 0.25), rng.uniform(1, 1.5))
            return disguised(banana, int(rng.integers(1, 500)) * (rng.random() < 0.15))
        if draw < 0.225:
            return self._pile(rng)
        return _paler(thing, rng.uniform(0.4, 0.75), 1) if draw < 0.29 else thing


def _paler(cutout: Image.Image, share: float, gain: float) -> Image.Image:
    levels = (np.arange(256) * gain * (1 - share) + 225 * share).clip(0, 255).astype(int).tolist()
    return cutout.point(levels * 3 + list(range(256)))


def _side_by_side(piece: Image.Image, rng: Rng) -> Image.Image:
    """Two to four long pieces that lie in one another's curve, each casting a thin shadow on the last."""
    points = np.argwhere(np.asarray(piece)[..., 3])
    down, across = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    level = piece.rotate(math.degrees(math.atan2(down, across)), NEAREST, expand=True)
    level = level.crop(level.getbbox())
    pitch = len(points) / level.width * rng.uniform(0.6, 1.3)
    whole, turn = Image.new("RGBA", (2 * level.width, 2 * level.width)), rng.uniform(-14, 14)
    for number in range(rng.integers(2, 5)):
        one = level.rotate(turn * number, NEAREST, expand=True)
        left, top = (whole.width - one.width) // 2 + int(rng.integers(-6, 7)), int(10 + number * pitch)
        whole.paste((60, 45, 20, 255), (left, top - 2 * bool(number)), one)
        whole.alpha_composite(one, (left, top))
    return whole.crop(whole.getbbox())


def _is_whole(kind: str, cutout: Image.Image) -> bool:
    """Some masks hold one finger of a hand, or two eggs, potatoes or tomatoes that touch."""
    if kind in ("tabletop/6", "tabletop/11", "tabletop/17"):
        return bool(np.asarray(cutout)[..., 3].mean() > 0.72 * 255)
    return not kind.startswith("hands") or cutout.width > 0.35 * cutout.height


def _is_long(cutout: Image.Image) -> bool:
    return np.asarray(cutout)[..., 3].mean() / 255 * min(cutout.size) / max(cutout.size) < 0.36


def _free_place(boxes: list[Box], sides: np.ndarray, touch: bool, rng: Rng) -> tuple[float, float] | None:
    corners = np.array(boxes)
    centres, reaches = (corners[:, :2] + corners[:, 2:]) / 2, (corners[:, 2:] - corners[:, :2] + sides) / 2
    for _ in range(12):
        beside, angle = rng.integers(len(boxes)), rng.uniform(0, 2 * math.pi)
        step = reaches[beside] * (math.cos(angle), math.sin(angle)) * rng.uniform(0.85, 1.1)
        place = centres[beside] + step if touch else rng.uniform(0.03, 0.97, 2)
        if np.hypot(*((place - centres) / reaches).T).min() > 0.84 and 0 < place.min() < place.max() < 1:
            return place[0], place[1]
    return None


def _in_view(boxes: list[Box]) -> list[Box]:
    clipped = [(max(0.0, a), max(0.0, b), min(1.0, c), min(1.0, d)) for a, b, c, d in boxes]
    return [(a, b, c, d) for a, b, c, d in clipped if max(c - a, d - b) > 0.075 and min(c - a, d - b) > 0.035]


def _real_table(photo: Image.Image, boxes: list[Box], side_px: int, rng: Rng) -> tuple[Image.Image, list[Box]]:
    side = rng.uniform(0.6, 1)
    left, top = rng.random(2) * (1 - side)
    region = left * photo.width, top * photo.height, (left + side) * photo.width, (top + side) * photo.height
    picture = photo.resize((side_px, side_px), BILINEAR, region)
    moved = [((a - left) / side, (b - top) / side, (c - left) / side, (d - top) / side) for a, b, c, d in boxes]
    if rng.random() < 0.5:
        picture, moved = picture.transpose(Image.Transpose.TRANSPOSE), [(b, a, d, c) for a, b, c, d in moved]
    if rng.random() < 0.5:
        picture, moved = (
            picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
            [(1 - c, b, 1 - a, d) for a, b, c, d in moved],
        )
    return picture, _in_view(moved)
