"""What a classifier is shown of its photos."""

from pathlib import Path

import numpy as np
from PIL import Image

from k210_host.demo.scenes import draw_items
from k210_tools.data.dataset import Sample
from k210_tools.train.items import TrainingItems
from k210_tools.train.surfaces import on_a_surface


def items_of(scenes):
    samples = [Sample(Path(f"{at}.png"), 0) for at in range(len(scenes))]
    for sample, scene in zip(samples, scenes, strict=True):
        scene.save(sample.image)
    return TrainingItems(samples, np.zeros(len(samples), int), None, (224, 224), wants_finder=True), samples


def oranges(count):
    return [draw_items([("orange", 60, 60, seed)], 0, 60) for seed in range(count)]


def share_of_orange(picture):
    red, green, blue = np.asarray(picture, int).transpose(2, 0, 1)
    return np.mean((red > green + 40) & (red > blue + 120))


def test_a_larger_thing_beside_the_food_is_not_taught_as_it():
    items, samples = items_of([*oranges(5), draw_items([("orange", 50, 50, 1), ("cucumber", 140, 150, 1)], 0, 60)])
    assert len(items._boxes_of(samples[-1])) == 2
    assert share_of_orange(items.main_crops(samples[-1])[0].transpose(1, 2, 0)) > 0.3
    rng = np.random.default_rng(0)
    assert min(share_of_orange(items.any_item(samples[-1], rng)[0]) for _ in range(30)) > 0.03


def test_crops_are_sometimes_loose_and_always_hold_the_item():
    (items, samples), rng = items_of(oranges(1)), np.random.default_rng(0)
    shares = [share_of_orange(items.any_item(samples[0], rng)[0]) for _ in range(60)]
    assert 0.03 < min(shares) < max(shares) / 3
    assert np.median(shares) == max(shares)


def test_a_made_up_negative_shows_none_of_the_photos_food():
    photo = draw_items([("orange", 112, 112, 0)], 0)
    photo.paste((255, 0, 255), (105, 105, 119, 119))
    (items, samples), rng = items_of([photo]), np.random.default_rng(0)
    negatives = np.stack([items.no_food(samples[0], rng) for _ in range(60)])
    assert negatives.shape == (60, 128, 128, 3)
    assert not (negatives == (255, 0, 255)).all(-1).any()
    assert len({one.tobytes() for one in negatives}) > 50


def test_a_piece_of_a_heap_is_round_or_long_and_lies_on_any_table():
    heap, rng = Image.new("RGB", (128, 128), "blue"), np.random.default_rng(0)
    pictures = np.stack([on_a_surface(heap, rng) for _ in range(40)])
    shares = (pictures == (0, 0, 255)).all(-1).mean((1, 2))
    assert 0.05 < shares.min() < 0.2 and 0.4 < shares.max() < 0.7
    assert len(np.unique(pictures[:, 0, 0], axis=0)) > 30
