import json
import math
import zlib

import numpy as np
import pytest
import torch

from k210_tools.networks.yolo import NAMES, Yolo

DESCRIBED = ["yolo11n", "yolo12n", "yolo12l"]


def without_storage(name, classes=80):
    with torch.device("meta"):
        return Yolo(name, classes)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def reference_value(name, shape):
    noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)
    if len(shape) == 4:
        return noise / math.sqrt(math.prod(shape[1:]))
    return 1 + 0.1 * noise if name.endswith("bn.weight") else 0.1 * noise


@pytest.mark.parametrize("name", DESCRIBED)
def test_layers_match_the_reference(shared, name):
    expected = json.loads((shared / "vectors/ultralytics/models.json").read_text())["models"][name]
    network = without_storage(name)
    shapes = []
    for layer in network.model[:-1]:
        layer.register_forward_hook(lambda _layer, _inputs, output: shapes.append(list(output.shape)))
    maps = network(torch.empty(1, 3, 256, 640, device="meta"))

    assert count(network) == expected["parameters"]
    assert [(type(layer).__name__, count(layer)) for layer in network.model] == [
        (layer["type"], layer["parameters"]) for layer in expected["layers"]
    ]
    assert shapes == [layer["output_shape"] for layer in expected["layers"][:-1]]
    assert [list(level.shape) for level in maps] == expected["raw_map_shapes"]


@pytest.mark.parametrize("name", DESCRIBED)
def test_published_parameter_names_load_and_give_the_reference_output(shared, name):
    folder = shared / "vectors/ultralytics"
    shapes = json.loads((folder / f"{name}_parameter_shapes.json").read_text())
    network = Yolo(name, 80).double()
    assert {key: list(value.shape) for key, value in network.named_parameters()} == shapes
    state = {key: torch.from_numpy(reference_value(key, shape)) for key, shape in shapes.items() if ".dfl." not in key}
    network.load_state_dict(network.state_dict() | state)

    expected = np.load(folder / "forward.npz")
    with torch.no_grad():
        maps = network(torch.from_numpy(expected["x"]).double() / 255)
    raw = torch.cat([level.flatten(2) for level in maps], dim=2)
    np.testing.assert_allclose(raw, expected[f"{name}.raw"], rtol=1e-4, atol=1e-4)


def test_every_scale_builds_and_grows():
    totals = [count(without_storage(name)) for name in NAMES]
    assert totals[:5] == sorted(totals[:5])
    assert totals[5:] == sorted(totals[5:])
    assert (totals[0], totals[5], totals[8]) == (2_624_080, 2_602_288, 26_450_784)


@pytest.mark.parametrize("name", ["yolo11x", "yolo12x"])
def test_the_widest_networks_give_three_maps(name):
    maps = without_storage(name, classes=3)(torch.empty(2, 3, 64, 96, device="meta"))
    assert [level.shape for level in maps] == [(2, 67, 8, 12), (2, 67, 4, 6), (2, 67, 2, 3)]
