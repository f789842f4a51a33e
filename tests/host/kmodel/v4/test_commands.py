"""A V4 model goes through every command that a V3 does."""

from pathlib import Path

import pytest

from support.float_models import colour_classifier_onnx, twin_bundle
from support.kmodels import tiny_v4
from support.photos import class_folders, photo
from support.virtual import real_board


def test_eval_compares_a_v4_with_its_float_model(host):
    bundle = twin_bundle(host, Path("bundle"), tiny_v4(32, 3), colour_classifier_onnx("m.onnx"))
    result = host("eval", bundle, class_folders("photos"), "--json").json
    assert (result["int8_top1"], result["agreement"]) == (1, 1)


@pytest.mark.parametrize("build", [None, pytest.param("v4", marks=pytest.mark.maixpy)])
def test_a_v4_without_its_source_passes_the_gate(host, build):
    Path("m.kmodel").write_bytes(tiny_v4(32, 3))
    Path("labels.txt").write_text("red\ngreen\nblue")
    host("bundle", "m.kmodel", "--labels", "labels.txt", "-o", "bundle")
    port = real_board("board", build) if build else "sim:board"
    host("flash", "bundle", "--port", port)
    data, wall = class_folders("photos", 6), photo("wall.png")
    proof = ["--other-food", class_folders("other", 10, ["grey"]), "--no-seen-record"]
    host("gate", "bundle", *proof, "--data", data, "--empty-camera", wall, "--board-photos", 5, "--port", port)
