from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from k210_host.vision import rgb565
from k210_host.vision.preprocess import preprocess
from support.bundles import make_bundle
from support.photos import photo


def planes(path):
    with Image.open(path) as picture:
        return np.asarray(picture).transpose(2, 0, 1)


def test_a_board_that_was_never_flashed_gives_exactly_what_its_camera_sees(host, micropython):
    shots = [photo(f"shots/{colour}.png", colour) for colour in ("blue", "red")]
    words = ["--port", f"sim?micropython={micropython}", "--camera", "shots", "-o", "照片", "-n", 2, "--json"]
    files = [Path(name) for name in host("capture", "香蕉", *words).json["files"]]
    assert files == sorted(Path("照片/香蕉").glob("virtual-*.png"))
    for file, shot in zip(files, shots, strict=True):
        np.testing.assert_array_equal(planes(file), rgb565.reduce(preprocess(shot, 224, 224)))


def test_pictures_have_the_flashed_models_window_and_join_those_already_there(host):
    host("flash", make_bundle(Path("bundle")), "--port", "sim")
    host("capture", "apple", "--port", "sim", "-n", 2)
    host("capture", "Apple", "--port", "sim", "-n", 1, "--size", "64x48")
    assert sorted(planes(path).shape for path in Path("photos/apple").iterdir()) == [
        (3, 32, 32),
        (3, 32, 32),
        (3, 48, 64),
    ]


@pytest.mark.parametrize(
    ("fault", "kept", "said"), [("dead-camera:2", 2, "Sensor timeout!"), ("capped-lens", 0, "black")]
)
def test_a_camera_fault_keeps_the_good_pictures_and_saves_no_bad_one(host, fault, kept, said):
    result = host("capture", "apple", "--port", f"sim?fault={fault}", "--size", "8x8", "--json", status=3).json
    assert said in result["error"]
    assert len(result["files"]) == len(list(Path().glob("photos/apple/*"))) == kept


@pytest.mark.parametrize(
    "words", [["../up"], ["a/b"], ["CON"], [""], ["a", "--size", "100x100"], ["a", "--size", "big"]]
)
def test_a_bad_label_or_size_is_refused(host, words):
    host("capture", *words, "--port", "sim", status=2)
    assert not Path("photos").exists()
