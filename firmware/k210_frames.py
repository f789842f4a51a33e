"""One frame's way from the model's output to a decision, its telemetry and a stock-in event."""

from utime import ticks_ms

import k210_rule
import k210_telemetry
from k210_stock import NOTHING, StockMachine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Frames:
    """Call `classified` or `detected` once a frame. Each prints its records and returns (decision, class id, score).

    `settings` needs labels, threshold, margin, background, agree, window, release and values.
    """

    def __init__(self, settings: dict, run_id: str, on_stock_in: "Callable[[dict], None] | None" = None) -> None:
        self.seq = 0
        self.stock = StockMachine(settings["agree"], settings["window"], settings["release"])
        self._labels = settings["labels"]
        self._logits = settings["values"] == "logits"
        self._rule = k210_rule.Rule(settings["threshold"], settings["margin"], settings["background"])
        self._lines = k210_telemetry.ClassifierLines(self._labels)
        self._run_id = run_id
        self._on_stock_in = on_stock_in
        self._events = 0
        self._confirmed = False
        self._latest_score = {}  # type: dict[int, float]

    def classified(self, values: tuple, elapsed_ms: int, fault: str = "") -> tuple:
        """`fault` is a decision that overrides the rule's, such as DARK."""
        decision, ids, score, lse = self._rule.classify(values, self._logits)
        decision = fault or decision
        status = self._step(decision, ids[0], score)
        print(self._lines.frame(self.seq, elapsed_ms, values, ids, lse, status))
        self._finish()
        return decision, ids[0], score

    def detected(self, boxes: list, elapsed_ms: int, fault: str = "") -> tuple:
        result = (fault, -1, 0.0) if fault else self._rule.detect(boxes)
        print(k210_telemetry.detector_frame(self.seq, elapsed_ms, boxes, self._step(*result)))
        self._finish()
        return result

    def _step(self, decision: str, class_id: int, score: float) -> str:
        stock = self.stock
        if decision == k210_rule.ACCEPTED:
            self._latest_score[class_id] = score
            self._confirmed = stock.step(class_id)
        elif decision in k210_rule.REJECTIONS:
            self._confirmed = stock.step(NOTHING)
        return k210_telemetry.status(decision, stock.state, stock.votes)

    def _finish(self) -> None:
        if self._confirmed:
            self._confirmed = False
            self._stock_in(self.stock.item)
        self.seq += 1

    def _stock_in(self, item: int) -> None:
        self._events += 1
        event = {
            "id": "%s-%d" % (self._run_id, self._events),
            "seq": self.seq % k210_telemetry.SEQUENCE_MODULUS,
            "class": item,
            "label": self._labels[item],
            "score": round(self._latest_score[item], 4),
            "ms": ticks_ms(),
            "at_start": self.stock.at_start,
        }
        print(k210_telemetry.stock_in(event))
        if self._on_stock_in:
            self._on_stock_in(event)
