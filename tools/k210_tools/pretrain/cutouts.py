"""Cuts single things out of photos, to be pasted into training scenes. The masks are model-labelled, by SAM."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage, spatial
from torch.nn import functional

from k210_host.vision.augment import spread
from k210_host.vision.images import find_images, open_rgb
from k210_host.vision.preprocess import IMAGENET, normalise, preprocess
from k210_tools.pretrain import sources

Mask = NDArray[np.bool_]
Found = tuple[str, Image.Image, Mask, Path]
"""A thing's kind, its photo, its mask, and the photo's file."""

SEGMENTER = "facebook/sam-vit-base"
# A fifth of the work of SAM's own 1,024 pixels, and still larger than the photos.
_SIDE_PX, _PATCH_PX = 448, 16
_HEAP_PHOTOS_OF_A_KIND, _PIECES_OF_A_HEAP = 24, 6
_HEAP_POINTS = [[[x, y]] for x in (0.2, 0.35, 0.5, 0.65, 0.8) for y in (0.2, 0.35, 0.5, 0.65, 0.8)]


class Segmenter:
    """Segment Anything (Kirillov et al., 2023)."""

    def __init__(self) -> None:
        from transformers import SamModel

        published = SamModel.from_pretrained(SEGMENTER)
        config: Any = published.config
        config.vision_config.image_size = config.prompt_encoder_config.image_size = _SIDE_PX
        config.prompt_encoder_config.image_embedding_size = _SIDE_PX // _PATCH_PX
        self._model = SamModel(config).eval()
        state = published.state_dict()
        self._model.load_state_dict({name: _shrunk(state[name], own) for name, own in self._model.state_dict().items()})

    @torch.no_grad()
    def masks(self, photo: Image.Image, **prompts: Any) -> list[list[tuple[float, Mask]]]:
        """For each prompt, in shares of the photo, three masks with their quality, the best first."""
        pixels = torch.from_numpy(normalise(preprocess(photo, _SIDE_PX, _SIDE_PX, fit="stretch"), *IMAGENET))
        scaled = {name: torch.tensor([values]) * _SIDE_PX for name, values in prompts.items()}
        with torch.autocast("cpu", torch.bfloat16):
            found = self._model(pixel_values=pixels[None], **scaled)
        logits = found.pred_masks[0].float()
        steadiness = (logits > 1).sum((2, 3)) / (logits > -1).sum((2, 3)).clamp(min=1)
        masks = (functional.interpolate(logits, photo.size[::-1], mode="bilinear") > 0).numpy()
        qualities = (found.iou_scores[0].float() * steadiness).tolist()
        return [sorted(zip(*pair, strict=True), key=lambda one: -one[0]) for pair in zip(qualities, masks, strict=True)]


def _shrunk(published: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    """The tables of absolute and of relative positions, for a smaller picture."""
    if published.shape == own.shape:
        return published
    if published.ndim == 4:
        return functional.interpolate(published.permute(0, 3, 1, 2), own.shape[1], mode="bicubic").permute(0, 2, 3, 1)
    return published[(len(published) - len(own)) // 2 :][: len(own)]


def _one_piece(mask: Mask) -> Mask:
    regions, _ = ndimage.label(mask)
    sizes = np.bincount(regions.ravel(), minlength=2)[1:]
    return np.asarray(ndimage.binary_fill_holes(regions == 1 + sizes.argmax()))


def _solidity(mask: Mask) -> float:
    outline = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    return float(mask.sum() / (spatial.ConvexHull(outline, qhull_options="QJ").volume + len(outline) / 2))


def _touches_edge(mask: Mask) -> bool:
    return bool(mask[[0, -1]].any() or mask[:, [0, -1]].any())


def _heap_pieces(segmenter: Segmenter, photo: Image.Image, least_solidity: float) -> Iterator[Mask]:
    """Whole pieces of the heap's usual colour, which leaves out price tags and those that others cover."""
    pixels, taken = np.asarray(photo).astype(np.float32), np.zeros(photo.size[::-1], bool)
    found = [one for three in segmenter.masks(photo, input_points=_HEAP_POINTS) for one in three]
    tint = pixels / (pixels.sum(2, keepdims=True) + 30)
    usual = np.median(tint[photo.height // 4 : -photo.height // 4, photo.width // 4 : -photo.width // 4], (0, 1))
    for quality, raw in sorted(found, key=lambda one: -one[0]):
        if quality < 0.84 or not 600 < raw.sum() < raw.size / 4 or _touches_edge(raw) or taken[raw].mean() > 0.2:
            continue
        mask = _one_piece(raw)
        is_usual = np.abs(tint[mask].mean(0) - usual).sum() < 0.2 and pixels[mask].mean() > 30
        if is_usual and _solidity(mask) > least_solidity:
            taken |= mask
            yield mask


def _on_white(data: Path) -> Iterator[Found]:
    for path in find_images(data / "fruits360/train"):
        photo = open_rgb(path)
        yield f"fruits360/{path.parent.name}", photo, _one_piece(np.asarray(photo).min(2) < 232), path


def _in_boxes(data: Path, segmenter: Segmenter) -> Iterator[Found]:
    for path in sources.tabletop_photos(data):
        photo, boxes = open_rgb(path), sources.tabletop_boxes(path)
        found = segmenter.masks(photo, input_boxes=[box for _, box in boxes]) if boxes else []
        for (kind, (left, top, right, bottom)), three in zip(boxes, found, strict=True):
            whole = [one for one in three if one[1].mean() > 0.2 * (right - left) * (bottom - top)]
            if whole and whole[0][0] > 0.8:
                yield f"tabletop/{kind}", photo, _one_piece(whole[0][1]), path


def _in_the_middle(data: Path, segmenter: Segmenter) -> Iterator[Found]:
    things = {p: f"{name}/{p.stem}" for name in ("rubbish", "hands") for p in sources.training_part(data / name)}
    things |= {p: f"carton/{p.stem.split('_')[1]}" for p in find_images(data / "grocery/unknown/train")}
    for path, kind in things.items():
        photo = open_rgb(path)
        found = segmenter.masks(photo, input_points=[[[0.5, y]] for y in (0.5, 0.4, 0.62)])
        if whole := [mask for three in found for quality, mask in three if quality > 0.8 and 0.04 < mask.mean() < 0.6]:
            yield kind, photo, _one_piece(max(whole, key=np.count_nonzero)), path


def _in_heaps(data: Path, segmenter: Segmenter) -> Iterator[Found]:
    heaps = defaultdict(list)
    for path in find_images(data / "grocery/train"):
        heaps[sources.grocery_kind(path)].append(path)
    for kind, paths in heaps.items():
        least_solidity = 0.6 if kind.startswith(("banana", "ginger", "pineapple", "leek")) else 0.92
        for path in (paths[at] for at in spread(len(paths), _HEAP_PHOTOS_OF_A_KIND)):
            photo = open_rgb(path)
            for mask, _ in zip(_heap_pieces(segmenter, photo, least_solidity), range(_PIECES_OF_A_HEAP), strict=False):
                yield f"grocery/{kind}", photo, mask, path


def cut_out_all(data: Path, folder: Path) -> None:
    """Write a PNG with transparency for each thing, and last of all `index.json`: its file, kind, photo and box."""
    folder.mkdir(parents=True, exist_ok=True)
    index: list[dict[str, object]] = []
    segmenter = Segmenter()
    segmented = (source(data, segmenter) for source in (_in_boxes, _in_the_middle, _in_heaps))
    for kind, photo, mask, path in chain(_on_white(data), *segmented):
        alpha = Image.fromarray(ndimage.binary_erosion(mask))
        if mask.sum() > 150 and (box := alpha.getbbox()):
            cutout = photo.copy()
            cutout.putalpha(alpha)
            cutout.crop(box).save(folder / f"{len(index)}.png")
            index.append({"kind": kind, "photo": path.relative_to(data).as_posix(), "box": box})
    (folder / "index.json").write_text(json.dumps(index))
