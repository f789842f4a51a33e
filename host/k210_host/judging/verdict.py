"""The rules that turn a run's evidence into a verdict. docs/judging.md lists them in order."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from k210_host.judging.remedies import remedy_for
from k210_host.judging.scene import Outcome, Scene, hits_needed
from k210_host.telemetry.health import Health, percentile
from k210_host.telemetry.records import Fault, Source, Start

PASSED, FAILED, NOT_JUDGED = 0, 1, 3

KEYS_ON_FAULT = {"passed": False, "reason": "not_run", "frames": 0, "hits": 0, "accepted": 0, "source": "unknown"}

_REASON_OF_FAULT = {
    "camera": "camera_fault",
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
    scene: Scene
    wanted: int
    judged: Counter[Outcome] = field(default_factory=Counter)
    rest: Counter[Outcome] = field(default_factory=Counter)
    confusions: Counter[str] = field(default_factory=Counter)
    forward_ms: Counter[int] = field(default_factory=Counter)
    health: Health = field(default_factory=Health)
    start: Start | None = None
    fault: Fault | None = None
    reset_after: int | None = None
    worst: tuple[int, int] | None = None
    """The fewest good frames in any unbroken window, and where that window begins."""
    bare: bool = False
    labels_unknown: bool = False
    damaged_while_judging: int = 0
    stock_ins: int = 0


class WholeLog(msgspec.Struct):
    frames: int
    hits: int
    accepted: int
    worst_window_good: int | None
    """Hits, or rejections for an empty scene."""
    worst_window_from: int | None


class Verdict(msgspec.Struct, kw_only=True):
    passed: bool
    reason: str
    status: int
    explanation: str
    remedy: str
    scene: str
    frames: int
    needed: int
    hits: int
    accepted: int
    outcomes: dict[str, int]
    confusions: dict[str, int]
    forward_ms: int | None
    source: Source
    caveats: list[str]
    tuned: bool | None
    research_only: bool | None
    model_sha256: str | None
    frames_parsed: int
    nonfinite_frames: int
    whole_log: WholeLog
    health: Health
    log: str | None = None

    def as_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        health = fields.pop("health")
        return fields | health


class Ruling(NamedTuple):
    status: int
    reason: str
    explanation: str


def conclude(evidence: Evidence) -> Verdict:
    scene, judged, start = evidence.scene, evidence.judged, evidence.start
    ruling = _broken_run(evidence) or (_empty_scene(evidence) if scene.is_empty else _label_scene(evidence))
    everything = judged + evidence.rest
    return Verdict(
        passed=ruling.status == PASSED,
        reason=ruling.reason,
        status=ruling.status,
        explanation=ruling.explanation,
        remedy=remedy_for(
            ruling.reason, [ruling.explanation, *evidence.health.errors[-2:]], ruling.status == NOT_JUDGED
        ),
        scene=scene.name,
        frames=judged.total(),
        needed=evidence.wanted if scene.is_empty else hits_needed(evidence.wanted),
        hits=judged[Outcome.HIT],
        accepted=_accepted(judged),
        outcomes={outcome.value: judged[outcome] for outcome in Outcome},
        confusions=dict(evidence.confusions.most_common()),
        forward_ms=percentile(evidence.forward_ms, 0.5),
        source=start.source if start else "unknown",
        caveats=_caveats(evidence),
        tuned=start.settings.tuned if start else None,
        research_only=start.settings.research_only if start else None,
        model_sha256=start.settings.model_sha256 if start else None,
        frames_parsed=everything.total() - everything[Outcome.LOST],
        nonfinite_frames=everything[Outcome.NOT_FINITE],
        whole_log=WholeLog(
            everything.total(), everything[Outcome.HIT], _accepted(everything), *evidence.worst or (None, None)
        ),
        health=evidence.health,
    )


def reason_for(fault: Fault) -> str:
    return _REASON_OF_FAULT.get(fault.kind, "board_fault")


def _accepted(outcomes: Counter[Outcome]) -> int:
    return outcomes[Outcome.HIT] + outcomes[Outcome.FALSE_ACCEPT]


def _broken_run(evidence: Evidence) -> Ruling | None:
    frames, wanted, fault, start = evidence.judged.total(), evidence.wanted, evidence.fault, evidence.start
    if fault:
        return Ruling(NOT_JUDGED, reason_for(fault), fault.text)
    if evidence.judged[Outcome.TOO_MANY_BOXES] or (evidence.scene.is_empty and evidence.rest[Outcome.TOO_MANY_BOXES]):
        return Ruling(NOT_JUDGED, "too_many_boxes", "run_yolo2 found more than the 10 boxes that it has room for")
    if start and start.source == "virtual" and start.settings.kmodel_version == 4:
        return Ruling(
            NOT_JUDGED, "not_simulated", "a virtual board does not simulate V4, so its outputs are not finite"
        )
    if evidence.reset_after is not None and (frames == wanted or not evidence.bare):
        return Ruling(NOT_JUDGED, "reset_mid_run", f"the board started again after frame {evidence.reset_after}")
    if frames < wanted:
        asked = start.frames if start else None
        hint = f" (it was recorded with --frames {asked})" if asked == frames else ""
        if not frames and not start:
            hint = "; no V3_FORWARD line or other frame could be read in it"
        return Ruling(NOT_JUDGED, "too_few_frames", f"the run has {frames} of {wanted} frames{hint}")
    return None


def _label_scene(evidence: Evidence) -> Ruling:
    judged, wanted = evidence.judged, evidence.wanted
    hits, needed = judged[Outcome.HIT], hits_needed(wanted)
    score = f"{hits} of {wanted} frames are {evidence.scene.name}, and {needed} are needed"
    if hits >= needed:
        return Ruling(PASSED, "enough_hits", score)
    if evidence.labels_unknown:
        return Ruling(NOT_JUDGED, "labels_unknown", "the log has class numbers, but no start-up record to name them")
    if hits + judged[Outcome.DARK] + judged[Outcome.LOST] >= needed:
        return _unseen_frames(judged, f"; {score}")
    return Ruling(FAILED, "too_few_hits", score)


def _empty_scene(evidence: Evidence) -> Ruling:
    judged, wanted = evidence.judged, evidence.wanted
    everything = judged + evidence.rest
    if accepted := everything[Outcome.FALSE_ACCEPT]:
        later = "" if judged[Outcome.FALSE_ACCEPT] else f", all after the first {wanted}"
        return Ruling(FAILED, "false_accepts", f"{accepted} of {everything.total()} frames were accepted{later}")
    if evidence.stock_ins:
        return Ruling(FAILED, "false_accepts", "the board stocked an item in")
    if judged[Outcome.DARK] or judged[Outcome.LOST]:
        return _unseen_frames(judged, ", so they do not show an empty scene")
    if evidence.bare and evidence.damaged_while_judging:
        return Ruling(NOT_JUDGED, "frames_lost", f"{evidence.damaged_while_judging} damaged lines could hold anything")
    if judged[Outcome.NOT_FINITE]:
        return Ruling(FAILED, "not_finite", f"{judged[Outcome.NOT_FINITE]} of {wanted} frames are not finite")
    if unproven := everything[Outcome.UNPROVEN]:
        return Ruling(NOT_JUDGED, "not_proven", f"the values of {unproven} frames do not prove a rejection")
    return Ruling(PASSED, "all_rejected", f"all {wanted} frames arrived intact and were rejected")


def _unseen_frames(judged: Counter[Outcome], consequence: str) -> Ruling:
    if judged[Outcome.DARK]:
        return Ruling(NOT_JUDGED, "camera_dark", f"{judged[Outcome.DARK]} pictures are black{consequence}")
    return Ruling(NOT_JUDGED, "frames_lost", f"{judged[Outcome.LOST]} frames were lost or damaged{consequence}")


def _caveats(evidence: Evidence) -> list[str]:
    if evidence.bare and evidence.scene.is_empty:
        return [
            "Bare V3_FORWARD lines hold no decision: a frame counts as rejected only where its values prove a score "
            f"under {evidence.scene.threshold:g}."
        ]
    if evidence.bare:
        return ["Bare V3_FORWARD lines hold no decision: top-1 counts, and no threshold was applied."]
    return caveats_of(evidence.start) if evidence.start else []


def caveats_of(start: Start) -> list[str]:
    applying = {
        "This ran on a virtual board, which proves nothing about hardware.": start.source == "virtual",
        "The thresholds are untuned; see host tune.": not start.settings.tuned,
        "Research-only: this model was not flashed as a release.": start.settings.research_only,
    }
    return [caveat for caveat, applies in applying.items() if applies]
