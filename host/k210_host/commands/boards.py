"""Running one job on several boards side by side."""

from collections.abc import Callable, Mapping, Sequence
from threading import Thread
from typing import Any, NamedTuple

from k210_host.base.errors import HostError, InputError
from k210_host.link.discovery import choose_port


class Reply(NamedTuple):
    result: Mapping[str, Any]
    text: str
    status: int = 0


def choose_ports(names: Sequence[str], board: str | None = None) -> list[str]:
    if len({name.casefold() for name in names}) < len(names):
        raise InputError("the same --port is given twice")
    return [choose_port(name, board) for name in names or [""]]


def on_each_port(ports: Sequence[str], job: Callable[[str], Reply], keys_on_fault: Mapping[str, Any]) -> Reply:
    """With several ports, a board's error is its result alone, and the worst status is the command's.

    The result lists each board's under "boards". Of the fixed keys, flags hold for all boards, counts are sums, and
    the rest are the worst board's.
    """
    if len(ports) == 1:
        return job(ports[0])
    outcomes: dict[str, Reply] = {}

    def work(port: str) -> None:
        try:
            outcomes[port] = job(port)
        except HostError as error:
            outcomes[port] = Reply({**keys_on_fault, "error": str(error)}, f"Error: {error}", error.exit_status)

    # Daemons, so that Ctrl-C ends the command; a flash is safe to cut at any point.
    threads = [Thread(target=work, args=(port,), daemon=True) for port in ports]
    for thread in threads:
        thread.start()
    for thread in threads:
        # On Windows, a join with no timeout cannot be interrupted.
        while thread.is_alive():
            thread.join(0.1)
    crashed = Reply({**keys_on_fault, "error": "internal error"}, "Error: internal error; see above", 3)
    return _merged({port: outcomes.get(port, crashed) for port in ports}, keys_on_fault)


def _merged(outcomes: Mapping[str, Reply], fixed_keys: Mapping[str, Any]) -> Reply:
    worst = max(outcomes.values(), key=lambda outcome: outcome.status)
    result: dict[str, Any] = {}
    for key, default in fixed_keys.items():
        values = [outcome.result.get(key, default) for outcome in outcomes.values()]
        if isinstance(default, int):
            result[key] = all(values) if isinstance(default, bool) else sum(values)
        else:
            result[key] = worst.result.get(key, default)
    result["boards"] = [{"port": port, **outcome.result} for port, outcome in outcomes.items()]
    return Reply(result, "\n\n".join(f"== {port}\n{outcome.text}" for port, outcome in outcomes.items()), worst.status)
