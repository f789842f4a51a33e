"""Pretrained backbones from wherever users keep them, all reduced to one form."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
from onnx import numpy_helper
from torch import Tensor

from k210_host.base.errors import InputError
from k210_host.base.files import read_text
from k210_host.bundle.store import MANIFEST_NAME, load_bundle
from k210_host.demo import BUNDLE_FOLDER
from k210_host.readers.onnx_file import load_onnx
from k210_tools.networks.classifiers import EMBEDDING_SIZE
from k210_tools.networks.items import namer_units
from k210_tools.networks.mobilenet import MEAN, STD, STEM_CHANNELS, UNITS, Backbone, Folded, fold, mobilenet_units
from k210_tools.networks.state import read_state

RANDOM, DEMO = "random", "demo"
GOOGLE_WEIGHTS = "google/mobilenet_v1_0.75_192"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
FILE_SUFFIXES = (".npz", ".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".onnx")
HUB_FILES = ("model.safetensors", "pytorch_model.bin")
TRANSFORMERS_EPSILON = 1e-3
TORCH_EPSILON = 1e-5


@dataclass(frozen=True)
class Pretrained:
    layers: tuple[Folded, ...]
    projection: Folded | None = None
    """From the last map to the embedding, where the weights are those of our own namer."""

    @property
    def width(self) -> float | None:
        """Of a MobileNet. Our namer has none."""
        return None if _is_namer(self.layers) else len(self.layers[0].bias) / STEM_CHANNELS

    def backbone(self) -> Backbone:
        """Of the right shape, and still with random weights."""
        return Backbone(namer_units() if self.width is None else mobilenet_units(self.width))


def _is_namer(layers: tuple[Folded, ...]) -> bool:
    return len(layers) > 1 and layers[1].weight.shape[1] > 1


def weights_path(source: str) -> Path:
    return BUNDLE_FOLDER if source == DEMO and not Path(DEMO, MANIFEST_NAME).exists() else Path(source)


def load_pretrained(source: str) -> Pretrained:
    """`source` is a weights file, a bundle, a folder saved by transformers, a Hugging Face name, or `demo`."""
    path = weights_path(source)
    if not path.exists():
        if not HUB_NAME.fullmatch(source) or path.suffix.lower() in FILE_SUFFIXES:
            raise InputError(f"there are no weights at {source}")
        path = _download(source)
    try:
        layers = tuple(islice(_read_layers(path), UNITS))
    except KeyError as error:
        raise InputError(f"{source} is not a whole MobileNetV1: it lacks {error}") from error
    return _checked(layers, source)


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=["config.json", *HUB_FILES]))
    except Exception as error:  # The hub's client lets through the errors of whichever HTTP library it is built on.
        raise InputError(
            f"{name} is not a file here, and Hugging Face did not supply it ({type(error).__name__}). You can:\n"
            f"- on any machine that reaches it, save config.json and {' or '.join(HUB_FILES)} from "
            f"https://huggingface.co/{name}/tree/main into a folder, and pass that folder as --weights\n"
            "- set the environment variable HF_ENDPOINT to a mirror of Hugging Face that you trust\n"
            f"- pass --weights {DEMO}, to start from the model that comes with k210-host\n"
            f"- pass --weights with an earlier bundle, or --weights {RANDOM}, which needs many more photos"
        ) from error


def _read_layers(path: Path) -> Iterator[Folded]:
    if path.is_dir():
        return _from_bundle(path) if (path / MANIFEST_NAME).exists() else _from_transformers_folder(path)
    if path.suffix.lower() == ".onnx":
        return _from_onnx(path)
    return _from_state(read_state(path), TRANSFORMERS_EPSILON)


def _from_transformers_folder(folder: Path) -> Iterator[Folded]:
    file = next((folder / name for name in HUB_FILES if (folder / name).exists()), None)
    if file is None:
        raise InputError(f"{folder} holds none of {MANIFEST_NAME}, {', '.join(HUB_FILES)}")
    try:
        epsilon = float(json.loads(read_text(folder / "config.json")).get("layer_norm_eps", TRANSFORMERS_EPSILON))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{folder / 'config.json'} is not a model's configuration: {error}") from error
    return _from_state(read_state(file), epsilon)


def _from_state(state: dict[str, Tensor], transformers_epsilon: float) -> Iterator[Folded]:
    def folded(conv: str, norm: str, epsilon: float) -> Folded:
        names = [f"{conv}.weight", *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))]
        weight, gamma, beta, mean, variance = (state[name].float() for name in names)
        return fold(weight, gamma, beta, mean, variance, epsilon)

    def prefix_of(stem: str) -> str | None:
        return next((name.removesuffix(stem) for name in state if name.endswith(stem)), None)

    if "00.weight_q" in state:
        for n in range(UNITS):
            steps = state[f"{n:02}.weight_q"].float() - state[f"{n:02}.zero_point"].float()
            yield Folded(steps * state[f"{n:02}.scale"].float(), state[f"{n:02}.bias"].float())
    elif (prefix := prefix_of("conv_stem.convolution.weight")) is not None:
        for name in ["conv_stem", *(f"layer.{n}" for n in range(UNITS - 1))]:
            yield folded(f"{prefix}{name}.convolution", f"{prefix}{name}.normalization", transformers_epsilon)
    elif (prefix := prefix_of("units.0.conv.weight")) is not None:
        for n in range(UNITS):
            if f"{prefix}units.{n}.conv.weight" in state:
                yield folded(f"{prefix}units.{n}.conv", f"{prefix}units.{n}.norm", TORCH_EPSILON)


def _from_bundle(folder: Path) -> Iterator[Folded]:
    bundle = load_bundle(folder)
    if bundle.onnx_path is None:
        raise InputError(f"{folder} has only a kmodel; training starts from the float weights in a bundle's model.onnx")
    contract = bundle.manifest.input
    layers = _from_onnx(bundle.onnx_path)
    stem = next(layers, None)
    if stem is not None:
        # The stem expects the bundle's normalisation, and will be given ours.
        mean, std = (torch.tensor(values).view(1, -1, 1, 1) for values in (contract.mean, contract.std))
        yield Folded(stem.weight * STD / std, stem.bias + (stem.weight * (MEAN - mean) / std).sum((1, 2, 3)))
        yield from layers


def _from_onnx(path: Path) -> Iterator[Folded]:
    graph = load_onnx(path).graph
    values = {item.name: torch.tensor(numpy_helper.to_array(item)).float() for item in graph.initializer}
    norm_of = {node.input[0]: node for node in graph.node if node.op_type == "BatchNormalization"}
    for node in graph.node:
        if node.op_type == "Conv":
            weight = values[node.input[1]]
            bias = values[node.input[2]] if len(node.input) > 2 else torch.zeros(len(weight))
            if norm := norm_of.get(node.output[0]):
                gamma, beta, mean, variance = (values[name] for name in norm.input[1:])
                epsilon = next((item.f for item in norm.attribute if item.name == "epsilon"), TORCH_EPSILON)
                weight, bias = fold(weight, gamma, beta, mean - bias, variance, epsilon)
            yield Folded(weight, bias)


def _checked(layers: tuple[Folded, ...], source: str) -> Pretrained:
    if not _is_namer(layers) and (len(layers) < UNITS or len(layers[0].bias) % (STEM_CHANNELS // 4)):
        raise InputError(f"{source} does not hold the {UNITS} layers of a MobileNetV1")
    with torch.device("meta"):
        units = Pretrained(layers).backbone().conv_units()
    for number, unit in enumerate(units):
        found, wanted = [*layers[number].weight.shape] if number < len(layers) else [], [*unit.conv.weight.shape]
        if found != wanted:
            raise InputError(f"{source} is not a MobileNetV1: layer {number} has shape {found}, not {wanted}")
        if not (layers[number].weight.isfinite().all() and layers[number].bias.isfinite().all()):
            raise InputError(f"{source}: layer {number} holds NaN or infinite weights")
    has_projection = len(layers) == len(units) + 1 and len(layers[-1].bias) == EMBEDDING_SIZE
    return Pretrained(layers[: len(units)], layers[-1] if has_projection else None)
