"""The box cross-check. It takes records as they come, from a board or a log, in constant memory."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct, field, to_builtins

from k210_firmware.k210_rule import ACCEPTED, DARK, NOT_FINITE, TOO_MANY_BOXES, Rule
from k210_host.base.arrays import Floats
from k210_host.base.errors import InputError
from k210_host.judging.crosscheck_boxes import (
    IOU_TOLERANCE,
    PIXEL_TOLERANCE,
    SCORE_TOLERANCE,
    Decoding,
    Pairing,
    Sample,
    differs_by_close_calls,
    pair_up,
    pixel_error,
)
from k210_host.judging.crosscheck_causes import Cause, likely_cause
from k210_host.judging.remedies import remedy_for
from k210_host.judging.verdict import FAILED, NOT_JUDGED, PASSED, reason_for
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.records import Crash, Fault, Frame, Lost, Record, Reset, Source, Start, TensorPiece
from k210_host.vision.boxes import Box

if TYPE_CHECKING:
    from k210_host.bundle.store import Bundle

TOLERANCES = {"pixels": PIXEL_TOLERANCE, "score": SCORE_TOLERANCE, "iou": IOU_TOLERANCE}

_SEVERITY = {PASSED: 0, NOT_JUDGED: 1, FAILED: 2}
_RESTARTED = Cause("reset_mid_run", "the board restarted in mid-run")
_SAMPLES_KEPT = 30
_DIFFERENCES_SHOWN = 6
_FLASH_AGAIN = "Run host flash to restore the board's scripts and settings. If it stays, send us the log."
_REMEDIES = {
    "no_boxes": "Put an item that the model knows in front of the camera, and run it again.",
    "no_tensors": "Use a log that host crosscheck recorded; no other command asks the board for its tensors.",
}


class Result(Struct, kw_only=True):
    passed: bool = False
    reason: str = ""
    explanation: str = ""
    remedy: str = ""
    frames: int = 0
    """Those compared."""
    boxes: int = 0
    """The board's, in those frames."""
    host_boxes: int = 0
    frames_differing: int = 0
    frames_excused: int = 0
    """Those that differ only by ties, or right at a threshold."""
    frames_lost: int = 0
    worst_pixel_error: int = 0
    worst_score_error: float = 0.0
    sigmoid_decides_otherwise: int | None = None
    """In how many frames per-class sigmoid scores would change the decision. None unless the decoder is softmax."""
    differences: list[str] = field(default_factory=list)
    heads_without_boxes: list[str] = field(default_factory=list)
    """The grids, as columns x rows, whose decoding was not put to the test."""
    source: Source = "unknown"
    decoder: str = ""
    decoded_by: str = ""
    status: int = NOT_JUDGED
    log: str = ""

    def as_json(self) -> dict[str, Any]:
        return {**to_builtins(self), "tolerances": TOLERANCES}


class Crosscheck:
    """A log may hold several runs, as when a terminal appends to it. Each is checked, and the worst is the result."""

    def __init__(self, frames: int | None = None, bundle: "Bundle | None" = None) -> None:
        """`frames` must come at least. Without it, as many as the run was started for."""
        self._frames, self._bundle = frames, bundle
        self._run = _Run(frames, bundle)
        self._worst: Result | None = None
        self._runs = self._worst_run = 0

    def feed(self, records: Iterable[Record]) -> None:
        for record in records:
            if type(record) in (Start, Reset) and self._run.has_frames:
                self._run.note_restart()
                self._end_run()
            self._run.take(record)

    def result(self) -> Result:
        """Call it once, after the last record."""
        last = self._run
        self._end_run()
        result = self._worst or last.result()
        if self._runs > 1:
            result.explanation = f"in run {self._worst_run} of {self._runs}, {result.explanation}"
        return result

    def _end_run(self) -> None:
        run, self._run = self._run, _Run(self._frames, self._bundle)
        # A board that runs alone sends no tensors. That counts only if it goes wrong after a run that was checked.
        if run.has_tensors or (self._worst and run.went_wrong):
            self._runs += 1
            result = run.result()
            if self._worst is None or _SEVERITY[result.status] > _SEVERITY[self._worst.status]:
                self._worst, self._worst_run = result, self._runs


