"""A verdict in a few lines of plain text."""

from pathlib import Path

from k210_host.judging.scene import ANY_SCENE, EMPTY, UNKNOWN
from k210_host.judging.verdict import FAILED, NOT_JUDGED, PASSED, Verdict

STATUS_WORDS = {PASSED: "PASS", FAILED: "FAIL", NOT_JUDGED: "NOT JUDGED"}

OUTCOME_WORDS = {
    "hit": "hits",
    "false_accept": "false accepts",
    "rejected": "rejected",
    "unproven": "unproven",
    "not_finite": "not finite",
    "dark": "dark",
    "too_many_boxes": "over 10 boxes",
    "lost": "lost",
}


def headline(verdict: Verdict) -> str:
    scene = "" if verdict.scene == ANY_SCENE else f" {verdict.scene}"
    return f"{STATUS_WORDS[verdict.status]}{scene} ({verdict.reason}): {verdict.explanation}"


def details(verdict: Verdict) -> list[tuple[str, str]]:
    """Each row is a heading and its text. Rows with nothing to say are left out."""
    troubles = {"damaged lines": verdict.damaged_lines, "resets in mid-run": verdict.resets_mid_run}
    rows = [
        ("source", ", ".join(filter(None, [verdict.source, verdict.maixpy and f"MaixPy {verdict.maixpy}"]))),
        ("frames", _counts({OUTCOME_WORDS[name]: count for name, count in verdict.outcomes.items()})),
        ("rejected", _counts({"nothing there": verdict.nothing_there, "an unknown item": verdict.unknown_items})),
        ("taken for", _counts(dict(list(verdict.confusions.items())[:8]))),
        ("forward", "" if verdict.forward_ms is None else f"{verdict.forward_ms} ms (median)"),
        ("whole log", _whole_log(verdict)),
        ("link", _counts(troubles)),
        *(("board said", text) for text in verdict.errors[-3:] if verdict.status != NOT_JUDGED),
        *(("note", caveat) for caveat in verdict.caveats),
        ("log", verdict.log or ""),
        ("pictures", (verdict.pictures and f"{len(verdict.pictures):,} in {Path(verdict.pictures[0]).parent}") or ""),
        *(verdict.diagnosis.rows() if verdict.diagnosis else ()),
    ]
    return [(heading, text) for heading, text in rows if text]


def verdict_text(verdict: Verdict) -> str:
    return headline(verdict) + "".join(f"\n  {heading:<11}{text}" for heading, text in details(verdict))


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)


def _whole_log(verdict: Verdict) -> str:
    whole = verdict.whole_log
    if whole.frames == verdict.frames:
        return ""
    runs = f"{verdict.runs} runs, " if verdict.runs > 1 else ""
    text = f"{runs}{whole.frames:,} frames, {whole.hits:,} hits, {whole.accepted:,} accepted"
    if whole.worst_window_good is None:
        return text
    good = "rejections" if verdict.scene in (EMPTY, UNKNOWN) else "hits"
    worst = f"{whole.worst_window_good} {good}, from frame {whole.worst_window_from:,}"
    return f"{text}; its worst {verdict.frames} have {worst}"
