import math

import numpy as np
import pytest
import torch

from k210_host import decode_yolo2
from k210_tools.detect.targets import pad_targets
from k210_tools.detect.yolo2 import LOSSES, loss_v2, match, old_loss

ANCHORS = torch.tensor([[1.0, 1], [2, 2], [2, 4], [4, 2], [5, 5]])
CLASSES, GRID = 3, 7
SLOTS = 5 * GRID * GRID
NOTHING = np.zeros((0, 5))


def in_cells(cx, cy, w, h, class_id):
    return [*(np.array([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2]) / GRID), class_id]


def blank_output():
    return torch.zeros(1, 5 * (5 + CLASSES), GRID, GRID, requires_grad=True)


def test_an_object_takes_its_centres_cell_and_best_anchor_and_the_first_wins_a_collision():
    tall, rival, wide = in_cells(1.5, 4.2, 2, 3.8, 2), in_cells(1.9, 4.9, 2, 4, 0), in_cells(1.5, 4.2, 3, 1.8, 1)
    matches = match(pad_targets([NOTHING, np.array([tall, rival, wide])]), ANCHORS, GRID, GRID)
    assert torch.stack(matches.slots, dim=1).tolist() == [[1, 2, 4, 1], [1, 3, 4, 1]]
    assert matches.class_ids.tolist() == [2, 1]


def test_both_losses_worked_by_hand():
    targets = pad_targets([np.array([in_cells(3.5, 3.5, 1, 1, 0)])])
    v2 = {name: term.item() for name, term in loss_v2(blank_output(), targets, ANCHORS).items()}
    background = 0.5 * (SLOTS - 1) * math.log(2) * 0.5**2
    expected = {"xy": 0, "wh": 0, "class": math.log(3), "object": 2 * math.log(2), "background": background, "ciou": 0}
    assert v2 == pytest.approx(expected, abs=1e-4)
    assert old_loss(blank_output(), targets, ANCHORS)["object"].item() == pytest.approx(
        (SLOTS - 1 + 8) * math.log(2) / SLOTS
    )


@pytest.mark.parametrize(("name", "neighbour_is_pushed_down"), [("v2", False), ("old", True)])
def test_only_loss_v2_spares_a_good_box_in_another_slot(name, neighbour_is_pushed_down):
    output = blank_output()
    sum(LOSSES[name](output, pad_targets([np.array([in_cells(3.5, 3.5, 5, 5, 0)])]), ANCHORS).values()).backward()
    objectness = output.grad.view(5, -1, GRID, GRID)[4, 4]
    assert objectness[3, 3] < 0 < objectness[0, 0]
    assert (objectness[3, 4] > 0) == neighbour_is_pushed_down


@pytest.mark.parametrize("name", LOSSES)
def test_a_batch_without_objects_teaches_only_objectness(name):
    output = blank_output()
    sum(LOSSES[name](output, pad_targets([NOTHING]), ANCHORS).values()).backward()
    assert output.grad.view(5, -1, GRID, GRID).abs().sum((0, 2, 3)).nonzero().flatten().tolist() == [4]


@pytest.mark.parametrize("name", LOSSES)
def test_what_the_loss_teaches_is_what_the_boards_decoder_reads(name):
    targets = pad_targets([np.array([in_cells(1.7, 4.2, 1.5, 3, 2), in_cells(5.1, 1.4, 3, 1.5, 1)])])
    output = (blank_output() - 2).detach().requires_grad_()
    optimizer = torch.optim.Adam([output], lr=0.2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 150)
    for _ in range(150):
        optimizer.zero_grad()
        sum(LOSSES[name](output, targets, ANCHORS).values()).backward()
        optimizer.step()
        schedule.step()
    boxes = decode_yolo2(output.detach().numpy(), ANCHORS.numpy(), 0.8, 0.3)
    np.testing.assert_allclose([box[:4] for box in boxes], [[30, 86, 48, 96], [115, 20, 96, 48]], atol=2)
    assert [box.class_id for box in boxes] == [2, 1]
