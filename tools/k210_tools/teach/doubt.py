"""Finds likely wrong labels by cross-validation. A classifier that is fitted on a photo just learns its label."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from k210_host.base.arrays import Floats
from k210_tools.data.dataset import Sample
from k210_tools.evaluate.shares import doubtful_label

_FOLDS = 10
_RIDGE = 1.0
_LEAST_LEAD = 0.2
_FEWEST_TO_LEARN_FROM = 3


def doubtful_labels(samples: Sequence[Sample], features: Floats, names: Sequence[str]) -> list[dict[str, Any]]:
    """The photos whose features belong with another class, the surest first. There is a row of features for each."""
    rows = [row for row, sample in enumerate(samples) if sample.class_id is not None]
    if not rows:
        return []
    class_ids, inputs = np.array([samples[row].class_id for row in rows]), features[rows].astype(np.float64)
    inputs = (inputs - inputs.mean(0)) / (inputs.std(0) + 1e-6) / np.sqrt(inputs.shape[1])
    # Copies and frames of one video would vouch for one another, so they share a fold.
    folds = np.array([zlib.crc32(ascii(samples[row].group or samples[row].digest()).encode()) % _FOLDS for row in rows])
    doubted = np.zeros(len(rows), bool)
    # The second round learns without the first one's suspects, which may have hidden others.
    for _ in range(2):
        scores = _out_of_fold(inputs, np.eye(len(names))[class_ids], folds, ~doubted)
        leads = scores.max(1) - scores[np.arange(len(rows)), class_ids]
        doubted = leads > _LEAST_LEAD
    return [
        doubtful_label(samples[rows[at]], names, int(scores[at].argmax()), min(1.0, float(scores[at].max())))
        for at in np.argsort(-leads)[: doubted.sum()]
    ]


def _out_of_fold(inputs: Floats, targets: Floats, folds: NDArray[np.int_], trusted: NDArray[np.bool_]) -> Floats:
    """Ridge regression, in which rare classes weigh as much as common ones."""
    counts = targets[trusted].sum(0)
    weights = trusted * (targets @ (counts[counts > 0].mean() / np.maximum(counts, 1)))
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    weighted = inputs.T * weights
    gram, moments = weighted @ inputs + _RIDGE * np.eye(inputs.shape[1]), weighted @ targets
    scores = targets.copy()
    for fold in np.unique(folds):
        held = folds == fold
        head = np.linalg.solve(gram - weighted[:, held] @ inputs[held], moments - weighted[:, held] @ targets[held])
        judged = held & (targets @ targets[trusted & ~held].sum(0) >= _FEWEST_TO_LEARN_FROM)
        scores[judged] = inputs[judged] @ head
    return scores
