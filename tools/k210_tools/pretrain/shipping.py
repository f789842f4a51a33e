"""From the two trained networks to the demo's bundle."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from PIL import Image
from torch import nn

from k210_host.base.arrays import Floats
from k210_host.base.files import sha256_of
from k210_host.bundle.manifest import Finder as FinderTable
from k210_host.bundle.manifest import Label, Thresholds
from k210_host.bundle.store import KMODEL_NAME, Bundle, write_bundle
from k210_host.demo.produce import CHINESE_NAMES, KINDS
from k210_host.demo.scenes import SIDE_PX, draw_scene
from k210_host.inference.items import ItemFinder, cropped
from k210_host.kmodel.simulator import Simulator
from k210_host.learning.fitting import group_means, prototypes
from k210_host.learning.head import NO_OWNER, THRESHOLD, Head, joined, unit
from k210_host.learning.lessons import Lessons, Start, State
from k210_host.vision.augment import with_camera_effects
from k210_tools.compile.calibration import DEFAULT_COUNT
from k210_tools.compile.compiler import compile_bundle, compile_kmodel
from k210_tools.data.dataset import Sample
from k210_tools.networks.classifiers import EMBEDDING_SIZE, PrototypeClassifier
from k210_tools.networks.items import CROP_PX, Finder
from k210_tools.networks.mobilenet import MEAN, STD, Backbone, Folded
from k210_tools.pretrain.descent import as_input
from k210_tools.pretrain.namer import GUISES, Subject, Syllabus, food_of
from k210_tools.pretrain.scenes import pick
from k210_tools.train.embedding import fit_projection
from k210_tools.train.export import as_onnx

LABELS = tuple(Label(*names) for names in CHINESE_NAMES.items())
_MADE_UP_KINDS, _PICTURES_OF_ONE = 500, 8
_MOST_GROUPS, _PICTURES_OF_A_GROUP = 10, 40
# Unlike a lesson's photos, these groups run from one studio specimen to many heaps, so each gets a reach of its own.
_SHARE_OF_OWN_LIKENESS, _LEAST_OWN_LIKENESS = 0.65, 0.6


@torch.no_grad()
def features_of(backbone: Backbone, pictures: Iterable[np.ndarray]) -> Floats:
    features, remaining = [], iter(pictures)
    while batch := list(islice(remaining, 32)):
        with torch.autocast("cpu", torch.bfloat16):
            features.append(backbone(as_input(np.stack(batch))).float().mean((2, 3)).numpy())
    return np.concatenate(features)


def varieties(syllabus: Syllabus) -> dict[str, list[Subject]]:
    """A variety is what one lesson should cover, such as one kind of apple, alone or in a heap."""
    props, found = syllabus.props, defaultdict(list)
    for picture, kind in zip([*props.cutouts, *props.heaps], [*props.kinds, *props.heap_kinds], strict=True):
        if not kind.startswith(("hands", "rubbish")):
            found[kind].append(Subject(picture, food_of(kind)))
    return found


def specimens(variety: list[Subject], count: int, rng: np.random.Generator, guise: int = 0) -> list[Subject]:
    return [pick(variety, rng)._replace(guise=guise, view=int(rng.integers(1 << 30))) for _ in range(count)]


def projection_for(backbone: Backbone, syllabus: Syllabus) -> Folded:
    """Fitted on varieties as they are, and in guises."""
    props, rng, real = syllabus.props, np.random.default_rng(5), list(varieties(syllabus).values())
    kinds = [specimens(variety, 2 * _PICTURES_OF_ONE, rng) for variety in real]
    for _ in range(_MADE_UP_KINDS):
        variety = [syllabus.subjects[at] for at in props.of_kind[props.kinds[props.any_cutout(rng)]]]
        kinds.append(specimens(variety, _PICTURES_OF_ONE, rng, int(rng.integers(1, GUISES))))
    features = features_of(backbone, (one.as_seen(props, CROP_PX, rng) for kind in kinds for one in kind))
    return fit_projection(features, np.repeat(np.arange(len(kinds)), list(map(len, kinds))))


def starting_head(
    backbone: Backbone, projection: Folded, syllabus: Syllabus, finder: ItemFinder
) -> tuple[Head, list[str]]:
    """Prototypes of every food that it trained on, and the name of each. Only the ten of LABELS have an owner."""
    rng, by_food, names = np.random.default_rng(6), defaultdict(list), [label.en for label in LABELS]
    heads, kinds = [], []

    def add(food: str, pictures: Iterable[np.ndarray], groups: int) -> None:
        embeddings = features_of(backbone, pictures) @ projection.weight.flatten(1).numpy().T + projection.bias.numpy()
        means = group_means(unit(embeddings)[:, None], groups)
        least_likeness = _SHARE_OF_OWN_LIKENESS * np.linalg.norm(means, axis=1).clip(_LEAST_OWN_LIKENESS)
        heads.append(prototypes(means, names.index(food) if food in names else NO_OWNER, len(names), least_likeness))
        kinds.extend([food] * len(means))

    for kind, variety in varieties(syllabus).items():
        if not kind.startswith(("carton", "drawn")):
            by_food[{"carrots": "carrot"}.get(variety[0].food or "", variety[0].food or "")].append(variety)
    for food, own in by_food.items():
        groups = min(_MOST_GROUPS, 2 + len(own)) if food in names else min(2, len(own))
        # A variety with photos of heaps counts double, since it is seen in two ways.
        own.extend([variety for variety in own if variety[-1].picture.mode == "RGB"])
        subjects = [one for kind in own for one in specimens(kind, _PICTURES_OF_A_GROUP * groups // len(own), rng)]
        add(food, (one.as_seen(syllabus.props, CROP_PX, rng) for one in subjects), groups)
    for food, drawn in KINDS.items():
        scenes = (np.asarray(draw_scene(food, rng)).transpose(2, 0, 1) for _ in range(_PICTURES_OF_A_GROUP))
        crops = (cropped(scene, box, CROP_PX) for scene in scenes for box in finder.boxes(scene))
        add(food, (crop.transpose(1, 2, 0) for crop in crops), len(drawn.skins))
    return joined(heads), kinds


def ship(finder: Finder, backbone: Backbone, syllabus: Syllabus, photos: list[Path], work: Path) -> Bundle:
    """Leave the bundle in `work`/bundle. It records `photos` by their hashes alone: a thumbnail is a small copy."""
    rng, ranges = np.random.default_rng(7), {"mean": (MEAN,), "std": (STD,), "force": True}
    scenes = [with_camera_effects(syllabus.props.scene(SIDE_PX, rng)[0], rng) for _ in range(DEFAULT_COUNT)]
    source = work / "finder.onnx"
    source.write_bytes(as_onnx(finder, SIDE_PX, SIDE_PX).SerializeToString())
    compile_kmodel(source, _saved(scenes, work / "scenes"), work / "finder", **ranges)  # type: ignore[arg-type]

    projection = projection_for(backbone, syllabus)
    finder_kmodel = (work / "finder" / KMODEL_NAME).read_bytes()
    head, kinds = starting_head(
        backbone, projection, syllabus, ItemFinder(Simulator(finder_kmodel), FinderTable(CROP_PX))
    )
    layer = nn.Conv2d(backbone.channels, EMBEDDING_SIZE, 1)
    layer.load_state_dict(projection._asdict())
    onnx = as_onnx(PrototypeClassifier(backbone, layer, head), CROP_PX, CROP_PX).SerializeToString()
    crops = [syllabus.subjects[syllabus.choose(rng)].as_seen(syllabus.props, CROP_PX, rng) for _ in range(256)]
    samples = _saved(crops, work / "crops")
    namer, _ = compile_bundle(onnx, samples, work / "namer", LABELS, count=len(crops), **ranges)  # type: ignore[arg-type]

    manifest = replace(
        namer.manifest,
        input=replace(namer.manifest.input, width=SIDE_PX, height=SIDE_PX),
        finder=FinderTable(CROP_PX),
        thresholds=Thresholds(THRESHOLD, tuned=True),
    )
    state = State(LABELS, start_owners=tuple(head.owners.tolist()), borrows_names=True)
    return write_bundle(
        work / "bundle",
        manifest,
        namer.kmodel_path.read_bytes(),
        onnx,
        map(sha256_of, photos),
        force=True,
        finder=finder_kmodel,
        lessons=Lessons(size=EMBEDDING_SIZE, start=Start.of(head, kinds), history=(state,)).encoded(),
    )


def _saved(pictures: list[np.ndarray], folder: Path) -> list[Sample]:
    folder.mkdir(exist_ok=True)
    for at, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{at}.bmp")
    return [Sample(folder / f"{at}.bmp") for at in range(len(pictures))]
