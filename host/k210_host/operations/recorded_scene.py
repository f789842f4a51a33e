"""A scene that `accept --record` kept, seen again by another model in the simulator."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from k210_firmware import k210_rule, k210_telemetry
from k210_host.base.arrays import Floats
from k210_host.base.cores import map_on_cores
from k210_host.bundle.settings import BoardSettings, board_settings
from k210_host.bundle.store import Bundle
from k210_host.inference.items import main_scores
from k210_host.inference.loading import bundle_model
from k210_host.inference.model import BoardModel, detect_with
from k210_host.judging.rerun import CannotAnswer
from k210_host.operations.pictures import pictures_of
from k210_host.telemetry.health import start_fault
from k210_host.telemetry.parser import parse, read_log
from k210_host.telemetry.records import Frame, Lost, Record, Request, Start
from k210_host.vision.images import open_rgb

Seen = Floats | list[k210_rule.Item]
"""A network's output, or a finder's items."""


def run_on_pictures(log: Path, bundle: Bundle) -> Iterator[Record]:
    """The log's records, with what the bundle's model makes of each frame's picture. Its faults and losses stay."""
    settings = board_settings(bundle)
    outputs: Mapping[int, Seen] = {}
    viewer, number = _Viewer(bundle, settings), 0
    for record in read_log(log):
        if type(record) is Request:
            outputs, number = viewer.outputs(pictures_of(log, record)), 0
        elif type(record) is Start:
            if fault := start_fault(record, None):
                raise CannotAnswer(fault.text)
            yield replace(record, settings=settings, model_digest=settings.model_digest, source="virtual")
            continue
        elif type(record) is Lost:
            number += record.count
        elif type(record) is Frame:
            if number not in outputs:
                raise CannotAnswer(f"the picture of frame {number} is missing; record the scene again")
            yield record if record.decision == k210_rule.DARK else viewer.frame(record, outputs[number])
            number += 1
            continue
        yield record


class _Viewer:
    def __init__(self, bundle: Bundle, settings: BoardSettings) -> None:
        self._model, self._settings = BoardModel(bundle.manifest, bundle_model(bundle, ["int8"]).networks), settings
        self._rule = k210_rule.Rule(settings.threshold, settings.margin, settings.background)
        self._lines = k210_telemetry.ClassifierLines(list(settings.labels))

    def outputs(self, pictures: Mapping[int, Path]) -> dict[int, Seen]:
        network = self._model.networks["int8"]

        def run(picture: Path) -> Seen:
            return (network.items or network.run)(self._model.pixels(open_rgb(picture)))

        return dict(zip(pictures, map_on_cores(run, list(pictures.values())), strict=True))

    def frame(self, recorded: Frame, output: Seen) -> Frame:
        """Through the firmware's own rule and lines, so that it is read exactly as a board's frame is."""
        settings = self._settings
        if isinstance(output, list):
            values = tuple(main_scores(output, len(settings.labels)).tolist())
            status = (output[0].decision if output else k210_rule.NO_BOX) + "I0"
            sightings = [item.sighting() for item in output]
            text = self._lines.frame(0, 0, values, k210_rule.rank(values)[0], None, status, sightings)
        elif settings.task == "detector":
            found = detect_with(self._model.manifest, output, settings.threshold).boxes()
            boxes = [(box.class_id, box.score, box.x, box.y, box.w, box.h) for box in found]
            text = k210_telemetry.detector_frame(0, 0, boxes, self._rule.detect(boxes)[0] + "I0")
        else:
            values = tuple(output.ravel()[: len(settings.labels)].tolist())
            decision, ids, _, log_sum_exp = self._rule.classify(values, settings.values == "logits")
            text = self._lines.frame(0, 0, values, ids, log_sum_exp, decision + "I0")
        (frame,) = (record for record in parse([f"{text}\n".encode()], settings.labels) if type(record) is Frame)
        # The counter keeps time by the recorded frames that were samples, which their state letters mark.
        return replace(frame, sequence=recorded.sequence, state=recorded.state)
