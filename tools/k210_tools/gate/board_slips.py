"""What a board did to the bytes that it was sent.

Board and simulator run one kmodel, so whole outputs can be compared. They show a slip that changes no top class.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image

from k210_host.base.cores import map_on_cores
from k210_host.bundle.manifest import InputContract
from k210_host.vision.preprocess import Pixels, preprocess
from k210_tools.gate.photos import Photo
from k210_tools.gate.slips import Change, Slip, as_bytes, changes_to_pixels
from k210_tools.gate.trial import Trial

_PHOTOS_TRIED = 5
_MOST_GAP_LEFT = 0.6
"""A crop between two of those tried is not matched exactly."""
_CROP_RATIOS = (0.95, 0.9, 0.875, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.55, 0.5, 0.4, 0.33)


def board_slips(board: Trial, simulated: Trial) -> list[Slip]:
    """The change that brings the simulator nearest to the board, if it closes much of the gap."""
    theirs, ours = np.array(board.outputs, np.float64), np.array(simulated.outputs, np.float64)
    rows = np.argsort(-np.square(theirs - ours).sum(1), kind="stable")[:_PHOTOS_TRIED]
    theirs, ours = theirs[rows], ours[rows]
    # Many changes weaken every output, so a change must explain more than a plain gain does.
    gain = (theirs * ours).sum() / max(np.square(ours).sum(), 1e-30)
    unexplained = np.square(theirs - gain * ours).sum()

    def gap_with(change: Change) -> float:
        outputs = [simulated.network.run(as_bytes(change.apply(board.photos[row]))) for row in rows]
        return float(np.square(theirs - outputs).sum())

    changes = list(_changes(board.model.manifest.input))
    gap, best = min(zip(map_on_cores(gap_with, changes), changes, strict=True), key=lambda tried: tried[0])
    if gap > _MOST_GAP_LEFT**2 * unexplained:
        return []
    changed = [photo._replace(pixels=as_bytes(best.apply(photo))) for photo in board.photos]
    share = Trial.run(board.model, simulated.network, changed).matches(board.as_wanted)
    return [Slip(best.name, f"the board answers as the simulator does with {best.text}", share)]


def _changes(contract: InputContract) -> Iterator[Change]:
    yield from changes_to_pixels(contract)
    yield Change("range", "an input range of 0 to 1, where the KPU takes 0 to 255", lambda photo: photo.pixels / 255)
    for ratio in _CROP_RATIOS:
        yield Change("crop", f"a centre crop of about {ratio:g}", partial(_enlarged, ratio))


def _enlarged(ratio: float, photo: Photo) -> Pixels:
    channels, height, width = photo.pixels.shape
    picture = Image.fromarray(photo.pixels[0] if channels == 1 else photo.pixels.transpose(1, 2, 0))
    return preprocess(picture, width, height, crop_ratio=ratio, channels=channels)
