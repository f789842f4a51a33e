"""The rules that turn a run's evidence into a verdict. docs/internals/judging.md lists them in order."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from k210_host.judging.explanation import Diagnosis
from k210_host.judging.scene import UNKNOWN, Outcome, Scene, hits_needed
from k210_host.judging.tally import Tally
from k210_host.telemetry.health import Health, percentile
from k210_host.telemetry.records import Fault, Frame, Request, Source, Start

PASSED, FAILED, NOT_JUDGED = 0, 1, 3

KEYS_ON_FAULT = {"passed": False, "reason": "not_run", "frames": 0, "hits": 0, "accepted": 0, "source": "unknown"}

VIRTUAL_CAVEAT = "This ran on a virtual board, which proves nothing about hardware."

_REASON_OF_FAULT = {
    "memory": "out_of_memory",
    "app": "script_fault",
    "script": "script_fault",
    "hang": "board_silent",
    "camera": "camera_fault",
    "unsteady": "camera_unsteady",
    "model": "model_fault",
    "settings": "settings_fault",
    "bundle": "bundle_mismatch",
    "boxes": "too_many_boxes",
    "reset": "reset_mid_run",
    "silence": "board_silent",
    "unplugged": "board_unplugged",
    "start": "start_damaged",
}


@dataclass
class Evidence:
    """What one run of a log shows."""

    scene: Scene
    wanted: int
    judged: Tally
    """Of the first `wanted` slots."""
    frames: list[Frame] = field(default_factory=list)
    """The first of those, for the diagnosis."""
    rest: Counter[Outcome] = field(default_factory=Counter)
    request: Request | None = None
    start: Start | None = None
    fault: Fault | None = None
    crash: str = ""
    reset_after: int | None = None
    bare: bool = False
    labels_unknown: bool = False
    stock_ins: int = 0


class WholeLog(msgspec.Struct):
    frames: int
    hits: int
    accepted: int
    worst_window_good: int | None
    """Hits, or rejections for an empty scene."""
    worst_window_from: int | None


class Verdict(Health, kw_only=True):
    """The result of `accept` and `replay`. Its fields are the keys of --json, listed in docs/internals/judging.md."""

    passed: bool
    reason: str
    status: int
    explanation: str
    remedy: str = ""
    scene: str
    frames: int
    needed: int
    hits: int
    accepted: int
    outcomes: dict[str, int]
    nothing_there: int
    unknown_items: int
    confusions: dict[str, int]
    forward_ms: int | None
    source: Source
    board_id: str | None
    maixpy: str | None
    caveats: list[str]
    tuned: bool | None
    research_only: bool | None
    model_sha256: str | None
    runs: int
    frames_parsed: int
    nonfinite_frames: int
    whole_log: WholeLog
    diagnosis: Diagnosis | None = None
    log: str | None = None
    pictures: list[str] = msgspec.field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields


class Ruling(NamedTuple):
    status: int
    reason: str
    explanation: str


def rule_on(evidence: Evidence) -> Ruling:
    scene, request = evidence.scene, evidence.request
    ruling = _broken_run(evidence) or (_empty_scene(evidence) if scene.is_empty else _label_scene(evidence))
    if ruling.status == PASSED and request and not scene.is_called(request.scene):
        return Ruling(NOT_JUDGED, "other_scene", f"this run was recorded as the scene {request.scene}")
    return ruling


def verdict_of(
    evidence: Evidence, ruling: Ruling, log: Tally, runs: int, worst_window: tuple[int, int] | None
) -> Verdict:
    """The verdict on a whole `log`, in which the run of `evidence` did worst."""
    scene, judged, start, everything = evidence.scene, evidence.judged, evidence.start, log.outcomes
    source: Source = "virtual" if log.source == "virtual" else start.source if start else "unknown"
    return Verdict(
        **msgspec.structs.asdict(log.health),
        passed=ruling.status == PASSED,
        reason=ruling.reason,
        status=ruling.status,
        explanation=ruling.explanation,
        scene=scene.name,
        frames=judged.slots,
        needed=evidence.wanted if scene.is_empty else hits_needed(evidence.wanted),
        hits=judged.outcomes[Outcome.HIT],
        accepted=_accepted(judged.outcomes),
        outcomes={outcome.value: judged.outcomes[outcome] for outcome in Outcome},
        nothing_there=judged.nothing_there,
        unknown_items=judged.unknown_items,
        confusions=dict(judged.confusions.most_common()),
        forward_ms=percentile(judged.forward_ms, 0.5),
        source=source,
        board_id=start.board_id or None if start else None,
        maixpy=log.maixpy or None,
        caveats=[VIRTUAL_CAVEAT] * (source == "virtual") + _caveats(evidence),
        tuned=start.settings.tuned if start else None,
        research_only=start.settings.research_only if start else None,
        model_sha256=start.settings.model_sha256 if start else None,
        runs=runs,
        frames_parsed=log.frames,
        nonfinite_frames=everything[Outcome.NOT_FINITE],
        whole_log=WholeLog(log.slots, everything[Outcome.HIT], _accepted(everything), *worst_window or (None, None)),
    )


def reason_for(fault: Fault) -> str:
    return _REASON_OF_FAULT.get(fault.kind, "board_fault")


def _accepted(outcomes: Counter[Outcome]) -> int:
    return outcomes[Outcome.HIT] + outcomes[Outcome.FALSE_ACCEPT]


def _broken_run(evidence: Evidence) -> Ruling | None:
    judged, wanted, fault, start = evidence.judged, evidence.wanted, evidence.fault, evidence.start
    if fault:
        return Ruling(NOT_JUDGED, reason_for(fault), fault.text)
    if judged.outcomes[Outcome.TOO_MANY_BOXES] or (evidence.scene.is_empty and evidence.rest[Outcome.TOO_MANY_BOXES]):
        return Ruling(NOT_JUDGED, "too_many_boxes", "run_yolo2 found more than the 10 boxes that it has room for")
    if evidence.reset_after is not None and (judged.slots == wanted or not evidence.bare):
        return Ruling(NOT_JUDGED, "reset_mid_run", f"the board started again after {evidence.reset_after} frames")
    if judged.slots < wanted:
        hint = ""
        if evidence.crash:
            hint = f"; it stopped with {evidence.crash}"
        elif start and start.frames == judged.slots:
            hint = f" (it was recorded with --frames {start.frames})"
        elif not judged.slots and not start:
            hint = "; no V3_FORWARD line or other frame could be read in it"
        return Ruling(NOT_JUDGED, "too_few_frames", f"the run has {judged.slots} of {wanted} frames{hint}")
    if evidence.crash:
        return Ruling(NOT_JUDGED, "board_crashed", f"the board stopped with {evidence.crash}")
    return None


def _label_scene(evidence: Evidence) -> Ruling:
    judged, wanted = evidence.judged.outcomes, evidence.wanted
    hits, needed = judged[Outcome.HIT], hits_needed(wanted)
    score = f"{hits} of {wanted} frames are {evidence.scene.name}, and {needed} are needed"
    if hits >= needed:
        return Ruling(PASSED, "enough_hits", score)
    if evidence.labels_unknown:
        return Ruling(NOT_JUDGED, "labels_unknown", "the log has class numbers, but no start-up record to name them")
    if hits + judged[Outcome.DARK] + judged[Outcome.LOST] >= needed:
        return _unseen_frames(judged, f"; {score}")
    if hits + (unproven := judged[Outcome.UNPROVEN]) >= needed:
        return Ruling(NOT_JUDGED, "not_proven", f"the values of {unproven} frames do not show their score; {score}")
    return Ruling(FAILED, "too_few_hits", score)


def _empty_scene(evidence: Evidence) -> Ruling:
    judged, wanted = evidence.judged.outcomes, evidence.wanted
    everything = judged + evidence.rest
    if accepted := everything[Outcome.FALSE_ACCEPT]:
        later = "" if judged[Outcome.FALSE_ACCEPT] else f", all after the first {wanted}"
        return Ruling(FAILED, "false_accepts", f"{accepted} of {everything.total()} frames were accepted{later}")
    if evidence.stock_ins:
        return Ruling(FAILED, "false_accepts", "the board stocked an item in")
    if judged[Outcome.DARK] or judged[Outcome.LOST]:
        return _unseen_frames(judged, ", so they do not show an empty scene")
    if evidence.bare and (damaged := evidence.judged.damaged_frames):
        return Ruling(NOT_JUDGED, "frames_lost", f"{damaged} damaged lines could hold anything")
    if judged[Outcome.NOT_FINITE]:
        return Ruling(FAILED, "not_finite", f"{judged[Outcome.NOT_FINITE]} of {wanted} frames are not finite")
    if unproven := everything[Outcome.UNPROVEN]:
        return Ruling(NOT_JUDGED, "not_proven", f"the values of {unproven} frames do not prove a rejection")
    if evidence.scene.name == UNKNOWN and 2 * (empty := evidence.judged.nothing_there) > wanted:
        return Ruling(NOT_JUDGED, "no_item", f"{empty} of {wanted} frames have no item in view")
    return Ruling(PASSED, "all_rejected", f"all {wanted} frames arrived intact and were rejected")


def _unseen_frames(judged: Counter[Outcome], consequence: str) -> Ruling:
    if judged[Outcome.DARK]:
        return Ruling(NOT_JUDGED, "camera_dark", f"{judged[Outcome.DARK]} pictures are black{consequence}")
    return Ruling(NOT_JUDGED, "frames_lost", f"{judged[Outcome.LOST]} frames were lost or damaged{consequence}")


def _caveats(evidence: Evidence) -> list[str]:
    threshold, start = evidence.scene.bare.threshold, evidence.start
    if evidence.bare:
        rule = (
            "top-1 counts, and no threshold was applied"
            if threshold is None
            else f"a frame counts only where its values prove a score over or under {threshold:g}"
        )
        return [f"Bare V3_FORWARD lines hold no decision: {rule}."]
    applying = {
        "The thresholds are untuned; see host tune.": start and not start.settings.tuned,
        "Research-only: this model was not flashed as a release.": start and start.settings.research_only,
    }
    return [caveat for caveat, applies in applying.items() if applies]
