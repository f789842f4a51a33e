"""Layers that the KPU does not have as they stand. Each must follow the float network, here and on the real MaixPy."""

from functools import cache

import numpy as np
import pytest

from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.tables import unpack_activation
from k210_host.kmodel.v3.container import read_model, write_model
from k210_host.vision.preprocess import IMAGENET
from k210_tools.compile.check.layer_errors import snr_db
from k210_tools.compile.check.network import read_network
from k210_tools.compile.quantise.quantiser import quantise
from support.compiling import UNIT, assert_follows, both_outputs, compiled, pictures_for
from support.graphs import Graph
from support.random_graphs import RandomGraph
from support.real_kpu import real_kpu

VALID = {"pads": [0] * 4}


def silu(g, x):
    return g.node("Mul", x, g.node("Sigmoid", x))


def lenet(g):
    x = g.node("MaxPool", g.unit("x", 3, 6, 5, **VALID), kernel_shape=[2, 2], strides=[2, 2])
    x = g.node("MaxPool", g.unit(x, 6, 8, 5, **VALID), kernel_shape=[2, 2], strides=[2, 2])
    x = g.node("Reshape", g.node("Transpose", x, perm=[0, 2, 3, 1]), [1, 200])
    x = g.node("Tanh", g.node("MatMul", g.node("Relu", g.node("MatMul", x, g.weights(40, 200).T)), g.weights(9, 40).T))
    return g.node("MatMul", x, g.weights(4, 9).T)


def large_kernels(g):
    return g.conv(g.unit(g.unit("x", 3, 6, 7, stride=2), 6, 6, 8, **VALID), 6, 4, 6, auto_pad="SAME_UPPER")


def down_to_one_pixel(g):
    x = g.unit("x", 3, 8, stride=3)
    for inputs in (8, 16, 16, 16):
        x = g.unit(x, inputs, 16, stride=2)
    return g.conv(x, 16, 16)


def dilated_and_grouped(g):
    return g.conv(g.unit(g.unit("x", 3, 8, stride=2), 8, 8, dilations=[2, 2], pads=[2] * 4), 8, 4, group=2)


def over_1024_channels(g):
    x = g.unit(g.unit(g.unit("x", 3, 8, stride=4), 8, 1100, 1, stride=2), 1100, 1100, group=1100)
    return g.conv(x, 1100, 6, 1), g.head(x, 1100)


def wide_depthwise_5x5(g):
    return g.conv(g.unit(g.unit(g.unit("x", 3, 8, stride=4), 8, 320, 1), 320, 320, 5, group=320), 320, 4, 1)


def upsampled_and_joined(g):
    fine = g.node("LeakyRelu", g.conv("x", 3, 6, stride=2), alpha=0.1)
    coarse = g.node("LeakyRelu", g.node("Sub", g.conv(fine, 6, 5, stride=2), 1.0), alpha=0.1)
    both = g.node("Concat", g.node("Resize", coarse, "", [1.0, 1, 2, 2]), fine, axis=1)
    return g.conv(coarse, 5, 4, 1), g.conv(both, 11, 4)


def shuffled(g):
    x = g.unit("x", 3, 8, stride=2)
    kept, changed = (g.node("Slice", x, [start], [start + 4], [1]) for start in (0, 4))
    x = g.node("Reshape", g.node("Concat", kept, g.unit(changed, 4, 4), axis=1), [1, 2, 4, 16, 16])
    return g.conv(g.node("Reshape", g.node("Transpose", x, perm=[0, 2, 1, 3, 4]), [1, 8, 16, 16]), 8, 8, group=8)


def focus(g):
    quarters = [g.node("Slice", "x", corner, [32, 32], [2, 3], [2, 2]) for corner in np.ndindex(2, 2)]
    return g.conv(g.node("Concat", *quarters, axis=1), 12, 4)


def list_of_boxes(g):
    fine = g.unit("x", 3, 8, stride=4)
    maps = (g.conv(x, 8, 6) for x in (fine, g.unit(fine, 8, 8, stride=4)))
    rows = [g.node("Reshape", g.node("Transpose", x, perm=[0, 2, 3, 1]), [1, -1, 2]) for x in maps]
    return g.node("Softmax", g.node("Concat", *rows, axis=1))


def slope_for_each_channel(g):
    return g.conv(g.node("PRelu", g.conv("x", 3, 4), np.reshape([0.1, -0.2, 0.5, 1.2], (4, 1, 1))), 4, 4)


def a_map_64_wide(g):
    return g.conv(g.node("Resize", g.unit("x", 3, 4), "", [1.0, 1, 1, 2]), 4, 2)


def many_cpu_layers_in_a_row(g):
    x = g.conv("x", 3, 4, stride=4)
    return [x := g.node("AveragePool", x, kernel_shape=[1, 2], pads=[0, n % 2, 0, 1 - n % 2]) for n in range(70)][-1]


