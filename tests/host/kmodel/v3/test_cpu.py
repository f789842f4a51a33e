import struct

import numpy as np
import pytest

from k210_host.kmodel.checker import check_structure
from k210_host.kmodel.layout import FeatureMap
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import read_model, write_model
from support.kmodels import after_picture
from support.models import pointwise

Q = np.random.default_rng(0).integers(0, 256, (2, 4, 4), np.uint8)
X = Q / 8 - 16
BYTES, FLOATS, OUT = 0, 32, 256
WEIGHTS = np.linspace(-0.2, 0.2, 96).reshape(3, 32)
SWAP = pointwise(FeatureMap(0, 2, 4, 4), [[0, 1], [1, 0]], copy_to=OUT)


def floats(*parts):
    return np.concatenate([np.ravel(part) for part in parts]).astype("<f4").tobytes()


def windows_of_three(values, reduce):
    """Stride 2 and padding 1, with the padding left out."""
    spans = (slice(0, 2), slice(1, 4))
    return [[[reduce(plane[rows, columns]) for columns in spans] for rows in spans] for plane in values]


POOL = (4, 4, 2, 2, 2, 2, 3, 3, 2, 2, 1, 1)
CASES = [
    ([layers.Dequantize(BYTES, OUT, 32, 2.0, 1.0)], 2.0 * Q + 1),
    ([layers.ChannelDequantize(BYTES, OUT, 2, 16, floats([2, 1, 3, -1]))], [2.0 * Q[0] + 1, 3.0 * Q[1] - 1]),
    ([layers.Quantize(FLOATS, OUT, 32, 0.25, -8.0)], ((Q.astype(int) - 64) // 2).clip(0)),
    ([layers.Requantize(BYTES, OUT, 32, bytes(reversed(range(256))))], 255 - Q),
    ([layers.GlobalAveragePool(FLOATS, OUT, 16, 2)], X.mean((1, 2))),
    ([layers.FullyConnected(FLOATS, OUT, 32, 3, 0, floats(WEIGHTS, [1, 2, 3]))], WEIGHTS @ X.ravel() + [1, 2, 3]),
    ([layers.Softmax(FLOATS, OUT, 32)], np.exp(X) / np.exp(X).sum()),
    ([layers.Logistic(FLOATS, OUT, 32)], 1 / (1 + np.exp(-X))),
    ([layers.L2Normalise(FLOATS, OUT, 32)], X / np.linalg.norm(X)),
    ([layers.Flatten(FLOATS, OUT, 4, 4, 2)], X.transpose(1, 2, 0)),
    ([layers.QuantisedFlatten(BYTES, OUT, 4, 4, 2)], Q.transpose(1, 2, 0)),
    ([layers.Add(FLOATS, FLOATS + 64, OUT, 16)], X[0] + X[1]),
    ([layers.QuantisedAdd(BYTES, 16, OUT, 16, 0, 2, 1, 0, 2, 1, 0, 1, 1)], (Q[0].astype(int) + Q[1] + 1) // 2),
    ([layers.QuantisedAdd(BYTES, 16, OUT, 16, 4, 1, 2, 0, 1, 1, 3, 1, 0)], Q[0] // 4 + 1 + Q[1] // 2 + 3),
    ([layers.QuantisedMaxPool(BYTES, OUT, *POOL)], windows_of_three(Q, np.max)),
    ([layers.AveragePool(FLOATS, OUT, *POOL)], windows_of_three(X, np.mean)),
    ([layers.Concat(OUT, 2, struct.pack("<4I", FLOATS + 64, 64, FLOATS, 64))], X[::-1]),
    ([layers.QuantisedConcat(OUT, 2, struct.pack("<4I", 16, 16, 0, 16))], Q[::-1]),
    ([layers.Resize(FLOATS, OUT, 4, 4, 2, 8, 2)], X[:, ::2].repeat(2, 2)),
    ([layers.QuantisedResize(BYTES, OUT, 4, 4, 2, 2, 8)], Q[:, :, ::2].repeat(2, 1)),
    ([layers.RemovePadding(BYTES, OUT, 2)], Q[:, 0, 0]),
    ([layers.AddPadding(1, 0, 2), SWAP, layers.RemovePadding(OUT, OUT, 2)], Q[0, 0, [2, 1]]),
    ([layers.Upload(BYTES, 0, 4, 4, 2), layers.Upload(FLOATS, 64, 4, 4, 2), SWAP], Q[::-1]),
]


@pytest.mark.parametrize(("steps", "expected"), CASES, ids=[steps[0].NAME for steps, _ in CASES])
def test_each_layer_type_is_written_read_and_run(steps, expected):
    kmodel = after_picture(*steps, output=steps[-1].writes[0])
    assert check_structure(kmodel) == []
    assert write_model(read_model(kmodel)) == kmodel
    assert Simulator(kmodel).run(Q)[0] == pytest.approx(np.ravel(expected), rel=1e-5)


def test_the_cases_cover_every_type():
    assert {steps[0].TYPE for steps, _ in CASES} == set(layers.CPU_LAYERS)
