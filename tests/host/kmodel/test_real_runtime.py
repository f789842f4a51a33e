"""The simulator, the checker and the memory figures against MaixPy's and CanMV's own KPU runtimes."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from msgspec.structs import replace

from k210_host.kmodel.checker import check_structure
from k210_host.kmodel.memory import BUILDS, CAMERA_BYTES, CANMV_BUILDS, LCD_BYTES, STANDARD, fits, needed_bytes
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.summary import summarise
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import read_model, write_model
from k210_host.kmodel.versions import identify
from k210_host.vision.images import find_images
from k210_host.vision.preprocess import normalise, preprocess
from support.bundles import ANCHORS, make_bundle
from support.kmodels import colour_heads
from support.layer_cases import difference, picture, v3_cases, v4_cases
from support.models import colour_detector
from support.real_kpu import real_kpu
from support.virtual import real_board

pytestmark = pytest.mark.maixpy

BUILD_OF = dict(zip(("standard", "minimum", "v4", "lvgl"), BUILDS, strict=True))
CANMV_BUILD_OF = dict(zip(("canmv", "yahboom"), CANMV_BUILDS, strict=True))
TOLERANCES = {3: 1e-5, 4: 1e-4}


def error(kpu, kmodel, x):
    """The largest difference in any output, as a share of that output's largest value."""
    # A byte that MaixPy does not copy holds whatever the heap held, which is why the checker refuses such a file.
    end = -1 if any("reads" in fault and "does not copy" in fault for fault in check_structure(kmodel)) else None
    pairs = zip(kpu.run(kmodel, x), Simulator(kmodel, runtime=kpu.runtime).run(x), strict=True)
    return max(difference(real[:end], simulated[: len(real)][:end]) for real, simulated in pairs)


def inputs_for(summary, shared):
    if not summary.takes_image:
        return [np.random.default_rng(0).uniform(0, 5, summary.input_shape).astype(np.float32)]
    channels, height, width = summary.input_shape
    photo = shared / "models/public/voc20/dog.bmp"
    return [preprocess(photo, width, height, channels=channels), picture(summary.input_shape)]


@pytest.mark.parametrize("build", BUILD_OF | CANMV_BUILD_OF)
def test_every_kind_of_layer(tmp_path, build):
    cases = v3_cases() | (v4_cases() if (BUILD_OF | CANMV_BUILD_OF)[build].takes_v4 else {})
    if build in CANMV_BUILD_OF:
        del cases["quantised flatten"]
    with real_kpu(tmp_path, build) as kpu:
        errors = {name: error(kpu, kmodel, picture(summarise(kmodel).input_shape)) for name, kmodel in cases.items()}
    assert {name: found for name, found in errors.items() if not found <= 1e-6} == {}


@pytest.mark.parametrize(("version", "build", "at_least"), [(3, "minimum", 20), (4, "v4", 9)])
def test_every_reference_file(tmp_path, shared, version, build, at_least, record_property):
    errors = {}
    with real_kpu(tmp_path, build) as kpu:
        for path in sorted(shared.rglob("*.kmodel")):
            kmodel = path.read_bytes()
            if identify(kmodel) == version and ((summary := summarise(kmodel)).takes_image or version == 4):
                errors[path] = max(error(kpu, kmodel, x) for x in inputs_for(summary, shared))
    record_property("files and worst error", f"{len(errors)}, {max(errors.values()):.1e}")
    assert len(errors) >= at_least
    assert {path: found for path, found in errors.items() if not found <= TOLERANCES[version]} == {}


@pytest.mark.parametrize("build", [name for name, build in BUILD_OF.items() if not build.takes_v4])
def test_the_builds_said_not_to_load_v4_do_not(tmp_path, build):
    with real_kpu(tmp_path, build) as kpu, pytest.raises(AssertionError, match="load error"):
        kpu.run(v4_cases()["V4 copy"], None)


def test_a_hidden_dense_layer_gives_the_float_models_outputs(host, tmp_path, shared):
    case, photos = shared / "cases/files/dense-relu", shared / "cases/files/_common/photos"
    host("compile", case / "m.onnx", "--labels", case / "labels.txt", "--calibration", photos, "-o", "bundle")
    kmodel, session = Path("bundle/model.kmodel").read_bytes(), onnxruntime.InferenceSession(case / "m.onnx")
    _, height, width = summarise(kmodel).input_shape
    with real_kpu(tmp_path / "board", "standard") as kpu:
        for photo in find_images(photos):
            x = preprocess(photo, width, height)
            (expected,) = session.run(None, {session.get_inputs()[0].name: normalise(x[None], (0,), (1,))})
            assert error(kpu, kmodel, x) <= 1e-5
            assert difference(expected[0], kpu.run(kmodel, x)[0]) < 0.02


@pytest.mark.parametrize("build", BUILD_OF)
def test_the_heap_is_as_the_memory_table_says(tmp_path, build):
    with real_kpu(tmp_path, build) as kpu:
        kpu.terminal.run("import lcd, sensor\nfrom Maix import utils")
        steps = ("", "lcd.init()", "sensor.reset()\nsensor.set_framesize(sensor.QVGA)")
        free = [int(kpu.terminal.run(f"{step}\nprint(utils.heap_free())").split()[-1]) for step in steps]
    assert free[0] == BUILD_OF[build].heap_bytes
    assert -np.diff(free) == pytest.approx([LCD_BYTES, CAMERA_BYTES], abs=8192)


@pytest.mark.parametrize("build", CANMV_BUILD_OF)
def test_canmv_runs_the_largest_dense_layer_said_to_fit_and_crashes_on_one_a_tenth_larger(tmp_path, build):
    def with_dense_layer(outputs):
        dense = layers.FullyConnected(256, 2048, 189, outputs, 0, bytes(760 * outputs))
        model = read_model(v3_cases()["dequantize"])
        return write_model(replace(model, layers=(*model.layers, dense), outputs=tuple(dense.writes)))

    sizes = range(1400, 2000, 10)
    largest = max(size for size in sizes if fits(summarise(with_dense_layer(size)), CANMV_BUILD_OF[build]))
    with real_kpu(tmp_path, build) as kpu:
        kpu.terminal.run("import lcd, sensor\nlcd.init()\nsensor.reset()\nsensor.set_framesize(sensor.QVGA)")
        assert len(kpu.run(with_dense_layer(largest), picture((3, 7, 9)))[0]) == largest
        kpu.terminal.port.timeout = 2
        with pytest.raises(ValueError, match="unpack"):
            kpu.run(with_dense_layer(largest * 11 // 10), picture((3, 7, 9)))
        assert "fault store" in kpu.terminal.port.crash


@pytest.mark.parametrize(
    ("kmodel", "described"),
    [(colour_detector(224), {"anchors": ANCHORS}), (colour_heads("yolox", (320, 256)), {"decoder": "yolox"})],
    ids=["run_yolo2", "padded frame"],
)
def test_the_largest_model_said_to_fit_runs(host, kmodel, described):
    model, spare_bytes = read_model(kmodel), STANDARD.heap_bytes - needed_bytes(summarise(kmodel))
    largest = write_model(replace(model, main_bytes=model.main_bytes + spare_bytes // 8 * 8))
    port = real_board("board")
    host("flash", make_bundle(Path("bundle"), largest, **described), "--port", port)
    host("accept", "--scene", "empty", "--port", port, "--frames", 3)
