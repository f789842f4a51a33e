"""host accept"""

from pathlib import Path

import click

from k210_host.base.files import refuse_folder, refuse_overwrite
from k210_host.base.text import file_safe
from k210_host.bundle.store import bundle_at_hand
from k210_host.commands import scene_options
from k210_host.commands.boards import Reply, choose_ports, on_each_port
from k210_host.commands.live_view import live_view
from k210_host.commands.options import camera_option, force_option, junit_option, ports_option
from k210_host.commands.output import finish, json_option
from k210_host.judging.verdict import KEYS_ON_FAULT, Verdict
from k210_host.operations.accept import accept
from k210_host.operations.recording import dated_log_path
from k210_host.views.junit import Case, verdict_case, write_junit
from k210_host.views.live_state import LiveState
from k210_host.views.verdict_text import verdict_text


def _log_of_each(ports: list[str], log: Path | None, scene: str, force: bool) -> dict[str, Path]:
    log = log or dated_log_path(scene)
    refuse_folder(log, "the log")
    logs = {
        port: log if len(ports) == 1 else log.with_name(f"{log.stem}-{number}-{file_safe(port)}{log.suffix}")
        for number, port in enumerate(ports, 1)
    }
    for path in logs.values():
        refuse_overwrite(path, force)
    return logs


def _cases(ports: list[str], verdicts: dict[str, Verdict], outcome: Reply) -> list[Case]:
    errors = {board["port"]: board.get("error", "") for board in outcome.result.get("boards", ())}
    return [verdict_case(verdicts[port], port) if port in verdicts else Case(port, 3, errors[port]) for port in ports]


@click.command("accept")
@scene_options.scene_option
@ports_option
@camera_option
@scene_options.frames_option
@scene_options.log_option
@scene_options.board_bundle_option
@scene_options.preview_option
@click.option("--record", is_flag=True, help="Keep every frame's picture, for host regress to run a new model on.")
@force_option
@junit_option
@json_option(**KEYS_ON_FAULT)
def command(
    scene: str,
    ports: tuple[str, ...],
    camera: str | None,
    frames: int,
    log: Path | None,
    bundle_path: Path | None,
    preview: bool,
    record: bool,
    force: bool,
    junit: Path | None,
) -> None:
    """Judge a scene on a board, and keep the raw log and the picture of each wrong frame.

    A label passes with 80% of the frames. For empty and unknown, every frame must arrive and be rejected.
    """
    verdicts: dict[str, Verdict] = {}

    def job(port: str) -> Reply:
        verdicts[port] = verdict = accept(
            scene,
            port,
            camera=camera,
            frames=frames,
            log=logs[port],
            force=force,
            bundle=bundle,
            preview=preview,
            record=record,
            on_records=lambda records: show(states[port], records),
        )
        return Reply(verdict.as_json(), verdict_text(verdict), verdict.status)

    bundle, chosen = bundle_at_hand(bundle_path), choose_ports(ports)
    logs = _log_of_each(chosen, log, scene, force)
    states = {port: LiveState(port, scene, frames) for port in chosen}
    with live_view(list(states.values())) as show:
        outcome = on_each_port(chosen, job, KEYS_ON_FAULT)
    write_junit(junit, "accept", _cases(chosen, verdicts, outcome))
    finish(*outcome)
