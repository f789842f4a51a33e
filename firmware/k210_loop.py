"""The recogniser: start-up, then camera, model and decision for each frame, with the output fitted in between."""

import gc
import json
import os

from image import Image
from machine import UART
from utime import ticks_diff, ticks_ms, ticks_us

import k210_camera
import k210_model
import k210_rule
import k210_storage
import k210_telemetry
from k210_digest import digest
from k210_maix import IS_CANMV, utils

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from k210_inventory import Inventory

SETTINGS_VERSION = 1
PREVIEW_EVERY_MS = 500
LCD_EVERY_MS = 90
# Where the LCD costs pictures, it gets one part in this many of the time.
_LCD_SHARE = 25
# From this many boxes on, the firmware decodes by itself, before an eleventh can overflow run_yolo2.
CROWD_BOXES = 8
_LCD_BYTES = 320 * 240 * 2
# For reading files and flash. run_yolo2 also takes a little more than the output's size in every frame.
_SPARE_BYTES = 64 * 1024
_LOADING_BYTES = 260 * 1024
_MOST_FRAMES_UNCOLLECTED = 24
_BOOT_BYTE_US = 87
_ENOMEM = 12
# Other work stops this long before a picture is ready, so that the snapshot waits and tells the camera's phase.
_MARGIN_US = 400


class Fault(Exception):
    """Its arguments are the kind of fault and what was seen."""


