"""One self-contained HTML page for a run."""

import base64
import io
from importlib import resources
from pathlib import Path

import jinja2

from k210_host.base.errors import InputError
from k210_host.judging.scene import Scene
from k210_host.judging.verdict import Verdict
from k210_host.telemetry.health import percentile
from k210_host.views.plain_lines import decision_text, one_line, ranking_text
from k210_host.views.plots import plots_svg
from k210_host.views.series import MAX_ROWS, Series
from k210_host.views.verdict_text import OUTCOME_WORDS, STATUS_WORDS, details

GENERATOR = 'name="generator" content="k210-host"'
_THUMBNAIL_PX = 256
_SHOWN_APART = ("note", "forward", "pictures")


def thumbnail_url(path: Path | str) -> str:
    """A small copy of a photo, to stand inside a page. Empty if it cannot be read."""
    from k210_host.vision.images import open_rgb

    try:
        photo = open_rgb(path, at_least_px=_THUMBNAIL_PX)
    except InputError:
        return ""
    photo.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def report_html(verdict: Verdict, series: Series) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"text": one_line, "decision": decision_text, "ranking": ranking_text, "url": thumbnail_url}
    template = environment.from_string(resources.files(__package__).joinpath("report.html.j2").read_text("utf-8"))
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
