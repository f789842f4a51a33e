"""One self-contained HTML page for a run."""

from k210_host.judging.scene import Scene
from k210_host.judging.verdict import Verdict
from k210_host.telemetry.health import percentile
from k210_host.views.pages import GENERATOR, page_template, thumbnail_url
from k210_host.views.plain_lines import decision_text, ranking_text
from k210_host.views.plots import plots_svg
from k210_host.views.series import MAX_ROWS, Series
from k210_host.views.verdict_text import OUTCOME_WORDS, STATUS_WORDS, details

_SHOWN_APART = ("note", "forward", "pictures")


def report_html(verdict: Verdict, series: Series) -> str:
    template = page_template(
        __package__, "report.html.j2", decision=decision_text, ranking=ranking_text, url=thumbnail_url
    )
    score_name = "top score" if Scene(verdict.scene).is_empty else "score of the scene's label"
    return template.render(
        generator=GENERATOR,
        verdict=verdict,
        status=STATUS_WORDS[verdict.status],
        details=[(heading, text) for heading, text in details(verdict) if heading not in _SHOWN_APART],
        series=series,
        start=series.tally.start,
        plots=plots_svg(series, verdict.frames, score_name) if series.slots else "",
        forward_ms=[percentile(series.tally.forward_ms, fraction) for fraction in (0.5, 0.95, 0.99)],
        outcome_words=OUTCOME_WORDS,
        samples=[*series.first, *(sample for sample in series.false_accepts if sample.slot >= MAX_ROWS)],
    )
