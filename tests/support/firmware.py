"""A flashed board that runs by itself, and what it prints."""

from pathlib import Path

from k210_host.bundle.store import load_bundle, update_manifest
from k210_host.telemetry.parser import parse
from support.bundles import make_bundle
from support.virtual import drain, open_port


def bundle_with(app=None, tables=None, **described):
    """A colour model's bundle, with an app.py and with other tables in its bundle.toml."""
    folder = make_bundle(Path("bundle"), **described)
    if tables:
        update_manifest(load_bundle(folder), **tables)
    if app:
        (folder / "app.py").write_text(app, "utf-8")
    return folder


def with_options(port_name, options):
    return f"{port_name}{'&' if '?' in port_name else '?'}{options}"


def started(port):
    """What an open port gives until the recogniser announces itself, which is once its picture is steady."""
    usual_s, port.timeout = port.timeout, 30
    printed = port.read_until(b"@S ")
    port.timeout = usual_s
    return printed


def alone(port_name, seconds, camera=None):
    """What the board prints from power-up until this long after its recogniser starts, with no host."""
    with open_port(port_name, camera) as port:
        return started(port) + drain(port, seconds)


def only(kind, printed):
    return [record for record in parse([printed[: printed.rfind(b"\n") + 1]]) if isinstance(record, kind)]
