"""What `host inspect` estimates, beside the emulated chip with no host attached. Needs K210_MAIXPY."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Row, run_host
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.scenes import draw_items
from k210_host.link.port import Port
from k210_host.telemetry.parser import Parser
from k210_host.telemetry.records import Frame

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.virtual import real_board

FRAMES, UNTIMED_FRAMES = 40, 10


def cases(models: Path) -> Iterator[tuple[str, Path, str]]:
    """A name, a bundle and a build."""

    def bundle(kmodel: str, classes: int, anchors: int = 0) -> Path:
        Path("labels.txt").write_text("\n".join(f"item {number}" for number in range(classes)))
        Path("anchors.txt").write_text("2,2," * anchors)
        described = ["--labels", "labels.txt", *(["--anchors", "anchors.txt"] if anchors else [])]
        run_host("bundle", models / kmodel, *described, "-o", folder := Path(Path(kmodel).stem))
        return folder

    yield "The demo", BUNDLE_FOLDER, "standard"
    yield "MobileNetV1-0.5", bundle("grocery_mobilenet/nncase.v3.kmodel", 34), "standard"
    yield "20-class YOLOv2, V4", bundle("foreign/voc20.v4.kmodel", 20, 5), "standard"
    yield "Face detector, 320x256", bundle("foreign/face_320x256.v3.kmodel", 1, 9), "standard"
    yield "MobileNetV1-0.25, V4", bundle("foreign/mobilenet.v4.kmodel", 256), "standard"
    yield "3-class YOLOv2", bundle("public/fruit3/yolov2.kmodel", 3, 5), "minimum"


def on_the_chip(board: str, camera: Path) -> tuple[float, float]:
    """Milliseconds in kpu.forward, and frames a second."""
    parser, frames = Parser(), []
    with Port(board, str(camera)) as port:
        deadline_s = port.now_s() + 60
        while len(frames) <= FRAMES and port.now_s() < deadline_s:
            frames += [(port.now_s(), one) for one in parser.feed(port.read_until(b"\n", 10)) if type(one) is Frame]
    elapsed_s = frames[FRAMES][0] - frames[UNTIMED_FRAMES][0]
    return median(frame.elapsed_ms for _, frame in frames), (FRAMES - UNTIMED_FRAMES) / elapsed_s


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    boards: dict[str, str] = {}
    draw_items([("banana", 112, 112, 0)], 0).save(scratch / "banana.png")
    for name, bundle, build in cases(reference / "models"):
        board = boards[build] = boards.get(build) or real_board(scratch / build, build)
        run_host("flash", bundle, "--port", board, "--yes")
        forward_ms, rate = on_the_chip(board, scratch / "banana.png")
        estimate = json.loads(run_host("inspect", bundle, "--json"))
        estimated_rate = next(one["frames_per_second"] for one in estimate["builds"] if one["name"] == build)
        estimated_ms = estimate["forward_ms"] + estimate.get("finder", {}).get("forward_ms", 0)
        yield Row(f"{name}: forward, estimated", estimated_ms, "ms", forward_ms, "emulated chip")
        yield Row(f"{name}, {build} build: estimated", estimated_rate, "frames/s", rate, "emulated chip")
