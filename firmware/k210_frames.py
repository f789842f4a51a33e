"""One frame's way from the model's output to a decision, its telemetry and the stock counter."""

from math import exp

from utime import ticks_ms

import k210_rule
import k210_storage
import k210_telemetry
from k210_inventory import Inventory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Frames:
    """Each public method takes one frame, prints its records and returns (decision, class id, score)."""

    def __init__(
        self,
        settings: dict,
        run_id: str,
        on_stock_in: "Callable[[dict], None] | None" = None,
        inventory: "Inventory | None" = None,
    ) -> None:
        self.seq = 0
        self.inventory = inventory or Inventory(settings, k210_storage.board_id(), run_id)
        if on_stock_in:
            self.inventory.on_event = lambda event: on_stock_in(event) if event["direction"] == "in" else None
        self._logits = settings["values"] == "logits"
        self._rule = k210_rule.Rule(settings["threshold"], settings["margin"], settings["background"])
        self._nothing = k210_rule.Item((), (0.0,) * len(settings["labels"]), self._rule)
        self._lines = k210_telemetry.ClassifierLines(settings["labels"])

    def classified(self, values: tuple, elapsed_ms: int, fault: str = "") -> tuple:
        """`fault` is a decision that overrides the rule's, such as DARK."""
        decision, ids, score, lse = self._rule.classify(values, self._logits)
        decision = fault or decision
        sightings = [(ids[0], score)]
        if len(ids) > 1:
            runner_up = values[ids[1]]
            sightings.append((ids[1], runner_up if lse is None else exp(runner_up - lse)))
        status = self.inventory.count(decision, sightings, ticks_ms())
        self._record(self._lines.frame(self.seq, elapsed_ms, values, ids, lse, status))
        return decision, ids[0], score

    def itemised(self, items: list, sightings: list, elapsed_ms: int, fault: str = "") -> tuple:
        """The frame's line and its decision are about the first item."""
        main = items[0] if items else self._nothing
        decision = fault or (main.decision if items else k210_rule.NO_BOX)
        status = self.inventory.count(decision, sightings, ticks_ms())
        self._record(self._lines.frame(self.seq, elapsed_ms, main.values, main.ids, None, status, sightings))
        return decision, main.ids[0], main.score

    def detected(self, boxes: list, elapsed_ms: int, fault: str = "") -> tuple:
        result = (fault, -1, 0.0) if fault else self._rule.detect(boxes)
        status = self.inventory.count(result[0], boxes, ticks_ms())
        self._record(k210_telemetry.detector_frame(self.seq, elapsed_ms, boxes, status))
        return result

    def _record(self, text: str) -> None:
        self.inventory.say(text)
        self.seq += 1
        self.inventory.report(self.seq - 1)
