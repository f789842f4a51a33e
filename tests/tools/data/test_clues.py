"""Sets as people really keep them, where the first clue is not the whole story."""

import json
import os
import shutil
from pathlib import Path

import pytest

from k210_host.base.errors import InputError
from k210_tools.data.prepare import prepare
from k210_tools.data.read import read_dataset
from support.photos import class_folders, photo, voc_photo

BOX = (8, 8, 40, 40)


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding)


def voc(photo_path, xml_path, colour):
    made = voc_photo(photo_path, [(colour, BOX)])
    Path(xml_path).parent.mkdir(parents=True, exist_ok=True)
    made.with_suffix(".xml").rename(xml_path)


def yolo(photo_path, class_id):
    write(photo(photo_path).with_suffix(".txt"), f"{class_id} .5 .5 .5 .5\n")


def contents(dataset):
    return {
        sample.image.relative_to(Path("d").absolute()).as_posix(): [dataset.names[one] for one in sample.class_ids]
        for sample in dataset.samples
    }


@pytest.mark.parametrize(
    "folders",
    [
        ("imgs", "anns", "imgs_validation", "anns_validation"),
        ("images", "xml", "images_valid", "xml_valid"),
        ("train_img", "train_ann", "valid_img", "valid_ann"),
        ("images/train", "xml/train", "images/vaild", "xml/vaild"),
    ],
)
def test_namesakes_are_paired_by_place_and_the_given_split_is_kept(folders):
    photos, annotations, dev_photos, dev_annotations = (os.path.normpath(f"d/{folder}") for folder in folders)
    for number in range(8):
        voc(f"{photos}/{number}.png", f"{annotations}/{number}.xml", "red")
    for number in range(3):
        voc(f"{dev_photos}/{number}.png", f"{dev_annotations}/{number}.xml", "blue")
    dataset = prepare([Path("d")])
    found = sorted((sample.split, dataset.names[sample.class_ids[0]]) for sample in dataset.samples)
    assert found == [("dev", "blue")] * 3 + [("train", "red")] * 8
    assert {sample.image.parent for sample in dataset.split("dev").samples} == {Path(dev_photos).absolute()}


def test_an_annotation_that_could_be_either_photos_is_left_out():
    voc("d/monday/1.png", "d/boxes/1.xml", "red")
    voc("d/monday/2.png", "d/boxes/2.xml", "red")
    photo("d/tuesday/1.png")
    dataset = read_dataset(Path("d"))
    assert contents(dataset) == {"monday/2.png": ["red"]}
    assert "could belong to any of" in dataset.notes[0]


def test_a_gbk_annotation_reads_like_utf8():
    annotation = voc_photo("d/1.png", [("red", BOX)]).with_suffix(".xml")
    write(annotation, annotation.read_text("utf-8").replace("red", "苹果"), "gbk")
    assert contents(read_dataset(Path("d"))) == {"1.png": ["苹果"]}


def test_a_folder_found_only_in_test_is_no_class_and_costs_no_photo():
    class_folders("d/train", 3, ["red", "blue"])
    class_folders("d/valid", 1, ["red", "blue"])
    shutil.copytree("d/valid/red", "d/test/predict")
    dataset = prepare([Path("d")])
    assert (dataset.names, len(dataset.samples)) == (["blue", "red"], 8)


@pytest.mark.parametrize("name", ["test", "photos"])
def test_a_class_may_have_the_name_of_a_split(name):
    class_folders("d", 4, ["red", "blue"])
    Path("d/blue").rename(f"d/{name}")
    assert read_dataset(Path("d")).names == sorted(["red", name])


def test_a_box_list_is_read():
    for name in ("a b", "c", "e"):
        photo(f"d/images/{name}.png", size=(40, 20))
    write("d/train.txt", "images/a b.png 0,0,20,20,1 20,0,40,10,0\r\n/old/pc/images/c.png 0,0,20,20,0\r\nimages/e.png")
    write("d/classes.txt", "nut\nbolt")
    dataset = read_dataset(Path("d"))
    assert contents(dataset) == {"images/a b.png": ["bolt", "nut"], "images/c.png": ["nut"], "images/e.png": []}
    assert dataset.samples[0].boxes[1][:4] == (0.75, 0.25, 0.5, 0.5)
    assert (dataset.samples[0].split, dataset.notes) == ("train", ())


