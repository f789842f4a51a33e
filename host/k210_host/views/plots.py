"""A run's plots as inline SVG. No label goes into them, so they can hold no markup."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from k210_host.judging.scene import Outcome
from k210_host.views.series import SCORE_BINS, Series
from k210_host.views.verdict_text import OUTCOME_WORDS

_GREEN, _RED, _BAR_COLOUR = "#1a7f37", "#cf222e", "#54789c"
# Shapes differ as well as colours, for readers who cannot tell red from green. Each is a path from its centre.
_MARKERS = {
    Outcome.HIT: ("m-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0", _GREEN),
    Outcome.FALSE_ACCEPT: ("m0-.5l.8-.8.5.5-.8.8.8.8-.5.5-.8-.8-.8.8-.5-.5.8-.8-.8-.8.5-.5z", _RED),
    Outcome.REJECTED: ("m-1.1-.9h2.2l-1.1 2z", "#bf8700"),
    Outcome.UNPROVEN: ("m-.9-.9h1.8v1.8h-1.8z", "#0969da"),
}
_OTHER_MARKER = ("m0-1.2l1.2 1.2-1.2 1.2-1.2-1.2z", "#8250df")
_MOST_TICKS = 6


class _Axis(NamedTuple):
    title: str
    low: float
    high: float
    from_px: int
    to_px: int
    whole_numbers: bool = False

    def px(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.from_px + min(max(share, 0), 1) * (self.to_px - self.from_px), 1)

    def ticks(self) -> list[float]:
        least = max((self.high - self.low) / _MOST_TICKS, self.whole_numbers)
        step = next(size for times in (1, 2, 5, 10) if (size := times * 10 ** math.floor(math.log10(least))) >= least)
        return [step * at for at in range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)]


def plots_svg(series: Series, judged_frames: int, score_name: str) -> str:
    start = series.tally.start
    threshold = start.settings.threshold if start and not series.raw_values else None
    parts = [*_timeline(series, judged_frames, score_name, threshold)]
    if not series.raw_values:
        scores = _Axis(score_name, 0, 1, 60, 420)
        bins = {(index + 0.5) / SCORE_BINS: count for index, count in series.score_bins.items()}
        parts += _histogram(scores, bins, 1 / SCORE_BINS)
        if threshold is not None:
            parts.append(_line(f"M{scores.px(threshold)} 350V480", _RED, dashed=True))
    times_ms = series.tally.forward_ms
    span_ms = min(times_ms, default=0) - 3, max(times_ms, default=0) + 3
    time = _Axis("forward time (ms)", *span_ms, 60 if series.raw_values else 520, 880, whole_numbers=True)
    parts += _histogram(time, {float(ms): count for ms, count in times_ms.items()}, 1)
    return f'<svg viewBox="0 0 900 530" font-size="13" role="img" aria-label="plots">{"".join(parts)}</svg>'


def _timeline(series: Series, judged_frames: int, score_name: str, threshold: float | None) -> Iterator[str]:
    samples = series.thinned + series.false_accepts
    title = "frame" if series.stride == 1 else f"frame (one in {series.stride} is drawn, and false accepts)"
    x, y = _Axis(title, -0.5, series.slots - 0.5, 60, 880, whole_numbers=True), _Axis(score_name, 0, 1, 280, 40)
    if series.raw_values:
        values = [sample.value or 0 for sample in samples]
        y = _Axis("top value, as printed", min([0, *values]), max([1, *values]), 280, 40)
    legend = []
    if series.slots > judged_frames:
        yield f'<path d="M60 40H{x.px(judged_frames - 0.5)}V280H60z" fill="#0969da" opacity=".08"/>'
        legend.append(("judged", '<path d="M-7-6h14v12h-14z" fill="#0969da" opacity=".15"/>'))
    yield from _frame(x, y)
    if threshold is not None:
        yield _line(f"M60 {y.px(threshold)}H880", _RED, dashed=True)
        legend.append(("threshold", _line("M-8 0h16", _RED, dashed=True)))
    for name, places, colour in (
        ("stock-in", [float(slot) for slot, _ in series.events], _GREEN),
        ("reset", [slot - 0.5 for slot in series.resets_at], "black"),
    ):
        if places:
            yield _line("".join(f"M{x.px(place)} 40V280" for place in places), colour)
            legend.append((name, _line("M0-7v14", colour)))
    for outcome in Outcome:
        if points := [(x.px(one.slot), y.px(one.value or 0)) for one in samples if one.outcome is outcome]:
            yield _markers(outcome, points, 4 if series.slots <= 200 or outcome is Outcome.FALSE_ACCEPT else 2)
            legend.append((OUTCOME_WORDS[outcome], _markers(outcome, [(0, 0)], 4)))
    left_px = 68
    for name, key in legend:
        yield f'<g transform="translate({left_px} 16)">{key}<text x="12" y="4">{name}</text></g>'
        left_px += 34 + 7 * len(name)


def _histogram(x: _Axis, counts: Mapping[float, int], bin_width: float) -> Iterator[str]:
    y = _Axis("frames", 0, max(counts.values(), default=1), 480, 350, whole_numbers=True)
    yield from _frame(x, y)
    width_px = max(2, 0.9 * bin_width * (x.to_px - x.from_px) / (x.high - x.low))
    bars = "".join(f"M{x.px(centre)} 480V{min(y.px(count), 479)}" for centre, count in counts.items())
    yield f'<path d="{bars}" stroke="{_BAR_COLOUR}" stroke-width="{width_px:.1f}"/>'


def _frame(x: _Axis, y: _Axis) -> Iterator[str]:
    left, bottom = x.from_px, y.from_px
    yield _line("".join(f"M{left} {y.px(tick)}H{x.to_px}" for tick in y.ticks()), "#eaeef2")
    yield _line(f"M{left} {y.to_px}V{bottom}H{x.to_px}", "#57606a")
    for tick in x.ticks():
        yield f'<text x="{x.px(tick)}" y="{bottom + 18}" text-anchor="middle">{tick:.7g}</text>'
    for tick in y.ticks():
        yield f'<text x="{left - 6}" y="{y.px(tick) + 4}" text-anchor="end">{tick:.3g}</text>'
    yield f'<text x="{(left + x.to_px) / 2}" y="{bottom + 38}" text-anchor="middle">{x.title}</text>'
    place = f"translate({left - 47} {(bottom + y.to_px) / 2}) rotate(-90)"
    yield f'<text transform="{place}" text-anchor="middle">{y.title}</text>'


def _line(path: str, colour: str, dashed: bool = False) -> str:
    return f'<path d="{path}" fill="none" stroke="{colour}" stroke-dasharray="{"5 3" if dashed else "none"}"/>'


def _markers(outcome: Outcome, points: list[tuple[float, float]], radius_px: int) -> str:
    shape, colour = _MARKERS.get(outcome, _OTHER_MARKER)
    path = "".join(f"M{x / radius_px:.2f} {y / radius_px:.2f}{shape}" for x, y in points)
    return f'<path transform="scale({radius_px})" d="{path}" fill="{colour}"/>'
