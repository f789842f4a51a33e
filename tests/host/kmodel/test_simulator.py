import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from k210_host import Simulator, decode_yolo2
from k210_host.base.errors import InputError
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layout import FeatureMap
from k210_host.kmodel.tables import Segment, pack_activation, pack_batch_norm
from k210_host.kmodel.v3.container import read_model, write_model
from k210_host.kmodel.v3.layers import Quantize
from k210_host.vision.preprocess import preprocess
from support.kmodels import alone, plain_convolution, random_convolution, tiny_v4
from support.models import RAMP, colour_classifier


def rounding_like_nncase(kmodel):
    """MaixPy's quantize layer truncates, so half a step makes it round."""
    model = read_model(kmodel)
    shifted = [
        replace(one, bias=one.bias - one.scale / 2) if isinstance(one, Quantize) else one for one in model.layers
    ]
    return write_model(replace(model, layers=tuple(shifted)))


def test_every_vector_of_nncases_simulator_matches_bit_for_bit(shared):
    vectors = sorted((shared / "vectors/kpu").glob("*.npz"))
    assert len(vectors) >= 17
    for path in vectors:
        simulator, vector = Simulator(rounding_like_nncase(path.with_suffix(".v3.kmodel").read_bytes())), np.load(path)
        for x, y in zip(vector["x"], vector["y"], strict=True):
            assert simulator.run(x)[0].tobytes() == y.tobytes(), path.name


@pytest.mark.parametrize("name", ["fruit3", "voc20"])
def test_public_detectors_give_their_recorded_outputs_and_objects(shared, name):
    folder = shared / "models/public" / name
    facts = json.loads((folder / "model.json").read_text())
    simulator = Simulator(folder / facts["model"])
    for photo, expected in facts["simulated"].items():
        output = simulator.run(preprocess(folder / photo, *facts["input_wh"]))[0]
        assert hashlib.sha256(output.tobytes()).hexdigest() == expected["output_sha256"]
        settings = facts["anchors"], facts["threshold"], facts["nms"], facts["input_wh"]
        boxes = decode_yolo2(output.reshape(-1, *facts["grid_hw"]), *settings)
        found = {(facts["labels"][box.class_id], round(box.score, 3)) for box in boxes}
        assert found == {(one["label"], one["score"]) for one in expected["detections"]}


def test_public_models_with_float_layers_answer_sensibly(shared):
    iris = Simulator(shared / "models/public/iris/iris.kmodel")
    assert [iris.run(flower)[0].argmax() for flower in ([5.1, 3.5, 1.4, 0.2], [7.7, 3.0, 6.1, 2.3])] == [0, 2]
    one = np.zeros((1, 28, 28), np.uint8)
    one[0, 4:24, 13:16] = 255
    assert Simulator(shared / "models/public/mnist/mnist.kmodel").run(one)[0][1] > 0.9


@given(st.integers(0, 1 << 32), st.sampled_from(["R", "R01"]))
def test_any_convolution_follows_the_plain_arithmetic(seed, rounding):
    layer = random_convolution(seed)
    x = np.random.default_rng(seed).integers(0, 256, layer.kpu_source.shape, np.uint8)
    found = Simulator(write_model(alone(layer)), rounding).run(x)[0]
    assert found.tolist() == plain_convolution(layer, x, rounding).ravel().tolist()


def test_the_two_roundings_part_on_ties():
    halve = pack_activation([Segment(0, y_mul=1, shift=1)])
    weights, batch_norm = np.ones((1, 1, 1, 1), np.uint8), pack_batch_norm([1], 0, 0)
    kmodel = write_model(alone(Convolution.build(FeatureMap(0, 1, 4, 4), 8, weights, batch_norm, halve, copy_to=0)))
    x = np.arange(16, dtype=np.uint8).reshape(1, 4, 4)
    assert Simulator(kmodel).run(x)[0][:6].tolist() == [0, 0, 1, 2, 2, 2]
    assert Simulator(kmodel, "R01").run(x)[0][:6].tolist() == [0, 1, 1, 2, 2, 3]


def test_sums_too_large_for_float32_stay_exact():
    weights = np.full((1, 1001, 1, 1), 255, np.uint8)
    weights[0, 0] = 1
    batch_norm = pack_batch_norm([1], 0, -1000 * 255 * 255)
    layer = Convolution.build(FeatureMap(0, 1001, 4, 4), 2048, weights, batch_norm, RAMP, copy_to=0)
    x = np.full((1001, 4, 4), 255, np.uint8)
    x[0] = np.arange(16).reshape(4, 4)
    assert Simulator(write_model(alone(layer))).run(x)[0].tolist() == list(range(16))


def test_threads_can_share_a_simulator():
    simulator = Simulator(colour_classifier())
    pictures = np.random.default_rng(0).integers(0, 256, (24, 3, 32, 32), np.uint8)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(simulator.run, pictures)), list(map(simulator.run, pictures)))


@pytest.mark.parametrize(
    "x", [np.zeros((32, 32, 3), np.uint8), np.zeros((3, 32, 32), np.float32), np.full((3, 32, 32), 256)]
)
def test_a_picture_of_another_layout_or_type_is_refused(x):
    with pytest.raises(InputError, match="takes uint8 3x32x32"):
        Simulator(colour_classifier()).run(x)


def test_nested_lists_of_bytes_run_as_the_array_does():
    simulator, x = Simulator(colour_classifier()), np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)
    assert np.array_equal(simulator.run(x.tolist()), simulator.run(x))


def test_a_file_that_cannot_be_simulated_is_named_and_explained(tmp_path):
    (tmp_path / "new.kmodel").write_bytes(b"LDMK\5\0\0\0")
    with pytest.raises(InputError, match=r"new\.kmodel: this is a kmodel V5"):
        Simulator(str(tmp_path / "new.kmodel"))


def test_a_v4_gives_what_the_same_network_gives_as_v3():
    x = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8) // np.uint8([[[1]], [[2]], [[3]]])
    (scores,) = Simulator(tiny_v4(32, 3)).run(x)
    assert scores == pytest.approx(Simulator(colour_classifier(softmax=True)).run(x)[0], rel=1e-5)
    assert scores[0] > 0.8
