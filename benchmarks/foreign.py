"""Other people's networks: each is compiled by the command, and run on photos that did not calibrate it.

TFLite files are compared with LiteRT, and with the kmodel V4 that their authors made from them, where there is one.
A V4 was calibrated on photos unlike those it is run on here, so for that comparison ours is calibrated on empty rooms.
With K210_MAIXPY set, each kmodel is also run on the real MaixPy.
"""

import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.harness import Row
from k210_host.base.arrays import Floats
from k210_host.inference.loading import load_model
from k210_host.inference.model import detect_with
from k210_host.kmodel.layout import Bytes
from k210_host.kmodel.memory import KIB, MINIMUM, needed_bytes
from k210_host.kmodel.simulator import Simulator
from k210_host.kmodel.summary import summarise
from k210_host.vision.preprocess import IMAGENET, InputRange, normalise, preprocess

UNIT, SIGNED = InputRange((0.0,), (1.0,)), InputRange((0.5,), (0.5,))
RANGES = {"landmark": InputRange((0.5,), (1.0,)), "slim-320": SIGNED, "plates": SIGNED}
"""Where there is a V4, the range that it follows its source best with."""
V4_FILES = {name: f"foreign/{name}.v4.kmodel" for name in ("landmark", "plates", "steering")}
V4_FILES["slim-320"] = "public/v4/slim-320.kmodel"
SCORE, SAME_BOX_IOU = 0.3, 0.5


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    folder, photos = reference / "models/foreign", reference / "data/fruit_voc"
    dev = sorted((photos / "dev").rglob("*.jpg"))
    with _real_maixpy(scratch / "board") as board:
        for source in sorted(folder.glob("*.tflite")):
            given = RANGES.get(source.stem, UNIT)
            calibration = reference / "data/empty_scenes/train" if source.stem in V4_FILES else photos / "train"
            yield from _compile(source, calibration, given, scratch / source.stem)
            yield from _beside_litert(source, scratch / source.stem / "model.kmodel", dev, given)
            yield from _on_the_board(board, scratch / source.stem, dev[0])

        (scratch / "coco.txt").write_text("".join(f"class {number}\n" for number in range(80)))
        words = "--labels", scratch / "coco.txt"
        yield from _compile(folder / "yolox_nano_224.onnx", photos / "train", IMAGENET, scratch / "yolox", *words)
        yield _same_boxes(scratch / "yolox", dev)
        yield from _on_the_board(board, scratch / "yolox", dev[0])

        yield from _compile(_mobilenet_v2(scratch), photos / "train", SIGNED, scratch / "mobilenet_v2")
        yield from _on_the_board(board, scratch / "mobilenet_v2", dev[0])


def _real_maixpy(folder: Path) -> AbstractContextManager[Any]:
    if "K210_MAIXPY" not in os.environ:
        return nullcontext()
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from support.real_kpu import real_kpu

    return real_kpu(folder, "minimum")


