"""The step from a backbone's features to an embedding, in which likeness means being the same food."""

import numpy as np
import torch

from k210_host.base.arrays import Floats
from k210_tools.networks.classifiers import EMBEDDING_SIZE
from k210_tools.networks.mobilenet import Folded

# A share of the mean variance, added to every variance so that no direction seems exact.
_VARIANCE_FLOOR = 0.1


def fit_projection(features: Floats, kinds: np.ndarray, floor: float = _VARIANCE_FLOOR) -> Folded:
    """It plays down what differs between pictures of one kind, and keeps the directions that then vary most."""
    groups = np.unique(kinds, return_inverse=True)[1]
    means = np.stack([features[groups == group].mean(0) for group in range(groups.max() + 1)])
    centre, within = features.mean(0), np.cov((features - means[groups]).T, bias=True)
    within += (floor * within.diagonal().mean() + 1e-9) * np.eye(len(within))
    whitening = np.linalg.inv(np.linalg.cholesky(within)).T
    directions = np.linalg.eigh(np.cov(((features - centre) @ whitening).T, bias=True))[1][:, ::-1]
    projection = (whitening @ directions[:, :EMBEDDING_SIZE]).astype(np.float32)
    return Folded(torch.tensor(projection.T[..., None, None]), torch.tensor(-centre @ projection))
