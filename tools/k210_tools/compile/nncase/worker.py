"""Runs in nncase's own environment, so it imports nothing of ours. Its arguments are a job and a folder.

compile:  model.onnx and calibration.npy give model.kmodel. settings.json has any of nncase's options to change.
simulate: model.kmodel and inputs.npy give outputs.npy.
Each job leaves JOB.json, with the time that nncase itself took: CPU time to compile, or its quickest frame.
"""

import json
import os
import sys
import time
from pathlib import Path

import nncase
import numpy as np


def compile_model(folder: Path) -> float:
    calibration = np.load(folder / "calibration.npy")
    started = time.process_time()
    options = nncase.CompileOptions()
    options.target = "k210"
    settings = json.loads((folder / "settings.json").read_text())
    method = settings.pop("calibrate_method", "no_clip")
    for name, value in settings.items():
        setattr(options, name, value)
    compiler = nncase.Compiler(options)
    compiler.import_onnx((folder / "model.onnx").read_bytes(), nncase.ImportOptions())
    quantisation = nncase.PTQTensorOptions()
    quantisation.calibrate_method = method
    quantisation.samples_count = len(calibration)
    quantisation.set_tensor_data(calibration.tobytes())
    compiler.use_ptq(quantisation)
    compiler.compile()
    (folder / "model.kmodel").write_bytes(compiler.gencode_tobytes())
    return time.process_time() - started


def simulate(folder: Path) -> float:
    # The simulator keeps only a pointer to these bytes.
    kmodel = (folder / "model.kmodel").read_bytes()
    simulator = nncase.Simulator()
    simulator.load_model(kmodel)
    outputs, times_s = [], []
    for picture in np.load(folder / "inputs.npy"):
        simulator.set_input_tensor(0, nncase.RuntimeTensor.from_numpy(picture[None]))
        started = time.perf_counter()
        simulator.run()
        times_s.append(time.perf_counter() - started)
        outputs.append(simulator.get_output_tensor(0).to_numpy().flatten())
    np.save(folder / "outputs.npy", outputs)
    return min(times_s)


if __name__ == "__main__":
    job, job_folder = sys.argv[1], Path(sys.argv[2]).resolve()
    os.chdir(job_folder)  # nncase leaves a report in the current folder.
    times = {"cpu_s": compile_model(job_folder)} if job == "compile" else {"wall_s": simulate(job_folder)}
    (job_folder / f"{job}.json").write_text(json.dumps(times))
