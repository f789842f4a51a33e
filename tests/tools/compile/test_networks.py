"""Each kind of network is compiled, and the file is run beside onnxruntime on pictures that it has not seen."""

import warnings

import numpy as np
import pytest

from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.v3.container import read_header, read_model
from k210_host.readers.onnx_file import load_onnx
from k210_host.vision.preprocess import IMAGENET, InputRange
from k210_tools.compile.check.layer_errors import snr_db
from k210_tools.compile.check.network import read_network
from k210_tools.compile.quantise import quantiser
from support.compiling import UNIT, assert_follows, both_outputs, compiled
from support.graphs import Graph, pictures


def mobile(g):
    x = g.node("Relu", g.batch_norm(g.conv("x", 3, 8, stride=2), 8))
    x = g.node("Relu", g.batch_norm(g.conv(x, 8, 8, stride=2, group=8), 8))
    return g.node("Softmax", g.head(g.unit(x, 8, 16, 1), 16))


def leaky_detector(g):
    x = g.node("LeakyRelu", g.conv("x", 3, 8), alpha=0.1)
    x = g.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = g.node("MaxPool", g.conv(x, 8, 8), kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    x = g.node("AveragePool", g.node("PRelu", x, [0.25]), kernel_shape=[2, 2], strides=[2, 2])
    return g.conv(x, 8, 40, 1)


def residual(g):
    x = g.conv(g.unit("x", 3, 8, stride=2), 8, 5, 1)
    first = g.node("Add", x, g.conv(g.unit(x, 5, 12, 1), 12, 5, 1))
    second = g.node("Relu", g.node("Add", g.conv(first, 5, 5), first))
    return g.node("Sub", second, x)


def joined_branches(g):
    x = g.unit("x", 3, 8, stride=4)
    return g.node("Concat", g.conv(x, 8, 6, 1), g.conv(x, 8, 3), axis=1)


def tensorflow_padding(g):
    x = g.unit(g.node("Pad", "x", [0, 0, 0, 0, 0, 0, 1, 1]), 3, 8, stride=2, pads=[0] * 4)
    x = g.unit(g.unit(x, 8, 8, stride=2, group=8, auto_pad="SAME_UPPER"), 8, 8, 1)
    return g.conv(x, 8, 4, stride=2, pads=[0, 0, 1, 1])


def pooled_1x1_head(g):
    return g.node("ReduceMean", g.conv(g.unit("x", 3, 8, stride=2), 8, 3, 1), axes=[2, 3], keepdims=0)


def head_after_pool(g):
    x = g.node("AveragePool", g.unit("x", 3, 8, stride=2), kernel_shape=[16, 16])
    return g.conv(g.node("LeakyRelu", g.conv(x, 8, 12, 1)), 12, 3, 1)


def flattened_map(g):
    x = g.batch_norm(g.unit("x", 3, 4, stride=4), 4)
    shape = g.node("Concat", g.node("Slice", g.node("Shape", x), [0], [1]), [-1], axis=0)
    x = g.node("Add", g.node("MatMul", g.node("Reshape", x, shape), g.weights(6, 256).T), np.ones(6))
    return g.node("Gemm", g.node("Relu", x), g.weights(3, 6).T, alpha=2.0)


def large_head(g):
    return g.head(g.unit("x", 3, 160, 1, stride=4), 160, classes=1000)


def batch_norm_before_padding(g):
    return g.conv(g.batch_norm(g.unit("x", 3, 8, stride=2), 8), 8, 4)


@pytest.mark.parametrize(
    "build",
    [
        *(mobile, leaky_detector, residual, joined_branches, tensorflow_padding, pooled_1x1_head, head_after_pool),
        *(flattened_map, large_head, batch_norm_before_padding),
    ],
)
def test_it_follows_the_float_network(build):
    graph = Graph(batch="batch")
    assert_follows(graph.model(build(graph)), IMAGENET, least_db=20 if build is large_head else 25)


def test_a_pool_that_the_kpu_lacks_runs_on_the_cpu():
    graph = Graph(channels=1)
    x = graph.node("MaxPool", graph.conv("x", 1, 8), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    model = assert_follows(graph.model(graph.conv(x, 8, 4)))
    assert [layer.TYPE for layer in model.layers] == [10240, 8, 10243, 10240, 12]


@pytest.mark.parametrize(
    ("opset", "spell"),
    [
        (11, lambda g, x: g.node("Clip", x, 0.0, 6.0)),
        (13, lambda g, x: g.node("Min", g.node("Relu", x), 6.0)),
        (14, lambda g, x: g.node("Max", 0.0, g.node("Min", x, 6.0))),
        (17, lambda g, x: g.node("Clip", g.node("Relu", x), "", g.node("Cast", 6, to=1))),
        (18, lambda g, x: g.node("Sub", g.node("Relu", x), g.node("Relu", g.node("Sub", x, 6.0)))),
        (20, lambda g, x: g.node("Where", g.node("Greater", x, 6.0), 6.0, g.node("Relu", x))),
    ],
)
def test_relu6_in_any_spelling_is_one_layer_that_stops_at_six(opset, spell):
    graph = Graph(opset=opset)
    model = graph.model(spell(graph, graph.node("Mul", graph.conv("x", 3, 4), 10.0)))
    kmodel = compiled(model)
    expected, found = both_outputs(model, kmodel)
    assert len(read_model(kmodel).convolutions) == 1
    assert (found.min(), found.max()) == pytest.approx((0, 6))
    assert snr_db(expected, found) > 35


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("inside_graph", [False, True])
def test_normalisation_is_as_right_at_the_border_as_inside(stride, inside_graph):
    graph, x = Graph(), "x"
    far_apart = InputRange((0.2, 0.5, 0.9), (0.2, 0.3, 0.25))
    if inside_graph:
        mean, std = (np.reshape(values, (1, 3, 1, 1)) for values in far_apart)
        x = graph.node("Div", graph.node("Sub", graph.node("Div", x, 255.0), mean), std)
    model = graph.model(graph.conv(x, 3, 8, stride=stride))
    given = InputRange((0.0,), (1 / 255,)) if inside_graph else far_apart
    expected, found = both_outputs(model, compiled(model, given), given)
    errors = (found - expected).reshape(-1, 32 // stride, 32 // stride)
    assert errors[:, 0].std() < 1.5 * errors[:, 1:-1, 1:-1].std() < 0.03 * expected.std()


def test_channels_of_very_different_sizes_all_keep_their_precision():
    graph = Graph()
    sizes = np.geomspace(0.01, 100, 8).reshape(1, 8, 1, 1)
    x = graph.node("Relu", graph.node("Mul", graph.conv("x", 3, 8), sizes))
    assert_follows(graph.model(graph.node("Conv", x, graph.weights(4, 8, 1, 1) / sizes)), least_db=30)


def test_dead_and_constant_channels_do_no_harm():
    graph = Graph()
    gain, bias = np.array([[1, 0, 0, 1e-9, 1], [0, 0, 3, -5, -100.0]]).reshape(2, 5, 1, 1)
    x = graph.node("Relu", graph.node("Add", graph.node("Mul", graph.conv("x", 3, 5), gain), bias))
    assert_follows(graph.model(graph.conv(graph.unit(x, 5, 5, group=5), 5, 4)), IMAGENET, least_db=20)


def test_dead_channels_lend_the_live_ones_a_ninth_bit():
    graph = Graph()
    x = graph.node("Conv", "x", graph.weights(4, 3, 1, 1) / 20, [0.5, 0.5, -9, -9])
    x = graph.node("Add", graph.node("Relu", x), np.reshape([0.0, 0, 1, 2], (4, 1, 1)))
    model = graph.model(graph.node("Conv", x, np.reshape([[1.0, 0, 1, 0], [0, 1, 0, -0.5]], (2, 4, 1, 1)), [-1.5, 0.5]))
    twinned = snr_db(*both_outputs(model, compiled(model)))
    plain = quantiser.quantise(read_network(model, *UNIT, for_nncase=True).order, pictures(24))
    assert twinned > snr_db(*both_outputs(model, plain)) + 4


def test_both_of_the_vendors_roundings_give_the_same_bytes():
    graph = Graph()
    kmodel = compiled(graph.model(leaky_detector(graph)))
    one, other = Simulator(kmodel, "R"), Simulator(kmodel, "R01")
    assert all(np.array_equal(one.run(x), other.run(x)) for x in pictures(20, seed=2))


def test_the_bytes_do_not_depend_on_the_number_of_threads(monkeypatch):
    graph = Graph()
    model = graph.model(mobile(graph))
    monkeypatch.setattr("k210_host.base.cores.core_count", lambda: 5)
    threaded = compiled(model)
    monkeypatch.setattr("k210_host.base.cores.core_count", lambda: 1)
    assert compiled(model) == threaded


def test_a_new_head_leaves_every_byte_before_it_as_it_was():
    def with_head(seed):
        graph = Graph()
        x = graph.unit(graph.unit("x", 3, 8, stride=2), 8, 16)
        graph.rng = np.random.default_rng(seed)
        return compiled(graph.model(graph.head(x, 16)))

    first, second = with_head(1), with_head(2)
    head_start = read_header(first).bodies[-1].start
    assert first[:head_start] == second[:head_start]
    assert first[head_start:] != second[head_start:]


@pytest.mark.parametrize("dynamo", [False, True])
def test_both_pytorch_exporters(tmp_path, dynamo):
    import torch
    from torch import nn

    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.ZeroPad2d(1), nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU6(), nn.MaxPool2d(2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 3)),
    )
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (torch.zeros(2, 3, 32, 32),), tmp_path / "m.onnx", dynamo=dynamo)
    assert_follows(load_onnx(tmp_path / "m.onnx"))


def test_hugging_faces_mobilenet_v1(tmp_path):
    import torch
    from transformers import MobileNetV1Config, MobileNetV1ForImageClassification

    torch.manual_seed(0)
    network = MobileNetV1ForImageClassification(MobileNetV1Config(depth_multiplier=0.125, num_labels=3))
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.normal_(module.weight, std=(2 / module.weight[0].numel()) ** 0.5)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (torch.zeros(1, 3, 128, 128),), tmp_path / "m.onnx", dynamo=False)
    assert_follows(load_onnx(tmp_path / "m.onnx"), InputRange((0.5,), (0.5,)), least_db=15)


def test_a_constant_cast_like_the_picture_and_an_idle_pool_are_no_obstacle():
    """The first is how torch's new exporter writes ReLU6 without optimising, and the second is in VGG."""
    g = Graph(opset=18)
    x = g.conv("x", 3, 8, stride=2)
    x = g.node("Clip", x, g.node("CastLike", 0, x), g.node("CastLike", 6, x))
    assert_follows(g.model(g.head(g.node("AveragePool", x, kernel_shape=[1, 1]), 8)))
