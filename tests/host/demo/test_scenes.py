from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from k210_host.base.files import sha256_of
from k210_host.bundle.store import load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.produce import KINDS
from k210_host.demo.scenes import EMPTY, draw_scene, write_scenes
from k210_host.inference.decision import decide
from k210_host.inference.loading import bundle_model


@pytest.fixture(scope="module")
def model():
    return bundle_model(load_bundle(BUNDLE_FOLDER), ["int8"])


def decision(model, picture):
    network = model.networks["int8"]
    return decide(network.probabilities(network.run(model.pixels(picture))), model.manifest)


def hashes(folder, stream):
    return {sha256_of(path) for path in write_scenes(Path(folder), "banana", 3, stream).iterdir()}


def test_scenes_repeat_and_the_demos_are_not_those_of_training():
    shown = hashes("first", "demo")
    assert len(shown) == 3
    assert shown == hashes("second", "demo")
    assert not shown & (hashes("train", "train") | hashes("dev", "dev") | load_bundle(BUNDLE_FOLDER).known_images())


def test_the_bundle_is_small_and_has_its_card(model):
    assert sum(path.stat().st_size for path in BUNDLE_FOLDER.iterdir()) < 3_000_000
    assert model.manifest.names == [*KINDS, "background"]
    assert model.bundle.kmodel_path.stat().st_size < 256 * 1024
    assert ", ".join(model.manifest.names) in (BUNDLE_FOLDER / "README.md").read_text("utf-8")


@pytest.mark.parametrize("label", [*KINDS, EMPTY])
def test_the_model_names_fresh_scenes_of_each_kind(model, label):
    found = [decision(model, draw_scene(label, np.random.default_rng(seed))).class_id for seed in range(5)]
    assert found.count([*KINDS, EMPTY].index(label)) >= 3


@pytest.mark.parametrize("colour", ["white", "grey", "yellow", "orange", "green"])
def test_a_plain_wall_is_not_food(model, colour):
    assert not decision(model, Image.new("RGB", (224, 224), colour)).accepted
