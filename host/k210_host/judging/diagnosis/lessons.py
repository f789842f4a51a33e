"""What lessons add: the names that foods were taught under, and how like the taught photos an item is."""

from collections.abc import Sequence
from statistics import median, mode

import msgspec
import numpy as np

from k210_host.bundle.store import Bundle
from k210_host.judging.diagnosis.causes import Finding
from k210_host.judging.diagnosis.experiments import Bench, Example
from k210_host.learning.examples import Embedder
from k210_host.learning.fitting import LEAST_LIKENESS_TO_ONE_PHOTO
from k210_host.learning.head import unit
from k210_host.learning.lessons import Lessons, lessons_of


def edited_order(bundle: Bundle) -> Finding | None:
    """A name may be edited in bundle.toml, but two foods cannot change places there."""
    assert bundle.lessons_path
    lessons_of(bundle)  # It says why, if they cannot be read.
    taught = [label.en for label in msgspec.msgpack.decode(bundle.lessons_path.read_bytes(), type=Lessons).now.labels]
    pairs = zip(bundle.manifest.names, taught, strict=False)
    moved = [f"{given} was taught as {true}" for given, true in pairs if given != true and given in taught]
    return Finding("label_order", f"by the bundle's lessons, {', '.join(moved[:4])}") if moved else None


def with_lessons(finding: Finding, bench: Bench, wrong: Sequence[Example]) -> Finding:
    """For what the answers alone suggest. The lessons rule a wrong label order out, and say what was taught."""
    bundle = bench.model.bundle
    if not (bundle and bundle.lessons_path and finding.cause in ("label_order", "confusion", "unfamiliar")):
        return finding
    if finding.cause == "label_order":
        finding = Finding("confusion", finding.evidence.partition(", with")[0], ("unfamiliar",))
    lessons, embedder = lessons_of(bundle), Embedder(bundle)
    assert lessons
    food = mode(min(example.truth) for example in wrong)
    class_id = bundle.manifest.names.index(food)
    taught = [lessons.by_key[key].vectors for key, owner in lessons.now.owners.items() if owner == class_id]
    if not taught:
        return finding._replace(evidence=f"{finding.evidence}. The bundle has had no lesson on {food} from your camera")
    windows = (embedder.window(bench.picture(example.path)) for example in wrong if food in example.truth)
    items = [embedder.embedding(crop) for window in windows for crop in embedder.crops(window)[:1]]
    if not items:
        return finding
    likeness = median((unit(np.stack(items)) @ unit(np.concatenate(taught)).T).max(axis=1).tolist())
    evidence = (
        f"{finding.evidence}. The item's likeness to the nearest of the {len(taught)} taught photos of {food} is "
        f"{likeness:.2f}, where a single photo would need {LEAST_LIKENESS_TO_ONE_PHOTO:g}"
    )
    return (
        Finding("unfamiliar", evidence) if likeness < LEAST_LIKENESS_TO_ONE_PHOTO else Finding(finding.cause, evidence)
    )
