"""Compiles with nncase, and proves that the V3 file computes what nncase's own file does."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from k210_host.errors import InputError
from k210_host.kmodel.container import write_model
from k210_host.kmodel.layout import Bytes
from k210_host.kmodel.simulator import Simulator
from k210_tools.compile import ops
from k210_tools.compile.assembly import assemble
from k210_tools.compile.nncase.environment import run_worker
from k210_tools.compile.nncase.export import plain_onnx
from k210_tools.compile.nncase.repack import repack
from k210_tools.compile.ops import Floats, Op

_CHECK_PICTURES = 3


def compile_with_nncase(order: list[Op], pictures: Sequence[Bytes]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="k210-nncase-") as scratch:
        return compile_in(Path(scratch), order, pictures)


def compile_in(folder: Path, order: list[Op], pictures: Sequence[Bytes]) -> bytes:
    """Leaves nncase's own files in `folder`."""
    # Softmax has no numbers to choose, and nncase would spell it out in operations that V3 lacks.
    body = order[:-1] if isinstance(order[-1], ops.Softmax) else order
    (folder / "model.onnx").write_bytes(plain_onnx(body))
    np.save(folder / "calibration.npy", _as_input(_spanning_all_bytes(pictures), order[0]))
    run_worker("compile", folder)
    v5 = (folder / "model.kmodel").read_bytes()

    checked = np.array(pictures[:_CHECK_PICTURES])
    np.save(folder / "inputs.npy", _as_input(checked, order[0]))
    run_worker("simulate", folder)
    simulator = Simulator(write_model(repack(v5, assemble(body).model)))
    if not np.array_equal([simulator.run(picture)[0] for picture in checked], np.load(folder / "outputs.npy")):
        raise InputError(
            "repacked as V3, the model does not give the values of nncase's own simulator, so it was not saved; "
            "leave --compiler out to use k210-host's own"
        )
    return write_model(repack(v5, assemble(order).model))


def _spanning_all_bytes(pictures: Sequence[Bytes]) -> Bytes:
    """nncase takes the input's scale from its range, and the board's is exactly one step a pixel value."""
    spanning = np.array(pictures)
    spanning[0, 0, 0, :2] = 0, 255
    return spanning


def _as_input(pictures: Bytes, first: Op) -> Floats:
    assert isinstance(first, ops.Picture)
    return pictures.astype(np.float32) - first.border
