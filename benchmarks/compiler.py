"""Our compiler beside nncase 1.9: the grocery classifier, the same calibration photos, and all of the dev photos.

nncase runs with each of its settings, and every row gives the best that any of them reached.
"""

import json
import os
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
from k210_tools.compile.nncase.environment import NncaseError
from k210_tools.compile.nncase.route import compile_in
from k210_tools.data.read import read_dataset

PEER = "nncase 1.9"
PEER_SETTINGS = {
    "its defaults": {},
    **{method: {"calibrate_method": method} for method in ("l2", "kld_m0", "kld_m1", "kld_m2", "cdf")},
    "use_mse_quant_w": {"use_mse_quant_w": True},
}
SIGNED = InputRange((0.5,), (0.5,))


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    folder, photos = reference / "models/grocery_mobilenet", reference / "data/grocery"
    given = ("--labels", folder / "labels.txt", "--calibration", photos / "train", "--mean", 0.5, "--std", 0.5)
    before = os.times()
    run_host("compile", folder / "model.onnx", *given, "-o", scratch / "compiled")
    ours_s = sum(os.times()[2:4]) - sum(before[2:4])

    bundle, model = load_bundle(scratch / "compiled"), load_onnx(folder / "model.onnx")
    manifest = bundle.manifest
    samples = read_calibration_set(photos / "train", manifest.labels).samples
    calibration = pick_calibration(samples, partial(model_input, manifest=manifest))
    order, theirs, peer_s = read_network(model, *SIGNED, for_nncase=True).order, {}, {}
    for name, settings in PEER_SETTINGS.items():
        try:
            theirs[name] = compile_in(scratch, order, calibration.pictures, **settings)
        except NncaseError as error:
            yield Row(f"{PEER} gave no model with {name}: {str(error)[:80]}", 0, "")
            continue
        peer_s[name] = json.loads((scratch / "compile.json").read_text())["cpu_s"]
    case, quickest = "compile (our whole command, nncase's compile call alone)", min(peer_s, key=peer_s.__getitem__)
    yield Row(case, ours_s, "CPU s", peer_s[quickest], f"{PEER}, {quickest}")

    dev = read_dataset(photos / "dev", manifest.labels).samples
    pictures = list(map_on_cores(lambda sample: model_input(sample.image, manifest), dev))
    truth, fp32 = np.array([sample.class_id for sample in dev]), float_outputs(OnnxSession(model), pictures, SIGNED)

    def logits_of(kmodel: Path | bytes) -> np.ndarray:
        return np.array(list(map_on_cores(Simulator(kmodel).run, pictures)))[:, 0]

    ours, peers = logits_of(bundle.kmodel_path), {name: logits_of(kmodel) for name, kmodel in theirs.items()}
    yield Row("top-1 in FP32", 100 * np.mean(fp32.argmax(1) == truth), "%")
    for case, unit, figure in (
        ("top-1 in INT8", "%", lambda logits: 100 * np.mean(logits.argmax(1) == truth)),
        ("agreement with FP32", "%", lambda logits: 100 * np.mean(logits.argmax(1) == fp32.argmax(1))),
        ("logit SNR", "dB", lambda logits: snr_db(fp32, logits)),
    ):
        best, name = max((float(figure(logits)), name) for name, logits in peers.items())
        yield Row(f"{case}, on {len(dev)} photos", float(figure(ours)), unit, best, f"{PEER}, {name}")
