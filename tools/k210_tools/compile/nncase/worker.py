"""Runs in nncase's own environment, so it imports nothing of ours. Its arguments are a job and a folder.

compile:  model.onnx and calibration.npy give model.kmodel.
simulate: model.kmodel and inputs.npy give outputs.npy.
Each job leaves its wall and CPU time in seconds.npy.
"""

import sys
import time
from pathlib import Path

import nncase
import numpy as np


def compile_model(folder: Path) -> None:
    calibration = np.load(folder / "calibration.npy")
    options = nncase.CompileOptions()
    options.target = "k210"
    compiler = nncase.Compiler(options)
    compiler.import_onnx((folder / "model.onnx").read_bytes(), nncase.ImportOptions())
    quantisation = nncase.PTQTensorOptions()
    quantisation.samples_count = len(calibration)
    quantisation.set_tensor_data(calibration.tobytes())
    compiler.use_ptq(quantisation)
    compiler.compile()
    (folder / "model.kmodel").write_bytes(compiler.gencode_tobytes())


def simulate(folder: Path) -> None:
    # The simulator keeps only a pointer to these bytes.
    kmodel = (folder / "model.kmodel").read_bytes()
    simulator = nncase.Simulator()
    simulator.load_model(kmodel)
    outputs = []
    for picture in np.load(folder / "inputs.npy"):
        simulator.set_input_tensor(0, nncase.RuntimeTensor.from_numpy(picture[None]))
        simulator.run()
        outputs.append(simulator.get_output_tensor(0).to_numpy().flatten())
    np.save(folder / "outputs.npy", outputs)


if __name__ == "__main__":
    job, job_folder = {"compile": compile_model, "simulate": simulate}[sys.argv[1]], Path(sys.argv[2])
    started = time.perf_counter(), time.process_time()
    job(job_folder)
    np.save(job_folder / "seconds.npy", [time.perf_counter() - started[0], time.process_time() - started[1]])
