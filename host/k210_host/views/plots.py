"""A run's plots as inline SVG. No label goes into them, so they need no Chinese font and can hold no markup."""

import io
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from k210_host.judging.scene import Outcome
from k210_host.views.series import SCORE_BINS, Series
from k210_host.views.verdict_text import OUTCOME_WORDS

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "k210-host",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MARKERS = {
    Outcome.HIT: ("o", "#1a7f37"),
    Outcome.FALSE_ACCEPT: ("X", "#cf222e"),
    Outcome.REJECTED: ("v", "#bf8700"),
    Outcome.UNPROVEN: ("s", "#0969da"),
}
_OTHER_MARKER = ("D", "#8250df")
_BAR_COLOUR = "#54789c"


def plots_svg(series: Series, judged_frames: int, score_name: str) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 5.6))
        grid = figure.add_gridspec(
            2, 2, height_ratios=(3, 2), left=0.07, right=0.98, top=0.93, bottom=0.09, hspace=0.35
        )
        _timeline(figure.add_subplot(grid[0, :]), series, judged_frames, score_name)
        if series.raw_values:
            _forward_times(figure.add_subplot(grid[1, :]), series)
        else:
            _scores(figure.add_subplot(grid[1, 0]), series, score_name)
            _forward_times(figure.add_subplot(grid[1, 1]), series)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]


def _timeline(axes: Axes, series: Series, judged_frames: int, score_name: str) -> None:
    for outcome in Outcome:
        if samples := [sample for sample in series.thinned + series.false_accepts if sample.outcome is outcome]:
            marker, colour = _MARKERS.get(outcome, _OTHER_MARKER)
            slots, values = [sample.slot for sample in samples], [sample.value or 0 for sample in samples]
            size = 6 if series.slots <= 200 or outcome is Outcome.FALSE_ACCEPT else 2.5
            axes.plot(slots, values, marker, color=colour, markersize=size, label=OUTCOME_WORDS[outcome], clip_on=False)
    if series.start:
        axes.axhline(series.start.settings.threshold, color="#cf222e", linestyle="--", linewidth=1, label="threshold")
    if series.slots > judged_frames:
        axes.axvspan(0.5, judged_frames + 0.5, color="#0969da", alpha=0.08, label="judged")
    for name, places, colour in (
        ("stock-in", [slot for slot, _ in series.events], "#1a7f37"),
        ("reset", [slot + 0.5 for slot in series.resets_at], "black"),
    ):
        if places:
            axes.vlines(places, 0, 1, transform=axes.get_xaxis_transform(), colors=colour, linewidth=0.7, label=name)
    axes.set_xlabel("frame" if series.stride == 1 else f"frame (one in {series.stride} is drawn, and false accepts)")
    axes.set_ylabel("top value, as printed" if series.raw_values else score_name)
    if not series.raw_values:
        axes.set_ylim(0, 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1.01), ncols=9, frameon=False, borderaxespad=0)


def _scores(axes: Axes, series: Series, score_name: str) -> None:
    counts = [series.score_bins[index] for index in range(SCORE_BINS)]
    axes.stairs(counts, [index / SCORE_BINS for index in range(SCORE_BINS + 1)], fill=True, color=_BAR_COLOUR)
    if series.start:
        axes.axvline(series.start.settings.threshold, color="#cf222e", linestyle="--", linewidth=1)
    axes.set(xlabel=score_name, ylabel="frames", xlim=(0, 1))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def _forward_times(axes: Axes, series: Series) -> None:
    times_ms = series.forward_ms
    axes.vlines(list(times_ms), 0, list(times_ms.values()), colors=_BAR_COLOUR, linewidth=8)
    axes.set(xlabel="forward time (ms)", ylabel="frames", ylim=(0, None))
    axes.set_xlim(min(times_ms, default=0) - 3, max(times_ms, default=0) + 3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
