import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from msgspec.structs import replace
from PIL import Image

from k210_host.base.files import sha256_of
from k210_host.bundle.seen import seen_among
from k210_host.bundle.store import load_bundle, write_bundle
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.v3.container import read_model, write_model
from k210_host.readers import onnx_file
from k210_host.readers.onnx_file import OnnxSession, load_onnx
from k210_host.vision.preprocess import normalise, preprocess
from k210_tools.compile import compiler as build
from k210_tools.compile.check.layer_errors import layer_errors
from support.graphs import Graph, colour_network, pictures
from support.photos import class_folders, photo, voc_photo

SIGNED = ("--mean", 0.5, "--std", 0.5)


@pytest.fixture
def compile_(host):
    onnx.save(colour_network(), "net.onnx")
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    class_folders("photos")

    def run(*words, photos="photos", **options):
        return host(
            "compile", "net.onnx", "--labels", "labels.txt", "--calibration", photos, "-o", "out", *words, **options
        )

    return run


def top_classes(folder="out"):
    simulator = Simulator(load_bundle(Path(folder)).kmodel_path)
    unseen = [photo(f"unseen/{colour}.png", colour) for colour in ("red", "green", "blue")]
    return [simulator.run(preprocess(path, 32, 32))[0].argmax() for path in unseen]


def test_it_leaves_a_bundle_that_works_and_says_how_it_was_calibrated(compile_):
    text = compile_(*SIGNED).stdout
    assert "Input range: -1 to 1" in text
    assert "12 images from 12 source groups; 3 of 3 classes covered, 4 to 4 per class" in text
    assert top_classes() == [0, 1, 2]
    assert load_bundle(Path("out")).known_images() == set(map(sha256_of, Path("photos").glob("*/*.png")))


def test_the_same_inputs_give_the_same_bundle_and_only_force_replaces_one(compile_):
    compile_(*SIGNED)
    before = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    shutil.copytree("photos", "其他 photos")
    assert "--force" in compile_(*SIGNED, status=2).stderr
    compile_(*SIGNED, "--force", photos="其他 photos")
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_recompiled_bundle_still_knows_the_first_ones_photos_even_saved_again(host, compile_):
    Image.fromarray(pictures(1, 64)[0].transpose(1, 2, 0)).save("photos/red/blotches.png")
    compile_(*SIGNED)
    Image.open("photos/red/blotches.png").save("resaved.jpg", quality=95)
    given = "--labels", "labels.txt", "--calibration", photo("other/1.png").parent, *SIGNED
    host("compile", "out/model.onnx", *given, "-o", "again")
    assert seen_among(load_bundle(Path("again")).seen_entries(), [Path("resaved.jpg")]) == [Path("resaved.jpg")]


def test_a_wrong_range_stops_the_build_and_names_the_right_one(compile_):
    assert "-1 to 1 (--mean 0.5 --std 0.5) it gets 100%" in compile_(status=2).stderr
    assert not Path("out").exists()


def test_labels_in_the_wrong_order_stop_the_build(compile_):
    Path("labels.txt").write_text("green\nblue\nred\n")
    assert "near chance" in compile_("--std", 0.001, status=2).stderr


def test_an_untrained_network_is_refused_with_a_way_to_go_on(compile_):
    graph = Graph()
    onnx.save(graph.model(graph.node("Add", graph.head(graph.unit("x", 3, 4), 4), [1e4, 0, 0])), "net.onnx")
    assert "near chance" in (refusal := compile_(status=2).stderr)
    assert "--skip-range-check" in refusal
    assert "not checked" in compile_("--skip-range-check").stdout


def test_a_network_of_many_classes_is_not_near_chance_on_photos_of_few(compile_):
    """Half right, where the other half goes to a class with no photos, is far above guessing."""
    shutil.rmtree("photos")
    for index in range(8):
        name = ["red", "green"][index % 2]
        photo(f"photos/{name}/{index}.png", name if index < 4 else "blue")
    assert "gets 50% of them right" in compile_(*SIGNED).stdout


@pytest.mark.parametrize("ending", [["LogSoftmax"], ["Softmax", "Log"]])
def test_log_probabilities_are_compiled_as_probabilities(compile_, ending):
    model = colour_network()
    for kind in ending:
        model.graph.node.append(onnx.helper.make_node(kind, [model.graph.output[0].name], [kind]))
        model.graph.output[0].name = kind
    onnx.save(model, "net.onnx")
    assert "probabilities" in compile_(*SIGNED).stdout
    assert top_classes() == [0, 1, 2]