def _cost(*words: object) -> tuple[float, float]:
    """The CPU seconds and peak MiB of a command."""
    process = subprocess.Popen([sys.executable, "-m", "k210_host", *map(str, words)], stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise RuntimeError(f"host {words[0]} {words[1]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / KIB


def _compile(source: Path, photos: Path, given: InputRange, output: Path, *words: object) -> Iterator[Row]:
    mean, std = (",".join(map(str, values)) for values in given)
    yield Row(f"{output.name}: inspect", _cost("inspect", source)[0], "CPU s")
    cpu_s, peak_mib = _cost(
        "compile", source, "--calibration", photos, "--mean", mean, "--std", std, "-o", output, *words
    )
    yield Row(f"{output.name}: compile", cpu_s, "CPU s")
    yield Row(f"{output.name}: peak memory", peak_mib, "MiB")
    needed = needed_bytes(summarise((output / "model.kmodel").read_bytes()))
    yield Row(f"{output.name}: heap, of the minimum build's {MINIMUM.heap_bytes // KIB:,} KiB", needed / KIB, "KiB")


def _pixels(kmodel: Path, photo: Path) -> Bytes:
    channels, height, width = summarise(kmodel.read_bytes()).input_shape
    return preprocess(photo, width, height, fit="stretch", channels=channels)


def _litert_outputs(source: Path, pictures: list[Bytes], given: InputRange) -> list[Floats]:
    """Each output over all the pictures, as floats, laid out as LiteRT has it."""
    interpreter = Interpreter(str(source), num_threads=1)
    interpreter.allocate_tensors()
    (picture_at,), ends = interpreter.get_input_details(), interpreter.get_output_details()
    rows = []
    for picture in pictures:
        values = normalise(picture, *given).transpose(1, 2, 0)[None]
        if (scale := picture_at["quantization"][0]) > 0:
            values = np.round(values / scale + picture_at["quantization"][1])
        interpreter.set_tensor(picture_at["index"], values.astype(picture_at["dtype"]))
        interpreter.invoke()
        held = [(interpreter.get_tensor(end["index"])[0].astype(np.float32), *end["quantization"]) for end in ends]
        rows.append([(values - zero) * (scale or 1) for values, scale, zero in held])
    return list(map(np.array, zip(*rows, strict=True)))


def _beside_litert(source: Path, kmodel: Path, photos: list[Path], given: InputRange) -> Iterator[Row]:
    pictures = [_pixels(kmodel, photo) for photo in photos]
    expected = _litert_outputs(source, pictures, given)

    def outputs(path: Path) -> list[Floats]:
        return [np.concatenate(output) for output in zip(*map(Simulator(path).run, pictures), strict=True)]

    turned = [(np.moveaxis(output, -1, 1) if output.ndim == 4 else output).ravel() for output in expected]
    ours = outputs(kmodel)
    least = min(np.corrcoef(*pair)[0, 1] for pair in zip(ours, turned, strict=True))
    yield Row(f"{source.stem}: 1 - correlation with LiteRT, worst output", 1 - least, "")
    if source.stem in V4_FILES:
        # A V4 has its outputs in an order of its own, and its maps in either layout.
        theirs = {output.size: output for output in outputs(source.parent.parent / V4_FILES[source.stem])}
        for number, (found, *layouts) in enumerate(zip(ours, turned, map(np.ravel, expected), strict=True)):
            peer = min(_rms(theirs[found.size] - layout) for layout in layouts)
            yield Row(f"{source.stem}: RMS error of output {number}", _rms(found - layouts[0]), "", peer, "its V4")


def _rms(errors: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def _on_the_board(board: Any, folder: Path, photo: Path) -> Iterator[Row]:
    if board:
        kmodel = folder / "model.kmodel"
        picture = _pixels(kmodel, photo)
        real, simulated = (
            np.concatenate(one) for one in (board.run(kmodel.read_bytes(), picture), Simulator(kmodel).run(picture))
        )
        difference = np.abs(real - simulated).max() / np.abs(simulated).max()
        yield Row(f"{folder.name}: real MaixPy against the simulator, as a share of the largest output", difference, "")
        yield Row(f"{folder.name}: a frame on the emulated chip", 1000 * board.forward_s, "ms")


def _same_boxes(bundle: Path, photos: list[Path]) -> Row:
    model, matched, total = load_model(bundle), 0, 0
    for picture in (_pixels(bundle / "model.kmodel", photo) for photo in photos):
        floats, ints = (detect_with(model.manifest, network.run(picture), SCORE) for network in model.networks.values())
        overlap = _overlaps(floats.corners_px[:, None], ints.corners_px) * (floats.class_ids[:, None] == ints.class_ids)
        total += sum(overlap.shape)
        for row in overlap:
            if row.max(initial=0) >= SAME_BOX_IOU:
                matched += 1
                overlap[:, row.argmax()] = 0
    return Row(
        f"{bundle.name}: F1 of the INT8 boxes against the float ones, of about {total // 2}", 2 * matched / total, ""
    )


def _overlaps(one: Floats, other: Floats) -> Floats:
    shared = (np.minimum(one[..., 2:], other[..., 2:]) - np.maximum(one[..., :2], other[..., :2])).clip(0).prod(-1)
    return shared / (sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (one, other)) - shared)


def _mobilenet_v2(folder: Path) -> Path:
    """Width 0.5, with 1,280 last channels and 1,000 classes. Its weights are random."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    torch.manual_seed(0)
    network = MobileNetV2ForImageClassification(MobileNetV2Config(depth_multiplier=0.5, num_labels=1000))
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.normal_(module.weight, std=(1.5 / module.weight[0].numel()) ** 0.5)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (torch.zeros(1, 3, 224, 224),), folder / "mobilenet_v2.onnx", dynamo=False)
    return folder / "mobilenet_v2.onnx"
