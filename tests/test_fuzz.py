"""Damages each kind of file that users give us, and requires an answer or an error: never a traceback.

K210_FUZZ is how many damaged copies of each file to try. K210_FUZZ_SEED gives other copies.
"""

import json
import os
import random
import re
import shutil
import zipfile
from pathlib import Path

import onnx
import pytest

from support.float_models import colour_classifier_onnx
from support.logs import Log
from support.models import colour_classifier, colour_detector
from support.photos import photo, voc_photo

COPIES = int(os.environ.get("K210_FUZZ", "8"))
SEED = os.environ.get("K210_FUZZ_SEED", "0")
FORMATS = Path(__file__).parent / "formats"
ODD_VALUES = [b"", b"0", b"-1", b"1e999", b"NaN", b"9" * 30, b"null", b"true", b"[]", b"{}", b'""', "苹".encode()]
ODD_WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\0\0\1\0"]


def damaged(data, chance):
    for _ in range(chance.choice([1, 1, 2, 4])):
        # A binary file's headers come first, and its weights cannot be wrong.
        at = int(len(data) * chance.random() ** (3 if b"\0" in data else 1))
        values = list(re.finditer(rb'"[^"\n]*"|-?[\d.]+|\[[^][]*]', data))
        kind = chance.choice(["byte", "cut", "drop", "repeat", *["word" if b"\0" in data else "value"] * 4])
        if kind == "value" and values:
            value = chance.choice(values)
            data = data[: value.start()] + chance.choice(ODD_VALUES) + data[value.end() :]
        elif kind == "word":
            data = data[: at & ~3] + chance.choice(ODD_WORDS) + data[(at & ~3) + 4 :]
        elif kind == "cut":
            data = data[:at]
        else:
            length = chance.randint(1, 40)
            piece = {"drop": b"", "repeat": data[at : at + length] * 2}.get(kind, chance.randbytes(1))
            data = data[:at] + piece + data[at + (length if kind in ("drop", "repeat") else 1) :]
    return data


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    root = tmp_path_factory.mktemp("fuzz")
    box = {"cx": 0.5, "cy": 0.5, "w": 0.2, "h": 0.3, "class_id": 0}
    texts = {
        "labels.csv": "id,en,zh\n0,apple,苹果\n1,lime,青柠\n2,plum,李子\n",
        "boot.py": "import KPU\nlabels = ['a', 'b', 'c']\nanchors = [1,1, 1,2, 2,1, 2,2, 3,3]\nKPU.load(0x300000)\n",
        "yolo/data.yaml": "train: images\nnc: 2\nnames: [apple, lime]\n",
        "yolo/labels/1.txt": "0 0.5 0.5 0.2 0.3\n1 0.2 0.2 0.1 0.1\n",
        "list/train.txt": "1.png 10,10,30,40,0 5,5,20,20,0\n",
        "rows/train.jsonl": json.dumps({"image": "1.png", "group": "a", "boxes": [{**box, "label": "apple"}]}),
        "coco/instances.json": json.dumps(
            {
                "images": [{"id": 1, "file_name": "1.png", "width": 48, "height": 48}],
                "categories": [{"id": 1, "name": "apple"}],
                "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [4, 4, 20, 20], "iscrowd": 0}],
            }
        ),
        "labelme/1.json": json.dumps(
            {
                "imagePath": "1.png",
                "imageWidth": 48,
                "imageHeight": 48,
                "shapes": [{"label": "apple", "shape_type": "rectangle", "points": [[4, 4], [30, 30]]}],
            }
        ),
    }
    for folder in ("yolo/images", "list", "rows", "coco", "labelme"):
        photo(root / folder / "1.png")
    for name, text in texts.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text, "utf-8")
    voc_photo(root / "voc" / "1.png", [("green", (4, 8, 40, 44))])
    photo(root / "photo.jpg")
    (root / "classifier.kmodel").write_bytes(colour_classifier())
    (root / "detector.kmodel").write_bytes(colour_detector())
    colour_classifier_onnx(root / "model.onnx")
    with zipfile.ZipFile(root / "model.kfpkg", "w") as package:
        package.writestr("flash-list.json", json.dumps({"files": [{"address": 0x300000, "bin": "m.kmodel"}]}))
        package.writestr("m.kmodel", colour_classifier())
    Log().see("banana", 8).save(root / "run.log")
    shutil.copytree(FORMATS, root / "stored")
    return root


READERS = {
    "labels.csv": "bundle classifier.kmodel --labels labels.csv -o out --force",
    "boot.py": "bundle detector.kmodel --labels boot.py --anchors boot.py -o out --force",
    "model.kfpkg": "bundle model.kfpkg --labels labels.csv -o out --force",
    "classifier.kmodel": "infer classifier.kmodel photo.jpg --labels labels.csv",
    "detector.kmodel": "inspect detector.kmodel",
    "model.onnx": "inspect model.onnx",
    "photo.jpg": "infer classifier.kmodel photo.jpg --labels labels.csv",
    "run.log": "replay run.log --scene banana --frames 8",
    "stored/telemetry-v1.log": "report stored/telemetry-v1.log --scene empty -o out.html",
    "stored/ledger-v1.csv": "watch run.log --ledger stored/ledger-v1.csv",
    "stored/bundle-v1/bundle.toml": "infer stored/bundle-v1 photo.jpg",
    "stored/dataset-v1/dataset.json": "data stored/dataset-v1",
    "stored/run-v1/experiment.json": "runs stored/run-v1",
    "voc/1.xml": "data voc",
    "labelme/1.json": "data labelme",
    "coco/instances.json": "data coco",
    "yolo/data.yaml": "data yolo",
    "yolo/labels/1.txt": "data yolo",
    "list/train.txt": "data list",
    "rows/train.jsonl": "data rows",
}


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gives_no_traceback(host, users_files, name):
    shutil.copytree(users_files, ".", dirs_exist_ok=True)
    words, whole = READERS[name].split(), Path(name).read_bytes()
    assert host(*words, status=None).exit_code in (0, 1), "the whole file must be read"
    for copy in range(COPIES):
        data = damaged(whole, random.Random(f"{SEED} {name} {copy}"))
        Path(name).write_bytes(data)
        try:
            result = host(*words, status=None)
        except Exception as error:
            error.add_note(f"copy {copy}, kept as {Path(name).resolve()}")
            raise
        assert result.exit_code in (0, 1, 2, 3)
        assert result.output.strip()


def test_an_absurd_input_size_is_refused_by_name(host, users_files):
    manifest = Path(shutil.copytree(FORMATS / "bundle-v1", "bundle"), "bundle.toml")
    manifest.write_bytes(manifest.read_bytes().replace(b"height = 64", b"height = 100000"))
    assert "input.height" in host("infer", "bundle", users_files / "photo.jpg", status=2).stderr


def test_a_layer_with_no_output_is_refused(host, users_files):
    model = onnx.load(users_files / "model.onnx")
    model.graph.node.add(op_type="Relu")
    onnx.save(model, "model.onnx")
    assert "has no output" in host("inspect", "model.onnx", status=2).stderr
