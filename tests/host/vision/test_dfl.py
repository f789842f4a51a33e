import numpy as np
import pytest

from k210_host.base.errors import InputError
from k210_host.vision.detect import detect
from k210_host.vision.dfl import candidates_of, decode_maps
from k210_host.vision.nms import suppress


def test_raw_maps_decode_as_the_reference_does(shared):
    vectors = np.load(shared / "vectors/ultralytics/decode.npz")
    decoded = decode_maps([vectors[name][0] for name in ("p3", "p4", "p5")], 80, (160, 96))
    np.testing.assert_allclose(decoded, vectors["decoded"][0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("image", range(3))
@pytest.mark.parametrize(("case", "iou"), [("iou45", 0.45), ("iou70", 0.7), ("agnostic_iou45", 0.45)])
def test_nms_keeps_the_reference_boxes(shared, case, iou, image):
    vectors = np.load(shared / "vectors/ultralytics/nms.npz")
    cells, candidates = candidates_of(vectors["prediction"][image], 0.25)
    rivals = candidates._replace(class_ids=candidates.class_ids * 0) if "agnostic" in case else candidates
    kept = suppress(rivals, iou)
    assert cells[kept].tolist() == vectors[f"{case}_idx{image}"].ravel().tolist()
    np.testing.assert_allclose(np.column_stack(candidates.select(kept)), vectors[f"{case}_det{image}"], atol=1e-4)


def test_one_map_gives_boxes_best_first():
    bins, classes = 4, 2
    raw = np.full((4 * bins + classes, 4, 8), -50.0)
    for row, column, sides, class_id, logit in [(1, 2, (1, 0, 2, 1), 0, 1), (2, 6, (0, 1, 1, 1), 1, 2)]:
        raw[np.arange(4) * bins + sides, row, column] = 50
        raw[4 * bins + class_id, row, column] = logit
    boxes = detect("dfl", raw, (), 0.5, 0.5, (128, 32), classes).boxes()
    assert boxes == [
        (104, 12, 16, 16, 1, pytest.approx(0.8808, abs=1e-4)),
        (24, 12, 48, 8, 0, pytest.approx(0.7311, abs=1e-4)),
    ]


def test_channels_that_do_not_fit_the_classes_are_refused():
    with pytest.raises(InputError, match="19 output channels"):
        detect("dfl", np.zeros((19, 2, 2)), (), 0.5, 0.5, (64, 64), 2).boxes()
