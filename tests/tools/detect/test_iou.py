import numpy as np
import pytest
import torch

from k210_tools.detect.iou import box_iou


@pytest.fixture(scope="module")
def pairs(shared):
    return {key: torch.from_numpy(value) for key, value in np.load(shared / "vectors/ultralytics/bbox_iou.npz").items()}


@pytest.mark.parametrize("kind", ["iou", "giou", "diou", "ciou"])
def test_overlaps_match_the_reference(pairs, kind):
    torch.testing.assert_close(box_iou(pairs["box1"], pairs["box2"], kind), pairs[kind], rtol=1e-4, atol=1e-4)


def test_the_ciou_gradient_matches_the_reference(pairs):
    first = pairs["box1"].clone().requires_grad_()
    box_iou(first, pairs["box2"], "ciou").sum().backward()
    torch.testing.assert_close(first.grad, pairs["ciou_grad_box1"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "expected"), [("iou", 1 / 5), ("giou", 1 / 5 - 1 / 6), ("diou", 1 / 5 - 1.25 / 13), ("ciou", 0.10176)]
)
def test_overlaps_worked_by_hand(kind, expected):
    square, bar = torch.tensor([0.0, 0, 2, 2]), torch.tensor([1.0, 0, 3, 1])
    assert float(box_iou(square, bar, kind)) == pytest.approx(expected, abs=1e-4)
