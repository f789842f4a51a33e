"""What a large ledger costs, and on the real MaixPy's clock, what the page and a lesson cost. Needs K210_MAIXPY."""

import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch
from urllib.request import urlopen

from benchmarks.harness import Row, run_host
from k210_host.bundle.store import load_bundle
from k210_host.operations.learn import propose
from k210_host.operations.watch import Watcher
from k210_host.stock.sheet import COLUMNS
from k210_host.stock.store import Store
from k210_host.virtual import protocol_sim
from k210_host.virtual.camera import pointed_at
from k210_host.vision.images import open_rgb
from k210_host.web.teaching import in_window

EVENTS = 200_000
TIMED_S = 4


def until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.02)


def large_ledger(scratch: Path) -> Iterator[Row]:
    with (ledger := scratch / "large.csv").open("w", encoding="utf-8-sig", newline="\r\n") as file:
        print(",".join(COLUMNS), file=file)
        for at in range(EVENTS):
            when, food = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(1.7e9 + 86 * at)), at % 100
            cells = f"0.9000,hardware,no,clock,84ace0e18648-{at + 1},{food},{86000 * at},2,{'in' if at % 7 else 'out'}"
            print(f"{when},food {food},食物{food},{cells},5f3a9c0d12e4", file=file)
    run_host("flash", "--port", "sim:stand-in")
    for case in ("its first start, which makes the store", "a later start"):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        words = ["watch", "--port", "sim:stand-in", "--ledger", str(ledger), "--web", str(port), "--json"]
        started_s, answer = time.perf_counter(), b""
        watcher = subprocess.Popen([sys.executable, "-m", "k210_host", *words], stdout=subprocess.DEVNULL)
        while b"food 99" not in answer and watcher.poll() is None:
            asked_s = time.perf_counter()
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/api/stock") as reply:
                answer = reply.read()
            answered_s = time.perf_counter()
            time.sleep(0.02)
        watcher.kill()
        usage = os.wait4(watcher.pid, 0)[2]
        yield Row(f"{EVENTS:,} events, {case}: until the page has the stock", answered_s - started_s, "s")
        yield Row("the same, in processor time", usage.ru_utime + usage.ru_stime, "s")
        yield Row("the request for the stock", answered_s - asked_s, "s")
        yield Row("peak memory", usage.ru_maxrss / 1024, "MB")


def on_the_chip(reference: Path, scratch: Path, image: Path) -> Iterator[Row]:
    counter, boards = reference / "data/counter", []
    (folder := scratch / "photos/apple").mkdir(parents=True, exist_ok=True)
    for path in random.Random(0).sample(sorted(counter.glob("train/apple/*loose*")), 20):
        (folder / path.name).write_bytes(path.read_bytes())
    run_host("learn", "--photos", folder.parent, "-o", bundle := scratch / image.stem)
    run_host("flash", bundle, "--port", port := f"sim:{bundle}-board", "--firmware", image, "--yes")
    banana, make_board = open_rgb(min(counter.glob("dev/banana/1_loose*"))), protocol_sim.Board

    def noted(*arguments: object) -> object:
        boards.append(make_board(*arguments))  # type: ignore[arg-type]
        return boards[-1]

    def now_s() -> float:
        return boards[-1].wire.now_s

    def frames_a_second(meanwhile: Callable[[], object]) -> float:
        frames, started_s = board.state.tally.frames, now_s()
        until(lambda: (meanwhile(), now_s())[1] > started_s + TIMED_S)
        return (board.state.tally.frames - frames) / (now_s() - started_s)

    with (
        patch.object(protocol_sim, "Board", noted),
        pointed_at(lambda: banana) as camera,
        Store(scratch / f"{image.stem}.csv") as store,
        Watcher([port], store=store, camera=camera) as watcher,
    ):
        (board,) = watcher.boards
        until(lambda: any(event.has_picture for event in store.unknown()))
        unseen = frames_a_second(lambda: None)
        until(board.camera)
        first = board.camera()
        seen, last = frames_a_second(board.camera), board.camera()
        assert first and last
        yield Row(f"{image.stem}: frames with the page open", seen, "a second", unseen, "with it closed")
        yield Row("pictures to the page", (last.number - first.number) / TIMED_S, "a second")
        (item,) = store.unknown()
        picture = store.picture(item.id)
        assert picture
        started_s = time.thread_time()
        store.name(item.id, "banana")
        propose(load_bundle(bundle), [("banana", *in_window(picture, load_bundle(bundle)))]).save(bundle)
        yield Row("naming an item: the lesson, in the PC's processor time", time.thread_time() - started_s, "s")
        started_s = now_s()
        watcher.update(load_bundle(bundle))
        yield Row("then the update, until the new model's first frame", now_s() - started_s, "s")
        until(lambda: board.state.frame and board.state.frame.decision == "A" and board.state.frame.label == "banana")
        yield Row("and until the board names the item", now_s() - started_s, "s")
        frames_a_second(lambda: None)
        yield Row("rows for that item", sum(total.stocked_in for total in store.totals()), "in the ledger")


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    yield from large_ledger(scratch)
    for image in Path(os.environ["K210_MAIXPY"]).glob("maixpy_v0.6.2_84.bin"):
        yield from on_the_chip(reference, scratch, image)
