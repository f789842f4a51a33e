"""Whether a run is worse than an earlier one. docs/internals/judging.md explains the tolerances."""

from collections.abc import Iterator
from typing import NamedTuple

from k210_host.judging.scene import DEFAULT_FRAMES, Scene, hits_needed
from k210_host.judging.summary import Summary
from k210_host.judging.verdict import FAILED, NOT_JUDGED, PASSED

HIT_RATE_TOLERANCE = 0.10
SCORE_TOLERANCE = 0.05
FORWARD_TOLERANCE = 0.10
FORWARD_TOLERANCE_MS = 0.5
UNUSABLE_TOLERANCE = 0.05
_ROUNDING = 1e-9


class Check(NamedTuple):
    name: str
    old: str
    new: str
    allowed: str
    worse: bool = False


class Comparison(NamedTuple):
    name: str
    scene: str
    checks: list[Check]
    obstacle: str = ""
    """Why the runs could not be compared."""

    @property
    def status(self) -> int:
        return NOT_JUDGED if self.obstacle else FAILED if any(check.worse for check in self.checks) else PASSED


def why_not_comparable(old: Summary, new: Summary) -> str:
    """Empty if they can be compared."""
    for which, run in (("old", old), ("new", new)):
        if run.status == NOT_JUDGED:
            return f"the {which} run could not be judged ({run.reason})"
    if new.slots < hits_needed(old.slots) or old.slots < hits_needed(min(new.slots, DEFAULT_FRAMES)):
        return f"the old run has {old.slots:,} frames and the new one {new.slots:,}; record as many in both"
    return ""


def compare(old: Summary, new: Summary) -> list[Check]:
    flipped = old.status == PASSED != new.status
    excused = flipped and _noise_explains_failure(old, new)
    allowed = "both are borderline" if excused else "a pass stays one"
    checks = [
        Check("source", old.source, new.source, "any"),
        Check("verdict", old.reason, new.reason, allowed, flipped and not excused),
    ]
    if old.frames and new.frames:
        for part in (_labels, _troubles, _hit_rate, _false_accepts, _score, _forward_time, _stock_ins):
            checks += part(old, new)
    return checks


def _noise_explains_failure(old: Summary, new: Summary) -> bool:
    """With 24 or 25 hits, two frames at the threshold can turn the verdict although nothing has changed."""
    before, after, needed = old.borderline, new.borderline, hits_needed(new.judged_frames)
    if not (before and after and new.reason == "too_few_hits" and old.judged_frames == new.judged_frames):
        return False
    return (
        (old.model_sha256, before.threshold, before.margin) == (new.model_sha256, after.threshold, after.margin)
        and after.hits >= before.firm_hits
        and (after.near_misses is None or after.hits + after.near_misses >= needed)
    )


def _labels(old: Summary, new: Summary) -> Iterator[Check]:
    """Swapped labels show even where the scene has neither of them."""
    if old.labels_sha256 and new.labels_sha256 and old.model_sha256 == new.model_sha256:
        same = old.labels_sha256 == new.labels_sha256
        yield Check("label order", old.labels_sha256[:8], new.labels_sha256[:8], "same for one model", not same)


def _troubles(old: Summary, new: Summary) -> Iterator[Check]:
    before, after = old.unusable_frames / old.slots, new.unusable_frames / new.slots
    worse = after - before > UNUSABLE_TOLERANCE + _ROUNDING
    yield Check("unusable frames", f"{before:.1%}", f"{after:.1%}", f"{100 * UNUSABLE_TOLERANCE:g} points up", worse)
    yield Check("resets", str(old.resets), str(new.resets), "no more", new.resets > old.resets)
    yield Check("errors", str(old.errors), str(new.errors), "no more", new.errors > old.errors)


def _hit_rate(old: Summary, new: Summary) -> Iterator[Check]:
    if not Scene(old.scene).is_empty:
        before, after = old.hits / old.frames, new.hits / new.frames
        worse = before - after > HIT_RATE_TOLERANCE + _ROUNDING
        yield Check("hit rate", f"{before:.1%}", f"{after:.1%}", f"{100 * HIT_RATE_TOLERANCE:g} points down", worse)


def _false_accepts(old: Summary, new: Summary) -> Iterator[Check]:
    # A bare line's wrong top-1 was never accepted by anything, and flickers with noise. The hit rate covers it.
    judged = Scene(old.scene).is_empty or not (old.top_1_only or new.top_1_only)
    more = new.false_accepts * old.frames > old.false_accepts * new.frames
    counts = [f"{summary.false_accepts} in {summary.frames}" for summary in (old, new)]
    yield Check("false accepts", counts[0], counts[1], "no more" if judged else "any: top-1 only", judged and more)
    listed = [", ".join(f"{label} {n}" for label, n in run.confusions.items()) or "none" for run in (old, new)]
    novel = bool(new.confusions.keys() - old.confusions.keys())
    yield Check("confusions", listed[0], listed[1], "no new label" if judged else "any: top-1 only", judged and novel)


def _score(old: Summary, new: Summary) -> Iterator[Check]:
    if old.mean_score is None or new.mean_score is None:
        yield Check("mean score", "-", "-", "not in bare logits")
        return
    rise = new.mean_score - old.mean_score
    direction, change = ("up", rise) if Scene(old.scene).is_empty else ("down", -rise)
    allowed = f"{SCORE_TOLERANCE:g} {direction}"
    yield Check("mean score", f"{old.mean_score:.3f}", f"{new.mean_score:.3f}", allowed, change > SCORE_TOLERANCE)


def _forward_time(old: Summary, new: Summary) -> Iterator[Check]:
    before, after = old.forward_ms, new.forward_ms
    if before is None or after is None:
        return
    comparable = {old.source, new.source} != {"virtual", "hardware"}
    worse = after - before > max(FORWARD_TOLERANCE * before, FORWARD_TOLERANCE_MS)
    allowed = f"{FORWARD_TOLERANCE:.0%} up" if comparable else "any: one is virtual"
    yield Check("forward time", f"{before:.1f} ms", f"{after:.1f} ms", allowed, comparable and worse)


def _stock_ins(old: Summary, new: Summary) -> Iterator[Check]:
    if not (old.top_1_only or new.top_1_only):
        counts = [f"{summary.stock_ins}, {summary.wrong_stock_ins} wrong" for summary in (old, new)]
        missed = old.stock_ins > 0 == new.stock_ins
        miscounted = old.frames == new.frames and 0 < old.stock_ins != new.stock_ins
        worse = missed or miscounted or new.wrong_stock_ins > old.wrong_stock_ins
        yield Check("stock-ins", counts[0], counts[1], "as many, no more wrong", worse)
