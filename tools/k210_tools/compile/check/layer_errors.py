"""Where a kmodel parts from its float network, layer by layer, whichever compiler made it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from k210_host.bundle.store import Bundle
from k210_host.inference.loading import bundle_model
from k210_host.kmodel.convolution import Convolution
from k210_host.kmodel.layout import Bytes, shape_text
from k210_host.kmodel.simulator import Simulator
from k210_host.readers.onnx_file import OnnxSession, load_onnx
from k210_host.vision.preprocess import normalise
from k210_tools.compile.activations import Floats
from k210_tools.compile.probe.run import with_every_output

PICTURES_USED = 12
_PIXELS_A_MAP = 256
_EXACT_DB = 120.0
_VIEWS: tuple[Any, ...] = (np.s_[:], np.s_[:, ::2, ::2], np.s_[:, 1::2, 1::2])
"""A strided depthwise layer runs at full size, and a later layer picks its pixels."""

Samples = defaultdict[tuple[int, ...], defaultdict[Any, list[Floats]]]
"""Some pixels from each picture, by a map's shape and then by its name."""


class LayerError(TypedDict):
    name: str
    shape: str
    snr_db: float


def snr_db(reference: Floats, found: Floats) -> float:
    signal, noise = np.square(reference, dtype=np.float64).sum(), np.square(found - reference, dtype=np.float64).sum()
    return round(min(float(10 * np.log10((signal + 1e-30) / noise)), _EXACT_DB), 1) if noise else _EXACT_DB


def layer_errors(bundle: Bundle, pictures: Sequence[Bytes]) -> list[LayerError]:
    """A row for each KPU layer that has a twin in the ONNX graph, then one for the output. Empty without an ONNX file.

    A kmodel names no tensors and stores no inner scales. So a layer's twin is the tensor of its shape that it fits
    best, and its error is what remains after the best gain and offset for each channel.
    """
    if bundle.onnx_path is None:
        return []
    pictures = pictures[:: -(-len(pictures) // PICTURES_USED)]
    tensors = _float_samples(bundle, pictures)
    fits = defaultdict(list)
    for shape, maps in _kpu_samples(bundle, pictures).items():
        for (layer, _), held in maps.items():
            for name, real in tensors[shape].items():
                error = LayerError(name=f"{layer} {name}", shape=shape_text(shape), snr_db=_fitted_snr_db(real, held))
                fits[layer].append(error)
    rows = [max(fits[layer], key=lambda error: error["snr_db"]) for layer in sorted(fits)]
    return [*rows, _output_error(bundle, pictures)]


def _float_samples(bundle: Bundle, pictures: Sequence[Bytes]) -> Samples:
    assert bundle.onnx_path
    exposed, names = with_every_output(load_onnx(bundle.onnx_path))
    session, contract = OnnxSession(exposed, optimise=False), bundle.manifest.input
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for picture in pictures:
        for name, tensor in zip(names, session.run(normalise(picture, contract.mean, contract.std)), strict=True):
            if isinstance(tensor, np.ndarray) and tensor.ndim == 4 and len(tensor) == 1:
                samples[tensor.shape[1:]][name].append(_some_pixels(tensor[0]))
    return samples


def _kpu_samples(bundle: Bundle, pictures: Sequence[Bytes]) -> Samples:
    simulator = Simulator(bundle.kmodel_path)
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for picture in pictures:
        for index, (layer, result) in enumerate(zip(simulator.layers, simulator.trace(picture), strict=True)):
            if isinstance(layer, Convolution):
                for number, view in enumerate(_VIEWS if layer.depthwise else _VIEWS[:1]):
                    samples[result[view].shape][index, number].append(_some_pixels(result[view]))
    return samples


def _some_pixels(values: Floats) -> Floats:
    flat = values.reshape(len(values), -1)
    return flat[:, np.random.default_rng(0).permutation(flat.shape[1])[:_PIXELS_A_MAP]].astype(np.float32)


def _fitted_snr_db(real_parts: list[Floats], held_parts: list[Floats]) -> float:
    real, held = np.hstack(real_parts), np.hstack(held_parts)
    held -= held.mean(1, keepdims=True)
    # Measured about each channel's mean, or a tensor that hardly varies would match any layer.
    real -= real.mean(1, keepdims=True)
    gain = (real * held).sum(1, keepdims=True) / np.maximum(np.square(held).sum(1, keepdims=True), 1e-6)
    return snr_db(real, gain * held) if real.any() else 0.0


def _output_error(bundle: Bundle, pictures: Sequence[Bytes]) -> LayerError:
    networks = bundle_model(bundle).networks.values()
    outputs = [np.array([network.run(picture).ravel() for picture in pictures]) for network in networks]
    if any(network.gives_probabilities for network in networks):
        outputs = [
            np.array([*map(network.probabilities, rows)]) for network, rows in zip(networks, outputs, strict=True)
        ]
    return LayerError(name="output", shape=shape_text(bundle.manifest.output.shape), snr_db=snr_db(*outputs))
