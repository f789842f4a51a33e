import struct

import numpy as np
import pytest
from msgspec.structs import replace

from k210_host.kmodel.checker import check_structure, limit_faults
from k210_host.kmodel.layout import FeatureMap, Pool
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.v3 import layers
from k210_host.kmodel.v3.container import Model, read_header, read_model, write_model
from support.kmodels import after_picture, tiny_v4
from support.layer_cases import v4_cases
from support.models import colour_detector, pointwise


def with_registers(index, **changes):
    model = read_model(colour_detector())
    changed = list(model.layers)
    changed[index] = replace(changed[index], registers=changed[index].registers | changes)
    return write_model(replace(model, layers=tuple(changed)))


def test_vendor_models_pass_but_for_two_that_maixpy_runs_wrongly(shared):
    paths = [*shared.glob("models/**/*.kmodel"), *shared.glob("vectors/kpu/*.v3.kmodel")]
    assert len(paths) > 20
    found = {path.name: faults for path in paths if (faults := check_structure(path.read_bytes()))}
    assert found.keys() == {"iris.kmodel", "rand_dw1_pool0.v3.kmodel"}
    assert "ignores its ReLU" in found["iris.kmodel"][0]
    assert "multiple of 64" in found["rand_dw1_pool0.v3.kmodel"][0]


@pytest.mark.parametrize(
    "field",
    ["load_time", "para_size", "o_ch_num_coef", "channel_switch_addr", "wb_group", "dma_total_byte", "load_act"],
)
def test_a_field_that_only_the_chip_reads_is_checked(field):
    kmodel = with_registers(1, **{field: int(field == "load_time")})
    picture = np.random.default_rng(0).integers(0, 256, (3, 64, 64), np.uint8)
    assert np.array_equal(Simulator(kmodel).run(picture), Simulator(colour_detector()).run(picture))
    (fault,) = check_structure(kmodel)
    assert fault.startswith(f"layer 1 (convolution): register field {field} is")


def test_maps_that_overlap_or_were_never_written_are_found():
    assert "layer 2 (convolution): its input and output overlap in KPU RAM" in check_structure(
        with_registers(2, image_dst_addr=2)
    )
    assert (
        "no earlier layer leaves a 3x16x16 map at line 99" in check_structure(with_registers(1, image_src_addr=99))[0]
    )
    assert "no earlier layer wrote" in check_structure(after_picture(layers.Softmax(512, 256, 4), output=(256, 16)))[0]
    assert "never written" in check_structure(after_picture(output=(32, 256)))[0]


def test_a_misaligned_table_is_found():
    kmodel = bytearray(colour_detector())
    weights_at = read_header(bytes(kmodel)).bodies[0].start + 12
    struct.pack_into("<I", kmodel, weights_at, struct.unpack_from("<I", kmodel, weights_at)[0] + 8)
    assert "its weights, 264, is not a multiple of 128" in check_structure(bytes(kmodel))[0]


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        (((8, 6, 6), 8, 3, False, Pool.MAX_2), "3x3 map is under"),
        (((1, 300, 8), 1, 1, False, Pool.NONE), "300 high"),
        (((1, 240, 320), 1, 1, False, Pool.NONE), "65,536 pixels"),
        (((8, 8, 8), 8, 3, True, Pool.MAX_2), "cannot pool"),
        (((512, 7, 7), 512, 3, False, Pool.NONE), "86 loads"),
        (((32, 224, 224), 32, 1, False, Pool.NONE), "KPU RAM"),
        (((8, 8, 8), 1280, 1, False, Pool.NONE), "1,280 channels"),
    ],
)
def test_each_limit_of_the_kpu_is_named(geometry, message):
    (fault,) = limit_faults(*geometry)
    assert message in fault


PADDED = layers.AddPadding(0, 0, 2), pointwise(FeatureMap(0, 2, 4, 4), np.eye(2), copy_to=256)
WIDE = layers.QuantisedResize(0, 256, 4, 4, 2, 64, 4), layers.Upload(256, 0, 64, 4, 2)
WIDE_COPY = pointwise(FeatureMap(0, 2, 4, 64), np.eye(2), copy_to=256)
ADD = layers.QuantisedAdd(0, 8, 16, 5, 0, 1, 0, 0, 1, 0, 0, 1, 1)


@pytest.mark.parametrize(
    ("steps", "output", "message"),
    [
        ([layers.FullyConnected(32, 256, 1, 1, 1, bytes(8))], (256, 4), "MaixPy ignores its ReLU"),
        ([layers.FullyConnected(32, 256, 1, 1, 1, bytes(8)), layers.Quantize(256, 0, 1, 1, 0)], (0, 1), None),
        ([layers.FullyConnected(32, 256, 1, 1, 2, bytes(8)), layers.Quantize(256, 0, 1, 1, 0)], (0, 1), "ReLU6"),
        ([layers.FullyConnected(32, 256, 1, 1, 1, bytes(8)), layers.Quantize(256, 0, 1, 1, -1)], (0, 1), "ReLU"),
        ([*WIDE, WIDE_COPY], (256, 512), "width is a multiple of 64"),
        ([*WIDE, WIDE_COPY], (256, 511), None),
        (PADDED, (256, 32), "the padding around a vector"),
        (
            [
                PADDED[0],
                replace(
                    PADDED[1],
                    registers=pointwise(FeatureMap(0, 2, 4, 4), np.eye(2), pool=Pool.MAX_2_STRIDE_1).registers,
                ),
            ],
            (256, 1),
            "mixes in",
        ),
        ([layers.Dequantize(0, 0, 8, 1, 0)], (0, 32), "overwrites its input"),
        ([layers.Dequantize(24, 0, 8, 1, 0)], (0, 32), None),
        ([layers.Flatten(32, 32, 4, 4, 2)], (32, 128), "overwrites its input"),
        ([layers.Softmax(32, 32, 32)], (32, 128), None),
        ([layers.QuantisedMaxPool(0, 256, 4, 4, 2, 4, 1, 2, 1, 1, 2, 1, 0, 0)], (256, 8), "starts past the edge"),
        ([ADD], (16, 8), "writes in eights"),
        ([ADD], (16, 5), None),
        ([ADD], (32, 128), "reads every output as this layer's type"),
        ([layers.Logistic(32, 32, 4)] * 28, (32, 16), "overflow MaixPy's stack"),
        ([layers.Logistic(32, 32, 4)] * 27, (32, 16), None),
    ],
)
def test_what_maixpy_would_run_wrongly_is_refused_and_its_near_miss_is_not(steps, output, message):
    faults = check_structure(after_picture(*steps, output=output))
    assert [message in fault for fault in faults] == ([True] if message else [])


def test_a_v4_is_checked_too():
    assert check_structure(tiny_v4()) == []
    assert "leaves its bias out" in check_structure(v4_cases()["V4 transposed conv2d"])[0]


def test_a_last_convolution_whose_result_is_not_fetched_is_refused():
    first = pointwise(FeatureMap(0, 3, 4, 4), np.eye(3), copy_to=0)
    kmodel = write_model(Model((first, pointwise(first.kpu_target, np.eye(3))), tuple(first.writes), 48))
    assert ["layer 1" in fault and "can hang" in fault for fault in check_structure(kmodel)] == [True]
