"""The simulator gives the outputs that the real runtimes gave, so that it is held to them where there is no image.

To record them again: K210_RECORD=1 pytest -m maixpy tests/host/kmodel/test_recorded_runtime.py
"""

import os
from pathlib import Path

import numpy as np
import pytest

from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.summary import summarise
from support.layer_cases import difference, picture, v3_cases, v4_cases
from support.real_kpu import real_kpu

RECORDINGS = Path(__file__).parent / "recordings"
# The emulated KPU is the simulator, so a lone convolution would prove nothing.
V3 = {name: kmodel for name, kmodel in v3_cases().items() if not name.startswith("convolution")}
CASES = {
    "maixpy": V3 | v4_cases(),
    "canmv": {name: kmodel for name, kmodel in V3.items() if name != "quantised flatten"},
}


def differing(runtime, run):
    with np.load(RECORDINGS / f"{runtime}.npz") as recorded:
        assert set(recorded) == set(CASES[runtime])
        errors = {
            name: difference(recorded[name], run(kmodel)[: len(recorded[name])])
            for name, kmodel in CASES[runtime].items()
        }
    return {name: error for name, error in errors.items() if not error <= 1e-6}


def input_for(kmodel):
    return picture(summarise(kmodel).input_shape)


@pytest.mark.parametrize("runtime", CASES)
def test_every_kind_of_layer_gives_what_the_real_runtime_gave(runtime):
    assert differing(runtime, lambda kmodel: Simulator(kmodel, runtime=runtime).run(input_for(kmodel))[0]) == {}


@pytest.mark.maixpy
@pytest.mark.parametrize(("runtime", "build"), [("maixpy", "v4"), ("canmv", "canmv")])
def test_the_recordings_are_current(tmp_path, runtime, build):
    with real_kpu(tmp_path, build) as kpu:
        outputs = {kmodel: kpu.run(kmodel, input_for(kmodel))[0] for kmodel in CASES[runtime].values()}
    if os.environ.get("K210_RECORD"):
        named = {name: outputs[kmodel] for name, kmodel in CASES[runtime].items()}
        np.savez_compressed(RECORDINGS / f"{runtime}.npz", **named)
    assert differing(runtime, outputs.get) == {}
