import shlex
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.kmodel.listing import list_kmodel
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.summary import identify, stored_length, summarise
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import read_model, write_model
from support.kmodels import after_picture, alone, random_convolution, tiny_v4
from support.layer_cases import v4_cases
from support.models import colour_classifier, colour_detector

POOL = layers.AveragePool(32, 256, 4, 4, 2, 2, 2, 2, 3, 3, 2, 2, 1, 1)
SAMPLES = [colour_classifier(softmax=True), colour_detector(), after_picture(POOL, output=(256, 32)), tiny_v4()]
V4_SAMPLES = list(v4_cases().values())


def in_flash(data):
    return lambda offset, count: (data + b"\xff" * 9000)[offset : offset + count]


@given(st.integers(0, 1 << 32))
def test_any_convolution_is_read_as_it_was_written(seed):
    model = alone(random_convolution(seed))
    assert read_model(write_model(model)) == model


@settings(max_examples=300)
@given(
    st.one_of(st.sampled_from(SAMPLES), st.sampled_from(V4_SAMPLES)),
    st.lists(
        st.tuples(st.floats(-1, 1), st.sampled_from([0, 1, 3, 1000, 1 << 20, 1 << 31, (1 << 32) - 1])), max_size=3
    ),
    st.one_of(st.none(), st.integers(0, 800)),
)
def test_any_damage_gives_a_result_or_an_input_error(sample, edits, cut):
    data = bytearray(sample)
    for place, word in edits:
        # Headers lie near the start, and the CPU's layers near the end.
        struct.pack_into("<I", data, int(place**3 * (len(data) // 4 - 1)) * 4, word)
    data = bytes(data[:cut])
    assert (stored_length(in_flash(data)) or 0) <= 9 << 20
    with suppress(InputError):
        listing = list_kmodel(data)
        outputs = Simulator(data).run(np.zeros(listing["input_shape"], np.uint8))
        assert tuple(map(len, outputs)) == listing["output_sizes"]


def test_vendor_files_survive_being_rewritten(shared):
    for name in ("voc20/yolo", "mnist/mnist", "iris/iris", "fruit3/yolov2"):
        model = read_model((shared / f"models/public/{name}.kmodel").read_bytes())
        assert read_model(write_model(model)) == model


def test_only_the_last_bodys_padding_may_be_missing():
    kmodel = after_picture(layers.Flatten(32, 256, 4, 4, 2), POOL, layers.Add(32, 32, 256, 4), output=(256, 16))
    assert read_model(kmodel[:-4]) == read_model(kmodel)
    with pytest.raises(InputError, match=r"layer 4 .* cut short"):
        read_model(kmodel[:-5])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (layers.Softmax(32, 1000, 32), "not whole values inside the 1,024-byte main buffer"),
        (layers.Upload(0, 32767, 4, 4, 2), "KPU RAM"),
        (replace(POOL, kernel_width=1 << 31), "far more work"),
    ],
)
def test_a_layer_that_cannot_run_is_refused(layer, message):
    with pytest.raises(InputError, match=message):
        read_model(after_picture(layer, output=(32, 128)))


def test_a_type_without_an_implementation_is_refused():
    kmodel = colour_classifier().replace(struct.pack("<2I", 12, 24), struct.pack("<2I", 7, 24))
    with pytest.raises(InputError, match=r"layer 1 \(type 7\): no K210 runtime implements"):
        read_model(kmodel)


def test_summaries_tell_classifiers_from_detectors():
    classifier, detector, old = map(
        summarise, (colour_classifier(classes=7, softmax=True), colour_detector(), tiny_v4())
    )
    assert (classifier.input_shape, classifier.output_shape, classifier.ends_in_softmax) == (
        (3, 32, 32),
        (7, 1, 1),
        True,
    )
    assert (detector.output_shape, detector.ends_in_softmax, detector.float_output) == ((40, 4, 4), False, True)
    assert (old.version, old.input_shape, old.output_sizes, old.output_shape) == (4, (3, 8, 8), (5,), (5, 1, 1))
    assert old.ends_in_softmax
    assert not summarise(after_picture(output=(0, 32))).float_output


def test_vendor_v4_and_v5_files_are_recognised(shared):
    faces = summarise((shared / "models/public/v4/slim-320.kmodel").read_bytes())
    assert (faces.version, faces.takes_image, faces.input_shape) == (4, True, (3, 240, 320))
    assert identify((shared / "vectors/kpu/t_mobile.v5.kmodel").read_bytes()) == 5


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"LDMK\5\0\0\0", "V5 .* no MaixPy build loads"),
        (b"", "empty"),
        (b"PK\3\4", "kfpkg"),
        (b"\xff" * 99, "ff ff"),
        (b"\x13\x27\0\0 \3\0\0", "encrypted .* plain .kmodel"),
        (b"LDMS\4\0\0\0", "encrypted"),
        (b"KMDL\0\0\0\4", "V4 with the bytes of each word swapped"),
    ],
)
def test_other_files_are_explained(data, message):
    with pytest.raises(InputError, match=message):
        summarise(data)
    assert stored_length(in_flash(data)) is None


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: f"{len(sample)} bytes")
def test_a_models_length_is_found_from_its_headers(sample):
    assert stored_length(in_flash(sample)) == len(sample)


def test_the_command_given_for_a_swapped_file_mends_it(host):
    Path("SWAPPED.kmodel").write_bytes(np.frombuffer(colour_classifier(), "<u4").byteswap().tobytes())
    message = host("inspect", "SWAPPED.kmodel", "--json", status=2).json["error"]
    subprocess.run([sys.executable, *shlex.split(message.partition(": python ")[2])], check=True)
    assert Path("FIXED.kmodel").read_bytes() == colour_classifier()
