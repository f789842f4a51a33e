"""`host data`, `eval` and `infer` on real photos, and the gate on a real model with each slip planted in turn."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.harness import Row, run_host, timed

NORMALISED = ("--mean", 0.5, "--std", 0.5)


def _rearranged(source: Path, target: Path, *steps: tuple[str, list[int]]) -> Path:
    """The same network behind steps that move its input's bytes about."""
    model = onnx.load(source)
    name = model.graph.input[0].name
    for index, (operator, values) in enumerate(reversed(steps)):
        before, constant = f"planted_{index}", f"planted_{index}_values"
        if operator == "Transpose":
            node = helper.make_node(operator, [before], [name], perm=values)
        else:
            model.graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), constant))
            node = helper.make_node(operator, [before, constant], [name], axis=1 if operator == "Gather" else None)
        model.graph.node.insert(0, node)
        name = before
    model.graph.input[0].name = name
    onnx.save(model, target)
    return target


def _gate_rows(reference: Path, scratch: Path) -> Iterator[Row]:
    folder, data, board = reference / "models/grocery_mobilenet", reference / "data", f"sim:{scratch / 'board'}"
    labels, network = folder / "labels.txt", folder / "model.onnx"
    names = labels.read_text(encoding="utf-8").split()
    names[2], names[4] = names[4], names[2]
    (swapped := scratch / "swapped.txt").write_text("\n".join(names), encoding="utf-8")
    bgr = _rearranged(network, scratch / "bgr.onnx", ("Gather", [2, 1, 0]))
    hwc = _rearranged(network, scratch / "hwc.onnx", ("Reshape", [1, 224, 224, 3]), ("Transpose", [0, 3, 1, 2]))

    def wrap(*options: object) -> Path:
        given = ("--labels", labels, "--onnx", network, *NORMALISED, *options)
        run_host("bundle", folder / "nncase.v3.kmodel", *given, "-o", scratch / "gated", "--force")
        return scratch / "gated"

    def gate(bundle: Path, port: str = board) -> dict[str, object]:
        scenes = (
            "--scene",
            "banana",
            "--camera",
            data / "grocery/dev/banana",
            "--empty-camera",
            data / "empty_scenes/dev",
        )
        return dict(
            json.loads(run_host("gate", bundle, "--data", data / "grocery/dev", *scenes, "--port", port, "--json"))
        )

    run_host("flash", wrap(), "--port", board)
    passes = [gate(scratch / "gated", port)["passed"] is True for port in (board, f"{board}?rounding=R01")]
    yield Row("gate passes a foreign kmodel, on boards that round R and R01", sum(passes), "of 2")
    planted: list[tuple[str, tuple[object, ...]]] = [
        ("bgr", ("--onnx", bgr)),
        ("layout", ("--onnx", hwc)),
        ("range", ("--mean", 0, "--std", 1)),
        ("range", ("--mean", 0, "--std", 1 / 255)),
        ("crop", ("--crop-ratio", 0.15)),
        ("label_order", ("--labels", swapped)),
    ]
    yield Row("gate names the planted slip", sum(gate(wrap(*how))["slip"] == slip for slip, how in planted), "of 6")


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    data, folder, bundle = reference / "data", reference / "models/grocery_mobilenet", scratch / "grocery"
    given = ("--labels", folder / "labels.txt", "--onnx", folder / "model.onnx", *NORMALISED)
    run_host("bundle", folder / "nncase.v3.kmodel", *given, "-o", bundle, "--force")
    commands: dict[str, tuple[object, ...]] = {
        "host data, 14 photos": ("data", data / "fridge_yolo"),
        "host data, 3,194 photos": ("data", data / "grocery", "--negatives", data / "empty_scenes"),
        "host infer, one photo": ("infer", bundle, data / "grocery/dev/banana/test_banana_001.jpg"),
        "host eval, 22 photos": ("eval", bundle, data / "grocery/dev/banana"),
        "host eval, 852 photos": ("eval", bundle, data / "grocery/dev"),
    }
    yield from timed(commands, repeats=2)
    yield from _gate_rows(reference, scratch)
