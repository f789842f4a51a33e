"""Serves the page on a thread, with limits on what a client may ask."""

import io
import logging
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from flask import Flask
from waitress import wasyncore
from waitress.server import create_server

from k210_host.base.errors import InputError
from k210_host.base.threads import in_background
from k210_host.operations.watch import Watcher
from k210_host.web.access import Address, kept_secret, parse_address
from k210_host.web.routes import create_app
from k210_host.web.teaching import Teacher

MAX_BODY_BYTES = 64 * 1024
_MAX_HEADER_BYTES = 32 * 1024
_MAX_CONNECTIONS = 100
_IDLE_S = 20


class Page(NamedTuple):
    links: list[str]
    has_secret: bool

    def invitation(self, qr: bool = False) -> str:
        lines = [f"The pantry is at {self.links[0]}", *(f"              or {link}" for link in self.links[1:])]
        if self.has_secret:
            lines.append("Whoever has this link can see and change the pantry.")
        if self.has_secret and qr:
            import segno

            segno.make_qr(self.links[0]).terminal(code := io.StringIO(), compact=True, border=2)
            lines.append(code.getvalue())
        return "\n".join(lines)


@contextmanager
def serving(watcher: Watcher, address: str, keep_demo: bool = False) -> Iterator[Page]:
    """`address` is [HOST:]PORT, where port 0 is any free one. With `keep_demo`, lessons keep the demo's foods."""
    wanted = parse_address(address)
    secret = None if wanted.is_private else kept_secret()
    teacher = Teacher(watcher, keep_demo)
    with _listen(wanted) as listener, teacher.working(), _running(create_app(watcher, teacher, secret), listener):
        yield Page(wanted._replace(port=listener.getsockname()[1]).links(secret), bool(secret))


def _listen(address: Address) -> socket.socket:
    try:
        return socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(
            f"the page cannot listen on {address.host}, port {address.port}: {cause}. "
            "Give --web another port, or an address of this PC"
        ) from error


def _running(app: Flask, listener: socket.socket) -> AbstractContextManager[None]:
    # Waitress warns whenever a request waits for a thread, which would scribble over the dashboard.
    logging.getLogger("waitress").setLevel(logging.ERROR)
    channels: dict[int, Any] = {}
    server: Any = create_server(
        app,
        channels,
        sockets=[listener],
        ident="k210-host",
        max_request_body_size=MAX_BODY_BYTES,
        max_request_header_size=_MAX_HEADER_BYTES,
        connection_limit=_MAX_CONNECTIONS,
        channel_timeout=_IDLE_S,
        cleanup_interval=_IDLE_S // 4,
        log_socket_errors=False,
    )

    def stop() -> None:
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))

    return in_background(server.run, stop, _IDLE_S)
