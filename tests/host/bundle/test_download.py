import json
import shutil
import zipfile
from pathlib import Path

import pytest

from k210_host.base.kfpkg import Entry, write_kfpkg
from k210_host.bundle.store import load_bundle
from support.models import colour_classifier, colour_detector

ANCHORS = [1.234, 1, 1.5, 2, 2, 1.5, 3, 3, 4, 4]
SCRIPT = """# 由训练平台生成
import KPU as kpu
open("ran", "w")

def main(anchors, labels = None, model_addr=0x200000):
    task = kpu.load(model_addr)
    kpu.init_yolo2(task, 0.4, 0.25, 5, anchors) # threshold:[0,1]

if __name__ == "__main__":
    labels = ['螺母', 'bolt', 'washer']
    anchors = [1.23, 1.0, 1.5, 2.0, 2.0, 1.5, 3.0, 3.0, 4.0, 4.0]
    # main(anchors = anchors, labels=labels, model_addr=0x500000)
    main(anchors = anchors, labels=labels, model_addr=0x300000)
"""


@pytest.fixture
def download():
    folder = Path("download/model-1.nncase")
    folder.mkdir(parents=True)
    (folder / "model-1.kmodel").write_bytes(colour_detector())
    (folder / "main.py").write_text(SCRIPT, "gbk", newline="\r\n")
    report = {"anchors": ANCHORS, "loss": [0.5, 0.1], "labels": ["螺母", "bolt", "washer"], "label_type": "detection"}
    (folder / "report.json").write_text(json.dumps(report, indent=2))
    return folder


@pytest.mark.parametrize("zipped", [False, True])
def test_a_download_needs_no_options_and_none_of_it_is_run(host, download, zipped):
    host("bundle", shutil.make_archive("model", "zip", "download") if zipped else "download", "-o", "out")
    manifest = load_bundle(Path("out")).manifest
    assert manifest.names == ["螺母", "bolt", "washer"]
    assert [side for anchor in manifest.detection.anchors_cells for side in anchor] == ANCHORS
    assert (manifest.address, manifest.thresholds.score, manifest.detection.nms) == (0x300000, 0.4, 0.25)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["main.py", "report.json"])
def test_a_script_or_a_report_can_be_named_for_labels_and_anchors(host, download, name):
    host("bundle", download / "model-1.kmodel", "--labels", download / name, "--anchors", download / name, "-o", "out")
    manifest = load_bundle(Path("out")).manifest
    assert (manifest.names[0], manifest.detection.anchors_cells[-1]) == ("螺母", (4, 4))


def test_files_that_disagree_are_named_and_an_option_settles_it(host, download):
    (download / "labels.txt").write_text("labels = ['bolt', '螺母', 'washer']", "utf-8")
    error = host("bundle", download, "-o", "out", status=2).stderr
    assert all(word in error for word in ("labels.txt", "main.py", "--labels"))
    host("bundle", download, "--labels", download / "labels.txt", "--address", "0x400000", "-o", "out")
    manifest = load_bundle(Path("out")).manifest
    assert (manifest.names[0], manifest.address) == ("bolt", 0x400000)


@pytest.mark.parametrize("source", ["d/m.kfpkg", "d", "d.zip"])
def test_a_kfpkg_gives_its_model_and_address(host, source):
    entries = [Entry(0, b"MicroPython v0", "maixpy.bin", True), Entry(0x500000, colour_classifier(), "net.bin")]
    write_kfpkg(Path("d/m.kfpkg"), entries)
    shutil.make_archive("d", "zip", "d")
    assert "--labels" in host("bundle", source, "-o", "out", status=2).stderr
    Path("labels.txt").write_text("a,b,c")
    host("bundle", source, "--labels", "labels.txt", "-o", "out")
    bundle = load_bundle(Path("out"))
    assert (bundle.manifest.address, bundle.kmodel_path.read_bytes()) == (0x500000, colour_classifier())


def test_a_download_without_exactly_one_model_is_refused(host, download):
    (download / "other.kmodel").write_bytes(colour_classifier())
    assert "several: model-1.kmodel, other.kmodel" in host("bundle", download, "-o", "out", status=2).stderr
    Path("empty").mkdir()
    assert "holds none" in host("bundle", "empty", "-o", "out", status=2).stderr
    Path("cut.zip").write_bytes(Path(shutil.make_archive("model", "zip", "download")).read_bytes()[:-40])
    assert "not a zip" in host("bundle", "cut.zip", "-o", "out", status=2).stderr


def test_many_small_archives_that_unpack_to_a_great_deal_are_refused(host):
    write_kfpkg(Path("big.kfpkg"), [Entry(0x300000, colour_classifier().ljust(8 << 20, b"\0"), "m.kmodel")])
    with zipfile.ZipFile("m.zip", "w") as archive:
        for number in range(199):
            archive.write("big.kfpkg", f"{number}.kfpkg")
    assert "bytes in all" in host("bundle", "m.zip", "-o", "out", status=2).stderr
