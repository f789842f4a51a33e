"""`host replay` on logs of a million frames and of thirty. No K210 tool replays logs, so the peer is a script."""

import json
import random
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, best_time_s, run_host
from k210_firmware import k210_rule, k210_telemetry
from k210_host.bundle.settings import BoardSettings
from k210_host.judging.judge import judge
from k210_host.telemetry.parser import read_log

FRAMES = 1_000_000
LABELS = ("banana", *(f"fruit {number}" for number in range(1, 100)))


def classifier_frames(count: int) -> Iterator[str]:
    chance, rule, lines = random.Random(0), k210_rule.Rule(0.5), k210_telemetry.ClassifierLines(list(LABELS))
    for sequence in range(count):
        values = (chance.gauss(9, 2), *(chance.gauss(0, 2) for _ in LABELS[1:]))
        decision, ids, _, log_sum_exp = rule.classify(values)
        yield lines.frame(sequence, chance.randint(24, 26), values, ids, log_sum_exp, decision + "H4")


def detector_frames(count: int) -> Iterator[str]:
    chance = random.Random(0)
    for sequence in range(count):
        boxes = [
            (chance.randrange(2), chance.uniform(0.5, 1), *(chance.randrange(224) for _ in range(4)))
            for _ in range(chance.randrange(4))
        ]
        yield k210_telemetry.detector_frame(sequence, 25, boxes, "AH4" if boxes else "NH4")


def bare_frames(count: int) -> Iterator[str]:
    return (frame.partition("\n")[0] for frame in classifier_frames(count))


def write_log(path: Path, make_frames: Callable[[int], Iterator[str]], count: int) -> Path:
    """Sequence numbers wrap, so one round of them can be repeated."""
    settings = BoardSettings(
        task="detector" if make_frames is detector_frames else "classifier",
        labels=LABELS,
        address=0x400000,
        model_bytes=1,
        model_sha256="",
        model_digest="",
        input=(224, 224, 3),
        camera_window=(224, 224),
        output_shape=(100, 1, 1),
        threshold=0.5,
    )
    one_round = min(count, k210_telemetry.SEQUENCE_MODULUS)
    text = "".join(f"{frame}\n" for frame in make_frames(one_round))
    with path.open("w", encoding="ascii", newline="\r\n") as file:
        if make_frames is not bare_frames:
            facts = {"source": "virtual", "run": "1", "model_digest": ""}
            file.write("".join(k210_telemetry.start(facts, settings.to_json().decode())) + "\n")
        file.writelines([text] * (count // one_round))
    return path


def plain_script(log: Path) -> int:
    """The quickest that we could write. It reads the top label alone, and notices no damage, loss or reset."""
    with log.open(encoding="ascii") as file:
        return sum("top5=[('banana'" in line for line in file)


def replay_whole(log: Path, scene: str, frames: int) -> None:
    parsed = json.loads(run_host("replay", log, "--scene", scene, "--json"))["frames_parsed"]
    if parsed != frames:
        raise RuntimeError(f"replay read {parsed} of {frames} frames")


def peak_memory_mib(log: Path) -> float:
    tracemalloc.start()
    judge(read_log(log), "banana")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 2**20


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    log = scratch / "run.log"
    for name, make_frames in {
        "classifier": classifier_frames,
        "detector": detector_frames,
        "bare": bare_frames,
    }.items():
        write_log(log, make_frames, FRAMES)
        row = Row(f"replay, a million {name} frames", 0, "frames/s")
        if make_frames is bare_frames:
            row = row._replace(
                peer=FRAMES / best_time_s(partial(plain_script, log), 1),
                peer_name="a search for the label, with no checks",
            )
        yield row._replace(ours=FRAMES / best_time_s(partial(replay_whole, log, "banana", FRAMES), 1))
    empty_s = best_time_s(partial(replay_whole, log, "empty", FRAMES), 1)
    yield Row("replay, a million bare frames as an empty scene", FRAMES / empty_s, "frames/s")
    for count in (10_000, 100_000):
        yield Row(
            f"replay, peak heap on {count:,} frames", peak_memory_mib(write_log(log, classifier_frames, count)), "MiB"
        )
    write_log(log, classifier_frames, 30)
    yield Row("host replay, 30 frames", best_time_s(partial(replay_whole, log, "banana", 30), 10), "s")
