"""The time model against layer times that people have logged on real boards, with Kendryte's SDK at 400 MHz."""

import numpy as np
import pytest

from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layout import FeatureMap
from k210_host.kmodel.tables import pack_batch_norm
from k210_host.kmodel.timing import KPU_HZ, convolution_cycles
from support.models import RAMP

# Input channels, rows and columns, output channels (None if depthwise), kernel, and milliseconds.
# github.com/kendryte/nncase/issues/77 gives only the times of Sipeed's face detector; the shapes are inferred.
FACE_DETECTOR = [
    (3, 240, 320, 16, 3, 0.206),
    (16, 120, 160, None, 3, 0.039),
    (16, 120, 160, 32, 1, 0.514),
    (32, 60, 80, None, 3, 0.029),
    (32, 60, 80, 64, 1, 0.680),
    (64, 60, 80, None, 3, 0.053),
    (64, 60, 80, 64, 1, 1.328),
    (64, 30, 40, None, 3, 0.020),
    (64, 30, 40, 128, 1, 0.704),
    (128, 30, 40, None, 3, 0.034),
    (128, 30, 40, 128, 1, 1.385),
    (128, 15, 20, None, 3, 0.016),
    (128, 15, 20, 256, 1, 0.781),
    (256, 15, 20, None, 3, 0.025),
    (256, 15, 20, 256, 1, 1.522),
]
# github.com/kendryte/nncase/issues/95
PLAIN_3X3 = [(3, 240, 320, 16, 3, 0.210), (16, 120, 160, 16, 3, 0.268)]


@pytest.mark.parametrize("logged", FACE_DETECTOR + PLAIN_3X3)
def test_a_convolution_takes_what_a_board_logged(logged):
    channels, rows, columns, outputs, kernel, logged_ms = logged
    weights = np.zeros((outputs or channels, channels if outputs else 1, kernel, kernel), np.uint8)
    batch_norm = pack_batch_norm(np.ones(len(weights)), 0, 0)
    source = FeatureMap(0, channels, rows, columns)
    layer = Convolution.build(source, source.lines, weights, batch_norm, RAMP, depthwise=not outputs)
    assert 1000 * convolution_cycles(layer) / KPU_HZ == pytest.approx(logged_ms, rel=0.01, abs=0.012)
