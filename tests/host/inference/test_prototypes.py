import numpy as np
import pytest

from k210_host.base.flash_map import BLOCK_BYTES
from k210_host.demo import BUNDLE_FOLDER
from k210_host.kmodel.checker import check_structure
from k210_host.kmodel.simulator import Simulator
from k210_host.learning.adding import MOST_PROTOTYPES_OF_A_CLASS, with_class
from k210_host.learning.prototype_files import (
    ROOM_TO_LEARN_BYTES,
    embedding_model,
    head_of,
    kmodel_with,
    with_room_to_learn,
)
from k210_host.learning.prototypes import NO_OWNER, empty_head, groups_of, unit

AXES = np.eye(96, dtype=np.float32)
KMODEL = (BUNDLE_FOLDER / "model.kmodel").read_bytes()


def around(direction, photos=24, seed=0):
    noise = np.random.default_rng(seed).standard_normal((photos, 3, 96), np.float32)
    return unit(unit(direction) + 0.06 * noise)


def test_a_picture_like_no_prototype_scores_near_zero_for_every_class():
    head = empty_head(96, 0).adding(0, AXES[:2]).adding(1, AXES[2:3])
    np.testing.assert_allclose(head.scores(AXES[1:4]), [[1, 0], [0, 1], [0, 0]], atol=0.03)


def test_photos_are_sorted_into_their_looks():
    groups = groups_of(np.concatenate([around(AXES[0], 8), around(AXES[1], 8)])[:, 0], 5)
    assert (len(set(groups[:8])), len(set(groups[8:])), len(set(groups))) == (1, 1, 2)


def test_a_class_beside_an_old_one_is_learnt_without_taking_it_over():
    near = 0.8 * AXES[0] + 0.6 * AXES[1]
    head = with_class(with_class(empty_head(96, 0), 0, around(AXES[0])), 1, around(near))
    for class_id, direction in enumerate((AXES[0], near)):
        assert (head.scores(around(direction, 100, 1)[:, 0])[:, class_id] > 0.5).mean() > 0.95
    assert head.scores(around(AXES[5])[:, 0]).max() < 0.1


def test_a_rival_makes_way_for_a_food_that_is_like_it():
    head = with_class(empty_head(96, 0), 0, around(AXES[0])).adding(NO_OWNER, 1.2 * AXES[1:3])
    head = with_class(head, 1, around(AXES[1]))
    assert head.scores(around(AXES[1], seed=1)[:, 0])[:, 1].min() > 0.8
    assert (head.owners == NO_OWNER).sum() == 1


def test_refreshing_again_and_again_keeps_the_head_small_and_the_first_look():
    head = with_class(empty_head(96, 0), 0, around(AXES[0], 8))
    for seed in range(8):
        head = with_class(head, 0, around(AXES[1], seed=seed))
    assert len(head.owners) == MOST_PROTOTYPES_OF_A_CLASS
    assert head.scores(around(AXES[0], seed=9)[:, 0]).min() > 0.5


@pytest.mark.parametrize("gap", [0, 2000, ROOM_TO_LEARN_BYTES + 8])
def test_a_rewritten_kmodel_gives_the_heads_scores_wherever_the_head_lies(gap):
    head = head_of(KMODEL)
    head = head.adding(head.classes, head.prototypes[:2] * 0.9).adding(NO_OWNER, head.prototypes[2:3])
    head_bytes = len(kmodel_with(KMODEL, head, 5 * BLOCK_BYTES)) - 5 * BLOCK_BYTES
    crowded = kmodel_with(KMODEL, head, (6 * BLOCK_BYTES - head_bytes - gap) // 8 * 8)
    roomy = with_room_to_learn(crowded)
    assert len(roomy) % BLOCK_BYTES <= BLOCK_BYTES - ROOM_TO_LEARN_BYTES
    assert (roomy == crowded) == (gap > ROOM_TO_LEARN_BYTES)
    assert not check_structure(roomy)
    assert head_of(roomy).owners.tolist() == head.owners.tolist()
    picture = np.random.default_rng(0).integers(0, 256, (3, 224, 224), np.uint8)
    expected = head.scores(Simulator(embedding_model(KMODEL)).run(picture)[0])
    np.testing.assert_allclose(Simulator(roomy).run(picture)[0], expected, rtol=1e-3)
