import json
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Label
from k210_tools.data.dataset import LabelledBox
from k210_tools.data.read import read_dataset
from support.photos import class_folders, photo, voc_photo

LEFT_HALF = LabelledBox(0.25, 0.5, 0.5, 1.0, 0)


def labels(*names):
    return tuple(map(Label, names))


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))
    return Path(path)


def manifest(path, *rows, encoding="utf-8"):
    return write(path, "".join(json.dumps(row) + "\r\n" for row in rows) + "\r\n", encoding)


def census(dataset):
    return Counter(
        (sample.split, name)
        for sample in dataset.samples
        for name in [dataset.names[class_id] for class_id in sample.class_ids] or [sample.negative]
    )


def test_class_folders_keep_their_splits_and_unknowns_are_negatives():
    for path in ["train/red/a.JPG", "val/red/b.png", "香蕉/valid/c.png", "unknown/train/d.png", "train/train/e.png"]:
        photo(f"my data/{path}")
    write("my data/train/red/Thumbs.db", "x")
    dataset = read_dataset(Path("my data"))
    assert dataset.names == ["red", "train", "香蕉"]
    assert set(census(dataset)) == {
        ("train", "red"),
        ("dev", "red"),
        ("dev", "香蕉"),
        ("train", True),
        ("train", "train"),
    }


def test_labels_set_the_order_whatever_the_spelling():
    for name in ["Passion_Fruit", "香蕉", "stapler"]:
        photo(f"d/{name}/a.png")
    dataset = read_dataset(Path("d"), (Label("banana", "香蕉"), Label("kiwi"), Label("passion-fruit")))
    assert [(sample.class_id, sample.negative) for sample in dataset.samples] == [(2, False), (None, True), (0, False)]
    assert dataset.other_classes == ("stapler",)


def test_a_probable_misspelling_is_not_taken_for_another_class():
    photo("d/carrot/a.png")
    with pytest.raises(InputError, match="'carrot' and no 'carrots'"):
        read_dataset(Path("d"), labels("carrots", "kiwi"))


def test_numbered_folders_are_class_ids():
    for class_id in range(11):
        photo(f"d/{class_id}/a.png")
    dataset = read_dataset(Path("d"), labels(*"abcdefghijk"))
    assert all(sample.class_id == int(sample.image.parent.name) for sample in dataset.samples)


def test_a_flat_folder_is_its_own_class_or_else_unlabelled():
    class_folders("d", 2)
    assert {sample.class_id for sample in read_dataset(Path("d/green"), labels("red", "green")).samples} == {1}
    assert not any(sample.labelled for sample in read_dataset(Path("d/blue"), labels("red", "green")).samples)


