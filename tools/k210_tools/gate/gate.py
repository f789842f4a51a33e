"""The stages in order, up to the first that fails, and the record of the outcome."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

from msgspec.structs import replace

from k210_host.bundle.gate_pass import GatePass
from k210_host.bundle.release import gate_pass
from k210_host.bundle.store import Bundle, load_bundle, update_manifest
from k210_host.inference.loading import integer_network
from k210_host.inference.model import Model
from k210_host.judging.verdict import FAILED, PASSED
from k210_host.kmodel.kpu import Rounding
from k210_host.kmodel.simulator import Simulator
from k210_host.views.verdict_text import details_text
from k210_tools.gate.board import Source, board_outputs, source_of
from k210_tools.gate.photos import Photo
from k210_tools.gate.scenes import Staging, run_staged
from k210_tools.gate.stages import Floors, Stage, board_stage, labels_stage, other_food_stage, simulator_stage
from k210_tools.gate.trial import Trial

ROUNDINGS: tuple[Rounding, ...] = ("R", "R01")


@dataclass
class Gate:
    bundle: Bundle
    model: Model
    photos: Sequence[Photo]
    other_food: Sequence[Photo]
    board_photos: int
    scenes: Sequence[Staging]
    port: str
    floors: Floors
    on_step: Callable[[str, int, int], None]
    before_scene: Callable[[str], None]
    stages: list[Stage] = field(default_factory=list, init=False)
    source: Source | None = field(default=None, init=False)
    """Known once the board has answered."""

    def run(self) -> int:
        """The exit status of the first stage that does not pass, else 0."""
        for stage in self._stages():
            self.stages.append(stage)
            if stage.status != PASSED:
                return stage.status
        return PASSED

    def record(self, status: int, data_sha256: str) -> Bundle:
        """Write the outcome into the bundle, and return the bundle as it is now."""
        earned = None
        if status == PASSED and self.source:
            counts = {
                "photos": len(self.photos),
                "classes": len({class_id for photo in self.photos for class_id in photo.sample.class_ids}),
                "board_photos": len(self.photos[: self.board_photos]),
                "other_food": len(self.other_food),
            }
            earned = gate_pass(self.bundle, self.source, data_sha256, counts, asdict(self.floors))
        return record(self.bundle, status, earned, lambda: self.source or source_of(self.port))

    def _stages(self) -> Iterator[Stage]:
        model = self.model
        if "fp32" in model.networks:
            self.on_step("FP32", 0, 1)
            fp32 = Trial.run(model, model.networks["fp32"], self.photos)
            yield labels_stage("fp32", fp32, self.floors)
            yield simulator_stage(fp32, self._simulated(self.photos), self.floors)
        else:
            yield labels_stage("simulator", self._simulated(self.photos), self.floors)
        if self.other_food:
            yield other_food_stage(self._simulated(self.other_food), self.floors)
        yield self._board_stage(self.photos[: self.board_photos])
        for staging in self.scenes:
            self.before_scene(staging.scene)
            self.on_step(f"Scene {staging.scene}", 0, 1)
            verdict = run_staged(self.port, self.bundle, staging)
            self.source = "virtual" if verdict.source == "virtual" else self.source
            text = verdict.explanation + ("" if verdict.passed else details_text(verdict))
            yield Stage(f"scene {staging.scene}", verdict.status, text, verdict.as_json())

    def _simulated(self, photos: Sequence[Photo]) -> Trial:
        self.on_step("Simulator", 0, 1)
        return Trial.run(self.model, self.model.networks["int8"], photos)

    def _board_stage(self, photos: Sequence[Photo]) -> Stage:
        model = self.model
        values = model.networks["int8"].run(photos[0].pixels).size
        self.source, outputs = board_outputs(self.port, self.bundle, photos, values, partial(self.on_step, "Board"))
        simulators = {rounding: Simulator(self.bundle.kmodel_path, rounding) for rounding in ROUNDINGS}
        simulations = {
            str(rounding): Trial.run(model, integer_network(simulator, model.manifest), photos)
            for rounding, simulator in simulators.items()
        }
        return board_stage(Trial(model, model.networks["int8"], photos, outputs), simulations, self.floors)


def record(bundle: Bundle, status: int, earned: GatePass | None, source: Callable[[], Source | None]) -> Bundle:
    """Keep a pass, and withdraw an earlier one after a failure. Only a real board overrules a real board."""
    now = load_bundle(bundle.folder)
    earlier = now.manifest.gate
    if not (earned or (status == FAILED and earlier)):
        return now
    if earlier and earlier.source == "hardware" and source() != "hardware":
        return now
    return update_manifest(bundle._replace(manifest=replace(bundle.manifest, gate=earlier)), gate=earned)
