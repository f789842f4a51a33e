import numpy as np
import pytest
import torch

from k210_tools.detect.assigner import assign
from k210_tools.detect.dfl import anchor_free_loss
from k210_tools.detect.iou import corners
from k210_tools.detect.targets import pad_targets

NO_OBJECTS = np.zeros((0, 5))


def vectors(shared, name):
    return {key: torch.from_numpy(value) for key, value in np.load(shared / f"vectors/ultralytics/{name}.npz").items()}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", ["main", "tiny"])
def test_the_assigner_matches_the_reference(shared, case):
    given = vectors(shared, f"assigner_{case}")
    class_ids = torch.where(given["mask_gt"] > 0, given["gt_labels"], -1)[..., 0].long()
    result = assign(given["pd_scores"], given["pd_bboxes"], given["anc_points"], given["gt_bboxes"], class_ids, 16)

    chosen = given["fg_mask"]
    assert torch.equal(result.foreground, chosen)
    assert torch.equal(result.object_index[chosen], given["target_gt_idx"][chosen])
    assert torch.equal(class_ids.gather(1, result.object_index)[chosen], given["target_labels"][chosen])
    assert_close(result.boxes[chosen], given["target_bboxes"][chosen])
    assert_close(result.scores, given["target_scores"])
    torch.testing.assert_close(result.alignment, given["align_metric"], rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("case", ["main", "tiny"])
def test_the_loss_and_its_gradients_match_the_reference(shared, case):
    given = vectors(shared, f"loss_{case}")
    maps = [given[level].requires_grad_() for level in ("p3", "p4", "p5")]
    height, width = given["image_hw"].tolist()
    rows = torch.cat([corners(given["bboxes"][:, :2], given["bboxes"][:, 2:]), given["cls"][:, None]], dim=1)
    targets = pad_targets([rows[given["batch_idx"] == picture].numpy() for picture in range(3)])

    terms = torch.stack(list(anchor_free_loss(maps, targets, 5, (width, height)).values()))
    assert_close(terms, given["loss_items"])
    assert_close(terms * 3, given["loss_times_batch"])
    (terms.sum() * 3).backward()
    for level in ("p3", "p4", "p5"):
        assert_close(given[level].grad, given[f"grad_{level}"])

    empty = anchor_free_loss(maps, pad_targets([NO_OBJECTS] * 3), 5, (width, height))
    assert_close(torch.stack(list(empty.values())), given["loss_items_no_targets"])


def test_a_cell_that_two_objects_claim_goes_to_the_better_overlap():
    objects = torch.tensor([[[0.0, 0, 64, 64], [0, 0, 32, 32]]])
    points = torch.tensor([[16.0, 16], [48, 48], [80, 80]])
    predicted = torch.tensor([[[0.0, 0, 32, 32], [0, 0, 64, 64], [0, 0, 64, 64]]])
    result = assign(torch.full((1, 3, 2), 0.5), predicted, points, objects, torch.tensor([[0, 1]]), 16)
    assert result.foreground.tolist() == [[True, True, False]]
    assert_close(result.scores, torch.tensor([[[0.0, 1], [1, 0], [0, 0]]]))


def test_an_object_smaller_than_a_cell_still_teaches_one():
    values = torch.zeros(1, 4 * 8 + 1, 2, 2)
    values[0, 0:32:8] = 3
    values.requires_grad_()
    between_centres = pad_targets([np.array([[0.28, 0.28, 0.48, 0.48, 0]])])
    sum(anchor_free_loss([values], between_centres, 1, (64, 64)).values()).backward()
    assert (values.grad[0, :-1].abs().sum(0) > 0).tolist() == [[True, False], [False, False]]
