"""The stages in order, up to the first that fails, and the record of the outcome."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from k210_host.bundle.release import gate_pass, why_research_only
from k210_host.bundle.store import Bundle, update_manifest
from k210_host.inference.loading import integer_network
from k210_host.inference.model import Model
from k210_host.judging.verdict import FAILED, PASSED
from k210_host.kmodel.kpu import Rounding
from k210_host.kmodel.simulator import Simulator
from k210_host.views.verdict_text import verdict_text
from k210_tools.gate.board import Source, board_outputs
from k210_tools.gate.photos import Photo
from k210_tools.gate.scenes import Staging, run_staged
from k210_tools.gate.stages import Floors, Stage, board_stage, fp32_stage, simulator_stage
from k210_tools.gate.trial import Trial

ROUNDINGS: tuple[Rounding, ...] = ("R", "R01")


@dataclass
class Gate:
    bundle: Bundle
    model: Model
    photos: Sequence[Photo]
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

    def _stages(self) -> Iterator[Stage]:
        model = self.model
        self.on_step("FP32", 0, 1)
        fp32 = Trial.run(model, model.networks["fp32"], self.photos)
        yield fp32_stage(fp32, self.floors)
        self.on_step("Simulator", 0, 1)
        yield simulator_stage(fp32, Trial.run(model, model.networks["int8"], self.photos), self.floors)
        yield self._board_stage(self.photos[: self.board_photos])
        for staging in self.scenes:
            self.before_scene(staging.scene)
            self.on_step(f"Scene {staging.scene}", 0, 1)
            verdict = run_staged(self.port, self.bundle, staging)
            text = verdict.explanation if verdict.passed else verdict_text(verdict)
            yield Stage(f"scene {staging.scene}", verdict.status, text, verdict.as_json())

    def _board_stage(self, photos: Sequence[Photo]) -> Stage:
        model = self.model
        self.source, outputs = board_outputs(self.port, self.bundle, photos, partial(self.on_step, "Board"))
        simulators = {rounding: Simulator(self.bundle.kmodel_path, rounding) for rounding in ROUNDINGS}
        simulations = {
            str(rounding): Trial.run(model, integer_network(simulator, model.manifest), photos)
            for rounding, simulator in simulators.items()
        }
        return board_stage(Trial(model, model.networks["int8"], photos, outputs), simulations, self.floors)


def record(bundle: Bundle, status: int, source: Source | None, data_sha256: str) -> Bundle:
    """Keep a pass, and withdraw an earlier one after a failure. A virtual board never overrules a real one."""
    if source == "virtual" and why_research_only(bundle) is None:
        return bundle
    if status == PASSED and source:
        return update_manifest(bundle, gate=gate_pass(bundle, source, data_sha256))
    return update_manifest(bundle, gate=None) if status == FAILED and bundle.manifest.gate else bundle
