"""`host gate`."""

from pathlib import Path
from typing import Any

import click

from k210_host.base.text import printable
from k210_host.bundle.gate_pass import LEAST_PHOTOS, Limits
from k210_host.bundle.store import load_bundle
from k210_host.commands.options import EXISTING, FRACTION, camera_option, junit_option, port_option
from k210_host.commands.output import finish, json_option, note
from k210_host.commands.progress import BoardProgress, progress_bars
from k210_host.judging.scene import EMPTY
from k210_host.views.junit import Case, write_junit
from k210_tools.commands.data_options import remap_option
from k210_tools.data.layout import Remap
from k210_tools.gate.gate import Gate
from k210_tools.gate.photos import acceptance_set
from k210_tools.gate.scenes import Scenes
from k210_tools.gate.text import outcome_json, outcome_text, stage_text

USUAL = Limits()


@click.command(context_settings={"show_default": True})
@click.argument("bundle_path", metavar="[BUNDLE]", type=EXISTING, default=".")
@click.option("--data", type=EXISTING, help="Labelled photos of every class. Default: those that training held out.")
@click.option("--other-food", "other_food_path", type=EXISTING, help="Photos of food that the model should not know.")
@click.option("--seen", type=EXISTING, multiple=True, help="The photos that trained a model from elsewhere.")
@click.option("--no-seen-record", is_flag=True, help="State that nobody has those, and that the gate's photos are new.")
@port_option
@click.option("--scene", metavar="LABEL", help="The item to put in view. Default: the commonest in the data.")
@camera_option
@click.option("--empty-camera", metavar="PATH", help="The same, for the empty scene. Default for both: from the data.")
@click.option("--photos", type=click.IntRange(1), default=USUAL.photos, help="The most of each class to run on the PC.")
@click.option(
    "--board-photos", type=click.IntRange(LEAST_PHOTOS), default=USUAL.board_photos, help="How many go to the board."
)
@click.option("--min-accuracy", "accuracy", type=FRACTION, default=USUAL.accuracy, help="Top-1 or mAP, and accepted.")
@click.option("--min-per-class", "per_class", type=FRACTION, default=USUAL.per_class, help="Right and accepted.")
@click.option("--min-agreement", "agreement", type=FRACTION, default=USUAL.agreement, help="Between layers.")
@click.option("--tolerance", type=FRACTION, default=USUAL.tolerance, help="Between simulator and board.")
@click.option("--max-other-food", "other_food", type=FRACTION, default=USUAL.other_food, help="The share accepted.")
@remap_option
@junit_option
@json_option(passed=False)
def command(
    bundle_path: Path,
    data: Path | None,
    other_food_path: Path | None,
    seen: tuple[Path, ...],
    no_seen_record: bool,
    port: str | None,
    scene: str | None,
    camera: str | None,
    empty_camera: str | None,
    remap: Remap,
    junit: Path | None,
    **chosen: Any,
) -> None:
    """Run the same photos through FP32, the simulator and a flashed board, then the target and empty scenes.

    The stages on the PC need no board. A pass is recorded in BUNDLE, and `host flash --release` needs one from hardware
    at the default limits or stricter.
    """
    bundle, limits = load_bundle(bundle_path), Limits(**chosen)
    given = acceptance_set(bundle, data, other_food_path, remap, seen, no_seen_record)
    for remark in given.dataset.notes:
        note(remark)
    with progress_bars() as bars:

        def ask_for(name: str) -> None:
            bars.stop()
            wish = "Take every item out of view" if name == EMPTY else f"Put the {name} in view"
            click.pause(printable(f"{wish}, then press a key."), err=True)
            bars.start()

        scenes = Scenes(scene, camera, empty_camera)
        outcome = Gate(bundle, given, scenes, port, limits, BoardProgress(bars, "gate").step, ask_for).run()
    cases = [Case(stage.name, stage.status, stage_text(stage)) for stage in outcome.stages]
    write_junit(junit, "gate", cases, {"source": outcome.source or "unknown"})
    finish(outcome_json(outcome, limits), outcome_text(outcome, limits), outcome.status)
