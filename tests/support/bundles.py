"""Bundles of the tiny colour models, and pictures for them."""

import random

from PIL import Image

from k210_host.bundle.describe import describe_model
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import write_bundle
from support.models import colour_classifier, colour_detector

LABELS = ("apple", "lime", "plum")
COLOURS = {"apple": "red", "lime": "lime", "plum": "blue", "empty": "grey"}
ANCHORS = ((1.0, 1.0),) * 5


def make_bundle(folder, kmodel=None, labels=LABELS, **described):
    kmodel = kmodel or (colour_detector() if described.get("anchors") else colour_classifier())
    manifest = describe_model(kmodel, [Label(name) for name in labels], **described)
    return write_bundle(folder, manifest, kmodel, force=True).folder


def padded(kmodel, length, seed=0):
    """The same model, made to fill several flash blocks."""
    return kmodel + random.Random(seed).randbytes(length - len(kmodel))


def picture(path, scene):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 64), COLOURS[scene]).save(path)
    return path