def _or_fault(kind: str, action: "Any", *arguments: "Any") -> "Any":
    """Call `action`, and turn its exception into a fault of this kind."""
    try:
        return action(*arguments)
    except k210_camera.Unsteady as error:
        raise Fault("unsteady", str(error))
    except Exception as error:
        text = "%s: %s" % (type(error).__name__, str(error).strip())
        lacks_memory = error.args[:1] == (_ENOMEM,) or "ERR_NO_MEM" in text or "model buffer memory" in text
        if kind == "model" or lacks_memory:
            text += " (%d KB of system heap free)" % (utils.heap_free() // 1024)
        raise Fault("memory" if lacks_memory else kind, text)


def _parse_settings(text: str) -> dict:
    if not text:
        raise ValueError("the board has no settings")
    settings = json.loads(text)
    if settings["v"] != SETTINGS_VERSION:
        raise ValueError("these settings are for another version of the firmware")
    return settings


def report_bare_fault(k210_screen: "Any", kind: str, text: str) -> None:
    """Where there are no settings to say what board this is."""
    print(k210_telemetry.fault(kind, text))
    k210_screen.open_lcd({})
    k210_screen.show_fault(kind, text)


class Console:
    """Printing keeps the CPU waiting on the UART, so lines are held back for the time that the camera leaves over."""

    def __init__(self) -> None:
        self.holds = False
        self._text = ""
        self._byte_us = _BOOT_BYTE_US

    def say(self, line: str) -> None:
        if self.holds:
            self._text += line + "\n"
        else:
            print(line)

    def owed_us(self) -> int:
        return len(self._text) * self._byte_us

    def send(self, for_us: int) -> None:
        count = for_us // self._byte_us
        if count > 0 and self._text:
            started_us = ticks_us()
            piece, self._text = self._text[:count], self._text[count:]
            print(piece, end="")
            # The UART's buffer hides the time of a short piece.
            if len(piece) >= 64:
                self._byte_us = 1 + ticks_diff(ticks_us(), started_us) // (len(piece) - 8)

    def flush(self) -> None:
        self.send(self.owed_us())


class App:
    def __init__(self, settings_json: str, import_module: "Callable[[str], Any]", feed: "Callable[[], None]") -> None:
        # Collecting before each lasting allocation packs them together, which leaves room for large buffers.
        gc.collect()
        self.settings_json = settings_json
        self.settings = settings = _or_fault("settings", _parse_settings, settings_json)
        self.console = Console()
        self.on_event = self.on_frame = None  # type: Any
        self.model = self.camera = self.screen = self.frames = self._pins = None  # type: Any
        self._import, self._feed = import_module, feed
        self._classes = len(settings["labels"])
        self._is_detector = settings["task"] == "detector"
        self._uses_run_yolo2 = k210_model.suits_run_yolo2(settings) and not k210_storage.was_crowded(settings_json)
        self._digest = self._stock = None  # type: Any
        self._lcd_us = self._shown_ms = self._frames_uncollected = 0
        self._collect_every = 1

    def open(self) -> None:
        """Start what is not running, and wait for a steady picture."""
        if not (self.model and self.camera):
            self._open_model_and_camera()
        self._feed()
        _or_fault("camera", self.camera.refresh if self.camera.is_steady else self.camera.settle)
        # Sensor noise makes the run's id differ, even where all else about two starts is the same.
        self.inventory(bytes(memoryview(_or_fault("camera", self.camera.peek).to_bytes())[:4096]))

    def _open_model_and_camera(self) -> None:
        """The sensor comes first, so that its exposure settles while the other modules and the model load."""
        settings = self.settings
        # A Ctrl-C may have ended an earlier start between the model and the camera.
        self.close_model()
        camera, camera_fault = self.camera, None
        try:
            camera = camera or _or_fault("camera", k210_camera.Camera, settings, self._has_room_for_two())
        except Fault as fault:
            # The host learns more from a fault of the model, so that comes first.
            camera_fault = fault
        self._feed()
        # Early, or the host would take a fault from here on for a model that differs.
        self._digest = digest(utils.flash_read, settings["address"], settings["model_bytes"])
        self._feed()
        self._import("k210_frames")
        k210_screen = self._import("k210_screen")
        _or_fault("firmware", k210_screen.open_lcd, settings["board"])
        if settings["board"].get("backlight_pin"):
            self._import("k210_pins").light_lcd(settings["board"]["backlight_pin"])
        self.screen = self.screen or k210_screen.Screen(settings)
        self._load_model()
        if camera is None:
            raise camera_fault  # type: ignore[misc]
        if not self.camera:
            _or_fault("camera", camera.stream, self._spare_bytes())
        self.camera = camera

    def _spare_bytes(self) -> int:
        if IS_CANMV:
            return _SPARE_BYTES + self.settings.get("dense_bytes", 0)
        channels, rows, columns = self.settings["output_shape"]
        return _SPARE_BYTES + (5 * channels * rows * columns if self._uses_run_yolo2 else 0)

    def _needed_bytes(self) -> int:
        """For the models. Both versions of kmodel give their working memory at the same place in their header."""
        settings, needed = self.settings, self.settings["model_bytes"] + self._spare_bytes()
        for offset in (0, settings["finder"]["offset"]) if settings.get("finder") else (0,):
            needed += int.from_bytes(utils.flash_read(settings["address"] + offset + 20, 4), "little")
        return needed

    def _has_room_for_two(self) -> bool:
        needed = self._needed_bytes() + 2 * k210_camera.BUFFER_BYTES
        return utils.heap_free() >= needed + (0 if self.screen else _LCD_BYTES)

    def take_camera_of(self, earlier: "App") -> None:
        """A camera that shows the same view stays steady under a new model, if that can load beside its buffers."""
        earlier.close_model()
        camera = earlier.camera
        has_room = utils.heap_free() >= self._needed_bytes() + _LOADING_BYTES
        if camera and has_room and camera.view == k210_camera.view_of(self.settings):
            self.camera, earlier.camera = camera, None

    def _load_model(self) -> None:
        """Refuse a model that the labels were not made for."""
        settings = self.settings
        if self._digest != settings["model_digest"]:
            raise Fault("model", "the flash at 0x%x does not hold the model of these settings" % settings["address"])
        self._feed()
        if settings.get("finder"):
            self.model = _or_fault("model", k210_model.ItemModel, settings)
            return
        self.model = _or_fault("model", k210_model.Model, settings, self._uses_run_yolo2)
        if self._is_detector and not self._uses_run_yolo2:
            self._decode_ourselves()

    def _decode_ourselves(self) -> None:
        self.model.decoder = self._import("k210_decode").Decoder(self.settings)

    def inventory(self, noise: bytes = b"") -> "Inventory":
        """The board's own stock, or during a test the one that is thrown away after it."""
        if self.frames is None:
            settings, wiring = self.settings, self.settings.get("controller")
            pins = self._import("k210_pins") if wiring or settings.get("pins") else None
            uart = pins.controller_uart(wiring) if pins and wiring else None
            self._stock = self._new_inventory(noise, uart, self._import("k210_journal").Journal(k210_storage))
            self._pins = pins.Pins(settings, self._stock) if pins else None
            self.frames = self._import("k210_frames").Frames(settings, "", None, self._stock)
        return self.frames.inventory

    def _new_inventory(self, noise: bytes, controller: "Any" = None, journal: "Any" = None) -> "Inventory":
        names = k210_storage.board_id(), k210_storage.new_run_id(self.settings_json, noise)
        make = self._import("k210_inventory").Inventory
        inventory = make(self.settings, names[0], names[1], UART.repl_uart(), controller, self._counted, journal)
        inventory.say = self.console.say
        return inventory

    def _counted(self, event: dict) -> None:
        self.on_event(event)

    def begin_test(self) -> None:
        """What is shown to the camera for a test is no stock, and must not reach the real counts or a controller."""
        stock = self.inventory()
        test = self.frames.inventory = self._new_inventory(stock.queue.run.encode())
        test.direction = stock.direction

    def end_run(self) -> None:
        if self.frames:
            self.frames.inventory = self._stock
            self._stock.save()

    def close_model(self) -> None:
        if self.model:
            self.model.close()
        self.model = None

    def close(self) -> None:
        self.close_model()
        if self.camera:
            self.camera.close()
        self.camera = None

    def announce(self, frames: "int | None") -> None:
        inventory, system = self.inventory(), os.uname()
        self.frames.seq = 0
        decodes = self._is_detector and ("firmware" if self.model and self.model.decoder else "run_yolo2")
        facts = {
            "source": "virtual" if k210_storage.is_virtual() else "hardware",
            "machine": system.machine,
            "maixpy": system.release,
            "maixpy_version": system.version,
            "board_id": k210_storage.board_id(),
            "run": inventory.queue.run,
            "model_digest": self._digest or "",
            "decoding": decodes or "",
            "second_buffer": bool(self.camera and self.camera.second_buffer),
            "sensor": self.camera.sensor_id if self.camera else 0,
            "frames": frames,
        }
        gc.collect()
        print(*k210_telemetry.start(facts, self.settings_json), sep="")
        inventory.greet()

    def loop(self, request: dict) -> None:
        frames, camera, model, console = self.frames, self.camera, self.model, self.console
        count, tensors, wanted = request.get("frames"), request.get("tensors"), request.get("pictures")
        pictures = None
        if wanted is not None:
            make_pictures = self._import("k210_pictures").Pictures
            pictures = make_pictures(self.settings, wanted, self._feed, request.get("is_slow_link"))
        previewed_ms = ticks_ms() - PREVIEW_EVERY_MS if request.get("preview") else None
        self._shown_ms = ticks_ms() - LCD_EVERY_MS
        console.holds = True
        try:
            while count is None or frames.seq < count:
                self._feed()
                if self._pins:
                    self._pins.poll()
                picture = _or_fault("camera", camera.snapshot)
                if previewed_ms is not None and ticks_diff(ticks_ms(), previewed_ms) >= PREVIEW_EVERY_MS:
                    previewed_ms = ticks_ms()
                    console.say(k210_telemetry.preview(*camera.preview(picture)))
                model_input = camera.model_input(picture)
                if tensors:
                    _or_fault("model", model.forward, model_input)
                    self._send_tensor()
                result, boxes = self._decide(model_input, k210_rule.DARK if camera.is_dark(picture) else "")
                if self._uses_run_yolo2 and len(boxes) >= CROWD_BOXES and not model.decoder and not tensors:
                    self._decode_ourselves()
                if pictures:
                    console.flush()
                    pictures.offer(frames.seq - 1, picture, result[1] if result[0] == k210_rule.ACCEPTED else -1)
                if frames.inventory.wants_picture:
                    self._send_picture(picture, request.get("is_slow_link") or not frames.inventory.wants_detail)
                if self.on_frame:
                    self.on_frame(self._described(picture, result, boxes))
                self._use_spare_time(picture, result, boxes, frames.seq == count)
        finally:
            console.holds = False

    def _decide(self, model_input: Image, fault: str) -> tuple:
        """Return the frame's (decision, class id, score), and its boxes."""
        model, frames = self.model, self.frames
        if self.settings.get("finder"):
            items = [] if fault else _or_fault("model", model.items, model_input)
            if items is None:
                items, fault = [], k210_rule.NOT_FINITE
            sightings = [item.sighting() for item in items]
            return frames.itemised(items, sightings, model.elapsed_ms, fault), sightings
        if not self._is_detector:
            values = tuple(_or_fault("model", model.forward, model_input)[0 : self._classes])
            return frames.classified(values, model.elapsed_ms, fault), ()
        boxes = _or_fault("model", model.boxes, model_input)
        if boxes is None:
            boxes, fault = [], k210_rule.NOT_FINITE
        elif not model.decoder and len(boxes) > k210_model.RUN_YOLO2_MAX_BOXES:
            frames.detected(boxes, model.elapsed_ms, k210_rule.TOO_MANY_BOXES)
            raise Fault("boxes", "run_yolo2 found %d boxes and has room for 10" % len(boxes))
        return frames.detected(boxes, model.elapsed_ms, fault), boxes

    def _described(self, picture: Image, result: tuple, boxes: list) -> dict:
        labels, is_accepted = self.settings["labels"], result[0] == k210_rule.ACCEPTED
        return {
            "seq": self.frames.seq - 1,
            "label": labels[result[1]] if is_accepted else None,
            "score": result[2],
            "boxes": [(None if box[0] == k210_rule.UNKNOWN else labels[box[0]],) + box[1:] for box in boxes],
            "picture": picture,
        }

    def _use_spare_time(self, picture: Image, result: tuple, boxes: list, is_last: bool) -> None:
        """Show, collect and print in the time before the next picture. Once a whole picture's time of such work is
        owed, one picture is given up for it: a little lateness in every frame would cost many more."""
        camera, console = self.camera, self.console
        period_us, unshown_ms = camera.period_us, ticks_diff(ticks_ms(), self._shown_ms)
        # The camera pauses between frames, so a snapshot that is a little late loses nothing.
        room_us = camera.spare_us() + period_us // 12
        if camera.second_buffer:
            room_us -= max(0, console.owed_us() - period_us // 8)
        is_due = self._lcd_us <= room_us or 1000 * unshown_ms >= _LCD_SHARE * self._lcd_us
        shows = is_last or (is_due and unshown_ms >= LCD_EVERY_MS)
        if shows:
            self._shown_ms, started_us = ticks_ms(), ticks_us()
            self.screen.show(picture, result, boxes, self.frames.inventory)
            self._lcd_us = ticks_diff(ticks_us(), started_us)
        if not camera.second_buffer:
            camera.release()
        self._frames_uncollected += 1
        if self._frames_uncollected >= self._collect_every + (shows and self._collect_every > 2):
            self._collect()
        if camera.second_buffer:
            spare_us = camera.spare_us()
            given_up = max(0, console.owed_us() - max(0, spare_us)) // period_us
            console.send(spare_us + given_up * period_us - _MARGIN_US)
        else:
            console.flush()

    def _collect(self) -> None:
        """Often enough that the heap never fills, when MicroPython would collect in the middle of a frame."""
        left_bytes = gc.mem_free()  # type: ignore[attr-defined]
        gc.collect()
        free_bytes = gc.mem_free()  # type: ignore[attr-defined]
        frame_bytes = 1 + (free_bytes - left_bytes) // self._frames_uncollected
        self._collect_every = min(_MOST_FRAMES_UNCOLLECTED, free_bytes // (2 * frame_bytes))
        self._frames_uncollected = 0

    def _send_picture(self, picture: Image, may_shrink: bool) -> None:
        self.console.flush()
        started_ms = ticks_ms()
        self._import("k210_pictures").send_compact(self.frames.seq - 1, picture, self._feed, may_shrink)
        self.frames.inventory.picture_sent(ticks_diff(ticks_ms(), started_ms))

    def _send_tensor(self) -> None:
        """Straight from the model's memory: a copy, or a slice at 40 bytes a value, might overflow the heap."""
        self.console.flush()
        outputs = [memoryview(output) for output in self.model.outputs()]
        total, offset, step = 4 * sum(map(len, outputs)), 0, k210_telemetry.TENSOR_PIECE_BYTES // 4
        for values in outputs:
            for at in range(0, len(values), step):
                piece = bytes(values[at : at + step])
                print(k210_telemetry.tensor_line(self.frames.seq, offset, total, piece))
                offset += len(piece)
                self._feed()

    def print_fault(self, kind: str, text: str) -> None:
        self.console.flush()
        print(k210_telemetry.fault(kind, text))

    def show_fault(self, kind: str, text: str) -> None:
        if self.screen:
            self.screen.show_fault(kind, text)

    def finish(self) -> None:
        """Go on for a moment, while the host or the controller lacks an event."""
        if self.frames:
            self.frames.inventory.finish(ticks_ms)
