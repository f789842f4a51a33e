"""The page and MQTT as a user starts them."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support.mosquitto import Mosquitto, until
from support.pantry import Visitor

pytestmark = pytest.mark.posix


@contextmanager
def running(*words):
    command = [sys.executable, "-m", "k210_host", *words]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            link = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
            yield process, Visitor(link)
        finally:
            process.kill()


def test_the_demos_kitchen_stocks_known_foods_and_learns_an_unknown_one():
    with running("demo", "--web") as (process, page):
        keys = until(lambda: [group[0]["key"] for group in page.call("pantry")["unknown"] if group[0]["picture"]], 180)
        assert page.counts()
        page.call("name", {"keys": keys[:1], "label": "aubergine"})
        until(lambda: page.call("pantry")["lessons"][0]["state"] == "taught", 180)
        assert len(page.call("pantry")["foods"]) == 11
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), "Traceback" in process.stderr.read()) == (0, False)


def test_a_count_set_on_the_page_reaches_the_broker_which_notices_a_killed_watcher(host, tmp_path):
    def statuses():
        return [text for topic, text in broker.retained().items() if re.fullmatch("k210/ledger/.*/status", topic)]

    host("flash", "--port", "sim:board")
    with Mosquitto(tmp_path) as broker:
        with running("watch", "--port", "sim:board", "--web", "0", "--mqtt", broker.url) as (_, page):
            page.call("count", {"label": "milk", "count": 2})
            until(lambda: broker.retained().get("k210/stock/milk") == "2")
            assert statuses() == ["online"]
        until(lambda: statuses() == ["offline"])