@pytest.mark.parametrize(
    ("stated", "box"), [((0, 0), (0, 0, 40, 40)), ((160, 80), (0, 0, 80, 80)), ((40, 80), (40, 99, -3, 0))]
)
def test_voc_sizes_that_are_zero_stale_or_swapped(stated, box):
    voc_photo("d/a.png", [], (80, 40), stated)
    edges = "".join(f"<{edge}>{v}.0</{edge}>" for edge, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    text = (
        Path("d/a.xml")
        .read_text()
        .replace("</size>", f"</size><object><name>x</name><bndbox>{edges}</bndbox></object>")
    )
    write("d/a.xml", '<?xml version="1.0" encoding="gb2312"?>' + text, "utf-16")
    assert read_dataset(Path("d")).samples[0].boxes == (LEFT_HALF,)


def test_boxes_drawn_without_the_exif_rotation_are_turned_with_the_photo():
    exif = Image.Exif()
    exif[0x0112] = 6
    voc_photo("d/a.jpg", [("red", (0, 20, 80, 40))], (80, 40), exif=exif)
    voc_photo("d/b.jpg", [("red", (0, 0, 20, 80))], (80, 40), stated=(40, 80), exif=exif)
    assert [sample.boxes for sample in read_dataset(Path("d")).samples] == [(LEFT_HALF,)] * 2


def test_the_original_voc_layout_and_what_it_leaves_out():
    for stem in "abcde":
        voc_photo(f"d/JPEGImages/{stem}.png", [("red", (0, 0, 32, 64))])
        write(f"d/Annotations/{stem}.xml", Path(f"d/JPEGImages/{stem}.xml").read_text())
        Path(f"d/JPEGImages/{stem}.xml").unlink()
    write("d/ImageSets/Main/train.txt", "a\r\n")
    write("d/ImageSets/Main/val.txt", "b\r\n")
    write("d/Annotations/c.xml", "<annotation><object>")
    Path("d/Annotations/d.xml").unlink()
    Path("d/JPEGImages/e.png").unlink()
    dataset = read_dataset(Path("d"))
    assert census(dataset) == {("train", "red"): 1, ("dev", "red"): 1}
    causes = ["c.xml: not plain, well-formed XML", "e.xml: its photo is missing", "d.png: it has no annotation"]
    assert all(cause in note for cause, note in zip(causes, dataset.notes, strict=True))


def test_a_stale_filename_does_not_put_boxes_on_another_photo():
    voc_photo("d/a.png", [("red", (0, 0, 32, 64))])
    write("d/copy.xml", Path("d/a.xml").read_text())
    assert len(read_dataset(Path("d")).samples) == 1


def test_photos_that_a_folders_manifest_leaves_out_are_named():
    class_folders("d", 1, ["red", "blue"])
    manifest("d/lists/train.jsonl", {"image": "../red/0.png", "target_id": 0})
    [note] = read_dataset(Path("d")).notes
    assert str(Path("blue/0.png")) in note


@pytest.mark.parametrize(("text", "cause"), [('{"shapes": 3}', "not a LabelMe file"), ("", "is empty")])
def test_annotations_that_cannot_be_read_do_not_leave_a_set_of_class_folders(text, cause):
    photo("d/a.png")
    write("d/a.json", text)
    with pytest.raises(InputError, match=cause):
        read_dataset(Path("d"))


def test_xml_entities_are_not_expanded():
    photo("d/a.png")
    write("d/a.xml", '<!DOCTYPE annotation [<!ENTITY a "aaaa">]><annotation>&a;</annotation>')
    with pytest.raises(InputError, match=r"a\.xml: not plain"):
        read_dataset(Path("d"))


@pytest.mark.parametrize(
    "line", ["1 .25 .5 .5 1", "1.0\t0,25\t0,5\t0,5\t1 ", "1,0.25,0.5,0.5,1", "1 0 0 0.5 0 0.5 1 0.1 0.9"]
)
def test_yolo_lines_in_their_usual_forms(line):
    photo("d/train/images/a_jpg.rf.1.png")
    write("d/train/labels/a_jpg.rf.1.txt", f"\r\n{line}\r\n", "utf-8-sig")
    write("d/data.yaml", "train: ../train/images\nnames:\n  0: pear\n  1: no\n")
    for path in ["d", "d/data.yaml", "d/train", "d/train/images"]:
        dataset = read_dataset(Path(path))
        [sample] = dataset.samples
        assert (dataset.names, sample.boxes, sample.group) == (
            ["pear", "no"],
            (LEFT_HALF._replace(class_id=1),),
            "a_jpg",
        )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 100 80 20 20", "fractions"),
        ("2 .5 .5 .1 .1", "past the 2"),
        ("0 .5 .5", "found 3"),
        ("0 nan 1 1 1", "number"),
    ],
)
def test_a_bad_yolo_line_is_named(line, cause):
    photo("d/a.png")
    write("d/classes.txt", "pear\nplum\n")
    write("d/a.txt", f"0 .5 .5 .1 .1\n{line}\n")
    with pytest.raises(InputError, match=rf"a\.txt, line 2: .*{cause}"):
        read_dataset(Path("d"))


def test_darknet_lists_give_splits_and_scored_lines_are_a_models():
    for stem, line in {"a": "1 .5 .5 .2 .2", "b": "", "c": "0 .5 .5 .2 .2 0.9"}.items():
        photo(f"d/obj/{stem}.png")
        write(f"d/obj/{stem}.txt", line)
    write("d/train.txt", "data\\obj\\a.png\ndata\\obj\\c.png")
    write("d/valid.txt", "data/obj/b.png")
    dataset = read_dataset(Path("d"), labels("pear", "plum"))
    assert census(dataset) == {("train", "plum"): 1, ("dev", True): 1, ("train", "pear"): 1}
    assert [sample.model_labelled for sample in dataset.samples] == [False, False, True]


