from pathlib import Path

import pytest
from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Thresholds
from k210_host.bundle.release import gate_pass, why_research_only
from k210_host.bundle.settings import board_settings, camera_window, mismatch
from k210_host.bundle.store import load_bundle, update_manifest
from k210_host.kmodel.v3.container import read_model, write_model
from k210_host.kmodel.v3.layers import Logistic
from support.bundles import ANCHORS, make_bundle
from support.models import colour_classifier, colour_detector

FORMATS = Path(__file__).parents[2] / "formats"


@pytest.fixture
def wrap(host):
    def run(kmodel, *options, labels="apple,lime,plum", anchors=None, status=0):
        Path("m.kmodel").write_bytes(kmodel)
        Path("labels.txt").write_text(labels, "utf-8")
        if anchors:
            Path("anchors.txt").write_text(anchors, "utf-8")
            options += ("--anchors", "anchors.txt")
        return host("bundle", "m.kmodel", "--labels", "labels.txt", "-o", "out", *options, status=status)

    return run


@pytest.mark.parametrize(("softmax", "values"), [(False, "logits"), (True, "probabilities")])
def test_it_sees_whether_the_model_ends_in_softmax(wrap, softmax, values):
    wrap(colour_classifier(softmax=softmax))
    assert load_bundle(Path("out")).manifest.output.values == values


def test_options_are_recorded_and_reach_the_boards_settings(wrap):
    options = "--threshold 0.35 --nms 0.2 --address 0x500000 --decoder sigmoid --mean 0.4,0.5,0.6 --crop-ratio 0.875"
    wrap(colour_detector(anchors=2), *options.split(), anchors="1,2,3,4")
    bundle = load_bundle(Path("out"))
    settings = board_settings(bundle)
    assert (settings.threshold, settings.nms, settings.address, settings.tuned) == (0.35, 0.2, 0x500000, False)
    assert (settings.decoder, settings.anchors) == ("sigmoid", (1, 2, 3, 4))
    assert (bundle.manifest.input.mean, bundle.manifest.input.crop_ratio) == ((0.4, 0.5, 0.6), 0.875)


def test_a_class_named_background_is_the_background(wrap):
    wrap(colour_classifier(), labels="apple,lime,_Background_")
    assert board_settings(load_bundle(Path("out"))).background == 2


