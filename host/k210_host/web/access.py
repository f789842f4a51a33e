"""Who may use the page: this PC's browser, or one that holds the secret; and never another site through either."""

import os
import re
import secrets
from typing import NamedTuple

import ifaddr
from flask import Flask, Response, abort, request

from k210_host.base.errors import InputError
from k210_host.base.files import data_folder
from k210_host.base.text import one_line

SECRET_NAME = "web-secret"
_THIS_PC = ("127.0.0.1", "localhost", "::1")
_EVERY_ADDRESS = ("0.0.0.0", "::")
_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<host>(?:[A-Za-z0-9-]{1,63}\.?)++)):)?(?P<port>[0-9]{1,5})")
_COOKIE = "k210-pantry"
_COOKIE_LIFE_S = 400 * 24 * 3600  # The longest that browsers allow.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Address(NamedTuple):
    host: str
    port: int

    @property
    def is_private(self) -> bool:
        return self.host in _THIS_PC

    def links(self, secret: str | None) -> list[str]:
        """The one that a phone is likeliest to reach comes first."""
        hosts = _own_addresses() if self.host in _EVERY_ADDRESS else [self.host]
        query = f"?key={secret}" if secret else ""
        return [f"http://{f'[{host}]' if ':' in host else host}:{self.port}/{query}" for host in hosts]


def parse_address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text.strip())
    if not match or int(match["port"]) > 65535:
        raise InputError(
            f"--web takes PORT or HOST:PORT, not {one_line(text[:80])!r}. "
            "Try --web 8210 for this PC, or --web 0.0.0.0:8210 for a phone too"
        )
    return Address((match["v6"] or match["host"] or _THIS_PC[0]).lower(), int(match["port"]))


def _own_addresses() -> list[str]:
    found = {ip.ip for adapter in ifaddr.get_adapters() for ip in adapter.ips if isinstance(ip.ip, str)}
    # Windows gives a 169.254 address to each adapter that is not connected.
    usable = [address for address in found if not address.startswith("169.254.")]
    return sorted(usable, key=lambda one: (one.startswith("127."), not one.startswith("192.168."), one))


def kept_secret() -> str:
    """The same at each start, so that a phone stays signed in. Deleting its file shuts every browser out."""
    path = data_folder() / SECRET_NAME
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+", encoding="latin-1", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.seek(0)
            if not re.fullmatch(r"[A-Za-z0-9_-]{22,}", secret := file.read(200).strip()):
                file.truncate(0)
                file.write(secret := secrets.token_urlsafe(18))
    except OSError as error:
        raise InputError(f"cannot keep the page's secret in {path}: {error.strerror}") from error
    return secret


def guard(app: Flask, secret: str | None) -> None:
    def is_secret(offered: str | None) -> bool:
        return bool(secret and offered and secrets.compare_digest(offered.encode(errors="replace"), secret.encode()))

    @app.before_request
    def admit() -> None:
        if secret:
            bearer = request.authorization.token if request.authorization else None
            if not any(map(is_secret, (request.args.get("key"), request.cookies.get(_COOKIE), bearer))):
                abort(401, "Open the whole link that host watch printed. 请打开 host watch 显示的完整链接。")
        # Another site can point its own name at 127.0.0.1, but the browser still sends that name.
        elif re.sub(r":[0-9]+\Z", "", request.host).strip("[]").lower() not in _THIS_PC:
            abort(403, "this page answers only to localhost and 127.0.0.1")
        is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
        if request.origin is not None and request.origin.partition("://")[2] != request.host:
            is_foreign = True
        if is_foreign and request.path != "/":
            abort(403, "another site may link to this page, and nothing more")
        # A form on another site cannot send JSON, and its scripts may not without our leave.
        if request.method == "POST" and request.mimetype != "application/json":
            abort(415, "send JSON, with Content-Type: application/json")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        if secret and request.path == "/" and response.status_code < 400:
            response.set_cookie(_COOKIE, secret, _COOKIE_LIFE_S, httponly=True, samesite="Lax")
        return response
