"""The recogniser: start up, then camera, model, decision and LCD for each frame."""

import gc
import json
import os
import sys

import machine
from image import Image
from Maix import utils

import k210_camera
import k210_model
import k210_rule
import k210_screen
import k210_storage
import k210_telemetry
from k210_digest import digest
from k210_frames import Frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SETTINGS_VERSION = 1
PREVIEW_EVERY_FRAMES = 5


class Fault(Exception):
    """Its arguments are the kind of fault and what was seen."""


def _blaming(kind: str, action: "Any", *arguments: "Any") -> "Any":
    try:
        return action(*arguments)
    except Exception as error:
        text = "%s: %s" % (type(error).__name__, str(error).strip())
        if kind == "model":
            text += " (%d KB of system heap free)" % (utils.heap_free() // 1024)
        raise Fault(kind, text)


def _parse_settings(text: str) -> dict:
    if not text:
        raise ValueError("the board has no settings")
    settings = json.loads(text)
    if settings["v"] != SETTINGS_VERSION:
        raise ValueError("these settings are for another version of the firmware")
    return settings


class App:
    def __init__(self, on_stock_in: "Callable[[dict], None] | None") -> None:
        # Collecting before each lasting allocation packs them together, which leaves room for large buffers.
        gc.collect()
        self.settings_json = k210_storage.read(k210_storage.SETTINGS_PATH)
        self.settings = settings = _blaming("settings", _parse_settings, self.settings_json)
        self.classes = len(settings["labels"])
        self.is_detector = settings["task"] == "detector"
        self.uses_run_yolo2 = k210_model.suits_run_yolo2(settings) and not k210_storage.was_crowded(self.settings_json)
        self.run_id = k210_storage.new_run_id(self.settings_json)
        gc.collect()
        self.frames = Frames(settings, self.run_id, on_stock_in)
        self.screen = k210_screen.Screen(settings)

    def announce(self, frames: "int | None") -> None:
        """Print the start record, and refuse a model that the labels were not made for."""
        settings = self.settings
        in_flash = digest(utils.flash_read, settings["address"], settings["model_bytes"])
        system = os.uname()
        facts = {
            "source": "virtual" if "virtual" in system.machine else "hardware",
            "machine": system.machine,
            "maixpy": system.release,
            "run": self.run_id,
            "model_digest": in_flash,
            "decoding": "run_yolo2" if self.uses_run_yolo2 else "firmware" if self.is_detector else "",
            "frames": frames,
        }
        gc.collect()
        print(*k210_telemetry.start(facts, self.settings_json), sep="")
        if in_flash != settings["model_digest"]:
            raise Fault("model", "the flash at 0x%x does not hold the model of these settings" % settings["address"])

    def loop(self, frames: "int | None", preview: bool, tensors: bool) -> None:
        gc.collect()
        model = _blaming("model", k210_model.Model, self.settings, self.uses_run_yolo2)
        try:
            camera = _blaming("camera", k210_camera.Camera, self.settings)
            while frames is None or self.frames.seq < frames:
                picture = _blaming("camera", camera.snapshot)
                if preview and self.frames.seq % PREVIEW_EVERY_FRAMES == 0:
                    print(k210_telemetry.preview(*camera.preview(picture)))
                self.frame(model, picture, camera.model_input(picture), tensors)
        finally:
            model.close()

    def frame(self, model: k210_model.Model, picture: Image, model_input: Image, tensors: bool = False) -> None:
        fault = k210_rule.DARK if k210_camera.is_dark(picture.to_bytes()) else ""
        if tensors:
            self._send_tensor(_blaming("model", model.forward, model_input))
        if self.is_detector:
            boxes = _blaming("model", model.boxes, model_input)
            if boxes is None:
                boxes, fault = [], k210_rule.NOT_FINITE
            elif self.uses_run_yolo2 and len(boxes) > k210_model.RUN_YOLO2_MAX_BOXES:
                self.frames.detected(boxes, model.elapsed_ms, k210_rule.TOO_MANY_BOXES)
                raise Fault("boxes", "run_yolo2 found %d boxes and has room for 10" % len(boxes))
            result = self.frames.detected(boxes, model.elapsed_ms, fault)
        else:
            boxes = []
            values = _blaming("model", model.forward, model_input)[0 : self.classes]
            result = self.frames.classified(values, model.elapsed_ms, fault)
        self.screen.show(picture, result, boxes, self.frames.stock)

    def _send_tensor(self, output: "Any") -> None:
        # A copy as bytes takes 4 bytes a value, where a slice would take 40 and overflow the heap.
        gc.collect()
        tensor = bytes(output)
        for offset in range(0, len(tensor), k210_telemetry.TENSOR_PIECE_BYTES):
            print(k210_telemetry.tensor_piece(self.frames.seq, tensor, offset))


def run(
    on_stock_in: "Callable[[dict], None] | None" = None,
    frames: "int | None" = None,
    preview: bool = False,
    tensors: bool = False,
) -> None:
    """Recognise until Ctrl-C, a fault, or `frames` frames. A fault is printed and shown, and leaves the REPL free."""
    app = None
    try:
        app = App(on_stock_in)
        k210_screen.open_lcd(app.settings["board"])
        app.announce(frames)
        app.loop(frames, preview, tensors)
        return
    except Fault as error:
        kind, text = error.args
    except Exception as error:
        kind, text = "firmware", "%s: %s" % (type(error).__name__, error)
        sys.print_exception(error)  # type: ignore[attr-defined]
    print(k210_telemetry.fault(kind, text))
    if app is None:
        k210_screen.open_lcd({})
    k210_screen.show_fault(kind, text)
    # The eleventh box has overwritten memory. From the next start the firmware decodes by itself.
    if app and kind == "boxes" and k210_storage.mark_crowded(app.settings_json):
        machine.reset()
