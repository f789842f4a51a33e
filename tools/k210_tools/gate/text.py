"""The gate's outcome, as text and as JSON."""

from typing import Any

import msgspec

from k210_host.bundle.gate_pass import Limits, loosened
from k210_host.judging.diagnosis.causes import MISTAKES
from k210_host.judging.verdict import FAILED, NOT_JUDGED, PASSED
from k210_host.views.verdict_text import STATUS_WORDS
from k210_tools.gate.gate import Outcome
from k210_tools.gate.stages import Stage


def stage_text(stage: Stage) -> str:
    return f"{STATUS_WORDS.get(stage.status, STATUS_WORDS[NOT_JUDGED])} {stage.name}: {stage.text}"


def outcome_text(outcome: Outcome, limits: Limits) -> str:
    if outcome.stopped_at is None:
        result = f"The gate passed on {'a VIRTUAL board' if outcome.source == 'virtual' else 'hardware'}."
    elif outcome.status == FAILED:
        result = f"The gate stopped at {outcome.stopped_at.name}."
    else:
        open_stages = ", ".join(stage.name for stage in outcome.stages if stage.status != PASSED)
        result = f"The gate did not pass, since these are unproven: {open_stages}."
    release = (
        f"Research only: {outcome.held_back}." if outcome.held_back else "`host flash --release` takes this bundle."
    )
    cause = [outcome.diagnosis.text("  ")] if outcome.diagnosis else []
    return "\n".join([*map(stage_text, outcome.stages), *_notes(limits), f"{result} {release}", *cause])


def outcome_json(outcome: Outcome, limits: Limits) -> dict[str, Any]:
    stop = outcome.stopped_at
    found = stop.finding if stop else None
    named = [found.mistake or found.cause, *found.alternatives] if found else []
    mistakes = [
        {"name": name, "text": found.evidence, "share": found.share} for name in named if found and name in MISTAKES
    ]
    return {
        "passed": outcome.status == PASSED,
        "stage": stop.name if stop else None,
        "diagnosis": msgspec.to_builtins(outcome.diagnosis),
        "slip": named[0] if named and named[0] in MISTAKES else None,
        "slips": mistakes if named and named[0] in MISTAKES else [],
        "source": outcome.source or "unknown",
        "images": outcome.photos,
        "floors": limits._asdict(),
        "notes": _notes(limits),
        "stages": [
            {**stage.figures, "name": stage.name, "passed": stage.status == PASSED, "text": stage.text}
            for stage in outcome.stages
        ],
        "data_sha256": outcome.data_sha256,
        "research_only": outcome.held_back is not None,
    } | ({"error": outcome.error} if outcome.error else {})


def _notes(limits: Limits) -> list[str]:
    names = loosened(limits._asdict())
    return [f"These limits are looser than usual, so a pass earns no release: {', '.join(names)}."] if names else []