def test_each_folder_of_yolo_labels_follows_its_own_class_list():
    write("d/train/classes.txt", "apple\nbanana")
    write("d/val/classes.txt", "banana\napple")
    yolo("d/train/a.png", 0)
    yolo("d/val/b.png", 0)
    assert contents(read_dataset(Path("d"))) == {"train/a.png": ["apple"], "val/b.png": ["banana"]}
    write("d/data.yaml", "train: train\nval: val\nnames: [apple, banana]")
    with pytest.raises(InputError, match=r"banana is class 0 in .*classes\.txt, but class 1 in the YAML"):
        read_dataset(Path("d"))


def test_every_line_of_a_yolo_class_list_is_a_class():
    yolo("d/a.png", 0)
    yolo("d/b.png", 2)
    write("d/classes.txt", "label\nbottle\ncap")
    assert contents(read_dataset(Path("d"))) == {"a.png": ["label"], "b.png": ["cap"]}
    write("d/classes.txt", "apple\n\nbanana\norange")
    with pytest.raises(InputError, match="line 2: it is blank"):
        read_dataset(Path("d"))
    yolo("d/c.png", 1)
    assert contents(read_dataset(Path("d"))) == {"a.png": ["apple"], "b.png": ["orange"], "c.png": ["banana"]}


def test_photos_that_nobody_annotated_are_not_negatives():
    images = [{"id": number, "file_name": photo(f"d/{number}.png").name} for number in range(4)]
    box = {"image_id": 0, "category_id": 1, "bbox": [1, 1, 9, 9]}
    write("d/coco.json", json.dumps({"images": images, "categories": [{"id": 1, "name": "a"}], "annotations": [box]}))
    dataset = read_dataset(Path("d"))
    assert (contents(dataset), len(dataset.notes)) == ({"0.png": ["a"]}, 3)
    Path("d/coco.json").unlink()
    yolo("d/0.png", 0)
    dataset = read_dataset(Path("d"))
    assert (list(contents(dataset)), len(dataset.notes)) == (["0.png"], 3)


def test_formats_in_one_set_are_joined_and_held_against_each_other():
    write("d/classes.txt", "red\nblue")
    yolo("d/yolo.png", 1)
    photo("d/labelme.png")
    write("d/labelme.json", json.dumps({"shapes": [{"label": "green", "points": [[40, 2], [4, 30]]}]}))
    for name, class_id in (("agree", 0), ("differ", 1)):
        write(voc_photo(f"d/{name}.png", [("red", BOX)]).with_suffix(".txt"), f"{class_id} .4 .4 .5 .5")
    write("d/boxes.csv", "filename,class")
    dataset = read_dataset(Path("d"))
    assert contents(dataset) == {"agree.png": ["red"], "labelme.png": ["green"], "yolo.png": ["blue"]}
    assert ["differ.png: two annotation files disagree" in note or "boxes.csv" in note for note in dataset.notes] == [
        True
    ] * 2


@pytest.mark.parametrize("stray", ["note", "empty note", "voc", "report"])
def test_a_stray_file_leaves_class_folders_as_they_are(stray):
    class_folders("d", 8, ["red", "blue"])
    if stray == "voc":
        voc_photo("d/red/0.png", [("red", BOX)])
    elif stray == "report":
        write(photo("d/report/confusion.png").with_name("eval.json"), "{}")
    else:
        write("d/red/0.txt", "taken in the kitchen" if stray == "note" else "")
    dataset = read_dataset(Path("d"))
    assert (dataset.task, dataset.names, len(dataset.samples)) == ("classifier", ["blue", "red"], 16)
    assert len(dataset.notes) == (stray != "report")


def test_data_frozen_among_its_photos_takes_in_a_new_class_and_keeps_the_rest(host):
    class_folders("d", 8, ["red", "green"])
    class_folders("rooms", 8, ["grey"])
    host("data", "d", "--negatives", "rooms", "-o", "d")
    before = {sample.image: (sample.class_id, sample.split) for sample in read_dataset(Path("d")).samples}
    os.utime("d/dataset.json", (0, 0))
    class_folders("d", 8, ["blue"])
    assert "was frozen without" in read_dataset(Path("d")).notes[0]
    assert host("data", "d", "-o", "d", "--force", "--json").json["labels"] == ["green", "red", "blue"]
    after = {sample.image: (sample.class_id, sample.split) for sample in read_dataset(Path("d")).samples}
    assert len(after) == 32
    assert before.items() <= after.items()