def test_an_onnx_file_that_is_damaged_or_past_a_limit_is_refused(host, monkeypatch):
    photo("a.png")
    Path("name.onnx").write_bytes(colour_network().SerializeToString().replace(b"Relu1", b"Relu\xff"))
    assert "damaged" in host("inspect", "name.onnx", status=2).stderr
    onnx.save(colour_network(size=60_000), "wide.onnx")
    assert "limit of 4,096" in host("infer", "wide.onnx", "a.png", status=2).stderr
    onnx.save(colour_network(), "heavy.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    monkeypatch.setattr(onnx_file, "MAX_ONNX_BYTES", 10_000)
    os.truncate("weights", 10_001)
    assert "weights of heavy.onnx are over the limit" in host("inspect", "heavy.onnx", status=2).stderr


def test_dividing_by_255_twice_is_caught_without_labels(compile_):
    graph = Graph()
    onnx.save(graph.model(graph.head(graph.unit(graph.node("Div", "x", 255.0), 3, 4), 4)), "net.onnx")
    photo("plain/1.png")
    assert "would work is 0 to 255" in compile_(photos="plain", status=2).stderr


def test_rare_classes_get_their_turn_and_dev_photos_get_none(compile_):
    class_folders("set/train", 20, ["red"])
    class_folders("set/train", 2, ["green", "blue"])
    class_folders("set/dev")
    Path("set/train/blue/torn.png").write_bytes(b"\x89PNG")
    result = compile_(*SIGNED, "--count", 9, "--json", photos="set").json
    found = result["calibration"]
    assert [found[key] for key in ("images", "classes_covered", "least_per_class", "most_per_class")] == [9, 3, 2, 5]
    assert 0.2 < found["exposure"]["least"] < found["exposure"]["most"] < 0.5
    assert any("torn.png" in note for note in result["notes"])
    assert load_bundle(Path("out")).known_images().isdisjoint(map(sha256_of, Path("set/dev").glob("*/*.png")))


@pytest.mark.parametrize(("channels", "words"), [(40, ("--anchors", "anchors.txt")), (19, ("--decoder", "dfl"))])
def test_detectors_compile_and_report_object_sizes(compile_, channels, words):
    graph = Graph()
    onnx.save(graph.model(graph.conv(graph.unit("x", 3, 8, stride=4), 8, channels, 1)), "net.onnx")
    Path("anchors.txt").write_text("1,1, 2,2, 3,3, 1,2, 2,1")
    for side in (16, 32, 48):
        voc_photo(f"boxes/{side}.png", [("red", (1, 1, side, side))])
    sizes = compile_(*words, "--json", photos="boxes").json["calibration"]["object_size"]
    assert list(sizes.values()) == pytest.approx([0.25, 0.5, 0.75], abs=0.02)
    assert load_bundle(Path("out")).manifest.output.shape == (channels, 8, 8)


def test_external_weights_are_brought_into_the_bundle_or_reported_missing(compile_):
    onnx.save(colour_network(batch=4), "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    compile_(*SIGNED)
    Path("net.data").unlink()
    blue = normalise(preprocess("photos/blue/0.png", 32, 32), (0.5,), (0.5,))
    assert OnnxSession(load_onnx(Path("out/model.onnx"))).run(blue)[0].argmax() == 2
    assert "keeps its weights in another file" in compile_(*SIGNED, "--force", status=2).stderr


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("net.onnx", b"<html>", "not an ONNX file"),
        ("net.onnx", b"", "not an ONNX"),
        ("labels.txt", b"a\nb", "2 labels"),
    ],
)
def test_bad_input_is_explained(compile_, file, content, message):
    Path(file).write_bytes(content)
    assert message in compile_(*SIGNED, status=2).stderr


def test_a_model_that_gives_only_zeros_is_never_saved(compile_, monkeypatch):
    monkeypatch.setitem(build._COMPILERS, "nncase", lambda order, _: write_model(build.assemble(order).model))
    assert "all zero" in compile_(*SIGNED, "--compiler", "nncase", status=2).stderr
    assert not Path("out").exists()


def test_nncase_compiles_the_very_file_that_it_would_silently_zero(compile_):
    model = colour_network(batch="batch")
    model.graph.node.append(onnx.helper.make_node("Softmax", [model.graph.output[0].name], ["scores"]))
    model.graph.output[0].name = "scores"
    onnx.save(model, "net.onnx", save_as_external_data=True, size_threshold=0)
    result = compile_(*SIGNED, "--compiler", "nncase", "--json", status=None)
    if "could not" in result.stderr and not os.environ.get("K210_NO_SKIPS"):
        pytest.skip(result.stderr)
    assert result.json["snr_db"] > 20
    assert top_classes() == [0, 1, 2]
    assert load_bundle(Path("out")).manifest.origin["compiler"] == "nncase"


def test_the_layer_table_points_at_a_damaged_layer(compile_):
    graph = Graph()
    x = graph.unit(graph.unit(graph.unit("x", 3, 8), 8, 8, stride=2, group=8), 8, 12, 1)
    onnx.save(graph.model(graph.head(x, 12)), "net.onnx")
    photo("plain/1.png")
    for index, picture in enumerate(pictures(12)):
        Image.fromarray(picture.transpose(1, 2, 0)).save(f"plain/{index}.png")
    compile_(photos="plain")
    good = load_bundle(Path("out"))
    model = read_model(good.kmodel_path.read_bytes())
    broken = list(model.layers)
    broken[2] = replace(broken[2], weights=(np.frombuffer(broken[2].weights, np.uint8) & 0xC0 | 0x20).tobytes())
    kmodel = write_model(replace(model, layers=tuple(broken)))
    bad = write_bundle(Path("bad"), good.manifest, kmodel, good.onnx_path.read_bytes())
    before, after = layer_errors(good, pictures(6, seed=1)), layer_errors(bad, pictures(6, seed=1))
    assert [row["name"] for row in before] == ["0 Relu1", "1 Relu3", "2 Relu5", "output"]
    assert min(row["snr_db"] for row in before) > 25
    assert after[:2] == before[:2]
    assert after[2]["snr_db"] < 15


def test_the_grocery_classifier_keeps_its_logits(host, shared):
    folder, photos = shared / "models/grocery_mobilenet", shared / "data/grocery"
    given = ("--labels", folder / "labels.txt", "--calibration", photos / "train", "--count", 16)
    host("compile", folder / "model.onnx", *given, *SIGNED, "-o", "out")
    unseen = [preprocess(path, 224, 224) for path in sorted((photos / "dev").glob("*/*.jpg"))[::71]]
    assert layer_errors(load_bundle(Path("out")), unseen)[-1]["snr_db"] > 30
