"""Chooses 8-bit weights that best reproduce a layer's float sums from the inputs that it will really get.

Arrays are [groups, rows, inputs]. A dense layer is one group; a depthwise layer has one group, of one row, a channel.
"""

from typing import NamedTuple

import numpy as np

from k210_tools.compile.activations import Floats

WEIGHT_ZERO = 128
_LIMIT = 127
_BLOCK = 64
_RIDGE = 40.0
_DAMPING = 0.03


class Rounded(NamedTuple):
    """sums = scale * (levels @ inputs) + offset, for each row."""

    levels: Floats
    scale: Floats
    offset: Floats


def round_plainly(weights: Floats, offset: Floats) -> Rounded:
    scale = _scales(weights)
    return Rounded(np.round(weights / scale[..., None]), scale, offset)


def round_to_fit(weights: Floats, inputs: Floats, targets: Floats) -> Rounded:
    """`inputs` is [groups, inputs, samples] and `targets` [groups, rows, samples]."""
    samples, count = inputs.shape[-1], weights.shape[-1]
    input_mean, target_mean = inputs.mean(-1, dtype=np.float64), targets.mean(-1, dtype=np.float64)
    centred = inputs - input_mean[..., None].astype(np.float32)
    errors = targets - target_mean[..., None].astype(np.float32) - weights.astype(np.float32) @ centred
    covariance = (centred @ centred.mT).astype(np.float64) / samples
    typical = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / count + 1

    # Least squares undoes what it can of the earlier layers' errors. Few samples earn only a small correction.
    ridge = np.eye(count) * typical * _RIDGE * count / samples
    weights = weights + np.linalg.solve(covariance + ridge, centred @ errors.mT / samples).mT

    covariance += np.eye(count) * typical * _DAMPING
    scale = _scales(weights)
    if weights.shape[1] == 1:
        levels, scale = _best_of_many_scales(weights, scale, covariance)
    else:
        levels = _round_in_turn(weights / scale[..., None], covariance)
    return Rounded(levels, scale, target_mean - scale * (levels @ input_mean[..., None])[..., 0])


def _scales(weights: Floats) -> Floats:
    return np.maximum(np.abs(weights).max(-1), 1e-100) / _LIMIT


def _best_of_many_scales(weights: Floats, scale: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """With nine weights, some slightly coarser grid nearly always lies far closer to them all."""
    scales = scale * np.linspace(1, 1.5, 96)
    levels = _round_in_turn(weights / scales[..., None], covariance)
    errors = levels * scales[..., None] - weights
    best = (errors @ covariance * errors).sum(-1).argmin(-1)[:, None]
    return np.take_along_axis(levels, best[..., None], 1), np.take_along_axis(scales, best, 1)


def _round_in_turn(weights: Floats, covariance: Floats) -> Floats:
    """Round one input's weights at a time, and let those not yet rounded make up the error (as GPTQ does)."""
    order = np.argsort(-np.diagonal(covariance, axis1=1, axis2=2).sum(0), kind="stable")
    spread = np.linalg.cholesky(np.linalg.inv(covariance[:, order[:, None], order]))
    spread /= np.diagonal(spread, axis1=1, axis2=2)[:, None, :]
    remaining = np.ascontiguousarray(weights[..., order].mT)
    levels, errors = np.empty_like(remaining), np.zeros_like(remaining)
    for start in range(0, len(order), _BLOCK):
        end = min(start + _BLOCK, len(order))
        remaining[:, start:end] -= spread[:, start:end, :start] @ errors[:, :start]
        for index in range(start, end):
            wanted = remaining[:, index] - (spread[:, index, None, start:index] @ errors[:, start:index])[:, 0]
            levels[:, index] = np.round(wanted).clip(-_LIMIT, _LIMIT)
            errors[:, index] = wanted - levels[:, index]
    return levels.mT[..., np.argsort(order)]
