import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from k210_host.base.errors import InputError
from k210_tools.data.dataset import SPLITS
from k210_tools.data.prepare import prepare
from k210_tools.data.read import read_dataset
from support.photos import class_folders, photo, voc_photo

FORMATS = Path(__file__).parents[2] / "formats"


def sizes(result):
    return [result.json["splits"][split]["images"] for split in SPLITS]


def split_of(folder):
    return {"/".join(sample.image.parts[-2:]): sample.split for sample in read_dataset(Path(folder)).samples}


def test_unsplit_photos_are_dealt_out_by_class_and_the_same_way_each_time(host):
    class_folders("d", 20)
    first = host("data", "d", "-o", "one", "--json")
    assert [first.json["splits"][split]["per_class"] for split in SPLITS] == [
        dict.fromkeys(["blue", "green", "red"], count) for count in (15, 3, 2)
    ]
    assert host("data", "d", "-o", "two", "--json").json["sha256"] == first.json["sha256"]
    assert host("data", "d", "--seed", 1, "--json").json["splits"] != first.json["splits"]


def test_given_splits_are_kept_and_negatives_join_theirs(host):
    class_folders("d/train", 10)
    class_folders("d/dev", 2)
    for path in ["d/unknown/train/a.png", "d/unknown/dev/a.png", "rooms/train/a.png", "rooms/dev/a.png"]:
        photo(path)
    photo("d/spare/a.png")
    result = host("data", "d", "--negatives", "rooms", "--json")
    assert sizes(result) == [32, 8, 0]
    assert result.json["labels"] == ["blue", "green", "red"]
    assert "spare, for being in none of the given splits: a.png" in result.json["notes"][0]
    assert sizes(host("data", "d", "--acceptance-share", 0.2, "--json")) == [25, 7, 6]
    assert sizes(host("data", "d", "--acceptance", class_folders("fresh", 1), "--json")) == [31, 7, 3]


def test_a_missing_dev_split_comes_from_train_and_never_from_test(host):
    class_folders("d/train", 10)
    class_folders("d/test", 1)
    assert sizes(host("data", "d", "--json")) == [24, 6, 3]


def test_a_copy_of_a_held_out_photo_leaves_train_even_when_resized(host):
    class_folders("d/train", 3)
    class_folders("d/dev", 2)
    shutil.copy("d/dev/red/0.png", "d/train/red/copy.png")
    Image.open("d/dev/blue/1.png").resize((150, 150)).save("d/train/blue/larger.jpg", quality=85)
    result = host("data", "d", "--json")
    assert sizes(result) == [9, 6, 0]
    assert sorted(Path(note.split()[2]).name for note in result.json["notes"]) == ["copy.png", "larger.jpg"]


def test_plain_pictures_are_not_taken_for_copies(host):
    for split, level in {"train": 200, "dev": 201}.items():
        Path(f"d/{split}/red").mkdir(parents=True)
        Image.new("RGB", (32, 32), (level, 0, 0)).save(f"d/{split}/red/a.png")
    assert sizes(host("data", "d", "--json")) == [1, 1, 0]


@pytest.mark.parametrize(
    ("pattern", "options"),
    [("red/take{0}/{0}-{1}.png", []), ("red/{0}-.rf.{1}.png", []), ("red/{0}-{1}.png", ["--group-by", r"/(\d+)-"])],
)
def test_a_source_group_stays_in_one_split(host, pattern, options):
    for take in range(8):
        for frame in range(4):
            photo("d/" + pattern.format(take, frame))
    host("data", "d", "-o", "out", *options)
    pairs = {(name.split("/")[1][0], split) for name, split in split_of("out").items()}
    assert len(pairs) == 8
    assert {split for _, split in pairs} == set(SPLITS)


def test_damaged_and_contradictory_photos_and_imbalance_are_named(host):
    class_folders("d", 20, ["red"])
    class_folders("d", 3, ["green"])
    Path("d/red/cut.jpg").write_bytes(photo("whole.jpg").read_bytes()[:-150])
    shutil.copy("d/red/0.png", "d/green/also red.png")
    text = host("data", "d", "-o", "out").stdout
    assert all(part in text for part in ["cut.jpg", "also red.png: a duplicate", "imbalance", "green (1)"])
    assert len(split_of("out")) == 22


def test_a_frozen_folder_reads_back_as_it_was_prepared(host):
    for index in range(6):
        voc_photo(f"d/{index}.png", [("red", (1, 2, 30 + index, 40)), ("blue", (33, 7, 60, 61))])
    photo("rooms/a.png")
    host("data", "d", "--negatives", "rooms", "-o", "d/frozen")
    frozen, prepared = prepare([Path("d/frozen")]), prepare([Path("d")], [Path("rooms")])
    assert (set(frozen.samples), frozen.labels, frozen.sha256) == (
        set(prepared.samples),
        prepared.labels,
        prepared.sha256,
    )
    assert frozen.task == "detector"


def test_a_frozen_folder_is_guarded_against_change(host):
    class_folders("d")
    host("data", "d", "-o", "out")
    assert "--force" in host("data", "d", "-o", "out", status=2).stderr
    photo("d/red/0.png", "blue")
    with pytest.raises(InputError, match=r"photos have changed.*0\.png"):
        read_dataset(Path("out"))
    host("data", "d", "-o", "out", "--force")
    Path("out/dev.jsonl").write_text("")
    with pytest.raises(InputError, match=r"dev\.jsonl has changed"):
        read_dataset(Path("out"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_that_is_not_utf8_survives_a_freeze(host):
    odd = (class_folders("d") / "red/0.png").rename(os.fsdecode(b"d/red/" + "香蕉.png".encode("gbk")))
    host("data", "d", "-o", "out")
    assert odd.absolute() in [sample.image for sample in read_dataset(Path("out")).samples]


def test_a_class_outside_the_labels_stops_the_freeze(host):
    class_folders("d")
    Path("labels.txt").write_text("red\ngreen\n")
    assert "not in the labels: blue" in host("data", "d", "--labels", "labels.txt", status=2).stderr


def test_format_1_opens_and_a_newer_one_is_refused():
    folder = Path(shutil.copytree(FORMATS / "dataset-v1", "moved"))
    dataset = read_dataset(folder)
    assert dataset.names == ["green", "red"]
    assert [(sample.split, sample.class_id) for sample in dataset.samples] == [
        ("train", 1),
        ("train", None),
        ("dev", 0),
    ]
    index = json.loads((folder / "dataset.json").read_text())
    (folder / "dataset.json").write_text(json.dumps(index | {"format": 2, "labels": 5}))
    with pytest.raises(InputError, match="format 2, which is newer"):
        read_dataset(folder)


def test_a_real_png_under_a_jpg_name_is_seen_as_the_same_photo(shared):
    voc = shared / "data/fruit_voc"
    dataset = prepare([voc / "train"], acceptance=[voc / "png_named_jpg"])
    rest = {sample.image.name for sample in dataset.samples if sample.split != "board_acceptance"}
    # The third, apple_8.jpg, is transparent in one copy and black in the other.
    assert {path.name for path in (voc / "train").glob("*.jpg")} - rest == {"banana_75.jpg", "orange_35.jpg"}
