"""Our simulator beside nncase's, on MobileNetV1-0.5 at 224. nncase's runs only its own V5 file."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.compiler import PEER, SIGNED
from benchmarks.harness import Row, best_time_s
from k210_host.base.cores import core_count, map_on_cores
from k210_host.kmodel.simulator import Simulator
from k210_host.readers.onnx_file import load_onnx
from k210_host.vision.images import find_images
from k210_host.vision.preprocess import preprocess
from k210_tools.compile.check.network import read_network
from k210_tools.compile.nncase.route import compile_in
from k210_tools.compile.quantise.quantiser import quantise


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    model = load_onnx(reference / "models/grocery_mobilenet/model.onnx")
    pictures = [preprocess(path, 224, 224) for path in find_images(reference / "data/grocery/train")[::20]]
    # This also times nncase's simulator, and fails unless ours gives the same bits.
    theirs = compile_in(scratch, read_network(model, *SIGNED, for_nncase=True).order, pictures[::12])
    peer_ms = 1000 * json.loads((scratch / "simulate.json").read_text())["wall_s"]
    ours = Simulator(quantise(read_network(model, *SIGNED).order, pictures[::12]))
    with threadpool_limits(1):
        for name, simulator in (("our compiler's", ours), ("nncase's", Simulator(theirs))):
            frame_ms = 1000 * best_time_s(partial(simulator.run, pictures[0]), repeats=5)
            yield Row(f"simulate a frame of {name} model, one thread", frame_ms, "ms", peer_ms, PEER)
    all_s = best_time_s(lambda: list(map_on_cores(ours.run, pictures)))
    yield Row(f"simulate a data set on {core_count()} cores, each frame", 1000 * all_s / len(pictures), "ms")
