"""One self-contained HTML page for a run."""

from importlib import resources

import jinja2

from k210_host.judging.scene import EMPTY
from k210_host.judging.verdict import Verdict
from k210_host.telemetry.health import percentile
from k210_host.views.plain_lines import decision_text, one_line, ranking_text
from k210_host.views.plots import plots_svg
from k210_host.views.series import MAX_ROWS, Series
from k210_host.views.verdict_text import OUTCOME_WORDS, STATUS_WORDS, details

GENERATOR = 'name="generator" content="k210-host"'


def report_html(verdict: Verdict, series: Series, judged_frames: int) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"text": one_line, "decision": decision_text, "ranking": ranking_text}
    template = environment.from_string(resources.files(__package__).joinpath("report.html.j2").read_text("utf-8"))
    score_name = "top score" if verdict.scene == EMPTY else "score of the scene's label"
    return template.render(
        generator=GENERATOR,
        verdict=verdict,
        status=STATUS_WORDS[verdict.status],
        details=[(heading, text) for heading, text in details(verdict) if heading not in ("note", "source", "forward")],
        series=series,
        plots=plots_svg(series, judged_frames, score_name) if series.slots else "",
        forward_ms=[percentile(series.forward_ms, fraction) for fraction in (0.5, 0.95, 0.99)],
        outcome_words=OUTCOME_WORDS,
        samples=[*series.first, *(sample for sample in series.false_accepts if sample.slot > MAX_ROWS)],
    )
