import os

import huggingface_hub
import numpy as np
import pytest
import torch
from transformers import MobileNetV1Config, MobileNetV1ForImageClassification

from k210_host.base.errors import InputError
from k210_host.vision.preprocess import normalise, preprocess
from k210_tools.networks.classifiers import Classifier
from k210_tools.networks.mobilenet import UNITS, Backbone, Folded, mobilenet_units
from k210_tools.networks.mobilenet_weights import load_pretrained

PICTURES = torch.rand(4, 3, 64, 64, generator=torch.Generator().manual_seed(0)) * 2 - 1


def backbone_from(source, pictures=PICTURES):
    pretrained = load_pretrained(str(source))
    backbone = pretrained.backbone()
    backbone.start_from(pretrained.layers, pictures)
    return backbone.eval().requires_grad_(False)


def with_lively_batch_norms(network):
    """Fresh batch norms do nothing, so a loader could ignore them and pass."""
    torch.manual_seed(0)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
            torch.nn.init.uniform_(norm.weight, 0.5, 1)
            torch.nn.init.uniform_(norm.bias, 0.5, 2)
    network.train()(PICTURES)
    return network.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def theirs():
    config = MobileNetV1Config(depth_multiplier=0.25, tf_padding=False, num_labels=7)
    return with_lively_batch_norms(MobileNetV1ForImageClassification(config))


def assert_same_features(source, theirs):
    expected = theirs.mobilenet_v1(PICTURES, output_hidden_states=True).hidden_states[UNITS - 2]
    assert expected.std(0).mean() > 0.05
    torch.testing.assert_close(backbone_from(source)(PICTURES), expected, atol=2e-3, rtol=0)


def test_a_folder_saved_by_transformers_gives_its_features(theirs, tmp_path):
    theirs.save_pretrained(tmp_path / "model")
    assert_same_features(tmp_path / "model", theirs)


def test_a_hub_name_gives_its_features_or_says_what_to_do(theirs, tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub" / "models--someone--mobilenet", "0" * 40
    theirs.save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert_same_features("someone/mobilenet", theirs)
    with pytest.raises(InputError, match=r"(?s)did not supply it.*tree/main.*HF_ENDPOINT.*--weights demo"):
        load_pretrained("someone/other")


@pytest.mark.parametrize("prefix", ["", "module.", "model."])
def test_a_checkpoint_with_model_state_gives_its_features(theirs, prefix):
    state = {prefix + name: value for name, value in theirs.state_dict().items()}
    torch.save({"epoch": 3, "model_state": state, "manifest_sha256": "ab"}, "best.pt")
    assert_same_features("best.pt", theirs)


def test_our_own_state_dict_loads():
    network = with_lively_batch_norms(Classifier(Backbone(mobilenet_units(0.25)), 3))
    torch.save(network.state_dict(), "ours.pth")
    torch.testing.assert_close(backbone_from("ours.pth")(PICTURES), network.backbone(PICTURES), atol=2e-3, rtol=0)


def test_quantised_arrays_are_dequantised():
    arrays = {}
    for number, unit in enumerate(mobilenet_units(0.25)):
        shape = unit.conv.weight.shape
        layer = {"weight_q": np.full(shape, 100, np.uint8), "zero_point": 120, "scale": 0.5, "bias": np.ones(shape[0])}
        arrays |= {f"{number:02}.{name}": value for name, value in layer.items()}
    np.savez("weights.npz", **arrays)
    pretrained = load_pretrained("weights.npz")
    assert pretrained.width == 0.25
    assert all((layer.weight == -10).all() and (layer.bias == 1).all() for layer in pretrained.layers)


def test_googles_weights_still_know_a_banana(shared):
    path = shared / "models/imagenet_mobilenet_v1/mobilenet_v1_0.5_160_quant.npz"
    photos = sorted((shared / "data/fruit_voc/train").glob("banana*.jpg"))[:20]
    pictures = torch.from_numpy(normalise(np.stack([preprocess(photo, 160, 160) for photo in photos]), (0.5,), (0.5,)))
    with np.load(path) as arrays:
        head = (arrays["27.weight_q"][:, :, 0, 0] - arrays["27.zero_point"].astype(float)) * arrays["27.scale"]
        features = backbone_from(path, pictures)(pictures)
        for n, padding, groups in ((25, 1, 512), (26, 0, 1)):  # The block that the backbone leaves out.
            weight = (arrays[f"{n}.weight_q"] - arrays[f"{n}.zero_point"].astype(float)) * arrays[f"{n}.scale"]
            layer = torch.tensor(weight).float(), torch.tensor(arrays[f"{n}.bias"])
            features = torch.conv2d(features, *layer, padding=padding, groups=groups).clamp(0, 6)
        logits = features.mean((2, 3)).numpy() @ head.T + arrays["27.bias"]
    assert (logits.argmax(1) == 955).sum() >= 6


def test_folded_weights_keep_their_function_when_training_begins():
    source = with_lively_batch_norms(Backbone(mobilenet_units(0.25)[:11]))
    backbone = Backbone(mobilenet_units(0.25)[:11])
    backbone.start_from([Folded(*unit.folded()) for unit in source.units], PICTURES)
    torch.testing.assert_close(backbone.train()(PICTURES), source(PICTURES), atol=0.05, rtol=0)


def test_frozen_units_do_not_change():
    backbone = Backbone(mobilenet_units(0.25)[:11])
    backbone.freeze(3)
    before = {name: value.clone() for name, value in backbone.state_dict().items()}
    backbone.train()(PICTURES).square().sum().backward()
    torch.optim.SGD(backbone.parameters(), lr=1).step()
    changed = {
        int(name.split(".")[1]) for name, value in backbone.state_dict().items() if (value != before[name]).any()
    }
    assert changed == set(range(3, 11))


def test_pickled_code_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model_state": Trap()}, "trap.pt")
    with pytest.raises(InputError, match="pickled objects"):
        load_pretrained("trap.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a.pt", "a.npz", "a.safetensors", "a.onnx"])
@pytest.mark.parametrize("content", [b"", b"not weights at all", b"PK\x03\x04 cut short"])
def test_junk_is_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        load_pretrained(name)


@pytest.mark.parametrize(
    ("replacement", "message"),
    [(None, "lacks"), (torch.zeros(8, 1, 5, 5), "layer 1 has shape"), (torch.full((8, 1, 3, 3), torch.nan), "NaN")],
)
def test_weights_of_something_else_are_refused(theirs, replacement, message):
    torch.save(theirs.state_dict() | {"mobilenet_v1.layer.0.convolution.weight": replacement}, "odd.pt")
    with pytest.raises(InputError, match=message):
        load_pretrained("odd.pt")


def test_a_missing_file_is_not_taken_for_a_hub_name():
    with pytest.raises(InputError, match="there are no weights at"):
        load_pretrained("runs/best.pt")


def test_demo_means_the_shipped_model_even_beside_a_folder_of_that_name(tmp_path):
    (tmp_path / "demo").mkdir()
    assert load_pretrained("demo").projection.weight.shape == (128, 512, 1, 1)
