"""A tiny finder and namer: a coloured 32-pixel cell of a 128-pixel window is an item, and is named by its colour."""

import numpy as np
from msgspec.structs import replace

from k210_host.bundle.describe import describe_model
from k210_host.bundle.manifest import Finder, InputContract, Label, Thresholds
from k210_host.bundle.store import write_bundle
from k210_host.kmodel.layer import Span
from k210_host.kmodel.layout import Pool, round_up
from k210_host.kmodel.v3.container import Model, write_model
from k210_host.kmodel.v3.layers import Dequantize
from support.models import colour_classifier, colour_strengths, pointwise


def colour_finder():
    colours = colour_strengths(128, pool=Pool.MEAN_4)
    halves = pointwise(colours.kpu_target, np.eye(3), pool=Pool.MEAN_4)
    cells = pointwise(halves.kpu_target, np.eye(3), pool=Pool.MEAN_2)
    weights = np.zeros((20, 3))
    weights[0] = 1
    head = pointwise(
        cells.kpu_target, weights, shift=1, add=np.array([112, 0, 0, 0, *[132] * 8, *[134] * 8]), copy_to=0
    )
    count = head.kpu_target.size
    output = Span(round_up(count, 8), 4 * count)
    layers = (colours, halves, cells, head, Dequantize(0, output.start, count, 0.125, -16.0))
    return write_model(Model(layers, (output,), round_up(output.end, 8)))


def item_bundle(folder, labels=("red", "green", "blue"), onnx=None, threshold=0.7, **contract):
    namer = colour_classifier(softmax=True)
    manifest = replace(
        describe_model(namer, [Label(name) for name in labels]),
        input=InputContract(128, 128, **contract),
        finder=Finder(32),
        thresholds=Thresholds(threshold),
    )
    return write_bundle(folder, manifest, namer, onnx and onnx.read_bytes(), force=True, finder=colour_finder()).folder
