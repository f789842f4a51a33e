"""Drawn items, and what a bundle with a finder makes of them."""

from pathlib import Path

import numpy as np

from k210_host.bundle.store import load_bundle
from k210_host.demo.scenes import draw_items
from k210_host.inference.decision import decide
from k210_host.inference.loading import bundle_model


def lone(label, seeds):
    """One item in each picture, in another place and on another table."""
    return [draw_items([(label, *np.random.default_rng(n).integers(60, 165, 2).tolist(), n)], n) for n in seeds]


def saved(folder, pictures):
    Path(folder).mkdir(parents=True)
    for number, picture in enumerate(pictures):
        picture.save(Path(folder, f"{number}.png"))
    return Path(folder)


def items_in(folder, pictures):
    model = bundle_model(load_bundle(Path(folder)), ["int8"])
    return [model.networks["int8"].items(model.pixels(picture)) for picture in pictures]


def answers(folder, pictures):
    model = bundle_model(load_bundle(Path(folder)), ["int8"])
    made = (decide(model.networks["int8"].run(model.pixels(picture)), model.manifest) for picture in pictures)
    return [model.manifest.names[one.class_id] if one.accepted else None for one in made]
