"""Stock for the tests of the page and of MQTT."""

import http.client
import json
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from k210_host.operations.watch import Watcher
from k210_host.stock.records import Counted
from k210_host.stock.store import Store
from k210_host.telemetry.records import StockIn
from k210_host.web.server import serving

BOARD = "5f3a9c0d12e4"
_numbers = count(1)


def book(store, *labels, time=None, **fields):
    """An empty label is an unknown item. Returns the events' ids."""
    events = [
        StockIn(
            **{"id": f"run-{number}", "sequence": 0, "class_id": 0 if label else -1, "label": label}
            | {"board": BOARD, "score": 0.9, "uptime_ms": number, **fields}
        )
        for label, number in zip(labels, _numbers, strict=False)
    ]
    return store.book([Counted(event=event, time=time or datetime.now(), source="virtual") for event in events])


class Visitor:
    """Speaks HTTP to a page, with just the headers that it is given."""

    def __init__(self, link, watcher=None):
        self.link, self.watcher, self.store = link, watcher, watcher and watcher.store

    def ask(self, path, body=None, **headers):
        """Returns the response, with its bytes as `data`. A header is named as Content_Type."""
        if body is not None:
            headers = {"Content_Type": "application/json", **headers}
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        with closing(http.client.HTTPConnection(urlsplit(self.link).netloc, timeout=60)) as connection:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("GET" if body is None else "POST", path, body, named)
            response = connection.getresponse()
            response.data = response.read()
        return response

    def call(self, path, body=None, status=200):
        response = self.ask(f"/api/{path}", body)
        assert response.status == status, response.data
        return json.loads(response.data)

    def counts(self):
        return {item["label"]: item["count"] for item in self.call("stock")["items"] if item["count"]}


@contextmanager
def page_without_board(address="0", bundle=None):
    with Store(Path("stock.csv")) as store:
        watcher = Watcher(["sim:absent"], store=store, bundle=bundle)
        with serving(watcher, address) as page:
            yield Visitor(page.links[0], watcher)
