"""The head, on embeddings whose likeness is known exactly."""

import numpy as np
import pytest

from k210_host.bundle.manifest import Label
from k210_host.learning.effects import effects_of, held_out_names
from k210_host.learning.fitting import HEAD_BYTES, fit_head, group_means, prototypes
from k210_host.learning.head import NO_OWNER, joined, unit
from k210_host.learning.lessons import Lesson, Lessons, Start, State

AXES = np.eye(128, dtype=np.float32)


def near(axis, likeness, aside=127):
    return likeness * AXES[axis] + np.sqrt(1 - likeness**2) * AXES[aside]


def lessons_from(taught, classes=1, start=None):
    """`taught` holds an owner and an embedding for each photo."""
    by_key = {f"{n:05}": Lesson(1, one.astype("<f2").tobytes(), b"") for n, (_, one) in enumerate(taught)}
    owners = {key: owner for key, (owner, _) in zip(by_key, taught, strict=True)}
    state = State(
        tuple(Label(f"food {n}") for n in range(classes)), owners, (NO_OWNER,) * len(start.kinds) if start else ()
    )
    return Lessons(size=128, start=start or Start(), by_key=by_key, history=(state,))


@pytest.mark.parametrize("own", [0.98, 0.8])
def test_varied_photos_accept_no_more_widely_than_alike_ones(own):
    head = fit_head(lessons_from([(0, near(0, own, 1 + n // 2) * np.where(AXES[0], 1, (-1) ** n)) for n in range(6)]))
    assert head.answers(np.stack([near(0, 0.48 + step) for step in (0.01, -0.01)])).tolist() == [0, NO_OWNER]


def test_each_variety_gets_a_prototype_and_so_does_a_single_correction():
    taught = [(0, near(axis, 0.95, 10 + n)) for axis in (0, 1) for n in range(8)]
    head = fit_head(lessons_from([*taught, (0, AXES[2]), (NO_OWNER, near(0, 0.8))]))
    shown = [near(0, 0.9, 99), near(1, 0.9, 99), near(2, 0.9, 99), near(0, 0.8), AXES[3]]
    assert head.answers(np.stack(shown)).tolist() == [0, 0, 0, NO_OWNER, NO_OWNER]


def test_a_rare_variety_gets_a_group_before_a_common_one_is_split():
    common = [near(0, 0.9, 10 + n % 2) for n in range(30)]
    means = group_means(np.stack([*common, near(1, 0.9, 20), near(1, 0.9, 21)])[:, None], 2)
    assert means[:, :2].round(1).tolist() == [pytest.approx([0.9, 0]), pytest.approx([0, 0.9])]


def test_a_held_out_photo_is_judged_by_a_head_that_never_saw_it():
    lessons = lessons_from([(0, AXES[n]) for n in range(4)])
    assert (fit_head(lessons).answers(AXES[:4]) == 0).all()
    assert list(held_out_names(lessons, list(lessons.by_key), 0.5).values()) == [[None]] * 4


def test_a_food_that_a_lesson_crowds_out_is_shown_as_harmed():
    old = [(0, near(0, 0.8, 10 + n)) for n in range(8)] + [(1, near(1, 0.9, 30 + n)) for n in range(8)]
    before, after = lessons_from(old, 2), lessons_from(old + [(2, near(0, 0.82, 50 + n)) for n in range(8)], 3)
    effects = effects_of(before, fit_head(before), after, fit_head(after), 0.5)
    assert [(one.right_before, one.is_harm) for one in effects] == [(8, True), (8, False)]


def test_the_demos_nameless_foods_refuse_their_own_kind_until_it_is_taught():
    start = Start.of(
        joined([prototypes(0.9 * one[None], NO_OWNER, 1) for one in (AXES[0], AXES[1])]), ("lime", "lemon")
    )
    taught, lemon = [(0, near(0, 0.98, 10 + n)) for n in range(4)], unit(0.68 * AXES[0] + 0.73 * AXES[1])
    shown = np.stack([near(0, 0.8), lemon])
    assert fit_head(lessons_from(taught)).answers(shown).tolist() == [0, 0]
    assert fit_head(lessons_from(taught, start=start)).answers(shown).tolist() == [0, NO_OWNER]


def test_a_look_alike_that_the_demo_knows_is_refused_beside_the_food_that_is_taught():
    grapefruit, orange = AXES[0], near(0, 0.7, 1)
    start = Start.of(prototypes(0.9 * np.stack([grapefruit, orange]), NO_OWNER, 1), ("grapefruit", "orange"))
    taught = [(0, near(0, 0.98, 10 + n)) for n in range(4)]
    shown = np.stack([near(0, 0.8), orange])
    assert fit_head(lessons_from(taught)).answers(shown).tolist() == [0, 0]
    assert fit_head(lessons_from(taught, start=start)).answers(shown).tolist() == [0, NO_OWNER]


def test_a_kind_that_is_as_like_the_taught_photos_as_they_are_gives_way():
    start = Start.of(prototypes(0.9 * np.stack([AXES[0], near(0, 0.97, 1)]), NO_OWNER, 1), ("orange", "satsuma"))
    head = fit_head(lessons_from([(0, near(0, 0.98, 10 + n)) for n in range(4)], start=start))
    assert head.owners.tolist() == [0]


def test_a_hundred_foods_keep_several_prototypes_each_within_the_memory():
    rng = np.random.default_rng(0)
    head = fit_head(lessons_from([(n % 100, unit(rng.standard_normal(128))) for n in range(4800)], 100))
    assert np.bincount(head.owners).min() >= 4
    assert sum(part.nbytes for layer in head.dense_layers() for part in layer) <= HEAD_BYTES + 2048
