"""Compiles a small network, and runs the file beside onnxruntime on pictures that it has not seen."""

from pathlib import Path

import numpy as np
from PIL import Image

from k210_host.kmodel.checker import check_structure
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.v3.container import read_model
from k210_host.readers.onnx_file import OnnxSession, picture_shape
from k210_host.vision.preprocess import InputRange
from k210_tools.compile.check.input_range import float_outputs
from k210_tools.compile.check.layer_errors import snr_db
from k210_tools.compile.check.network import read_network, with_scale_groups
from k210_tools.compile.quantise.quantiser import quantise
from support.graphs import pictures

UNIT = InputRange((0.0,), (1.0,))


def pictures_for(model, count, seed=0):
    channels, *size = picture_shape(model)
    return pictures(count, size, channels, seed)


def compiled(model, input_range=UNIT, count=24):
    calibration = pictures_for(model, count)
    return quantise(with_scale_groups(read_network(model, *input_range), input_range, calibration), calibration)


def both_outputs(model, kmodel, input_range=UNIT):
    """For each picture, all the outputs end to end."""
    unseen, simulator = pictures_for(model, 6, seed=1), Simulator(kmodel)
    expected = float_outputs(OnnxSession(model), unseen, input_range, range(len(model.graph.output)))
    return expected, np.array([np.concatenate(simulator.run(x)) for x in unseen])


def assert_follows(model, input_range=UNIT, least_db=25):
    """Measured on what varies between pictures, which a model that gives a constant has none of."""
    kmodel = compiled(model, input_range)
    expected, found = both_outputs(model, kmodel, input_range)
    assert check_structure(kmodel) == []
    assert snr_db(expected - expected.mean(0), found - expected.mean(0)) > least_db
    return read_model(kmodel)


def save_photos(count=24, size=(24, 20)):
    Path("photos").mkdir()
    for number, picture in enumerate(pictures(count, size)):
        Image.fromarray(picture.transpose(1, 2, 0)).save(f"photos/{number}.png")


def unit(picture):
    return picture.astype(np.float32) / 255