class _Run:
    def __init__(self, frames: int | None, bundle: "Bundle | None") -> None:
        self._wanted = frames
        self._bundle = bundle
        self._result = Result()
        self._start: Start | None = None
        self._trouble: Cause | None = None
        self._crashes: list[str] = []
        self._tensor_sequence: int | None = None
        self._tensor_bytes = bytearray()
        self._overflowed = False
        self._agreeing: list[Sample] = []
        self._differing: list[Sample] = []
        self._idle_heads: list[int] = []

    @property
    def has_tensors(self) -> bool:
        return self._tensor_sequence is not None

    @property
    def has_frames(self) -> bool:
        return bool(self._frames_seen)

    @property
    def went_wrong(self) -> bool:
        return bool(self._crashes) or (self._trouble is not None and self._trouble is not _RESTARTED)

    @property
    def _frames_seen(self) -> int:
        return self._result.frames + self._result.frames_lost

    @property
    def _is_full(self) -> bool:
        return self._frames_seen >= (self._wanted or 1)

    def take(self, record: Record) -> None:
        match record:
            case TensorPiece():
                self._take_piece(record)
            case Start():
                self._begin(record)
            case _ if self._trouble:
                pass
            case Frame() if self._start:
                self._take_frame(record, self._start)
            case Lost(count):
                self._result.frames_lost += count
            # Pulling the plug is one way to end a capture.
            case Fault(kind) if kind != "unplugged" or not self._is_full:
                self._take_fault(record)
            case Crash(text):
                self._crashes = [text]

    def note_restart(self) -> None:
        if not self._is_full:
            self._trouble = self._trouble or _RESTARTED

    def result(self) -> Result:
        result = self._result
        status, cause = self._conclude()
        if self._start and len(heads := self._start.settings.heads) > 1:
            result.heads_without_boxes = [f"{heads[at].grid[1]}x{heads[at].grid[0]}" for at in self._idle_heads]
        result.status, result.passed, (result.reason, result.explanation) = status, status == PASSED, cause
        known = _REMEDIES.get(cause.name) or remedy_for(cause.name, [cause.explanation])
        result.remedy = known or (_FLASH_AGAIN if status == FAILED else "")
        return result

    def _begin(self, start: Start) -> None:
        if start.settings.task != "detector":
            raise InputError("the board runs a classifier, which has no boxes to cross-check; host gate checks those")
        # Whatever went wrong before this start belongs to an earlier attempt.
        self._start, self._wanted, self._trouble, self._crashes = start, self._wanted or start.frames, None, []
        self._idle_heads = list(range(len(start.settings.heads)))
        result = self._result
        result.source, result.decoder, result.decoded_by = start.source, start.settings.decoder, start.decoding
        result.sigmoid_decides_otherwise = 0 if result.decoder == "softmax" else None
        if fault := start_fault(start, self._bundle):
            self._take_fault(fault)

    def _take_fault(self, fault: Fault) -> None:
        self._trouble = Cause(reason_for(fault), "; ".join([*self._crashes, fault.text]))

    def _take_piece(self, piece: TensorPiece) -> None:
        if piece.sequence != self._tensor_sequence:
            self._tensor_sequence, self._tensor_bytes = piece.sequence, bytearray()
        if piece.offset == len(self._tensor_bytes):
            self._tensor_bytes += piece.data

    def _take_frame(self, frame: Frame, start: Start) -> None:
        tensor = self._tensor_of(frame, Decoding.of(start.settings).values)
        if frame.decision == DARK:
            self._trouble = Cause("camera_dark", "the camera's picture is black")
        elif frame.decision == NOT_FINITE or (tensor is not None and not np.isfinite(tensor).all()):
            self._trouble = Cause("not_finite", f"the model's output in frame {frame.sequence} is not finite")
        elif tensor is None:
            self._result.frames_lost += 1
        else:
            self._overflowed |= frame.decision == TOO_MANY_BOXES
            boxes = [Box(box.x, box.y, box.w, box.h, box.class_id, box.score) for box in frame.boxes or ()]
            self._compare(Sample(frame.sequence or 0, tensor, boxes), start)

    def _tensor_of(self, frame: Frame, values: int) -> Floats | None:
        data, self._tensor_bytes = self._tensor_bytes, bytearray()
        is_whole = frame.sequence == self._tensor_sequence and len(data) == 4 * values > 0
        return np.frombuffer(data, "<f4") if is_whole else None

    def _compare(self, sample: Sample, start: Start) -> None:
        result, recipe = self._result, Decoding.of(start.settings)
        expected = recipe.boxes(sample.tensor)
        pairing = pair_up(sample.boxes, expected)
        excused = not pairing.is_whole and differs_by_close_calls(sample, recipe)
        differs = not (pairing.is_whole or excused)
        self._idle_heads = [at for at in self._idle_heads if not (expected and recipe.has_box_in(at, sample.tensor))]
        result.frames += 1
        result.boxes += len(sample.boxes)
        result.host_boxes += len(expected)
        result.frames_excused += excused
        result.frames_differing += differs
        for theirs, ours in pairing.pairs:
            result.worst_pixel_error = max(result.worst_pixel_error, pixel_error(theirs, ours))
            result.worst_score_error = max(result.worst_score_error, abs(theirs.score - ours.score))
        if differs:
            result.differences += _describe(sample.sequence, pairing, start.settings.labels)
            del result.differences[_DIFFERENCES_SHOWN:]
        kept = self._differing if differs else self._agreeing
        if len(kept) < _SAMPLES_KEPT:
            kept.append(sample)
        if result.sigmoid_decides_otherwise is not None:
            otherwise = recipe._replace(decoder="sigmoid").boxes(sample.tensor)
            result.sigmoid_decides_otherwise += _accepted_class(otherwise, start) != _accepted_class(expected, start)

    def _conclude(self) -> tuple[int, Cause]:
        """A difference is a result however the run ended. Agreement counts only in a whole run with a box in it."""
        result = self._result
        crowded = Cause("too_many_boxes", "run_yolo2 found more than 10 boxes, which overwrites the board's memory")
        if self._start and self._differing:
            cause = likely_cause(self._differing + self._agreeing, Decoding.of(self._start.settings))
            if cause and self._overflowed:
                return FAILED, Cause(cause.name, f"{cause.explanation}. Besides, {crowded.explanation}")
            if not self._overflowed:
                return FAILED, cause or Cause("boxes_differ", "the boxes differ, and no single setting explains it")
        if self._overflowed:
            return FAILED, crowded
        if self._trouble:
            return NOT_JUDGED, self._trouble
        if not (self.has_tensors or (self._crashes and self.has_frames)):
            return NOT_JUDGED, Cause("no_tensors", "; ".join([*self._crashes, "the board sent no output tensor"]))
        if self._crashes:
            return NOT_JUDGED, Cause("board_crashed", f"the board stopped with {self._crashes[0]}")
        if self._start is None:
            return NOT_JUDGED, Cause("start_damaged", "the start-up record, which holds the settings, is missing")
        if result.frames_lost:
            return NOT_JUDGED, Cause("frames_lost", f"{result.frames_lost} of {self._frames_seen} frames came damaged")
        if result.frames < (self._wanted or 1):
            return NOT_JUDGED, Cause("too_few_frames", f"only {result.frames} of {self._wanted or 1} frames came")
        if not result.boxes:
            return NOT_JUDGED, Cause("no_boxes", "neither the board nor the host has a box, which proves nothing")
        return PASSED, Cause("ok", f"the board and the host agree on {result.boxes} boxes in {result.frames} frames")


def _accepted_class(boxes: list[Box], start: Start) -> int | None:
    settings = start.settings
    rule = Rule(settings.threshold, settings.margin, settings.background)
    decision, class_id, _ = rule.detect([(box.class_id, box.score) for box in boxes])
    return int(class_id) if decision == ACCEPTED else None


def _describe(sequence: int, pairing: Pairing, labels: tuple[str, ...]) -> list[str]:
    def line(side: str, box: Box) -> str:
        label = labels[box.class_id] if box.class_id < len(labels) else f"class {box.class_id}"
        return f"frame {sequence}, {side} only: {label} {box.score:.4f} at ({box.x}, {box.y}), {box.w}x{box.h}"

    return [line("board", box) for box in pairing.board_only[:2]] + [line("host", box) for box in pairing.host_only[:2]]
