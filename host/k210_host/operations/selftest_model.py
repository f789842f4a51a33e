"""A tiny detector made to expose the chip: its sums often fall on a rounding tie, and any picture gives it boxes."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from k210_host.bundle.describe import describe_model
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import Bundle, write_bundle
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layer import Span
from k210_host.kmodel.layout import FeatureMap, Pool
from k210_host.kmodel.tables import Segment, pack_activation, pack_batch_norm
from k210_host.kmodel.v3.container import Model, write_model
from k210_host.kmodel.v3.layers import Dequantize

_SIDE_PX = 64
_ANCHORS = 5
_LABELS = (Label("first"), Label("second"), Label("third"))
# Boxes this large overlap, so NMS leaves far fewer than run_yolo2's limit of ten.
_ANCHOR_CELLS = 3.0
_MIDDLE = 128
_FAR_LINE = 16384


def write_probe(folder: Path) -> Bundle:
    kmodel = probe_model()
    anchors = [(_ANCHOR_CELLS, _ANCHOR_CELLS)] * _ANCHORS
    # The board runs alone between two checks, and must not count the probe's boxes as stock.
    manifest = describe_model(kmodel, _LABELS, anchors=anchors, threshold=0.3, background=_LABELS[0].en)
    return write_bundle(folder, manifest, kmodel)


def probe_model() -> bytes:
    rng = np.random.default_rng(210)
    centres = np.full((_ANCHORS, 5 + len(_LABELS)), _MIDDLE)
    centres[:, 4], centres[0, 4:6] = 0, 220

    def layer(source: FeatureMap, shape: tuple[int, ...], centre: ArrayLike, pool: Pool) -> Convolution:
        weights = rng.integers(_MIDDLE - 12, _MIDDLE + 13, shape).astype(np.uint8)
        scaling = pack_batch_norm(np.ones(shape[0]), 6, 2 * np.asarray(centre))
        # Halving puts every odd value on a tie.
        halving = pack_activation([Segment(0, y_mul=1, shift=1)])
        return Convolution.build(
            source,
            _FAR_LINE - source.line,
            weights,
            scaling,
            halving,
            pool=pool,
            input_zero=_MIDDLE,
            weight_zero=_MIDDLE,
            copy_to=0 if pool == Pool.NONE else None,
        )

    stem = layer(FeatureMap(0, 3, _SIDE_PX, _SIDE_PX), (8, 3, 3, 3), _MIDDLE, Pool.MEAN_4)
    body = layer(stem.kpu_target, (16, 8, 3, 3), _MIDDLE, Pool.MEAN_4)
    head = layer(body.kpu_target, (centres.size, 16, 1, 1), centres.ravel(), Pool.NONE)
    count = head.kpu_target.size
    output = Span(count, 4 * count)
    return write_model(Model((stem, body, head, Dequantize(0, count, count, 1 / 32, -4.0)), (output,), output.end))
