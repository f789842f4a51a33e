"""The usual slips between training and board, and which of them explains a disagreement."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from k210_host.base.cores import map_on_cores
from k210_host.bundle.manifest import InputContract
from k210_host.vision.images import open_rgb
from k210_host.vision.preprocess import USUAL_RANGES, Fit, Pixels, normalise, preprocess
from k210_tools.data.dataset import some_of
from k210_tools.evaluate.label_order import Order, cycles, observed_order
from k210_tools.evaluate.running import as_board_pixels
from k210_tools.gate.photos import Photo
from k210_tools.gate.trial import Trial, Wanted, rights

# By the sign test, luck alone gives this lead less than one time in a hundred.
_SURE_SIGMAS = 2.4
_LEAST_GAIN = 0.1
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
    """False where a sound model may gain too, as from a closer crop when the objects are small."""


@dataclass(frozen=True)
class Search:
    """For a change that brings a trial's answers to `wanted` on at least `floor` of the photos."""

    trial: Trial
    wanted: Wanted
    floor: float
    lead: str
    """The start of a sentence that ends with the change."""
    failing: bool = True
    """A stage that is otherwise passing has a slip only if the gain is beyond luck."""
    bytes_only: bool = False
    """A kmodel takes whole bytes."""

    @cached_property
    def _before(self) -> list[bool]:
        return rights(self.trial.answers, self.wanted)

    def input_slips(self) -> Iterator[Slip]:
        for change in _changes(self.trial.model.manifest.input):
            # The wrong photos go first: most changes mend too few of them to be worth trying on the rest.
            if (self.failing or change.is_fault) and self._convincing(gained := self._right_with(change, False), 0):
                lost = sum(self._before) - self._right_with(change, True)
                if self._convincing(gained, lost):
                    yield self._slip(change.name, change.text, gained - lost)

    def label_slips(self) -> Iterator[Slip]:
        names, answers = self.trial.model.manifest.names, self.trial.answers
        pairs = zip(answers, self.wanted, strict=True)
        observed = observed_order((answer, min(right)) for answer, right in pairs if len(right) == 1)
        # Classes that have changed places outright are no matter of luck, however few their photos.
        swaps = cycles(observed)
        for text, order in [*_usual_orders(names), *((_moves_text(seen, names), seen) for seen in (observed, swaps))]:
            after = rights((order.get(answer, answer) for answer in answers), self.wanted)
            changed = Counter(now for was, now in zip(self._before, after, strict=True) if was != now)
            if self._convincing(changed[True], changed[False], sure=order is swaps and changed[True] > changed[False]):
                yield self._slip("label_order", text, changed[True] - changed[False])

    def _convincing(self, gained: int, lost: int, sure: bool = False) -> bool:
        gain, photos = gained - lost, len(self.wanted)
        sure = sure or gain >= _SURE_SIGMAS * math.sqrt(max(gained + lost, 1))
        helps = sure or (self.failing and gain >= max(2, _LEAST_GAIN * photos))
        return helps and sum(self._before) + gain >= self.floor * photos

    def _right_with(self, change: Change, was_right: bool) -> int:
        def attempt(row: int) -> bool:
            pixels = change.apply(self.trial.photos[row])
            pixels = as_bytes(pixels) if self.bytes_only else pixels
            return self.trial.answer_to(self.trial.network.run(pixels)) in self.wanted[row]

        return sum(map_on_cores(attempt, [row for row, right in enumerate(self._before) if right == was_right]))

    def _slip(self, name: str, text: str, gain: int) -> Slip:
        return Slip(name, f"{self.lead} {text}", (sum(self._before) + gain) / len(self.wanted))


def best_slips(*searches: Search) -> list[Slip]:
    """The best explanation that the first fruitful search finds; one of each kind, where several tie."""
    for search in searches:
        if slips := [*search.input_slips(), *search.label_slips()]:
            best, kinds = max(slip.share for slip in slips), dict[str, Slip]()
            for slip in slips:
                if slip.share == best:
                    kinds.setdefault(slip.name, slip)
            return list(kinds.values())
    return []


def as_bytes(pixels: NDArray[Any]) -> Pixels:
    return np.rint(pixels).clip(0, 255).astype(np.uint8)


def changes_to_pixels(contract: InputContract) -> Iterator[Change]:
    """Those that do not go back to the photo."""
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
    for usual in USUAL_RANGES:
        mean, std = usual
        if len(mean) <= channels and not (np.allclose(mean, contract.mean) and np.allclose(std, contract.std)):
            yield Change("range", f"an input range of {usual}", partial(_ranged, contract, mean, std))


def _changes(contract: InputContract) -> Iterator[Change]:
    yield from changes_to_pixels(contract)
    for ratio in _CROP_RATIOS:
        if ratio != contract.crop_ratio:
            text = f"a centre crop of {ratio:g} (--crop-ratio {ratio:g})"
            yield Change("crop", text, partial(_cropped, contract, "crop", ratio), is_fault=ratio == 1)
    yield Change("crop", "the whole photo stretched", partial(_cropped, contract, "stretch", 1.0), is_fault=False)
    yield Change("crop", "the top left of the photo", partial(_top_left, contract), is_fault=False)


def _ranged(contract: InputContract, mean: tuple[float, ...], std: tuple[float, ...], photo: Photo) -> NDArray[Any]:
    """The pixels that give, under the bundle's normalisation, what this one gives."""
    own_mean, own_std = (np.array(values, np.float32).reshape(-1, 1, 1) for values in (contract.mean, contract.std))
    return (normalise(photo.pixels, mean, std) * own_std + own_mean) * 255


def _cropped(contract: InputContract, fit: Fit, ratio: float, photo: Photo) -> NDArray[Any]:
    size = contract.width, contract.height
    return as_board_pixels(preprocess(photo.sample.image, *size, fit=fit, crop_ratio=ratio, channels=contract.channels))


def _top_left(contract: InputContract, photo: Photo) -> NDArray[Any]:
    whole = open_rgb(photo.sample.image)
    scale = min(whole.width / contract.width, whole.height / contract.height)
    corner = whole.crop((0, 0, contract.width * scale, contract.height * scale))
    return as_board_pixels(preprocess(corner, contract.width, contract.height, channels=contract.channels))


def _usual_orders(names: Sequence[str]) -> Iterator[tuple[str, Order]]:
    ids = list(range(len(names)))
    usual = {
        "the labels in alphabetical order": sorted(ids, key=names.__getitem__),
        "the labels in reverse order": ids[::-1],
        "class ids sorted as text (0, 1, 10, 11, 2)": sorted(ids, key=str),
        "the labels moved up by one": ids[1:] + ids[:1],
        "the labels moved down by one": ids[-1:] + ids[:-1],
    }
    return ((text, dict(enumerate(order))) for text, order in usual.items())


def _moves_text(order: Order, names: Sequence[str]) -> str:
    return f"another label order ({some_of([f'{names[a]} is really {names[b]}' for a, b in order.items()])})"
