import numpy as np
import pytest

from k210_host.base.errors import InputError
from k210_host.vision.detect import detect
from k210_host.vision.yolo2 import decode_yolo2

ANCHORS = [0.5, 0.5, 1.71, 2.205, 3, 3, 4, 4, 5, 5]


def quiet(classes, anchors=5, rows=7, columns=7):
    return np.full((anchors, 5 + classes, rows, columns), -10, np.float32)


def flat(fields):
    return fields.reshape(-1, *fields.shape[2:])


def test_every_run_yolo2_vector_matches(shared):
    vectors = np.load(shared / "vectors/region_layer/region_layer.npz")
    compared = 0
    for case in range(60):
        tensor, anchors, threshold, nms, expected = (
            vectors[f"{case:02}.{key}"] for key in ("tensor", "anchors", "threshold", "nms", "boxes")
        )
        boxes = np.array(decode_yolo2(tensor, anchors, threshold, nms)).reshape(-1, 6)
        assert boxes[:, :5].tolist() == expected[:, :5].tolist(), case
        np.testing.assert_allclose(boxes[:, 5], expected[:, 5], atol=1e-6)
        compared += len(boxes)
    assert compared == 352


def test_softmax_finds_the_box_that_a_class_sigmoid_misses():
    fields = quiet(44)
    fields[1, :, 3, 0] = [0, 0, 0, 0, 2, *[-6] * 44]
    fields[1, 5 + 7, 3, 0] = -1
    [box] = decode_yolo2(flat(fields), ANCHORS, 0.25, 0.3)
    assert box == (0, 76, 43, 71, 7, pytest.approx(0.682930, abs=1e-6))
    assert detect("sigmoid", flat(fields), ANCHORS, 0.25, 0.3, (224, 224)).boxes() == []
    assert detect("sigmoid", flat(fields), ANCHORS, 0.2, 0.3, (224, 224)).boxes()[0].score == pytest.approx(
        0.236883, abs=1e-6
    )


def test_a_box_suppressed_in_one_class_returns_under_another():
    fields = quiet(2, anchors=2)
    fields[0, :, 3, 3] = [0, 0, 0, 0, 9, 0.2, 0]
    fields[1, :, 3, 3] = [0, 0, 0, 0, 9, 9, 0]
    boxes = decode_yolo2(flat(fields), [2, 2, 2, 2], 0.3, 0.3)
    assert [(box.class_id, round(box.score, 2)) for box in boxes] == [(1, 0.45), (0, 1.0)]


def test_a_grid_that_is_not_square_keeps_its_axes():
    fields = quiet(1, anchors=1, rows=4, columns=8)
    fields[0, :, 1, 6] = [0, 0, 0, 0, 9, 0]
    assert decode_yolo2(flat(fields), [1, 2], 0.5, 0.3, (256, 64))[0][:4] == (192, 8, 32, 32)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_wild_values_neither_raise_nor_warn(value):
    fields = quiet(3)
    fields[0, :, 0, 0] = value
    fields[1, :, 5, 5] = [0, 0, 0, 0, 9, 0, 9, 0]
    assert decode_yolo2(flat(fields), ANCHORS, 0.5, 0.3)[-1].class_id == 1


@pytest.mark.parametrize(
    ("shape", "anchors", "message"),
    [((40, 7, 7), [1] * 6, "40 output channels"), ((40, 7, 7), [1] * 9, "9 numbers"), ((7, 7), ANCHORS, "shape")],
)
def test_a_tensor_that_does_not_fit_its_anchors_is_refused(shape, anchors, message):
    with pytest.raises(InputError, match=message):
        decode_yolo2(np.zeros(shape), anchors, 0.5, 0.3)


def test_the_simulators_flat_output_is_decoded_where_only_one_grid_fits():
    tensor = np.random.default_rng(0).normal(0, 2, (40, 7, 10))
    boxes = decode_yolo2(tensor, ANCHORS, 0.5, 0.3, (320, 240))
    assert boxes
    assert decode_yolo2([tensor.ravel()], np.reshape(ANCHORS, (5, 2)).tolist(), 0.5, 0.3, (320, 240)) == boxes
    # 19 classes on 7x7, or one on 14x14.
    with pytest.raises(InputError, match="several grids"):
        decode_yolo2(flat(quiet(19)).ravel(), ANCHORS, 0.5, 0.3)


@pytest.mark.parametrize(
    "bad",
    [
        {"threshold": 50},
        {"nms": None},
        {"size": 224},
        {"anchors": "1,2"},
        {"anchors": [[1, 2], [3]]},
        {"anchors": np.ones((2, 5))},
        {"anchors": [-1] * 10},
    ],
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        decode_yolo2(flat(quiet(3)), **{"anchors": ANCHORS, "threshold": 0.5, "nms": 0.3} | bad)
