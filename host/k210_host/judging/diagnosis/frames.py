"""A scene that did not pass, explained from its log alone."""

import math
from collections.abc import Sequence

from k210_firmware import k210_rule
from k210_host.judging.diagnosis.answers import Answer, why_accepted, why_missed
from k210_host.judging.diagnosis.causes import Finding, Names, command_line
from k210_host.judging.explanation import Diagnosis
from k210_host.judging.remedies import remedy
from k210_host.judging.rerun import backgrounds_of
from k210_host.judging.scene import USUAL_THRESHOLD, Outcome
from k210_host.judging.verdict import Evidence, Verdict
from k210_host.telemetry.records import Frame

_NEED_PICTURES = ("dark", "blurred")
NEED_THE_MODEL = ("bgr", "range", "layout", "quantisation", "small", "upside_down", "board")
_SEEN = (Outcome.HIT, Outcome.FALSE_ACCEPT, Outcome.REJECTED)


def fault_of(verdict: Verdict, evidence: Evidence, names: Names) -> Diagnosis | None:
    """Where the run itself went wrong, so that its answers say nothing of the model."""
    reason, said = verdict.reason, [*verdict.errors[-2:], *verdict.clues]
    if reason == "too_few_frames":
        # A longer recording helps only where the board was running well.
        reason = "board_crashed" if evidence.crash else reason if verdict.frames or evidence.start else "no_frames"
    elif reason == "too_few_hits" and 2 * verdict.outcomes[Outcome.NOT_FINITE] > verdict.frames - verdict.hits:
        reason = "not_finite"
    if not (found := remedy(reason, [verdict.explanation, *said])):
        return None
    kmodel = "MODEL.kmodel" if names.bundle == Names().bundle else f"{names.bundle}/model.kmodel"
    known = {"BUNDLE": names.bundle, "LOG": names.log, "SCENE": names.scene, "KMODEL": kmodel}
    words = [known.get(word, word) for word in found.next.split()]
    port = ["--port", names.port] if names.port and words[0] not in ("inspect", "replay") else []
    return Diagnosis(found.cause, found.text, "; ".join(said) or verdict.explanation, command_line([*words, *port]))


def answers_in(evidence: Evidence) -> list[tuple[Frame, Answer]]:
    """The judged frames in which the model could look."""
    scene, settings = evidence.scene, evidence.start.settings if evidence.start else None
    backgrounds = backgrounds_of(settings) if settings else scene.bare.backgrounds

    def answer(frame: Frame, accepted: bool) -> Answer:
        ranking = [
            (scene.name if scene.is_target(label) else label, score)
            for label, score in frame.scores or _among_five(frame.ranking)
            if label not in backgrounds
        ]
        side = (
            max(frame.items[0].w, frame.items[0].h) / max(settings.camera_window) if frame.items and settings else None
        )
        return Answer(accepted, ranking, frame.label in backgrounds or frame.decision == k210_rule.NO_BOX, side)

    outcomes = ((frame, scene.outcome(frame)) for frame in evidence.frames)
    return [(frame, answer(frame, outcome is not Outcome.REJECTED)) for frame, outcome in outcomes if outcome in _SEEN]


def truth_of(evidence: Evidence) -> frozenset[str]:
    return frozenset() if evidence.scene.is_empty else frozenset({evidence.scene.name})


def from_answers(evidence: Evidence, untried: Sequence[str] = (*NEED_THE_MODEL, *_NEED_PICTURES)) -> Finding:
    answers, truth = [answer for _, answer in answers_in(evidence)], truth_of(evidence)
    settings = evidence.start.settings if evidence.start else None
    threshold = settings.threshold if settings else evidence.scene.bare.threshold or USUAL_THRESHOLD
    if all(answer.is_right(truth) for answer in answers):
        return Finding("unfamiliar", "the first frames are right, so the view changed later", ("threshold",))
    if not truth:
        return why_accepted(answers, (), threshold)
    classes = len(settings.labels) if settings else evidence.frames[0].classes
    return why_missed([(truth, answer) for answer in answers], threshold, classes, tuple(untried))


def _among_five(logits: list[tuple[str, float]]) -> list[tuple[str, float]]:
    """A bare line's softmax can leave out only classes that are less likely than all five."""
    top = max((value for _, value in logits), default=0.0)
    total = sum(math.exp(value - top) for _, value in logits)
    return [(label, math.exp(value - top) / total) for label, value in logits]
