"""Tiny kmodels with hand-set weights, whose answers follow from a picture's colours."""

import numpy as np

from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layer import Span
from k210_host.kmodel.layout import FeatureMap, Pool, round_up
from k210_host.kmodel.tables import Segment, pack_activation, pack_batch_norm
from k210_host.kmodel.v3.container import Model, write_model
from k210_host.kmodel.v3.layers import Dequantize, FullyConnected, GlobalAveragePool, Softmax

RAMP = pack_activation([Segment(0, y_mul=1)])
SECOND_LINE = 16384


def pointwise(source, weights, *, shift=0, add=0, **options):
    """clamp((weights @ x >> shift) + add), written to whichever half of KPU RAM the source is not in."""
    stored = (np.array(weights) + 128).astype(np.uint8)[:, :, None, None]
    batch_norm = pack_batch_norm(np.ones(len(stored)), shift, add)
    return Convolution.build(source, SECOND_LINE - source.line, stored, batch_norm, RAMP, weight_zero=128, **options)


def colour_strengths(size, **options):
    """How far each of red, green and blue stands above the other two, from 0 to 255. `size` may be (w, h)."""
    width, height = size if isinstance(size, tuple) else (size, size)
    return pointwise(FeatureMap(0, 3, height, width), 3 * np.eye(3) - 1, shift=1, **options)


def colour_classifier(size=32, classes=3, softmax=False):
    """Red, green and blue pictures win classes 0, 1 and 2 with a logit of up to 12. Grey gives all zeros."""
    colours = colour_strengths(size, pool=Pool.MEAN_4 if size >= 16 else Pool.NONE, copy_to=0)
    count = colours.kpu_target.size
    floats = round_up(count, 8)
    means = floats + round_up(4 * count, 8)
    logits = means + 16
    probabilities = logits + round_up(4 * classes, 8)
    table = np.concatenate([12 * np.eye(classes, 3).ravel(), np.zeros(classes)]).astype("<f4").tobytes()
    layers = (
        colours,
        Dequantize(0, floats, count, 1 / 255, 0.0),
        GlobalAveragePool(floats, means, count // 3, 3),
        FullyConnected(means, logits, 3, classes, 0, table),
        *([Softmax(logits, probabilities, classes)] if softmax else []),
    )
    output = Span(probabilities if softmax else logits, 4 * classes)
    return write_model(Model(layers, (output,), round_up(output.end, 8)))


def colour_detector(size=64, anchors=5, classes=3):
    """A YOLOv2 head on 16-pixel cells.

    A cell that is more than half filled with red, green or blue gives one box of class 0, 1 or 2, centred on the
    cell and of the size of anchor 0. Grey gives none.
    """
    colours = colour_strengths(size, pool=Pool.MEAN_4)
    cells = pointwise(colours.kpu_target, np.eye(3), pool=Pool.MEAN_4)
    weights, add = np.zeros((anchors, 5 + classes, 3)), np.full((anchors, 5 + classes), 128)
    weights[0, 4], add[:, 4] = 1, 64
    weights[0, 5:], add[:, 5:] = np.eye(classes, 3), 80
    head = pointwise(cells.kpu_target, weights.reshape(-1, 3), shift=1, add=add.ravel(), copy_to=0)
    count = head.kpu_target.size
    output = Span(round_up(count, 8), 4 * count)
    layers = (colours, cells, head, Dequantize(0, output.start, count, 0.125, -16.0))
    return write_model(Model(layers, (output,), round_up(output.end, 8)))
