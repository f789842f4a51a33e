"""How long Chromium takes to show the pantry page of a large store, with a picture for each of its 100 foods."""

import io
import shutil
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median
from urllib.request import urlopen

from playwright.sync_api import sync_playwright

from benchmarks.harness import Row, best_time_s
from k210_host.demo.kitchen import on_counter
from k210_host.operations.watch import Watcher
from k210_host.stock.records import Counted, Picture
from k210_host.stock.store import Store
from k210_host.telemetry.records import StockIn
from k210_host.web.server import serving

EVENTS, FOODS = 200_000, 100
LOADS = 5


def counted(at: int) -> Counted:
    food, direction = at % FOODS, "in" if at % 7 < 4 else "out"
    names = {"id": f"run-{at + 1}", "class_id": food, "label": f"food {food}"}
    event = StockIn(**names, sequence=0, score=0.9, uptime_ms=at, direction=direction)
    return Counted(event=event, time=datetime.now() - timedelta(seconds=86 * (EVENTS - at)))


def measure(reference: Path, scratch: Path) -> Iterator[Row]:
    on_counter("apple", 0).save(jpeg := io.BytesIO(), "JPEG")
    with Store(scratch / "stock.csv") as store:
        for key in store.book([counted(at) for at in range(EVENTS)])[-FOODS:]:
            store.add_picture(key, Picture(jpeg.getvalue(), (70, 70, 84, 84)))
        with (
            serving(Watcher(["sim"], store=store), "0") as site,
            sync_playwright() as playwright,
            playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
        ):
            session, times_s, processor_s = browser.new_browser_cdp_session(), [], []

            def used_s() -> float:
                processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
                return time.process_time() + sum(process["cpuTime"] for process in processes)

            for _ in range(LOADS):
                with browser.new_context(viewport={"width": 1366, "height": 800}) as profile:
                    page, before_s, started_s = profile.new_page(), used_s(), time.perf_counter()
                    page.goto(site.links[0])
                    page.wait_for_function(f"() => document.querySelectorAll('#stock li').length === {FOODS}")
                    page.wait_for_function("() => [...document.images].slice(2, 14).every((one) => one.naturalWidth)")
                    times_s.append(time.perf_counter() - started_s)
                    processor_s.append(used_s() - before_s)
            yield Row(f"{EVENTS:,} events: the page and its first pictures, median", median(times_s), "s")
            yield Row(
                "the same in processor time, of the server and all Chromium's processes", median(processor_s), "s"
            )
            poll_s = best_time_s(lambda: urlopen(f"{site.links[0]}api/pantry").read())
            yield Row("each second's refresh", poll_s, "s")
