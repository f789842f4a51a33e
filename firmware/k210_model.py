"""A bundle's model: its scores or its boxes for a picture, and the time that they took."""

from array import array

from image import Image
from utime import ticks_diff, ticks_ms

from k210_items import blended, boxes_or_guess, crop, parts_to_name
from k210_maix import IS_CANMV, Network
from k210_rule import Rule, plausible

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RUN_YOLO2_ANCHORS = 5
RUN_YOLO2_MAX_BOXES = 10
_SANITY_VALUES = 16
_LARGEST_SIDE = 0xFFFF


def suits_run_yolo2(settings: dict) -> bool:
    five_anchors = len(settings["anchors"]) == 2 * RUN_YOLO2_ANCHORS
    return settings["decoder"] == "softmax" and five_anchors and not settings.get("heads") and not IS_CANMV


def _some_shape(size: int) -> tuple:
    """Channels, rows and columns that make `size` values, each small enough for set_outputs."""
    rows = 1
    while size % rows or size // rows > _LARGEST_SIDE:
        rows += 1
    return 1, rows, size // rows


def _output_shapes(settings: dict) -> list:
    """A V4 model does not run until every output has a shape, even one that is never read."""
    if settings["kmodel_version"] != 4:
        return []
    shapes = [_some_shape(size) for size in settings.get("output_sizes", ())]
    if not settings.get("heads"):
        shapes[:1] = [settings["output_shape"]]
    return shapes


class Model:
    """A detector needs `use_run_yolo2`, or a `decoder` from k210_decode before its first `boxes`."""

    def __init__(self, settings: dict, use_run_yolo2: bool = False) -> None:
        self.elapsed_ms = 0
        self.decoder = None  # type: Any
        self._outputs = [index for head in settings.get("heads", ()) for index in head["outputs"]] or [0]
        self._network = Network(settings["address"], settings["model_bytes"], _output_shapes(settings))
        if use_run_yolo2:
            self._network.init_yolo2(settings["threshold"], settings["nms"], tuple(settings["anchors"]))

    def forward(self, picture: Image) -> "Any":
        """The raw first output, valid until the next run."""
        return self._timed(self._network.forward, picture)

    def outputs(self) -> list:
        """The last run's raw outputs that make up the bundle's tensor, in its order."""
        return [self._network.output(index) for index in self._outputs]

    def boxes(self, picture: Image) -> "list | None":
        """Each box as (class id, score, x, y, w, h), or None where the output is not made of sane numbers."""
        found = self._timed(self._network.forward if self.decoder else self._network.run_yolo2, picture)
        outputs = self.outputs()
        # NaN is under every threshold, so a broken output would pass for an empty scene.
        for output in outputs:
            if not plausible(tuple(memoryview(output)[:_SANITY_VALUES])):
                return None
        return self.decoder.boxes(outputs) if self.decoder else found

    def close(self) -> None:
        self._network.close()

    def _timed(self, run: "Any", picture: Image) -> "Any":
        started = ticks_ms()
        result = run(picture)
        self.elapsed_ms = ticks_diff(ticks_ms(), started)
        return result


class ItemModel:
    """A finder and a namer, which lie one after the other in flash."""

    decoder = None

    def __init__(self, settings: dict) -> None:
        self.elapsed_ms = 0
        self._settings = finder = settings["finder"]
        self._rule = Rule(settings["threshold"], settings["margin"], settings["background"])
        self._main = self._nothing = (0.0,) * len(settings["labels"])
        self._namer = Network(settings["address"], finder["namer_bytes"])
        try:
            self._finder = Network(settings["address"] + finder["offset"], settings["model_bytes"] - finder["offset"])
        except Exception:
            self._namer.close()
            raise

    def items(self, picture: Image) -> "list | None":
        """The main one first, or None where the finder's output is not made of sane numbers."""
        started, items = ticks_ms(), None
        output = self._finder.forward(picture)
        if plausible(tuple(output[0:_SANITY_VALUES])):
            boxes, is_sure = boxes_or_guess(output, picture.width(), picture.height(), self._settings["threshold"])
            items = self._rule.items(boxes, [self._scores(picture, box, boxes) for box in boxes], is_sure)
        self._main = items[0].values if items else self._nothing
        self.elapsed_ms = ticks_diff(ticks_ms(), started)
        return items

    def _scores(self, picture: Image, box: tuple, boxes: list) -> tuple:
        parts, side_px = parts_to_name(box, picture.width(), picture.height()), self._settings["crop_px"]
        return blended([self._name(crop(picture, part, side_px, boxes)) for part in parts])

    def _name(self, shown: Image) -> tuple:
        shown.pix_to_ai()
        return tuple(self._namer.forward(shown)[0 : len(self._nothing)])

    def forward(self, picture: Image) -> tuple:
        """The main item's scores, which are all 0 where there is none."""
        self.items(picture)
        return self._main

    def outputs(self) -> list:
        return [array("f", self._main)]

    def close(self) -> None:
        self._finder.close()
        self._namer.close()