def coco(category_id, **changes):
    categories = [(0, "food", "none"), (7, "plum", "food"), (3, "pear", "food")]
    return json.dumps(
        {
            "images": [{"id": 5, "file_name": "a.png", "width": 48, "height": 48}],
            "categories": [dict(zip(("id", "name", "supercategory"), row, strict=True)) for row in categories],
            "annotations": [
                {"image_id": 5, "category_id": category_id, "bbox": [0, 0, 24, 48], "iscrowd": 0} | changes
            ],
        }
    )


@pytest.mark.parametrize(
    ("annotations", "photos"),
    [("annotations/instances_{}2017.json", "{}2017"), ("{}/_annotations.coco.json", "{}"), ("{}.json", "images/{}")],
)
def test_coco_layouts(annotations, photos):
    for split, category_id in {"train": 3, "val": 7}.items():
        photo(f"d/{photos.format(split)}/a.png")
        write(f"d/{annotations.format(split)}", coco(category_id, iscrowd=int(split == "val")))
    dataset = read_dataset(Path("d"))
    assert (dataset.names, dataset.notes) == (["pear", "plum"], ())
    assert {sample.split: (sample.image.parent.name[:3], sample.boxes) for sample in dataset.samples} == {
        "train": ("tra", (LEFT_HALF,)),
        "dev": ("val", (LEFT_HALF._replace(class_id=1, difficult=True),)),
    }


@pytest.mark.parametrize(("text", "cause"), [(coco(9), "no category has the id 9"), (coco(3, bbox=[1]), r"\[0\].bbox")])
def test_a_bad_coco_annotation_is_placed(text, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(write("set.json", text))


def test_a_manifest_keeps_its_ids_and_its_windows_root_is_remapped():
    photo("here/a.png")
    teacher = {"teacher_valid": True, "teacher_logits_path": "E:\\food\\a.npy", "teacher_class_mask": [1, 0, 1]}
    row = {"image": "e:\\Food\\a.png", "target_id": "2", "source_group": 7, "extra": float("nan"), **teacher}
    path = manifest("m/dev_manifest.jsonl", row, encoding="utf-16")
    with pytest.raises(InputError, match="--remap"):
        read_dataset(path)
    [sample] = read_dataset(path, labels(*"xyz"), [("E:\\food", Path("here"))]).samples
    assert (sample.image, sample.class_id, sample.split, sample.group) == (Path("here/a.png").absolute(), 2, "dev", "7")
    assert (sample.teacher_valid, sample.teacher_class_mask) == (True, (True, False, True))
    assert sample.teacher_logits_file == Path("here/a.npy").absolute()


def test_a_manifest_tells_negatives_from_unlabelled_photos():
    rows = [{"boxes": [{"cx": 0.25, "cy": 0.5, "w": 0.5, "h": 1, "class_id": 0}]}, {"boxes": []}, {}]
    path = manifest("m.jsonl", *({"image": str(photo(f"p/{i}.png")), **row} for i, row in enumerate(rows)))
    samples = read_dataset(path).samples
    assert [(sample.boxes, sample.negative) for sample in samples] == [((LEFT_HALF,), False), ((), True), ((), False)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"target_id": 1}, "image"),
        ({"image": "a.png", "target_id": -5}, "whole number"),
        ({"image": "a.png", "target_id": 0, "label": "plum"}, "'pear' in an earlier row"),
        ({"image": "a.png", "split": "spare"}, "spare"),
        ({"image": "a.png", "format": 2}, "newer"),
    ],
)
def test_a_bad_manifest_row_is_placed(row, cause):
    with pytest.raises(InputError, match=rf"m\.jsonl, line 2: .*{cause}"):
        read_dataset(manifest("m.jsonl", {"image": "a.png", "target_id": 0, "label": "pear"}, row))


