"""Logs made with the firmware's own rule, state machine and record writers."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from k210_firmware import k210_rule, k210_stock, k210_telemetry
from k210_host.bundle.settings import BoardSettings

SAMPLES = Path(__file__).parent.parent / "logs"
LABELS = ("apple", "banana", "lemon", "pear", "kiwi", "plum")
BOOT = "[MAIXPY] Pll0:freq:806000000\n[MaixPy] gc heap=0x802d4a20-0x80354a20(524288)\n[MaixPy] init end"

SETTINGS = BoardSettings(
    task="classifier",
    labels=LABELS,
    address=0x400000,
    model_bytes=1000,
    model_sha256="5a" * 32,
    model_digest="d1" * 32,
    input=(224, 224, 3),
    camera_window=(224, 224),
    output_shape=(6, 1, 1),
    threshold=0.5,
)


def bare_line(label="banana", values=(7.5, 5.0, 4.25, 3.5, 3.0)):
    pairs = list(zip([label, "corn", "mango", "pear", "ginger"], values, strict=True))
    return f"V3_FORWARD n=100 elapsed_ms=25 top5={pairs!a}"


def wire(lines):
    return "".join(line + "\n" for line in lines).replace("\n", "\r\n").encode()


class Log:
    """`lines` has one entry a record: the start record, then each frame. Events are kept with their frame.

    Without a `board` id, they are those of the first release, which had no queue.
    """

    def __init__(self, settings=SETTINGS, source="hardware", run="r1", digest=None, board="", **changes):
        self.settings = settings = replace(settings, **changes)
        self.run, self.sequence, self.events = run, 0, 0
        self.board, self.direction = board, "in"
        facts = {"source": source, "run": run, "model_digest": digest or settings.model_digest, "frames": None}
        facts |= {"board_id": board} if board else {}
        self.lines = ["".join(k210_telemetry.start(facts, settings.to_json().decode()))]
        self._rule = k210_rule.Rule(settings.threshold, settings.margin, settings.background)
        self._stock = k210_stock.counter(msgspec.to_builtins(settings))
        self._writer = k210_telemetry.ClassifierLines(settings.labels)

    def see(self, label, count=1, score=0.9, elapsed_ms=25, decision=""):
        """Frames whose top result is `label`; None gives flat scores, or no box."""
        labels = self.settings.labels
        for _ in range(count):
            if self.settings.task == "detector":
                boxes = [] if label is None else [(labels.index(label), score, 53, 42, 100, 80)]
                self.boxes(boxes, elapsed_ms, decision)
                continue
            shares = [score if name == label else (1 - score) / (len(labels) - 1) for name in labels]
            self.output([1 / len(labels)] * len(labels) if label is None else shares, elapsed_ms, decision)
        return self

    def output(self, probabilities, elapsed_ms=25, decision=""):
        logits = self.settings.values == "logits"
        values = tuple(k210_rule.log(share) + 6 if logits else share for share in probabilities)
        decided, ids, score, lse = self._rule.classify(values, logits)
        status, event = self._step(
            decision or decided, [(ids[0], score), *((at, probabilities[at]) for at in ids[1:2])]
        )
        return self._add(self._writer.frame(self.sequence, elapsed_ms, values, ids, lse, status) + event)

    def boxes(self, boxes, elapsed_ms=25, decision=""):
        status, event = self._step(decision or self._rule.detect(boxes)[0], boxes)
        return self._add(k210_telemetry.detector_frame(self.sequence, elapsed_ms, boxes, status) + event)

    def items(self, items, count=1):
        """A finder's frames. Each item is (class id or -1, score, x, y, w, h)."""
        labels, main = self.settings.labels, items[0] if items else (0, 0.0)
        values = tuple(main[1] * (at == max(main[0], 0)) for at in range(len(labels)))
        for _ in range(count):
            status, event = self._step("N" if not items else "S" if main[0] < 0 else "A", items)
            self._add(
                self._writer.frame(self.sequence, 25, values, k210_rule.rank(values)[0], None, status, items) + event
            )
        return self

    def fault(self, kind, text):
        return self.say(k210_telemetry.fault(kind, text))

    def say(self, *lines):
        self.lines += lines
        return self

    def bytes(self):
        return wire(self.lines)

    def save(self, path):
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.bytes())
        return path

    def _add(self, text):
        self.sequence += 1
        return self.say(text)

    def _step(self, decision, sightings):
        stock, accepted = self._stock, decision == k210_rule.ACCEPTED
        changes, records = stock.changes, []
        counted = stock.step(sightings, accepted) if accepted or decision in k210_rule.REJECTIONS else ()
        for count in counted:
            self.events += 1
            event = {
                "id": f"{self.run}-{self.events}",
                "seq": self.sequence,
                "class": count.class_id,
                "label": self.settings.labels[count.class_id] if count.class_id >= 0 else "",
                "score": round(count.score, 4),
                "ms": 60 * self.sequence,
                "at_start": count.at_start,
            }
            more = {"board": self.board, "direction": count.direction or self.direction} if self.board else {}
            records.append(k210_telemetry.stock_in(event | more))
        if self.board and stock.changes != changes:
            queue = {"board": self.board, "run": self.run, "first": 1, "last": self.events}
            records.append(k210_telemetry.queue_status(queue | {"held": stock.held(), "settled": stock.settled}))
        return k210_telemetry.status(decision, stock.state, stock.votes), "".join("\n" + text for text in records)
