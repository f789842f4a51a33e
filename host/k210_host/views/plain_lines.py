"""One line of plain text for each record, for pipes and files."""

from k210_firmware import k210_rule, k210_tracks
from k210_host.base.tables import columns
from k210_host.base.text import one_line
from k210_host.stock.records import Total
from k210_host.telemetry.records import (
    UNDECIDED,
    Boot,
    Crash,
    Damage,
    Fault,
    Frame,
    Interrupt,
    Lost,
    Message,
    QueueStatus,
    Record,
    Reset,
    Start,
    StockIn,
)

STATE_WORDS = {k210_tracks.IDLE: "idle", k210_tracks.CONFIRMING: "confirming", k210_tracks.HOLDING: "holding"}
AT_START = "in view at start-up"
_MESSAGE_CHARS = 300


def board_message(record: Record) -> str | None:
    match record:
        case Message(text) | Crash(text):
            return text[:_MESSAGE_CHARS]
        case Fault(kind, text):
            return f"FAULT ({kind}): {text[:_MESSAGE_CHARS]}"
        case Damage(text):
            return f"damaged: {text[:_MESSAGE_CHARS]}"
        case Boot(complete=True):
            return "the board started"
        case QueueStatus(lost=lost) if lost:
            return f"its queue was full, and {lost} events were lost"
        case Interrupt():
            return "stopped by Ctrl-C"
    return None


def plain_line(record: Record) -> str | None:
    match record:
        case Frame():
            line: str | None = _frame_line(record)
        case Start(settings=settings):
            line = f"start: {record.source} board, {settings.task}, threshold {settings.threshold:g}"
        case StockIn(label=""):
            line = f"UNKNOWN-{record.direction.upper()} id={record.id}"
        case StockIn():
            line = f"STOCK-{record.direction.upper()} {record.label} {record.score:.2f} id={record.id}"
            line += record.at_start * f" ({AT_START})"
        case Lost(count):
            line = f"lost: {count} frames"
        case Reset():
            line = "reset: the frames below are a new run"
        case _:
            line = (message := board_message(record)) and f"board: {message}"
    return line and one_line(line)


def decision_text(frame: Frame) -> str:
    if frame.decision == UNDECIDED:
        return f"top-1 {frame.label}"
    if frame.decision == k210_rule.ACCEPTED:
        return str(frame.label)
    # Of a classifier's frames, only a finder's can have no box.
    if frame.decision == k210_rule.NO_BOX and frame.boxes is None:
        return k210_rule.NO_ITEM_REASON
    is_unknown_item = frame.items and frame.decision in k210_rule.REJECTIONS
    return k210_rule.UNKNOWN_ITEM_REASON if is_unknown_item else f"UNKNOWN ({k210_rule.REASONS[frame.decision]})"


def ranking_text(frame: Frame) -> str:
    if frame.boxes:
        boxes = sorted(frame.boxes, key=lambda box: -box.score)
        return ", ".join(f"{box.label} {box.score:.2f} {(box.x, box.y, box.w, box.h)}" for box in boxes)
    if frame.items:
        return ", ".join(
            f"{one.label or 'UNKNOWN'} {one.score:.2f} {(one.x, one.y, one.w, one.h)}" for one in frame.items
        )
    if frame.decision == k210_rule.NO_BOX:
        return ""
    return ", ".join(f"{label} {value:.2f}" for label, value in (frame.scores or frame.ranking))


def totals_table(heading: str, by_label: list[Total]) -> str:
    rows = [(f"{total.label} {total.label_zh}".rstrip(), *total[2:]) for total in by_label]
    return columns((heading, "in", "out", "net"), rows)


def _frame_line(frame: Frame) -> str:
    number = "" if frame.sequence is None else f" {frame.sequence}"
    state = frame.state and f"{STATE_WORDS[frame.state.upper()]} {frame.votes}"
    parts = [f"frame{number}: {decision_text(frame)}", f"{frame.elapsed_ms} ms", state, ranking_text(frame)]
    return " | ".join(filter(None, parts))
