"""Trains the namer's backbone to see as two larger networks do, without taking any of their weights.

MobileNet sees the very picture that the student does. DINOv2 sees the item alone, clean and on a plain ground, so the
student learns to disregard the surface, the light, the angle and whatever lies beside it.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from huggingface_hub import snapshot_download
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from k210_host.base.files import replacing
from k210_host.vision.augment import random_view, with_camera_effects
from k210_host.vision.preprocess import IMAGENET, normalise
from k210_tools.networks.items import namer_units
from k210_tools.networks.mobilenet import Folded
from k210_tools.networks.mobilenet_weights import Pretrained
from k210_tools.pretrain.descent import as_input, descend
from k210_tools.pretrain.scenes import BILINEAR, NEAREST, Props, pick
from k210_tools.teach.dinov2 import Dinov2
from k210_tools.train.surfaces import Rng
from k210_tools.train.views import disguised

STEPS, BATCH = 15000, 64
DINO = "facebook/dinov2-small"
GUISES = 400
_DINO_SIZE = 384
# Most of the run sees small pictures, which cost half as much.
_SMALL_PX, _FULL_PX, _SMALL_SHARE = 96, 128, 0.8
_CUTOUT_SHARE, _HEAP_SHARE = 0.55, 0.35
_SAME_FOOD = {
    **dict.fromkeys(("mandarine", "clementine", "tangelo"), "satsumas"),
    **dict.fromkeys(("maracuja", "passion"), "passion-fruit"),
    **{"limes": "lime", "carrot": "carrots", "grapefruit": "red-grapefruit", "cantaloupe": "melon"},
    **{"1": "avocado", "2": "banana", "3": "carrots", "4": "zucchini", "11": "potato", "17": "tomato"},
}


class Subject(NamedTuple):
    """A cut-out, or a part of a photo."""

    picture: Image.Image
    food: str | None
    guise: int = 0
    view: int = 0
    """Seeds the choice of the part."""

    def whole(self, side_px: int) -> Image.Image:
        if self.picture.mode == "RGB":
            part = random_view(self.picture, (side_px, side_px), 0.12 if self.view % 2 else 0.6, _seeded(self.view))
            return disguised(part, self.guise)
        item, ground = disguised(self.picture, self.guise), Image.new("RGB", (side_px, side_px), (190, 190, 190))
        item = item.resize([max(1, round(side * 0.9 * side_px / max(item.size))) for side in item.size], BILINEAR)
        ground.paste(item, ((side_px - item.width) // 2, (side_px - item.height) // 2), item)
        return ground

    def as_seen(self, props: Props, side_px: int, rng: Rng) -> np.ndarray:
        if self.picture.mode == "RGBA":
            return with_camera_effects(props.crop(disguised(self.picture, self.guise), side_px, rng), rng)
        # The board shrinks a large item by skipping pixels.
        larger_px = round(side_px * rng.uniform(1.1, 1.6))
        part = random_view(self.whole(larger_px), (larger_px, larger_px), 0.7, rng)
        return with_camera_effects(part.resize((side_px, side_px), NEAREST), rng)


def _seeded(seed: int) -> Rng:
    return np.random.default_rng([3, seed])


def food_of(kind: str) -> str | None:
    """One name for a food in every source. The folders of `tabletop` are numbered."""
    source, name = kind.lower().split("/")[:2]
    return None if source == "rubbish" else _SAME_FOOD.get(name.split("_")[0], name.split("_")[0])


class Syllabus:
    """All subjects, in four groups: plain cut-outs, disguised ones, heaps, and other photos."""

    def __init__(self, props: Props) -> None:
        rng, self.props = _seeded(0), props
        self.subjects = [Subject(*pair) for pair in zip(props.cutouts, map(food_of, props.kinds), strict=True)]
        bunches = [Subject(props.bunch(pick(props.bananas, rng), rng), "banana") for _ in range(100)]
        disguises = [self.subjects[props.any_cutout(rng)]._replace(guise=1 + n % GUISES) for n in range(24000)]
        heaps = [Subject(*pair) for pair in zip(props.heaps, map(food_of, props.heap_kinds), strict=True)]
        heaps = [one._replace(guise=int(rng.integers(1, GUISES)) * (n == 4)) for one in heaps for n in range(5)]
        others = [*props.cartons, *props.rubbish, *props.rooms, *props.hands[::3], *(one for one, _ in props.tables)]
        rest = [Subject(one, None, int(rng.integers(1, GUISES)) * (n > 2)) for one in others for n in range(5)]
        self._groups = []
        for group in (bunches, disguises, heaps, rest):
            self._groups.append(range(len(self.subjects), len(self.subjects) + len(group)))
            self.subjects += [one._replace(view=at) for at, one in zip(self._groups[-1], group, strict=True)]
        self.foods = sorted({one.food for one in self.subjects if one.food})

    def choose(self, rng: Rng) -> int:
        bunches, disguises, heaps, rest = self._groups
        draw = rng.random()
        if draw < 0.01:
            return bunches[rng.integers(len(bunches))]
        if draw < _CUTOUT_SHARE * 0.55:
            return self.props.any_cutout(rng)
        group = disguises if draw < _CUTOUT_SHARE else heaps if draw < _CUTOUT_SHARE + _HEAP_SHARE else rest
        return group[rng.integers(len(group))]


@torch.no_grad()
def dino_targets(syllabus: Syllabus, path: Path) -> Tensor:
    """DINOv2's class token for each subject, centred. It is worked out once, and kept at `path`."""
    if not path.exists():
        folder = Path(snapshot_download(DINO, allow_patterns=["config.json", "model.safetensors"]))
        dino = Dinov2(json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors"))
        tokens = torch.empty(len(syllabus.subjects), _DINO_SIZE)
        with torch.autocast("cpu", torch.bfloat16):
            for mode, side_px in (("RGBA", 84), ("RGB", 140)):
                chosen = [at for at, one in enumerate(syllabus.subjects) if one.picture.mode == mode]
                for batch in torch.tensor(chosen).split(16):
                    pixels = np.stack([syllabus.subjects[at].whole(side_px) for at in batch]).transpose(0, 3, 1, 2)
                    tokens[batch] = dino(torch.from_numpy(normalise(pixels, *IMAGENET)))[:, 0].float()
        with replacing(path) as scratch:
            torch.save(tokens, scratch)
    tokens = functional.normalize(torch.load(path))
    return functional.normalize(tokens - tokens.mean(0))


class Student(nn.Module):
    """Only `units` are kept afterwards."""

    def __init__(self, teacher_channels: int, foods: int) -> None:
        super().__init__()
        self.units = nn.Sequential(*(units := namer_units()))
        channels = units[-1].conv.out_channels
        self.as_mobilenet = nn.Conv2d(channels, teacher_channels, 1)
        self.as_dino, self.as_food = nn.Linear(channels, _DINO_SIZE), nn.Linear(channels, foods)


def train_namer(
    student: Student, syllabus: Syllabus, dino: Tensor, mobilenet: Pretrained, checkpoint: Path, steps: int = STEPS
) -> Iterator[str]:
    teacher = mobilenet.backbone()
    layers = [Folded(*(part.bfloat16() for part in layer)) for layer in mobilenet.layers]
    food_ids = torch.tensor([-1 if s.guise or not s.food else syllabus.foods.index(s.food) for s in syllabus.subjects])

    def batch(count: int, side_px: int, rng: Rng) -> tuple[list[int], Tensor, Tensor]:
        chosen = [syllabus.choose(rng) for _ in range(count)]
        pictures = as_input(np.stack([syllabus.subjects[at].as_seen(syllabus.props, side_px, rng) for at in chosen]))
        return chosen, pictures, torch.cat([teacher.run_as(part, layers) for part in pictures.bfloat16().split(16)])

    spread, centre = torch.std_mean(batch(512, _FULL_PX, _seeded(1))[2].float(), (0, 2, 3), keepdim=True)

    def losses(rng: Rng, progress: float) -> dict[str, Tensor]:
        chosen, pictures, seen = batch(BATCH, _SMALL_PX if progress < _SMALL_SHARE else _FULL_PX, rng)
        with torch.autocast("cpu", torch.bfloat16):
            last = student.units(pictures)
            imitation = student.as_mobilenet(last)
        pooled, error = last.float().mean((2, 3)), imitation.float() - (seen - centre) / (spread + 0.1)
        food = functional.cross_entropy(student.as_food(pooled), food_ids[chosen], ignore_index=-1, label_smoothing=0.1)
        return {
            "map": error.square().mean(),
            "mean": 2 * error.mean((2, 3)).square().mean(),
            "dino": 2 * (1 - torch.cosine_similarity(student.as_dino(pooled), dino[chosen]).mean()),
            "food": 0.2 * food,
        }

    return descend(student, losses, steps, checkpoint)
