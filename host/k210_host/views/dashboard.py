"""The live view, which fits 80 columns by 24 rows. Every label and message is a Text, so none is ever markup."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from k210_firmware import k210_rule, k210_tracks
from k210_host.base.text import one_line
from k210_host.judging.scene import Outcome, hits_needed
from k210_host.telemetry.health import percentile
from k210_host.telemetry.records import UNDECIDED, Box, Frame
from k210_host.views.live_state import LiveState, Mark
from k210_host.views.picture import BOX_COLOURS, SIDE_PX, picture
from k210_host.views.plain_lines import AT_START, STATE_WORDS, decision_text

_MAX_WIDTH = 120
_HEADING_CELLS = 10
_TABLE_HEADINGS = ("Port", "Board", "Source", "Frames", "Lost", "In", "Out", "Now")
_TABLE_CELL_LIMIT = 24
_USUAL_INPUT_PX = (224, 224)
_ASCII = str.maketrans("█░┃─●○·✗│×", "#.|-*o.x|x")
_MARKS: dict[Mark, tuple[str, str]] = {
    Outcome.HIT: ("█", "green"),
    Outcome.FALSE_ACCEPT: ("✗", "red"),
    Outcome.REJECTED: ("·", "yellow"),
    Outcome.UNPROVEN: ("○", "cyan"),
    Outcome.LOST: ("?", "magenta"),
    None: ("│", "bold red"),
}
_COULD_NOT_LOOK = ("!", "bold red")


def press(key: str, states: Sequence[LiveState]) -> None:
    """Any key but Q, which is for whoever runs the dashboard."""
    stopped = any(state.status and state.status.paused for state in states)
    if key == "u" and states[0].store:
        states[0].undo()
    for state in states:
        if key in "p ":
            state.frozen = not state.frozen
        elif key == "c" and state.takes_commands:
            state.orders["paused"] = not stopped
        elif key in "io" and state.takes_commands:
            state.orders["direction"] = "in" if key == "i" else "out"


class Dashboard:
    """One board gets the whole view; several get a row each. The `final` one stays on the screen, and takes no keys."""

    def __init__(self, states: Sequence[LiveState], final: bool = False) -> None:
        self._states, self._final = states, final
        self._drawn: list[Text] = []

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width, first = min(options.max_width, _MAX_WIDTH), self._states[0]
        pages = [_Page(state, width, options) for state in self._states]
        if not (first.frozen and self._drawn):
            self._drawn = pages[0].whole() if len(pages) == 1 else _table(pages)
        keys = "Q quit  P " + ("go on (display paused)" if first.frozen else "pause display")
        keys += first.takes_commands * "  C stop/start count  I in  O out"
        keys += bool(first.store) * "  U undo"
        for line in self._drawn if self._final else [*self._drawn, Text(keys, "reverse" if first.frozen else "dim")]:
            yield pages[0].fitted(line.copy(), width, pad=False)


def _table(pages: "list[_Page]") -> list[Text]:
    rows = [[Text(heading, "dim") for heading in _TABLE_HEADINGS], *(page.row() for page in pages)]
    widths = [min(_TABLE_CELL_LIMIT, max(cell.cell_len for cell in column)) for column in zip(*rows, strict=True)]
    lines = [Text(" ").join(map(pages[0].fitted, row, widths)) for row in rows]
    return [*lines, *filter(None, (pages[0].stock(), pages[0].warning(), pages[0].messages()[-1]))]


class _Page:
    def __init__(self, state: LiveState, width: int, options: ConsoleOptions) -> None:
        self._state, self._width, self._options = state, width, options
        # The reader replaces these at any time, so each is taken once.
        self._frame, self._start, self._preview = state.frame, state.tally.start, state.preview
        self._settings = self._start.settings if self._start else None
        self._boxes = sorted((self._frame and self._frame.boxes) or (), key=lambda box: -box.score)

    def whole(self) -> list[Text]:
        return [
            self._header(),
            *self._beside_picture(),
            self._rule("Recent frames", self._width),
            self._strip(),
            self._legend(),
            self._rule("Board", self._width),
            *self.messages(),
        ]

    def messages(self) -> list[Text]:
        return _filled([self._data(message, "dim") for message in list(self._state.messages)], 2)

    def row(self) -> list[Text]:
        state, totals = self._state, self._state.totals()
        counts = (
            *(f"{state.tally.slots}/{state.wanted}" if state.wanted else state.tally.frames,),
            *(state.tally.health.lost_frames, sum(one.stocked_in for one in totals)),
            sum(one.taken_out for one in totals),
        )
        names = (state.title, self._start.board_id if self._start else "", state.tally.source)
        return [*(self._data(str(cell)) for cell in (*names, *counts)), self._decision()]

    def warning(self) -> Text:
        state = self._state
        if state.store and (notes := state.store.notes):
            return _row("Ledger", self._data(notes[0], "yellow"))
        return _row("Page", self._data(state.link, "cyan")) if state.link else Text()

    def stock(self) -> Text:
        """What the store holds, with the latest foods first, since the line has room for few."""
        if not self._state.store:
            return Text()
        latest = {event.label: at for at, event in enumerate(list(self._state.events), 1)}
        totals = [total for total in self._state.store.totals() if total.net or total.label in latest]
        totals.sort(key=lambda total: (-latest.get(total.label, 0), -total.net))
        return _row("In stock", self._data(", ".join(f"{one.label} {one.net}" for one in totals[:20]) or "nothing"))

    def fitted(self, line: Text, width: int, pad: bool = True) -> Text:
        if self._options.ascii_only:
            line.plain = line.plain.translate(_ASCII)
        line.truncate(width, overflow="crop" if self._options.ascii_only else "ellipsis", pad=pad)
        line.no_wrap = True
        return line

    def _beside_picture(self) -> list[Text]:
        detects = self._frame is not None and self._frame.boxes is not None
        finds = bool(self._settings and self._settings.finder)
        drawn = (self._preview or detects or finds) and self._width >= 2 * SIDE_PX
        width = self._width - (SIDE_PX + 1 if drawn else 0)
        lines = [
            self._rule("Boxes" if detects else "Top 5", width),
            *_filled(self._bars(width), 5),
            self._rule("", width),
            _row("Decision", self._decision()),
            _row("State", self._machine()),
            self._progress(width),
            _row("Speed", self._speed()),
            _row("Link", self._link()),
            self._rule(self._stock_title(), width),
            self.stock() if self._state.store else self._totals(),
            *_filled(self._events(), 2),
        ]
        if not drawn:
            return lines
        input_px = self._settings.input[:2] if self._settings else _USUAL_INPUT_PX
        if finds and self._settings:
            input_px = self._settings.camera_window
        rows = picture(
            self._preview,
            self._boxes or list(self._frame.items if self._frame else ()),
            input_px,
            self._options.ascii_only,
        )
        return [
            Text.assemble(self.fitted(line, width), " ", row)
            for line, row in zip_longest(lines, rows, fillvalue=Text())
        ]

    def _data(self, text: str, style: str = "") -> Text:
        # Spelt out here and not by the stream, so that columns still line up on a console that lacks a character.
        encoding = self._options.encoding
        return Text.assemble((one_line(text).encode(encoding, "backslashreplace").decode(encoding), style))

    def _label(self, label: str | None, style: str = "") -> Text:
        names = dict(zip(self._settings.labels, self._settings.zh, strict=False)) if self._settings else {}
        return self._data(f"{label} {names.get(label or '') or ''}".rstrip(), style)

    def _header(self) -> Text:
        source = self._state.tally.source
        header = Text.assemble(
            (f" {source.upper()} ", f"bold black on {'green' if source == 'hardware' else 'yellow'}")
        )
        if settings := self._settings:
            marks = {"untuned": not settings.tuned, "research-only": settings.research_only}
            header.append("".join(f" {mark}" for mark, applies in marks.items() if applies), "yellow")
            header.append(
                f"  threshold {settings.threshold:g}" + bool(settings.margin) * f" margin {settings.margin:g}"
            )
        board = self._data(f" {self._start.board_id}".rstrip() if self._start else "", "dim")
        return Text.assemble(header, "  ", self._data(self._state.title, "bold"), board)

    def _rule(self, title: str, width: int) -> Text:
        return Text.assemble((f"─ {title} " if title else "").ljust(width, "─"), style="blue")

    def _bars(self, width: int) -> list[Text]:
        frame = self._frame
        if frame is None:
            return [Text("waiting for the first frame", "dim")]
        if frame.decision == k210_rule.NO_BOX and frame.boxes is None:
            return []
        scores = frame.scores
        ranking = (scores or frame.ranking)[:5]
        label_cells = 17 if width < 60 else 24
        lines = []
        for rank, (label, value) in enumerate(ranking):
            line = self.fitted(self._label(label, "bold" if rank == 0 else ""), label_cells - 1).append(" ")
            box = self._boxes[rank] if self._boxes else None
            place = _place(box, rank) if box else Text()
            cells = max(1, width - label_cells - 5 - place.cell_len)
            style = "cyan" if rank else "green" if frame.decision == k210_rule.ACCEPTED else "yellow"
            shown = (self._bar(value, cells, style), f" {value:.2f}") if scores else (f"{value:.4g} (raw)",)
            lines.append(Text.assemble(line, *shown, place))
        return lines or [Text("no box", "dim")]

    def _bar(self, fraction: float, cells: int, style: str) -> Text:
        filled = round(min(max(fraction, 0), 1) * cells)
        bar = Text.assemble(("█" * filled, style), ("░" * (cells - filled), "bright_black"))
        if self._settings is None:
            return bar
        at = int(min(cells - 1, max(0, self._settings.threshold * cells)))
        return Text.assemble(bar[:at], ("┃", "bold red"), bar[at + 1 :])

    def _decision(self) -> Text:
        frame = self._frame
        if frame is None:
            return Text()
        if frame.decision == UNDECIDED:
            return Text.assemble(self._label(frame.label), (" (top-1: a bare line has no decision)", "dim"))
        if frame.decision == k210_rule.ACCEPTED:
            return Text.assemble(self._label(frame.label, "bold green"), _box_count(frame))
        return Text(decision_text(frame), "yellow")

    def _machine(self) -> Text:
        frame, settings = self._frame, self._settings
        if frame is None or not frame.state:
            return Text()
        letter = frame.state.upper()
        word = Text.assemble((STATE_WORDS[letter], "green" if letter == k210_tracks.HOLDING else ""))
        if settings is None:
            return word
        agree = min(settings.agree, 35)
        dots = ("●" * frame.votes)[:agree].ljust(agree, "○")
        return Text.assemble(word, f" {dots} needs {settings.agree} of {settings.window}")

    def _progress(self, width: int) -> Text:
        state, scene = self._state, self._state.tally.scene
        if scene is None or state.wanted is None:
            return self.warning()
        outcomes = Counter(dict(state.tally.outcomes))
        done = min(outcomes.total(), state.wanted)
        if scene.is_empty:
            score = f"{outcomes[Outcome.FALSE_ACCEPT]} accepted"
        else:
            score = f"{outcomes[Outcome.HIT]} hits (need {hits_needed(state.wanted)})"
        cells = 6 if width < 60 else 30
        bar = ("█" * (cells * done // state.wanted)).ljust(cells, "░")
        return _row("Scene", Text.assemble((bar, "blue"), f" {done}/{state.wanted}, {score} ", self._data(scene.name)))

    def _speed(self) -> Text:
        counts = Counter(dict(self._state.tally.forward_ms))
        times = "/".join(str(percentile(counts, fraction)) for fraction in (0.5, 0.95, 0.99))
        return Text(f"{self._state.fps:.1f} fps, KPU p50/95/99 {times} ms" if counts else "")

    def _link(self) -> Text:
        health = self._state.tally.health
        troubles = {"lost": health.lost_frames, "damaged": health.damaged_lines}
        counts = [(f", {count} {name}", "red" if count else "") for name, count in troubles.items()]
        resets = f", {health.resets_mid_run} resets" if health.resets_mid_run else ""
        return Text.assemble(f"{self._state.tally.frames:,} frames", *counts, (resets, "red"))

    def _stock_title(self) -> str:
        status, settings = self._state.status, self._settings
        if status and status.paused:
            return "Stock: not counting"
        if settings and settings.line is not None:
            return "Stock: in and out across the line"
        return "Stock: taking out" if status and status.direction == "out" else "Stock: stocking in"

    def _totals(self) -> Text:
        """Those that have moved most come first, since the line has room for few."""
        totals = sorted(self._state.totals(), key=lambda total: -total.stocked_in - total.taken_out)
        items = ", ".join(f"{total.label} {total.net:+}" for total in totals[:20])
        put, taken = sum(total.stocked_in for total in totals), sum(total.taken_out for total in totals)
        return _row("Totals", self._data(f"{put} in, {taken} out{items and ': '}{items}"))

    def _events(self) -> list[Text]:
        return [
            Text.assemble(
                (f"{event.uptime_ms / 1000:7.1f} s ", "dim"),
                event.direction.ljust(4),
                self._label(event.label, "green") if event.label else ("unknown item", "yellow"),
                f" {event.score:.2f}",
                (event.at_start * f" {AT_START}", "yellow"),
            )
            for event in list(self._state.events)
        ]

    def _strip(self) -> Text:
        marks = list(self._state.strip)[-self._width :]
        return Text.assemble(*(_MARKS.get(mark, _COULD_NOT_LOOK) for mark in marks))

    def _legend(self) -> Text:
        accepted = "█ hit  ✗ false accept" if self._state.tally.scene else "█ accepted  ○ no decision"
        return Text(f"{accepted}  · unknown  ? lost  ! could not look  │ reset", "dim")


def _row(heading: str, value: Text) -> Text:
    return Text.assemble((heading.ljust(_HEADING_CELLS), "dim"), value)


def _filled(lines: list[Text], count: int) -> list[Text]:
    """The last `count`, or as many blanks as make that many: the view must not jump."""
    return lines[-count:] + [Text() for _ in range(count - len(lines))]


def _place(box: Box, rank: int) -> Text:
    colour = "rgb({},{},{})".format(*BOX_COLOURS[rank % len(BOX_COLOURS)])
    return Text.assemble((f" {box.x},{box.y} {box.w}×{box.h}".ljust(16), colour))


def _box_count(frame: Frame) -> str:
    return f", best of {len(frame.boxes)} boxes" if frame.boxes and len(frame.boxes) > 1 else ""
