"""The gate's two scenes: an item that must be recognised, and a view that must not be."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from k210_host.base.errors import InputError
from k210_host.base.text import is_virtual
from k210_host.bundle.settings import board_settings
from k210_host.bundle.store import Bundle
from k210_host.judging.scene import DEFAULT_FRAMES, EMPTY, Scene
from k210_host.judging.verdict import Verdict
from k210_host.operations.accept import accept
from k210_host.vision.images import find_images
from k210_tools.evaluate.shares import is_known, is_unknown
from k210_tools.gate.photos import AcceptanceSet, refuse_seen


class Staging(NamedTuple):
    scene: str
    photos: Sequence[Path]
    """What a virtual board's camera shows. Empty for a real one."""


class Scenes(NamedTuple):
    """What the user chose of them."""

    label: str | None = None
    camera: str | None = None
    empty_camera: str | None = None


def stage_scenes(bundle: Bundle, given: AcceptanceSet, port: str, chosen: Scenes) -> list[Staging]:
    """A virtual board sees the acceptance photos of the label and the negatives, unless others are named."""
    manifest, dataset, (label, camera, empty_camera) = bundle.manifest, given.dataset, chosen
    known = [sample for sample in dataset.samples if is_known(sample, manifest)]
    commonest = Counter(class_id for sample in known for class_id in set(sample.class_ids)).most_common(1)[0][0]
    target = Scene(label or manifest.names[commonest])
    if target.is_empty:
        raise InputError("--scene names the item to recognise; the empty scene always runs after it")
    target.look_up(board_settings(bundle))
    if not is_virtual(port):
        if camera or empty_camera:
            raise InputError("--camera and --empty-camera are for a virtual board; a real one has its own camera")
        return [Staging(target.name, ()), Staging(EMPTY, ())]

    def staging(scene: str, option: str, named: str | None, at_hand: list[Path]) -> Staging:
        photos = find_images(named) if named else at_hand
        if not photos:
            raise InputError(f"the data has no photo for the {scene} scene; show the virtual board some with {option}")
        refuse_seen(given.seen, photos)
        return Staging(scene, photos)

    alone = [sample.image for sample in known if set(sample.class_ids) == {manifest.names.index(target.name)}]
    unknown = [sample.image for sample in dataset.samples if is_unknown(sample, manifest)]
    return [staging(target.name, "--camera", camera, alone), staging(EMPTY, "--empty-camera", empty_camera, unknown)]


def run_staged(port: str, bundle: Bundle, staging: Staging) -> Verdict:
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for frame, photo in enumerate(staging.photos[:DEFAULT_FRAMES]):
            shutil.copyfile(photo, Path(folder, f"{frame:02}.jpg"))
        return accept(staging.scene, port, camera=folder if staging.photos else None, bundle=bundle)
