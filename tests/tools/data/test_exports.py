"""Sets as VoTT, LabelMe and Edge Impulse export them."""

import json
from pathlib import Path

import pytest

from k210_tools.data.prepare import SplitPlan, prepare
from k210_tools.data.read import read_dataset
from support.photos import photo, voc_photo


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding)


def seen(folder):
    """For each photo: its split, and its classes or "negative"."""
    dataset = read_dataset(Path(folder))
    return {
        one.image.stem: (one.split, "negative" if one.negative else [dataset.names[i] for i in one.class_ids])
        for one in dataset.samples
    }


def test_vott_lists_a_split_for_each_class():
    for name in ("clip.mp4#t=0.5", "clip.mp4#t=1.5", "take 1", "both"):
        made = voc_photo(f"set/JPEGImages/{name}.jpg", [("red", (8, 8, 40, 40))])
        write(f"set/Annotations/{name}.xml", made.with_suffix(".xml").read_text())
        made.with_suffix(".xml").unlink()
    write("set/ImageSets/Main/red_nut_train.txt", "clip.mp4#t=0.5.jpg 1\ntake 1.jpg  1\nboth.jpg 1\n")
    write("set/ImageSets/Main/red_nut_val.txt", "clip.mp4#t=1.5.jpg 1\r\n")
    write("set/ImageSets/Main/bolt_val.txt", "clip.mp4#t=0.5.jpg -1\nboth.jpg 1\n")
    splits = {name: split for name, (split, _) in seen("set").items()}
    assert splits == {"clip.mp4#t=0.5": "train", "clip.mp4#t=1.5": "dev", "take 1": "train", "both": "dev"}
    write("set/ImageSets/Main/train.txt", "both\n")
    assert seen("set")["both"][0] == "train"


def labelme(name, labels=(), flags=None, encoding="utf-8"):
    shapes = [{"label": label, "points": [[4, 4], [30, 30]], "shape_type": "rectangle"} for label in labels]
    content = {"flags": flags or {}, "shapes": shapes, "imagePath": f"{name}.png"}
    write(photo(f"set/{name}.png").with_suffix(".json"), json.dumps(content, ensure_ascii=False), encoding)


def test_labelme_marks_are_no_classes_and_no_negatives():
    labelme("shrimp", ["虾", "__ignore__", "_background_"], {"checked": True}, "gbk")
    labelme("unfinished", flags={"虾": True})
    labelme("ignored", ["__ignore__"])
    labelme("bare", flags={"checked": False})
    assert seen("set") == {"shrimp": (None, ["虾"]), "bare": (None, "negative")}
    assert len(read_dataset(Path("set")).notes) == 2


def test_labelme_flags_alone_label_whole_photos():
    ticks = {"a": ["lime"], "b": ["plum"], "c": ["background"], "d": [], "e": ["lime", "plum"], "f": ["__ignore__"]}
    for name, ticked in ticks.items():
        labelme(name, flags={flag: flag in ticked for flag in ("__ignore__", "background", "lime", "plum")})
    assert seen("set") == {"a": (None, ["lime"]), "b": (None, ["plum"]), "c": (None, "negative")}


def test_edge_impulse_classes_come_from_its_listings():
    rows = {"training/a": "plum", "training/b": "lime", "training/c": "unknown", "testing/d": "lime", "testing/e": None}
    files = [
        {"path": f"{name}.png", "category": name.split("/")[0], "label": {"type": "label", "label": label}}
        for name, label in rows.items()
    ]
    for name in rows:
        photo(f"set/export/{name}.png")
    write("set/export/info.labels", json.dumps({"files": [*files, {"path": "gone.png"}]}))
    write("set/export/training/info.labels", json.dumps({"files": [files[0] | {"path": "a.png"}]}))
    assert seen("set") == {
        "a": ("train", ["plum"]),
        "b": ("train", ["lime"]),
        "c": ("train", "negative"),
        "d": ("board_acceptance", ["lime"]),
        "e": ("board_acceptance", []),
    }
    assert "gone.png: it is missing" in read_dataset(Path("set")).notes[0]


@pytest.mark.parametrize("listing", ["info.labels", "bounding_boxes.labels"])
def test_edge_impulse_boxes_are_in_pixels_from_the_corner(listing):
    boxes = {"a.png": [{"label": "lime", "x": 10, "y": 10, "width": 20, "height": 30}], "b.png": []}
    files = [{"path": name, "label": {"type": "label", "label": "-"}, "boundingBoxes": boxes[name]} for name in boxes]
    for name in boxes:
        photo(f"set/training/{name}", size=(100, 50))
    write(f"set/training/{listing}", json.dumps({"files": files} if "info" in listing else {"boundingBoxes": boxes}))
    if "info" not in listing:
        write("set/training/info.labels", json.dumps({"files": [{"path": "a.png"}]}))
    assert seen("set") == {"a": ("train", ["lime"]), "b": ("train", "negative")}
    assert read_dataset(Path("set")).samples[0].boxes[0][:4] == (0.2, 0.5, 0.2, 0.6)


@pytest.mark.parametrize("pattern", ["export/training/{}.x{}.jpg.3hf8.ingestion-7c.png", "{}.{}.png"])
def test_classes_may_be_in_the_file_names(pattern):
    for number in range(4):
        photo("set/" + pattern.format(("plum", "lime")[number % 2], number))
    dataset = read_dataset(Path("set"))
    assert all(one.image.name.startswith(dataset.names[one.class_id]) for one in dataset.samples)
    assert read_dataset(Path("set"), dataset.labels[::-1]).samples[0].class_id == 1


@pytest.mark.parametrize("kinds", [{"loose": 8, "wrapped": 12}, {"day1": 20, "day2": 20}, dict.fromkeys("abcde", 4)])
def test_each_of_a_few_subfolders_trains_and_the_share_is_true(kinds):
    for kind, count in kinds.items():
        for number in range(count):
            photo(f"set/train/red/{kind}/{number}.png", "red")
    dataset = prepare([Path("set")])
    assert {one.image.parent.name for one in dataset.split("train").samples} == set(kinds)
    share = len(dataset.split("dev").samples) / sum(kinds.values())
    assert 0.14 < share < 0.21
    assert f"{share:.0%} of train was held out" in dataset.notes[0]


def test_a_kind_with_one_photo_trains_whatever_the_seed():
    for number in range(8):
        photo(f"set/red/{'peeled' if number == 7 else 'whole'}/{number}.png", "red")
    for seed in range(8):
        dataset = prepare([Path("set")], plan=SplitPlan(0.4, 0.3, seed=seed))
        assert "peeled" in {one.image.parent.name for one in dataset.split("train").samples}


def test_sittings_stay_whole_and_the_share_is_true():
    for number in range(12):
        photo(f"set/train/red/take{number % 3}/{number}.png", "red")
    dataset = prepare([Path("set")])
    assert len({one.image.parent for one in dataset.split("dev").samples}) == 1
    assert "33% of train was held out" in dataset.notes[0]