def test_teacher_logits_do_not_follow_a_change_of_class_order():
    photo("a.png")
    path = manifest("m.jsonl", {"image": "a.png", "target_id": 0, "label": "pear", "teacher_valid": True})
    assert read_dataset(path, labels("pear", "plum")).samples[0].teacher_valid
    assert not read_dataset(path, labels("plum", "pear")).samples[0].teacher_valid


def test_real_voc_and_yolo_sets_have_their_published_counts(shared):
    voc = census(read_dataset(shared / "data/fruit_voc"))
    assert [voc[split, name] for split in ("train", "dev") for name in ("apple", "banana", "orange")] == [
        *(133, 145, 120),
        *(23, 24, 20),
    ]
    yolo = read_dataset(shared / "data/fridge_yolo")
    assert (len(yolo.labels), census(yolo).total()) == (30, 179)
    assert Counter(sample.split for sample in yolo.samples) == {"train": 4, "dev": 5, "board_acceptance": 5}


@pytest.mark.parametrize("layout", ["fruit/{0}", "a/b/{0}", "{0}/{0}", "fruit_{0}", "{0}_data"])
def test_the_folders_that_an_archive_adds_are_not_classes(layout):
    for split in ("train", "val"):
        class_folders(f"d/{layout.format(split)}", 1, ["red", "blue"])
    assert set(census(read_dataset(Path("d")))) == {(s, name) for s in ("train", "dev") for name in ("red", "blue")}


def test_one_folder_around_the_rest_is_a_class_unless_the_labels_say_otherwise():
    class_folders("d/fruit", 1, ["red", "blue"])
    alone = read_dataset(Path("d"))
    assert (alone.names, "fruit is the only class" in alone.notes[0]) == (["fruit"], True)
    assert census(read_dataset(Path("d"), labels("red", "blue"))) == {(None, "red"): 1, (None, "blue"): 1}
    assert census(read_dataset(Path("d"), labels("fruit", "red"))) == {(None, "fruit"): 2}


def test_files_in_a_class_folder_that_are_not_read_are_named():
    class_folders("d", 1)
    for name in ("red/clip.mp4", "red/Thumbs.db", "red/desktop.ini", "README.md"):
        write(f"d/{name}", "x")
    assert read_dataset(Path("d")).notes == (
        f"left out, for having no photo's suffix: {Path.cwd() / 'd/red/clip.mp4'}",
    )


def test_a_folder_named_on_macos_matches_its_label():
    photo("d/jalapen\u0303o/a.png")
    assert read_dataset(Path("d"), labels("red", "jalape\xf1o")).samples[0].class_id == 1


def test_a_mask_of_text_is_not_all_ones_and_an_impossible_name_is_only_missing():
    photo("a.png")
    row = {"image": "a.png", "target_id": 0, "label": " red ", "teacher_valid": True, "teacher_class_mask": ["1", "0"]}
    dataset = read_dataset(manifest("m.jsonl", row, row | {"image": "a" * 300}))
    assert (dataset.names, [sample.teacher_valid for sample in dataset.samples]) == (["red"], [False])
    assert "missing" in dataset.notes[0]


def test_a_yolo_export_in_a_further_folder_keeps_its_names_and_reports_lone_labels():
    photo("d/export/train/images/a.png")
    for stem in ("a", "gone"):
        write(f"d/export/train/labels/{stem}.txt", "1 0.5 0.5 0.2 0.2")
    write("d/export/dataset.yaml", "train: train/images\nnames: [pear, plum]")
    for folder in ("d", "d/export/train"):
        dataset = read_dataset(Path(folder))
        assert (census(dataset), "gone.txt" in dataset.notes[0]) == ({("train", "plum"): 1}, True)


def test_a_voc_file_claims_one_photo_and_not_all_of_its_name():
    voc_photo("d/shelf/1.png", [("red", (8, 8, 30, 30))])
    photo("d/negatives/1.png")
    photo("d/later/1.png")
    dataset = read_dataset(Path("d"))
    assert (census(dataset), "later" in dataset.notes[0]) == ({(None, "red"): 1, (None, True): 1}, True)
