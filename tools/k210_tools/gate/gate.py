"""The stages in order, up to the first that fails, and the record of the outcome."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from k210_host.base.errors import HostError
from k210_host.base.text import is_virtual
from k210_host.bundle.gate_pass import GatePass, Limits
from k210_host.bundle.release import gate_pass, why_research_only
from k210_host.bundle.store import Bundle, load_bundle, update_manifest
from k210_host.inference.items import with_finder
from k210_host.inference.loading import bundle_model, integer_network
from k210_host.judging.diagnosis.causes import Names, conclude
from k210_host.judging.explanation import Diagnosis
from k210_host.judging.verdict import FAILED, PASSED
from k210_host.kmodel.kpu import Rounding
from k210_host.kmodel.simulator import Simulator
from k210_host.link.discovery import choose_port
from k210_tools.gate.board import Source, board_outputs, source_of
from k210_tools.gate.photos import AcceptanceSet, Photo, as_photos, choose_photos, refuse_too_few
from k210_tools.gate.scenes import Scenes, run_staged, stage_scenes
from k210_tools.gate.stages import (
    Stage,
    accepted_stage,
    board_stage,
    labels_stage,
    other_food_stage,
    seen_stage,
    simulator_stage,
)
from k210_tools.gate.trial import Trial

ROUNDINGS: tuple[Rounding, ...] = ("R", "R01")
_MOST_OTHER_FOOD = 300


class Outcome(NamedTuple):
    status: int
    stages: Sequence[Stage]
    stopped_at: Stage | None
    diagnosis: Diagnosis | None
    error: str | None
    """Why a stage could not be run."""
    source: Source | None
    photos: int
    data_sha256: str
    held_back: str | None
    """Why the bundle is for research only."""


@dataclass
class Gate:
    bundle: Bundle
    given: AcceptanceSet
    scenes: Scenes
    port: str | None
    limits: Limits
    on_step: Callable[[str, int, int], None]
    before_scene: Callable[[str], None]
    """Called for a real board, so that someone can set the scene."""
    _source: Source | None = field(default=None, init=False)
    _running: str = field(default="photos", init=False)

    def run(self) -> Outcome:
        """A stage that cannot be judged does not end the run, so that one run names all that is missing."""
        self._model = bundle_model(self.bundle)
        photos = choose_photos(self._model, self.given.dataset, self.limits.photos)
        stages, error = list[Stage](), None
        try:
            for stage in self._stages(photos):
                stages.append(stage)
                if stage.status == FAILED:
                    break
        except HostError as fault:
            error = str(fault)
            stages.append(Stage(self._running, fault.exit_status, error))
        stop = min((stage for stage in stages if stage.status != PASSED), key=lambda stage: stage.status, default=None)
        status, diagnosis = stop.status if stop else PASSED, stop.diagnosis if stop else None
        if stop and stop.finding:
            names = Names(photos=str(self.given.source), port=self.port or "").of(self.bundle)
            diagnosis = conclude(stop.finding, names)
        data_sha256 = self.given.dataset.having(photo.sample for photo in photos).sha256
        earned = self._earned(photos, stages, data_sha256) if status == PASSED else None
        now = record(self.bundle, status, earned, lambda: self._source or source_of(self.port))
        return Outcome(
            status, stages, stop, diagnosis, error, self._source, len(photos), data_sha256, why_research_only(now)
        )

    def _earned(self, photos: Sequence[Photo], stages: Sequence[Stage], data_sha256: str) -> GatePass:
        assert self._source
        figures = {stage.name: stage.figures for stage in stages}
        counts = {
            "photos": len(photos),
            "classes": len(figures["accepted"]["per_class"]),
            "board_photos": figures["board"]["images"],
            "other_food": figures["other food"]["images"],
            "seen": len(self.given.seen),
        }
        return gate_pass(self.bundle, self._source, data_sha256, counts, self.limits._asdict())

    def _stages(self, photos: Sequence[Photo]) -> Iterator[Stage]:
        yield from self._stages_on_the_pc(photos)
        refuse_too_few(self._model.manifest, [photo.sample for photo in photos])
        self._running = "board"
        port = self.port = choose_port(self.port)
        stagings = stage_scenes(self.bundle, self.given, port, self.scenes)
        yield self._board_stage(port, photos[: self.limits.board_photos])
        for staging in stagings:
            self._running = name = f"scene {staging.scene}"
            if not is_virtual(port):
                self.before_scene(staging.scene)
            self.on_step(name.capitalize(), 0, 1)
            verdict = run_staged(port, self.bundle, staging)
            self._source = "virtual" if verdict.source == "virtual" else self._source
            yield Stage(name, verdict.status, verdict.explanation, verdict.as_json(), diagnosis=verdict.diagnosis)

    def _stages_on_the_pc(self, photos: Sequence[Photo]) -> Iterator[Stage]:
        model, limits = self._model, self.limits
        self.on_step("Simulator", 0, 1)
        simulated = Trial.run(model, model.networks["int8"], photos)
        if "fp32" in model.networks:
            self.on_step("FP32", 0, 1)
            fp32 = Trial.run(model, model.networks["fp32"], photos)
            yield labels_stage("fp32", fp32, limits, simulated)
            yield simulator_stage(fp32, simulated, limits)
        else:
            yield labels_stage("int8", simulated, limits)
        yield accepted_stage(simulated, limits)
        self.on_step("Other food", 0, 1)
        given = as_photos(model, self.given.other_food[:_MOST_OTHER_FOOD])
        others = Trial.run(model, model.networks["int8"], given).without_empty_views()
        yield other_food_stage(others, len(given) - len(others.photos), simulated, limits)
        yield seen_stage(len(self.given.seen), self.given.covers_training, self.given.said_to_have_no_record)

    def _board_stage(self, port: str, photos: Sequence[Photo]) -> Stage:
        model = self._model
        values = model.networks["int8"].run(photos[0].pixels).size
        self._source, outputs = board_outputs(port, self.bundle, photos, values, partial(self.on_step, "Board"))
        simulators = {rounding: Simulator(self.bundle.kmodel_path, rounding) for rounding in ROUNDINGS}
        simulations = {
            str(rounding): Trial.run(
                model, with_finder(integer_network(simulator, model.manifest), self.bundle), photos
            )
            for rounding, simulator in simulators.items()
        }
        return board_stage(Trial(model, model.networks["int8"], photos, outputs), simulations, self.limits)


def record(bundle: Bundle, status: int, earned: GatePass | None, source: Callable[[], Source | None]) -> Bundle:
    """Keep a pass, and withdraw an earlier one after a failure. Only a real board overrules a real board."""
    now = load_bundle(bundle.folder)
    earlier = now.manifest.gate
    if not (earned or (status == FAILED and earlier)):
        return now
    if earlier and earlier.source == "hardware" and source() != "hardware":
        return now
    return update_manifest(bundle._replace(manifest=replace(bundle.manifest, gate=earlier)), gate=earned)
