"""The usual slips between training and board, and which of them explains a disagreement."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from k210_host.bundle.manifest import InputContract
from k210_host.cores import map_on_cores
from k210_host.vision.images import open_rgb
from k210_host.vision.preprocess import Fit, normalise, preprocess
from k210_tools.data.dataset import some_of
from k210_tools.evaluate.running import through_camera
from k210_tools.gate.photos import Photo
from k210_tools.gate.trial import Trial, Wanted, rights

# By the sign test, luck alone gives this lead less than one time in a hundred.
_SURE_SIGMAS = 2.4
_LEAST_GAIN = 0.1
_RANGES = {
    "0 to 1": ((0.0,), (1.0,)),
    "0 to 255": ((0.0,), (0.00392157,)),
    "-1 to 1": ((0.5,), (0.5,)),
    "-128 to 127": ((0.501961,), (0.00392157,)),
    "ImageNet's mean and std": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
_CROP_RATIOS = (1.0, 0.875, 0.7, 0.5, 0.33)


class Slip(NamedTuple):
    name: str
    """bgr, range, layout, crop or label_order."""
    text: str
    share: float
    """Of photos that match once it is allowed for."""


class Change(NamedTuple):
    name: str
    text: str
    apply: Callable[[Photo], NDArray[Any]]
    is_fault: bool = True
    """False for a closer crop, which helps a sound model too where the objects are small."""


def find_slips(trial: Trial, wanted: Wanted, floor: float, failing: bool, bytes_only: bool = False) -> list[Slip]:
    """The changes that bring the trial's answers closest to `wanted`; several where they tie.

    A trial that is not `failing` has a slip only if the gain is beyond luck. `bytes_only` is for a kmodel.
    """
    before = rights(trial.answers, wanted)
    changes = [change for change in _changes(trial.model.manifest.input) if failing or change.is_fault]

    def convincing(gained: int, lost: int) -> bool:
        sure = gained - lost >= _SURE_SIGMAS * math.sqrt(max(gained + lost, 1))
        reaches_floor = sum(before) + gained - lost >= floor * len(before)
        return reaches_floor and (sure or (failing and gained - lost >= max(2, _LEAST_GAIN * len(before))))

    def right_with(change: Change, was_right: bool) -> int:
        def attempt(row: int) -> bool:
            pixels = change.apply(trial.photos[row])
            pixels = np.rint(pixels).clip(0, 255).astype(np.uint8) if bytes_only else pixels
            return trial.answer_to(trial.network.run(pixels)) in wanted[row]

        return sum(map_on_cores(attempt, [row for row, right in enumerate(before) if right == was_right]))

    slips = []
    for change in changes:
        # The wrong photos go first: most changes mend too few of them to be worth trying on the rest.
        if convincing(gained := right_with(change, False), 0):
            kept = right_with(change, True)
            if convincing(gained, sum(before) - kept):
                slips.append(Slip(change.name, change.text, (gained + kept) / len(before)))
    for text, order in _orders(trial, wanted):
        after = rights((order.get(answer, answer) for answer in trial.answers), wanted)
        changed = Counter(now for was, now in zip(before, after, strict=True) if was != now)
        if convincing(changed[True], changed[False]):
            slips.append(Slip("label_order", text, sum(after) / len(before)))
    best = max((slip.share for slip in slips), default=0)
    return list({slip.name: slip for slip in reversed(slips) if slip.share == best}.values())[::-1]


def _changes(contract: InputContract) -> Iterator[Change]:
    shape = channels, height, width = contract.channels, contract.height, contract.width
    if channels == 3:
        yield Change("bgr", "red and blue swapped (BGR)", lambda photo: photo.pixels[::-1])
        yield Change("layout", "interleaved pixels (HWC)", lambda photo: photo.pixels.transpose(1, 2, 0).reshape(shape))
        yield Change(
            "layout",
            "planes read as interleaved pixels (HWC)",
            lambda photo: photo.pixels.reshape(height, width, 3).transpose(2, 0, 1),
        )
    if height == width:
        yield Change(
            "layout", "rows and columns swapped", lambda photo: photo.pixels.transpose(0, 2, 1), is_fault=False
        )
    for text, (mean, std) in _RANGES.items():
        if len(mean) <= channels and not (np.allclose(mean, contract.mean) and np.allclose(std, contract.std)):
            options = " ".join(
                f"--{key} {','.join(f'{v:g}' for v in values)}" for key, values in (("mean", mean), ("std", std))
            )
            yield Change("range", f"an input range of {text} ({options})", partial(_ranged, contract, mean, std))
    for ratio in _CROP_RATIOS:
        if ratio != contract.crop_ratio:
            text = f"a centre crop of {ratio:g} (--crop-ratio {ratio:g})"
            yield Change(
                "crop", text, partial(_cropped, contract, "crop", ratio), ratio == 1 > 0.8 > contract.crop_ratio
            )
    yield Change("crop", "the whole photo stretched", partial(_cropped, contract, "stretch", 1.0), is_fault=False)
    yield Change("crop", "the top left of the photo", partial(_top_left, contract), is_fault=False)


def _ranged(contract: InputContract, mean: tuple[float, ...], std: tuple[float, ...], photo: Photo) -> NDArray[Any]:
    """The pixels that give, under the bundle's normalisation, what this one gives."""
    own_mean, own_std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (contract.mean, contract.std))
    return (normalise(photo.pixels, mean, std) * own_std + own_mean) * 255


def _cropped(contract: InputContract, fit: Fit, ratio: float, photo: Photo) -> NDArray[Any]:
    size = contract.width, contract.height
    return through_camera(preprocess(photo.sample.image, *size, fit=fit, crop_ratio=ratio, channels=contract.channels))


def _top_left(contract: InputContract, photo: Photo) -> NDArray[Any]:
    whole = open_rgb(photo.sample.image)
    scale = min(whole.width / contract.width, whole.height / contract.height)
    corner = whole.crop((0, 0, contract.width * scale, contract.height * scale))
    return through_camera(preprocess(corner, contract.width, contract.height, channels=contract.channels))


def _orders(trial: Trial, wanted: Wanted) -> Iterator[tuple[str, dict[int, int]]]:
    """Other readings of the outputs: output i may really be the class `order[i]`."""
    names = trial.model.manifest.names
    ids = list(range(len(names)))
    usual: dict[str, Sequence[int]] = {
        "the labels in alphabetical order": sorted(ids, key=names.__getitem__),
        "the labels in reverse order": ids[::-1],
        "class ids sorted as text (0, 1, 10, 11, 2)": sorted(ids, key=str),
        "the labels moved up by one": ids[1:] + ids[:1],
        "the labels moved down by one": ids[-1:] + ids[:-1],
    }
    yield from ((text, dict(enumerate(order))) for text, order in usual.items())
    single = [(answer, min(right)) for answer, right in zip(trial.answers, wanted, strict=True) if len(right) == 1]
    sizes, seen = Counter(right for _, right in single), dict[int, int]()
    for (answer, right), count in Counter(single).most_common():
        # One photo would fit any order, and so would a minority of a class.
        if count > max(1, sizes[right] / 2) and min(answer, right) >= 0:
            seen.setdefault(answer, right)
    moves = [f"{names[answer]} is really {names[right]}" for answer, right in seen.items() if answer != right]
    yield f"another label order ({some_of(moves)})", seen
