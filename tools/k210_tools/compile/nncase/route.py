"""Compiles with nncase, and proves that the V3 file computes what nncase's own file does."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from k210_host.kmodel.layout import Bytes
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.v3.container import write_model
from k210_tools.compile import ops
from k210_tools.compile.activations import Floats
from k210_tools.compile.lay_out.assembly import assemble
from k210_tools.compile.nncase.environment import NncaseError, run_worker
from k210_tools.compile.nncase.export import plain_onnx
from k210_tools.compile.nncase.repack import repack
from k210_tools.compile.ops import Op

_CHECK_PICTURES = 3


def compile_with_nncase(order: list[Op], pictures: Sequence[Bytes]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="k210-nncase-", ignore_cleanup_errors=True) as scratch:
        return compile_in(Path(scratch), order, pictures)


def compile_in(folder: Path, order: list[Op], pictures: Sequence[Bytes], **settings: object) -> bytes:
    """Leaves nncase's own files in `folder`."""
    if len(order[-1].sources) > 1:
        raise NncaseError("a network with several outputs is not repacked")
    # What follows the last dequantize is in float, and leaves nncase nothing to choose.
    body = order[: max(index for index, op in enumerate(order) if isinstance(op, ops.Dequantize)) + 1]
    (folder / "model.onnx").write_bytes(plain_onnx(body))
    np.save(folder / "calibration.npy", _as_input(_spanning_all_bytes(pictures), order[0]))
    (folder / "settings.json").write_text(json.dumps(settings))
    run_worker("compile", folder)
    v5 = (folder / "model.kmodel").read_bytes()

    checked = np.array(pictures[:_CHECK_PICTURES])
    np.save(folder / "inputs.npy", _as_input(checked, order[0]))
    run_worker("simulate", folder)
    simulator = Simulator(write_model(repack(v5, assemble([*body, ops.Ends("the output", body[-1:], (0, 1, 1))]))))
    found, theirs = [simulator.run(picture)[0] for picture in checked], np.load(folder / "outputs.npy")
    # The two round floats to bytes by different sums, so a value on the edge of a step may fall either way.
    slack = np.ptp(theirs) / 100 if any(isinstance(op, ops.Quantize) for op in body) else 0
    if not np.allclose(found, theirs, rtol=0, atol=slack):
        raise NncaseError("repacked as V3, the model does not give the values of nncase's own simulator")
    return write_model(repack(v5, assemble(order)))


def _spanning_all_bytes(pictures: Sequence[Bytes]) -> Bytes:
    """nncase takes the input's scale from its range, and the board's is exactly one step a pixel value."""
    spanning = np.array(pictures)
    spanning[0, 0, 0, :2] = 0, 255
    return spanning


def _as_input(pictures: Bytes, first: Op) -> Floats:
    assert isinstance(first, ops.Picture)
    return pictures.astype(np.float32) - first.border