@pytest.mark.parametrize(
    ("kmodel", "given", "options", "cause"),
    [
        (colour_classifier(), {"labels": "a,b"}, "", "3 classes, but there are 2 labels"),
        (colour_classifier(), {"anchors": "1,1"}, "", "it is a classifier"),
        (colour_detector(), {}, "", "give its anchors"),
        (colour_detector(), {"anchors": "1,1," * 5, "labels": "a,b"}, "", "with 5 anchors it has 3 classes"),
        (colour_detector(), {"anchors": "1,1," * 3}, "", "3 anchors x"),
        (colour_detector(), {"anchors": "30,60," * 5}, "", "pixels"),
        (colour_classifier(), {}, "--address 0x400100", "4 KiB boundary; try 0x400000"),
        (colour_classifier(), {}, "--address 0", "overwrite MaixPy"),
        (colour_classifier(), {}, "--address 0xD00000", "file system"),
        (colour_classifier(), {}, "--std 0", "std must be above zero"),
        (colour_classifier(), {}, "--threshold nan", "not a number"),
        (colour_classifier(), {}, "--background pear", "not one of the labels"),
        (b"LDMK\5\0\0\0" + bytes(100), {}, "", "V5"),
        (colour_classifier()[:200], {}, "", "m.kmodel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_misfit_is_refused_and_nothing_is_written(wrap, kmodel, given, options, cause):
    assert cause in wrap(kmodel, *options.split(), **given, status=2).stderr
    assert not Path("out").exists()


def test_an_earlier_bundle_needs_force(wrap):
    wrap(colour_classifier())
    assert "--force" in wrap(colour_classifier(softmax=True), status=2).stderr
    assert Path("out/model.kmodel").read_bytes() == colour_classifier()
    wrap(colour_classifier(softmax=True), "--force")
    assert load_bundle(Path("out")).kmodel_path.read_bytes() == colour_classifier(softmax=True)


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_while_replacing_leaves_the_old_bundle_or_the_new(tmp_path, monkeypatch, renames):
    make_bundle(tmp_path / "b")
    left, real = iter(range(renames)), Path.replace

    def dying(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return real(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying)
        make_bundle(tmp_path / "b", colour_classifier(classes=4), "abcd")
    bundle = load_bundle(tmp_path / "b")
    assert bundle.kmodel_path.read_bytes() == colour_classifier(classes=len(bundle.manifest.labels))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 3", "format = 4", "its format is 4"),
        ("score = 0.5", "scroe = 0.5", "unknown field `scroe`"),
        ("score = 0.5", "score = 0,5", "line"),
        ("agree = 4", "agree = 7", "no item could be confirmed"),
        ('    { en = "plum" },\n', "", "2 labels"),
        ('"model.kmodel" =', '"../model.kmodel" =', "must list model.kmodel"),
    ],
)
def test_a_bad_edit_is_named(tmp_path, old, new, cause):
    path = make_bundle(tmp_path / "b") / "bundle.toml"
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(InputError, match=rf"bundle\.toml.*{cause}"):
        load_bundle(path)


def test_a_manifest_saved_by_notepad_reads_the_same(tmp_path):
    path = make_bundle(tmp_path / "b", labels=("苹果", "lime", "plum")) / "bundle.toml"
    clean = load_bundle(path)
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode("utf-16"))
    assert load_bundle(path) == clean


def test_a_swapped_model_is_noticed(tmp_path):
    (make_bundle(tmp_path / "b") / "model.kmodel").write_bytes(colour_classifier(softmax=True))
    with pytest.raises(InputError, match="SHA-256"):
        load_bundle(tmp_path / "b")


def test_only_an_unchanged_hardware_pass_releases(tmp_path):
    bundle = load_bundle(make_bundle(tmp_path / "b"))
    assert "has not passed" in why_research_only(bundle)
    assert "virtual" in why_research_only(update_manifest(bundle, gate=gate_pass(bundle, "virtual", "ab")))
    passed = update_manifest(bundle, gate=gate_pass(bundle, "hardware", "ab"))
    assert why_research_only(load_bundle(tmp_path / "b")) is None
    assert "settings changed" in why_research_only(update_manifest(passed, thresholds=Thresholds(0.4)))


def test_a_mismatch_names_the_setting(tmp_path):
    flashed = board_settings(load_bundle(make_bundle(tmp_path / "b")))
    assert mismatch(flashed, load_bundle(tmp_path / "b")) is None
    assert "threshold" in mismatch(flashed, load_bundle(make_bundle(tmp_path / "b", threshold=0.6)))


@pytest.mark.parametrize(("size", "window"), [((224, 224), (224, 224)), ((28, 28), (240, 240)), ((60, 30), (320, 160))])
def test_the_camera_window_has_the_models_shape(size, window):
    assert camera_window(*size) == window


def test_a_format_1_bundle_opens():
    bundle = load_bundle(FORMATS / "bundle-v1")
    assert (bundle.manifest.names, bundle.manifest.labels[0].zh) == (["apple", "lime", "plum"], "苹果")
    assert (bundle.manifest.gate.source, bundle.known_images()) == ("virtual", {"ab" * 32})


def test_v4_models_are_wrapped_or_explained(host, shared):
    Path("labels.txt").write_text("a,b,c", "utf-8")
    iris = host("bundle", shared / "models/public/v4/iris.kmodel", "--labels", "labels.txt", "-o", "b", status=2)
    assert "does not take a picture" in iris.stderr


def test_a_detector_whose_map_ends_in_a_sigmoid_is_refused():
    model = read_model(colour_detector())
    ((start, size),) = model.outputs
    scored = replace(model, layers=(*model.layers, Logistic(start, start, size // 4)))
    with pytest.raises(InputError, match="already ends in a sigmoid"):
        make_bundle(Path("fruit"), write_model(scored), anchors=ANCHORS)
