"""What cannot run is refused in one short list, and a tail that cannot run is cut off."""

import tracemalloc

import numpy as np
import onnx
import pytest

from k210_host.base.errors import InputError
from k210_tools.compile.arrange import fusion
from k210_tools.compile.check.network import read_network
from k210_tools.compile.compiler import check_fits
from support.compiling import UNIT, assert_follows
from support.graphs import Graph


def refusal(graph, *outputs):
    with pytest.raises(InputError, match="cannot run on a K210") as error:
        check_fits(graph.model(*outputs))
    return [line.strip() for line in str(error.value).splitlines()[1:]]


def test_everything_that_cannot_run_is_listed_at_once_with_a_line_for_each_cause():
    g = Graph()
    x = g.unit("x", 3, 8, stride=2)
    for number in range(5):
        x = g.conv(g.node("Mul", x, g.node("Sigmoid", g.node("GlobalAveragePool", x)), name=f"gate{number}"), 8, 8)
    x = g.conv(g.node("Resize", x, "", [1.0, 1, 2, 2], mode="linear", name="smooth"), 8, 8)
    x = g.conv(g.node("InstanceNormalization", x, np.ones(8), np.zeros(8), name="norm"), 8, 8)
    x = g.conv(g.node("MatMul", x, g.conv(x, 8, 8), name="attend"), 8, 8)
    x = g.conv(g.node("Exp", x, name="steep"), 8, 8)
    advice = {"gate0 (Mul), gate1 (Mul) and 3 more": "squeeze-and-excitation", "smooth (Resize)": "nearest"}
    advice |= {"norm (InstanceNormalization)": "BatchNorm", "attend (MatMul)": "attention", "steep (Exp)": "table"}
    lines = dict(line.split(": ", 1) for line in refusal(g, x))
    assert lines.keys() == advice.keys()
    assert all(advice[name] in line for name, line in lines.items())


def over_kpu_ram(g):
    x = g.unit("x", 3, 24)
    return g.head(g.conv(g.node("Add", x, g.conv(x, 24, 24, 1)), 24, 4, stride=4), 4)


def over_heap(g):
    return g.node("Gemm", g.node("Flatten", g.unit("x", 3, 4, stride=4)), g.weights(56 * 56 * 4, 330))


@pytest.mark.parametrize(("build", "message"), [(over_kpu_ram, "KPU RAM"), (over_heap, "heap")])
def test_a_network_too_large_for_the_board_is_refused(build, message):
    graph = Graph(224)
    assert message in refusal(graph, build(graph))[0]


@pytest.mark.parametrize("size", [224, 60_000])
def test_a_huge_network_is_refused_before_it_is_run_and_with_its_other_obstacles(size):
    g = Graph(size)
    x = g.node("Resize", g.node("LRN", g.conv("x", 3, 64, 1), size=3), "", [1.0, 1, 64, 64])
    tracemalloc.start()
    lines = refusal(g, g.head(x, 64))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 5e6
    assert [any(part in line for line in lines) for part in ("values", "BatchNorm", "512x256")] == [1, 1, size > 512]


def test_a_wrong_rewrite_is_caught_against_onnxruntime(monkeypatch):
    graph = Graph()
    x = graph.node("AveragePool", graph.conv("x", 3, 4), kernel_shape=[2, 2], strides=[2, 2])
    monkeypatch.setattr(fusion, "_commutes", lambda *_: True)
    assert "does not give onnxruntime's values" in refusal(graph, graph.node("Relu", x))[0]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda g: g.node("Concat", "x", "x", axis=0), "only on one map"),
        (lambda g: g.node("Mul", "x", np.nan), "Mul"),
        (lambda g: g.node("Transpose", "x", perm=[0, 1, 3, 2]), "but not this"),
        (lambda g: g.node("Pad", "x", [0, 0, 1, 1] * 2, mode="reflect"), "but not this"),
    ],
)
def test_a_graph_that_the_board_cannot_follow_is_refused(spoil, cause):
    g = Graph()
    assert cause in refusal(g, g.unit(spoil(g), 3, 4))[0]


def test_a_map_pooled_to_nothing_is_refused():
    g = Graph(size=4)
    x = g.node("Min", g.node("MaxPool", g.unit("x", 3, 4), kernel_shape=[5, 5]), 6.0)
    assert "its result is empty" in refusal(g, x)[0]


def test_only_the_end_that_cannot_run_is_cut_and_the_outputs_keep_their_order():
    g = Graph()
    x = g.unit("x", 3, 8, stride=4)
    scores = g.node("Softmax", g.head(x, 8), name="scores")
    sizes = g.node("Exp", g.conv(x, 8, 2, 1, name="sizes"))
    both = g.node("Mul", g.conv(x, 8, 1, 1, name="one"), g.conv(x, 8, 1, 1, name="other"))
    network = read_network(g.model(sizes, g.conv(x, 8, 3), g.node("ArgMax", scores, axis=1), both), *UNIT)
    assert network.output_shapes == [(1, 2, 8, 8), (1, 3, 8, 8), (1, 3), (1, 1, 8, 8), (1, 1, 8, 8)]
    (note,) = network.notes
    assert all(part in note for part in ("sizes [1, 2, 8, 8]", "scores [1, 3]", "other", "ArgMax, Exp, Mul"))
    assert_follows(onnx.load_from_string(network.model.SerializeToString()))
