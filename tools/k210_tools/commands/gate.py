"""`host gate`."""

import dataclasses
from pathlib import Path
from typing import Any

import click

from k210_host.base.text import is_virtual, printable
from k210_host.bundle.release import why_research_only
from k210_host.bundle.store import load_bundle
from k210_host.commands.model_options import FRACTION
from k210_host.commands.options import EXISTING, camera_option, junit_option, port_option
from k210_host.commands.output import finish, json_option, note
from k210_host.commands.progress import BoardProgress, progress_bars
from k210_host.inference.loading import bundle_model
from k210_host.judging.scene import EMPTY
from k210_host.judging.verdict import PASSED
from k210_host.link.discovery import choose_port
from k210_host.views.junit import Case, write_junit
from k210_host.views.verdict_text import STATUS_WORDS
from k210_tools.commands.data_options import remap_option
from k210_tools.data.layout import Remap
from k210_tools.gate.gate import Gate
from k210_tools.gate.photos import LEAST_PHOTOS, acceptance_set, as_photos, choose_photos
from k210_tools.gate.scenes import stage_scenes
from k210_tools.gate.stages import Floors, Stage

COUNT = click.IntRange(LEAST_PHOTOS)


@click.command(context_settings={"show_default": True})
@click.argument("bundle_path", metavar="[BUNDLE]", type=EXISTING, default=".")
@click.option("--data", type=EXISTING, help="Labelled photos of every class. Default: those that training held out.")
@click.option("--other-food", "other_food_path", type=EXISTING, help="Photos of food that the model should not know.")
@port_option
@click.option("--scene", metavar="LABEL", help="The item to put in view. Default: the commonest in the data.")
@camera_option
@click.option("--empty-camera", metavar="PATH", help="The same, for the empty scene. Default for both: from the data.")
@click.option("--photos", type=COUNT, default=300, help="The most photos to run on the PC.")
@click.option("--board-photos", type=COUNT, default=30, help="How many of those to send to the board.")
@click.option("--min-accuracy", "accuracy", type=FRACTION, default=Floors.accuracy, help="Top-1, or mAP at 0.5.")
@click.option("--min-agreement", "agreement", type=FRACTION, default=Floors.agreement, help="Between layers.")
@click.option("--tolerance", type=FRACTION, default=Floors.tolerance, help="Between simulator and board.")
@click.option("--max-other-food", "other_food", type=FRACTION, default=Floors.other_food, help="The share accepted.")
@remap_option
@junit_option
@json_option(passed=False)
def command(
    bundle_path: Path,
    data: Path | None,
    other_food_path: Path | None,
    port: str | None,
    scene: str | None,
    camera: str | None,
    empty_camera: str | None,
    photos: int,
    board_photos: int,
    remap: Remap,
    junit: Path | None,
    **floors: float,
) -> None:
    """Run the same photos through FP32, the simulator and a flashed board, then the target and empty scenes.

    A pass is recorded in BUNDLE. `host flash --release` needs one from hardware.
    """
    bundle = load_bundle(bundle_path)
    model = bundle_model(bundle)
    dataset, others = acceptance_set(bundle, model, data, other_food_path, remap)
    for remark in dataset.notes:
        note(remark)
    chosen, board = choose_photos(model, dataset, photos), choose_port(port)
    scenes = stage_scenes(bundle, dataset, board, scene, camera, empty_camera)
    with progress_bars() as bars:

        def ask_for(name: str) -> None:
            if not is_virtual(board):
                bars.stop()
                wish = "Take every item out of view" if name == EMPTY else f"Put the {name} in view"
                click.pause(printable(f"{wish}, then press a key."), err=True)
                bars.start()

        step, other_food = BoardProgress(bars, "gate").step, as_photos(model, others[:photos])
        gate = Gate(bundle, model, chosen, other_food, board_photos, scenes, board, Floors(**floors), step, ask_for)
        status = gate.run()
    data_sha256 = dataset.having(photo.sample for photo in chosen).sha256
    held_back = why_research_only(gate.record(status, data_sha256))
    cases = [Case(stage.name, stage.status, _stage_text(stage)) for stage in gate.stages]
    write_junit(junit, "gate", cases, {"source": gate.source or "unknown"})
    result = _result(gate, status) | {"data_sha256": data_sha256, "research_only": held_back is not None}
    lines = [*(case.message for case in cases), *_remarks(gate), _conclusion(gate, status, held_back)]
    finish(result, "\n".join(lines), status)


def _result(gate: Gate, status: int) -> dict[str, Any]:
    last = gate.stages[-1]
    return {
        "passed": status == PASSED,
        "stage": None if status == PASSED else last.name,
        "slip": last.slips[0].name if last.slips else None,
        "slips": [slip._asdict() for slip in last.slips],
        "source": gate.source or "unknown",
        "images": len(gate.photos),
        "floors": dataclasses.asdict(gate.floors),
        "notes": _remarks(gate),
        "stages": [
            {**stage.figures, "name": stage.name, "passed": stage.status == PASSED, "text": stage.text}
            for stage in gate.stages
        ],
    }


def _stage_text(stage: Stage) -> str:
    slips = (f"  slip, {slip.name.replace('_', ' ')}: {slip.text}; {slip.share:.0%} then match" for slip in stage.slips)
    return "\n".join([f"{STATUS_WORDS[stage.status]} {stage.name}: {stage.text}", *slips])


def _remarks(gate: Gate) -> list[str]:
    remarks = [] if gate.other_food else ["No other food was tried; give photos of some with --other-food."]
    if loosened := gate.floors.loosened():
        remarks.append(f"These limits are looser than usual: {', '.join(loosened)}.")
    return remarks


def _conclusion(gate: Gate, status: int, held_back: str | None) -> str:
    where = "a VIRTUAL board" if gate.source == "virtual" else "hardware"
    outcome = f"The gate passed on {where}." if status == PASSED else f"The gate stopped at {gate.stages[-1].name}."
    return f"{outcome} " + (
        f"Research only: {held_back}." if held_back else "`host flash --release` takes this bundle."
    )
