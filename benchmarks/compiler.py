"""Our compiler beside nncase 1.9: the grocery classifier, the same calibration photos, and all of the dev photos."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, run_host
from k210_host.base.cores import map_on_cores
from k210_host.bundle.store import load_bundle
from k210_host.inference.model import model_input
from k210_host.kmodel.simulator import Simulator
from k210_host.readers.onnx_file import OnnxSession, load_onnx
from k210_host.vision.preprocess import InputRange
from k210_tools.compile.calibration import pick_calibration, read_calibration_set
from k210_tools.compile.check.input_range import float_outputs
from k210_tools.compile.check.layer_errors import snr_db
from k210_tools.compile.check.network import read_network
from k210_tools.compile.nncase.route import compile_in
from k210_tools.data.read import read_dataset

PEER = "nncase 1.9"
SIGNED = InputRange((0.5,), (0.5,))


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    folder, photos = reference / "models/grocery_mobilenet", reference / "data/grocery"
    given = ("--labels", folder / "labels.txt", "--calibration", photos / "train", "--mean", 0.5, "--std", 0.5)
    started = time.perf_counter()
    run_host("compile", folder / "model.onnx", *given, "-o", scratch / "compiled")
    ours_s = time.perf_counter() - started

    bundle, model = load_bundle(scratch / "compiled"), load_onnx(folder / "model.onnx")
    manifest = bundle.manifest
    samples = read_calibration_set(photos / "train", manifest.labels).samples
    calibration = pick_calibration(samples, partial(model_input, manifest=manifest))
    theirs = compile_in(scratch, read_network(model, *SIGNED, for_nncase=True).order, calibration.pictures)
    peer_s = json.loads((scratch / "compile.json").read_text())["wall_s"]
    yield Row("compile with 128 photos (our whole command, nncase's compile call alone)", ours_s, "s", peer_s, PEER)

    dev = read_dataset(photos / "dev", manifest.labels).samples
    pictures = list(map_on_cores(lambda sample: model_input(sample.image, manifest), dev))
    truth, fp32 = np.array([sample.class_id for sample in dev]), float_outputs(OnnxSession(model), pictures, SIGNED)
    both = [
        np.array(list(map_on_cores(Simulator(kmodel).run, pictures)))[:, 0] for kmodel in (bundle.kmodel_path, theirs)
    ]
    yield Row("top-1 in FP32", 100 * np.mean(fp32.argmax(1) == truth), "%")
    for case, unit, figure in (
        ("top-1 in INT8", "%", lambda logits: 100 * np.mean(logits.argmax(1) == truth)),
        ("agreement with FP32", "%", lambda logits: 100 * np.mean(logits.argmax(1) == fp32.argmax(1))),
        (f"disagreements in {len(dev)} photos", "", lambda logits: np.sum(logits.argmax(1) != fp32.argmax(1))),
        ("logit SNR", "dB", lambda logits: snr_db(fp32, logits)),
    ):
        yield Row(case, float(figure(both[0])), unit, float(figure(both[1])), PEER)
