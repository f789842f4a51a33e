from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Label
from k210_host.vision import rgb565
from k210_host.vision.augment import random_view, with_camera_effects
from k210_tools.data.dataset import LabelledBox, Sample
from k210_tools.data.prepare import prepare
from k210_tools.train import pictures
from k210_tools.train.classifier import ClassifierTask
from k210_tools.train.data import training_data
from k210_tools.train.embedding import fit_projection
from k210_tools.train.recipe import Recipe
from k210_tools.train.task import TrainingData
from k210_tools.train.views import random_negative_view
from support.training import colour_photos

RECIPE = Recipe(network="classifier", weights="random", width=0.25, finder=False)


def task_of(names, samples):
    return ClassifierTask(RECIPE, TrainingData(tuple(map(Label, names)), samples, ()))


def test_rare_classes_and_negatives_get_more_than_their_share():
    samples = [Sample(Path(), 0)] * 900 + [Sample(Path(), 1)] * 100 + [Sample(Path(), negative=True)] * 10
    task = task_of("ab", samples)
    counts = Counter(task.class_ids[task.epoch_order(np.random.default_rng(0))])
    assert counts[0] / counts[1] == pytest.approx(3, rel=0.15)
    assert counts[2] / len(samples) == pytest.approx(0.1, abs=0.01)


def test_a_background_class_in_the_labels_takes_the_negatives():
    task = task_of(["Unknown", "apple"], [Sample(Path(), 1), Sample(Path(), negative=True)])
    assert (len(task.labels), task.class_ids.tolist()) == (2, [1, 0])
    assert task.bundle_settings() == {"background": "Unknown"}


def test_data_that_cannot_train_a_classifier_is_refused():
    with pytest.raises(InputError, match="have boxes"):
        task_of("ab", [Sample(Path(), boxes=(LabelledBox(0.5, 0.5, 1, 1, 0),))])


def test_overfit_takes_some_of_each_class_and_measures_on_them():
    data = training_data(prepare([colour_photos("photos")]), Recipe(network="classifier", overfit=6), None, True)
    assert data.train == data.dev
    assert sorted(sample.class_id for sample in data.train) == [0, 0, 1, 1, 2, 2]


def test_the_camera_varies_exposure_focus_noise_and_depth():
    edge = Image.new("RGB", (32, 32), (60, 60, 60))
    edge.paste((180, 180, 180), (16, 0, 32, 32))
    shots = [with_camera_effects(edge, np.random.default_rng(seed)) for seed in range(100)]
    brightness = [shot[:, 20:].mean() for shot in shots]
    noisy = [shot[:, 20:, 1].std() > 0.5 for shot in shots]
    blurred = [shot[:, 15].mean() > shot[:, :10].mean() + 8 for shot in shots]
    reduced = [np.array_equal(rgb565.reduce(chw := shot.transpose(2, 0, 1)), chw) for shot in shots]
    assert min(brightness) < 140 and max(brightness) > 210
    assert all(10 < sum(effect) < 90 for effect in (noisy, blurred, reduced))


@pytest.mark.parametrize("photo_size", [(1, 1), (3, 200), (640, 480)])
@pytest.mark.parametrize("view", [random_view, random_negative_view])
def test_views_of_any_photo_have_the_size_asked_for(view, photo_size):
    photo = Image.new("RGB", photo_size, (90, 90, 90))
    for seed in range(20):
        assert np.array_equal(view(photo, (64, 32), 0.25, np.random.default_rng(seed)), np.full((32, 64, 3), 90))


def test_the_cache_shrinks_photos_and_stops_growing(monkeypatch):
    monkeypatch.setattr(pictures, "CACHE_BYTES", 1)
    cache, paths = pictures.PhotoCache(50), [Path("a.png"), Path("b.png")]
    for path in paths:
        Image.new("RGB", (400, 200)).save(path)
        assert cache[path].size == (100, 50)
    assert [cache[path] is cache[path] for path in paths] == [True, False]


def test_photos_in_which_the_finder_sees_no_items_are_named_whole():
    recipe = Recipe(network="classifier")
    task = ClassifierTask(recipe, training_data(prepare([colour_photos("photos", 3, 1)]), recipe, None, True))
    assert task.model_size == (224, 224)
    assert task.facts()["finder"].endswith("of 9 photos; the whole picture is named")


def test_the_projection_whitens_what_varies_within_a_kind():
    rng, kinds = np.random.default_rng(0), np.arange(4000) % 20
    features = rng.normal(size=(20, 128))[kinds] + rng.normal(size=(4000, 128)) @ np.tril(rng.normal(size=(128, 128)))
    features += rng.normal(size=features.shape)
    weight, bias = fit_projection(features, kinds, floor=0)
    embedded = features @ weight.flatten(1).numpy().T + bias.numpy()
    within = embedded - np.stack([embedded[kinds == kind].mean(0) for kind in range(20)])[kinds]
    np.testing.assert_allclose(np.cov(within.T), np.eye(128), atol=0.01)
    np.testing.assert_allclose(embedded.mean(0), 0, atol=0.001)
