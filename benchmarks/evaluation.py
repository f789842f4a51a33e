"""`host data`, `eval` and `infer` on real photos."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row, run_host, timed

NORMALISED = ("--mean", 0.5, "--std", 0.5)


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
