"""A broker's URL, and a client for it. No message here repeats the URL, which may hold a password."""

import ssl
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from k210_host.base.errors import InputError

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_FORM = "--mqtt takes mqtt://USER:PASSWORD@HOST:PORT, or mqtts://... for TLS, which may end in ?ca=FILE"


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    user: str = field(repr=False)
    password: str = field(repr=False)
    tls: ssl.SSLContext | None

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def client(self) -> Client:
        client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        if self.user:
            client.username_pw_set(self.user, self.password or None)
        if self.tls:
            client.tls_set_context(self.tls)
        return client


def parse_broker(url: str) -> Broker:
    scheme, _, rest = url.strip().partition("://")
    # The login goes first, so that a password may hold / ? # or @ as it was typed.
    login, _, place = rest.rpartition("@")
    place, _, option = place.partition("?")
    user, _, password = login.partition(":")
    scheme = scheme.lower()
    try:
        parts = urlsplit(f"//{place}")
        host, port = parts.hostname or "", parts.port or _PORTS.get(scheme, 0)
        host.encode("idna"), login.encode()
    except ValueError:
        raise InputError(f"the broker's host, port or login cannot be read; {_FORM}") from None
    if scheme not in _PORTS or not host or parts.path.strip("/") or (password and not user):
        raise InputError(_FORM)
    if option and not (scheme == "mqtts" and option.startswith("ca=")):
        raise InputError(f"the only option is ca, and it is for TLS; {_FORM}")
    tls = _tls(unquote(option.removeprefix("ca="))) if scheme == "mqtts" else None
    return Broker(host, port, unquote(user), unquote(password), tls)


def _tls(authority: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authority or None)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"cannot use the file that ca= names: {cause}") from None
