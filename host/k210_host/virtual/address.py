"""Port names for virtual boards, and the pyserial URLs that they stand for."""

from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import serial

from k210_host.base.files import data_folder
from k210_host.base.text import split_options
from k210_host.virtual.options import Options, parse_options

_SCHEME = "sim://?"

if __package__ not in serial.protocol_handler_packages:
    serial.protocol_handler_packages.append(__package__)


def url_for(port: str, camera: str | None = None) -> str:
    """The URL of `sim` or `sim:DIR`, either of which may end in `?key=value&key=value`."""
    folder, pairs = _split_url(port) if port.startswith(_SCHEME) else _split_name(port)
    if camera is not None:
        pairs.append(("camera", camera))
    parse_options(pairs)
    return _SCHEME + urlencode([("folder", str(folder)), *pairs], errors="surrogateescape")


def parse_url(url: str) -> tuple[Path, Options]:
    folder, pairs = _split_url(url_for(url))
    return folder, parse_options(pairs)


def _split_name(port: str) -> tuple[Path, list[tuple[str, str]]]:
    name, query = split_options(port)
    given = name.removeprefix("sim").removeprefix(":")
    folder = Path(given).expanduser().absolute() if given else data_folder() / "board"
    return folder, [(key, value) for key, _, value in (word.partition("=") for word in query.split("&") if word)]


def _split_url(url: str) -> tuple[Path, list[tuple[str, str]]]:
    (_, folder), *pairs = parse_qsl(url.removeprefix(_SCHEME), keep_blank_values=True, errors="surrogateescape")
    return Path(folder), pairs
