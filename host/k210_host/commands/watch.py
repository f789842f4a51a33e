"""host watch"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec.structs import asdict

from k210_host.base.errors import InputError
from k210_host.base.tables import columns
from k210_host.base.text import one_line
from k210_host.bundle.store import bundle_at_hand
from k210_host.commands import scene_options
from k210_host.commands.boards import choose_ports
from k210_host.commands.live_view import live_view, on_terminal
from k210_host.commands.options import EXISTING_FILE, Between, camera_option, force_option, ports_option
from k210_host.commands.output import finish, json_option, note
from k210_host.operations.watch import Watched, Watcher, WatchResult, watch_log
from k210_host.stock.records import Total
from k210_host.stock.store import Store
from k210_host.views.plain_lines import totals_table

DEFAULT_LEDGER = Path("stock.csv")
_COUNTS = ("frames", "lost_frames", "damaged_lines", "resets_mid_run", "stock_ins")


def _board_json(board: Watched) -> dict[str, Any]:
    fields = {**asdict(board), "totals": [total._asdict() for total in board.totals]}
    return {key: value for key, value in fields.items() if key != "status" and (value or key != "error")}


def _as_json(result: WatchResult) -> dict[str, Any]:
    boards = [_board_json(board) for board in result.boards]
    whole = boards[0] if len(boards) == 1 else {"boards": boards}
    return {**whole, "ledger_totals": result.ledger_totals and [total._asdict() for total in result.ledger_totals]}


def _totals_table(heading: str, totals: list[Total]) -> list[str]:
    return [totals_table(heading, totals)] if totals else []


def _one_board(board: Watched) -> list[str]:
    counts = ", ".join(f"{name.replace('_', ' ')} {getattr(board, name):,}" for name in _COUNTS)
    counts += f", taken out {board.taken_out:,}" * bool(board.taken_out)
    counts += f", unknown items {board.unknown_items:,}" * bool(board.unknown_items)
    return [counts, f"source {board.source}{board.board_id and ', board '}{board.board_id}, log {board.log}"]


def _several_boards(boards: list[Watched]) -> list[str]:
    header = ("port", "board", "source", "result", "frames", "lost", "in", "out", "events lost")
    rows = [
        (
            *(one_line(board.port), board.board_id or "?", board.source, "fault" if board.error else "ok"),
            *(board.frames, board.lost_frames, board.stock_ins, board.taken_out, board.events_lost),
        )
        for board in boards
    ]
    return [columns(header, rows, left=4), *(f"log {board.log}" for board in boards if board.log.exists())]


def _as_text(result: WatchResult) -> str:
    boards, several = result.boards, len(result.boards) > 1
    if result.ledger_totals is not None:
        lines = _totals_table("in the ledger", result.ledger_totals)
    else:
        lines = [line for board in boards for line in _totals_table(several * board.board_id or "item", board.totals)]
    lines += _several_boards(boards) if several else _one_board(boards[0])
    if collected := sum(board.events_collected for board in boards):
        what = "were collected" if result.ledger_note else "wait on the board for a run with --ledger"
        lines.append(f"{collected} events from while no host was attached {what}.")
    if result.ledger_note:
        lines.append(result.ledger_note)
    elif lost := sum(board.events_lost for board in boards):
        lines.append(f"{lost} events were lost, on the link or from a full queue on the board.")
    lines += [f"Error: {several * f'{board.port}: '}{board.error}" for board in boards if board.error]
    return "\n".join(lines)


@contextmanager
def _services(watcher: Watcher, web: str | None, mqtt: str | None) -> Iterator[None]:
    state = watcher.boards[0].state
    with ExitStack() as services:
        if mqtt:
            from k210_host.mqtt.publisher import publishing

            services.enter_context(publishing(watcher, mqtt, state.messages.append if on_terminal() else note))
        if web:
            from k210_host.web.server import serving

            page = services.enter_context(serving(watcher, web))
            note(page.invitation(qr=on_terminal()))
            state.link = page.links[0]
        yield


@click.command("watch")
@click.argument("saved", metavar="[LOG]", type=EXISTING_FILE, required=False)
@ports_option
@camera_option
@click.option("--frames", type=click.IntRange(1), metavar="N", help="Stop after N frames. Default: at Q or Ctrl-C.")
@click.option(
    "--speed",
    type=Between(0, 1e6),
    metavar="X",
    help="Play a log or a virtual board X times as fast; 0 does not wait. Default: 1 if anybody looks, else 0.",
)
@scene_options.preview_option
@scene_options.ledger_option
@click.option("--web", metavar="[HOST:]PORT", help="Serve the pantry page. The ledger is then stock.csv by default.")
@click.option(
    "--mqtt",
    metavar="URL",
    envvar="K210_MQTT",
    help="Publish events and counts to mqtt[s]://[USER:PASSWORD@]HOST[:PORT]. Or set K210_MQTT.",
)
@scene_options.log_option
@scene_options.board_bundle_option
@force_option
@json_option(frames=0, source="unknown")
def command(
    saved: Path | None,
    ports: tuple[str, ...],
    camera: str | None,
    frames: int | None,
    speed: float | None,
    preview: bool,
    ledger_path: Path | None,
    web: str | None,
    mqtt: str | None,
    log: Path | None,
    bundle_path: Path | None,
    force: bool,
) -> None:
    """Show a live dashboard of boards, or of a saved LOG, and count what goes in and out.

    Piped, it prints a line a frame.
    """
    speed = float(on_terminal() or bool(web)) if speed is None else speed
    if saved and (ports or camera or log or web):
        raise InputError("--port, --camera, --log and --web are for a board, and a saved log was named")
    if log and log.is_file() and not force:
        raise InputError(f"{log} already exists. To watch it, run `host watch {log}`; to replace it, pass --force")
    ledger_path = ledger_path or (DEFAULT_LEDGER if web or (mqtt and not saved) else None)
    with Store(ledger_path) if ledger_path else nullcontext() as store:
        if saved:
            bundle, view = scene_options.named_bundle(bundle_path), partial(live_view, source_can_wait=True)
            result = watch_log(saved, frames=frames, store=store, bundle=bundle, speed=speed, view=view)
        else:
            watcher = Watcher(
                choose_ports(ports),
                store=store,
                bundle=bundle_at_hand(bundle_path),
                camera=camera,
                frames=frames,
                log=log,
                force=force,
                preview=preview,
                speed=speed,
                view=live_view,
            )
            with _services(watcher, web, mqtt), watcher:
                watcher.wait()
            result = watcher.result()
    finish(_as_json(result), _as_text(result), max(board.status for board in result.boards))
