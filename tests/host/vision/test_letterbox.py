import numpy as np
import pytest
from PIL import Image

from k210_host.vision.boxes import Detections
from k210_host.vision.letterbox import Letterbox


@pytest.fixture(scope="module")
def vectors(shared):
    return dict(np.load(shared / "vectors/ultralytics/letterbox.npz"))


def test_geometry_matches_the_reference(vectors):
    assert len(vectors["src_hw"]) == 80
    for case, (height, width) in enumerate(vectors["src_hw"].tolist()):
        side, stride = int(vectors["new_size"][case]), 32 if vectors["auto"][case] else None
        box = Letterbox.fit((width, height), (side, side), stride=stride, enlarge=vectors["scaleup"][case])
        left, top, right, bottom = box.pad_ltrb
        assert box.ratio == pytest.approx(vectors["ratio"][case])
        assert [*box.resized[::-1]] == vectors["resized_hw"][case].tolist()
        assert [*box.pad_ltrb] == vectors["pad_ltrb"][case].tolist()
        assert [top + box.resized[1] + bottom, left + box.resized[0] + right] == vectors["out_hw"][case].tolist()


def test_pixels_match_the_reference(vectors):
    photo = Image.fromarray(vectors["pixel_src"])
    pixels = Letterbox.fit(photo.size, (64, 64), stride=32).apply(photo)
    np.testing.assert_array_equal(pixels.transpose(1, 2, 0), vectors["pixel_out"])


def test_undo_puts_a_box_back_on_its_object():
    photo = Image.new("RGB", (200, 100))
    photo.paste("white", (40, 20, 120, 60))
    box = Letterbox.fit(photo.size, (50, 50))
    pixels = box.apply(photo)
    rows, columns = np.nonzero(pixels[0] == 255)
    found = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], [-9, 0, 70, 50]], float)
    restored = box.undo(Detections(found, np.ones(2), np.zeros(2, int)))
    assert pixels.shape == (3, 50, 50)
    assert (pixels[:, :12] == 114).all()
    np.testing.assert_allclose(restored.corners_px, [[40, 20, 120, 60], [0, 0, 200, 100]])