KINDS = (
    *(lenet, large_kernels, down_to_one_pixel, dilated_and_grouped, over_1024_channels, wide_depthwise_5x5),
    *(upsampled_and_joined, shuffled, focus, list_of_boxes, slope_for_each_channel, a_map_64_wide),
    many_cpu_layers_in_a_row,
)
SEEDS = (*range(24), 33, 150)


@cache
def built(kind):
    graph = Graph()
    model = graph.model(*np.ravel(kind(graph)).tolist())
    return model, write_model(assert_follows(model, IMAGENET, least_db=20))


@cache
def drawn(seed):
    model = RandomGraph(seed).network()
    return model, compiled(model)


@pytest.mark.parametrize("kind", KINDS)
def test_it_follows_the_float_network(kind):
    model, kmodel = built(kind)
    assert len(read_model(kmodel).outputs) == len(model.graph.output)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks_follow_theirs(seed):
    assert snr_db(*both_outputs(*drawn(seed))) > 18


@pytest.mark.maixpy
def test_the_real_maixpy_gives_the_simulators_outputs(tmp_path):
    with real_kpu(tmp_path / "board") as kpu:
        for model, kmodel in (*map(built, KINDS), *map(drawn, SEEDS[::2])):
            (picture,) = pictures_for(model, 1, seed=2)
            real, simulated = (np.concatenate(x) for x in (kpu.run(kmodel, picture), Simulator(kmodel).run(picture)))
            assert np.abs(real - simulated).max() <= 1e-4 * np.abs(simulated).max()


def test_a_wide_depthwise_kernel_does_not_cost_the_square_of_its_channels():
    assert len(built(wide_depthwise_5x5)[1]) < 320 * 320 * 9 / 2


@pytest.mark.parametrize("name", ["SiLU", "HardSwish", "Sigmoid", "Tanh", "Mish", "Gelu", "Elu", "HardSigmoid"])
def test_a_curved_activation_is_the_table_of_its_own_layer_and_never_falls(name):
    g = Graph(opset=20)
    x = g.node("Mul", g.conv("x", 3, 8), 3.0)
    first, _ = assert_follows(
        g.model(g.conv(silu(g, x) if name == "SiLU" else g.node(name, x), 8, 4)), UNIT, 30
    ).convolutions
    assert min(segment.y_mul for segment in unpack_activation(first.activation)) >= 0


def test_small_channels_survive_beside_large_ones_under_one_table():
    g = Graph()
    sizes = g.rng.permutation(np.geomspace(0.2, 100, 12)).reshape(1, 12, 1, 1)
    x = silu(g, g.node("Mul", g.conv("x", 3, 12), sizes))
    x = silu(g, g.node("Conv", x, g.weights(12, 1, 3, 3) / sizes.reshape(12, 1, 1, 1), group=12, pads=[1] * 4))
    model = g.model(g.conv(x, 12, 4, 1))
    one_scale = quantise(read_network(model, *UNIT).order, pictures_for(model, 24))
    assert snr_db(*both_outputs(model, compiled(model))) > 30 > 20 > snr_db(*both_outputs(model, one_scale))


def test_a_batch_norm_after_relu_has_room_for_a_channel_that_calibration_never_woke():
    g = Graph()
    x = g.node("Relu", g.node("Conv", "x", np.eye(3).reshape(3, 3, 1, 1), [0.0, 0.0, -0.7]))
    x = g.node("Add", g.node("Mul", x, np.reshape([3.0, 3.0, 20.0], (3, 1, 1))), np.full((3, 1, 1), -0.1))
    model = g.model(g.node("Conv", x, np.ones((1, 3, 3, 3)), pads=[1] * 4), g.conv(x, 3, 1))
    calibration = [(picture * 0.69).astype(np.uint8) for picture in pictures_for(model, 24)]
    simulator = Simulator(quantise(read_network(model, *UNIT).order, calibration))
    dark, woken = np.zeros((2, 3, 32, 32), np.uint8)
    woken[2, 9, 9] = 0.8 * 255
    assert (simulator.run(woken)[0] - simulator.run(dark)[0]).max() == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("padding", [{"pads": [1] * 4}, {"auto_pad": "SAME_UPPER"}])
def test_the_border_is_exact_on_a_whole_camera_frame(padding):
    g = Graph()
    g.input_shape[2:] = 240, 320
    model = g.model(g.conv("x", 3, 2, stride=2, **padding))
    expected, found = both_outputs(model, compiled(model, IMAGENET, count=4), IMAGENET)
    errors = (found - expected).reshape(-1, 120, 160)
    assert np.sqrt(np.square(errors[:, [0, -1]]).mean()) < 1.2 * errors.std() < 0.03 * expected.std()
