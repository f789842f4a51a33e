import numpy as np
import torch

from k210_tools.detect.anchors import AssignmentAudit, audit_assignment, cluster_anchors

SHAPES = torch.tensor([[0.5, 0.5], [1, 2], [3, 1], [3, 3], [6, 5]])


def test_k_means_finds_five_shapes_of_unequal_frequency():
    sizes = SHAPES.repeat_interleave(torch.tensor([200, 10, 30, 100, 20]), dim=0)
    jitter = 1 + 0.03 * torch.randn(sizes.shape, generator=torch.Generator().manual_seed(1))
    torch.testing.assert_close(cluster_anchors(sizes * jitter), SHAPES, rtol=0.03, atol=0)


def test_one_box_is_enough_for_five_anchors():
    assert cluster_anchors(torch.tensor([[2.0, 3]])).tolist() == [[2, 3]] * 5


def test_the_audit_counts_collisions_and_poor_fits():
    square, sliver = [0.0, 0, 0.3, 0.3, 0], [0.0, 0.5, 1, 0.6, 1]
    audit = audit_assignment([np.array([square, square, sliver]), np.array([square])], SHAPES, 10, 10)
    assert audit == AssignmentAudit(
        4, collisions=1, mean_anchor_iou=0.825, poorly_fitted=1, objects_per_anchor=[0, 0, 1, 3, 0]
    )
