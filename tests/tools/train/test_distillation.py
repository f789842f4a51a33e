from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

from k210_host.bundle.manifest import Label
from k210_host.bundle.store import load_bundle, write_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.vision.preprocess import preprocess
from k210_tools.data.dataset import Dataset, Sample
from k210_tools.train.classifier import ClassifierTask, distillation_loss
from k210_tools.train.data import training_data
from k210_tools.train.engine import Engine
from k210_tools.train.processes import Team
from k210_tools.train.recipe import Recipe
from support.photos import photo

NAMES = ("red", "green", "blue")


def taught(rows):
    """Eight photos of each colour, whose teacher gives the row of that colour. One more has a row that is no use."""
    samples = []
    for number, row in enumerate([*rows * 8, [0, np.nan, 0]]):
        np.save(f"{number}.npy", row)
        image, logits = photo(f"{number}.png", NAMES[number % 3]), Path(f"{number}.npy")
        samples.append(Sample(image, number % 3, split="train", teacher_valid=True, teacher_logits_file=logits))
    return Dataset(tuple(map(Label, NAMES)), (*samples, replace(samples[0], split="dev")))


def test_a_student_learns_the_teachers_second_choice_which_no_label_gives():
    rows = (6 * np.eye(3) + 5 * np.roll(np.eye(3), 1, 1)).tolist()
    recipe = Recipe(network="classifier", weights="random", width=0.25, size=(64, 64), epochs=40, overfit=25)
    torch.manual_seed(0)
    task = ClassifierTask(recipe, training_data(taught(rows), recipe, None, True))
    engine = Engine(task, Team(torch.device("cpu")))
    list(engine.run())
    pictures = (preprocess(f"{number}.png", 64, 64) for number in range(3))
    ranked = [np.argsort(-logits).tolist() for logits in task.outputs(engine.average, pictures)]
    assert ranked == np.argsort(-np.array(rows)).tolist()
    assert 0 < engine.history[-1]["teacher_loss"] < engine.history[0]["teacher_loss"] / 2
    assert (task.facts()["teacher_rows_used"], task.facts()["teacher_rows_skipped"]) == (24, {"not finite": 1})
    assert task.loss_name == "cross-entropy+distillation"


def test_distillation_stays_within_the_mask():
    student = torch.tensor([[0.0, 5, 0, 7], [1, 2, 3, 4]], requires_grad=True)
    teacher, masks = torch.tensor([[4.0, 0, 0], [9, 0, 0]]), torch.tensor([[True, False, True], [False] * 3])
    loss = distillation_loss(student, teacher, masks)
    loss.backward()
    soft = torch.tensor([2.0, 0]).softmax(0)
    assert loss.item() == pytest.approx((soft * (soft / 0.5).log()).sum().item() * 2**2 / 2)
    assert student.grad.sign().tolist() == [[-1, 0, 1, 0], [0] * 4]


def test_the_teachers_logits_follow_their_classes_into_a_bundles_order():
    demo = load_bundle(BUNDLE_FOLDER)
    labels = (Label("blue"), *demo.manifest.labels[1:])
    write_bundle(
        Path("parent"),
        msgspec.structs.replace(demo.manifest, labels=labels, finder=None),
        demo.kmodel_path.read_bytes(),
    )
    data = training_data(taught([[1, 2, 3]] * 3), Recipe(network="classifier", weights="parent"), None, True)
    assert [sample.class_id for sample in data.train[:3]] == [10, 11, 0]
    assert data.teacher.logits[0, [10, 11, 0]].tolist() == [1, 2, 3]
    assert np.flatnonzero(data.teacher.masks[0]).tolist() == [0, 10, 11]
    assert "banana" in data.notes[0]
