"""Runs the recogniser with the user's callbacks, and brings it back after a fault. docs/app.md describes the calls."""

import gc
import os
import sys

import machine
import uio
from utime import sleep_ms, ticks_diff, ticks_ms

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _import(name: str) -> "Any":
    """MaixPy finds a module in /flash only from there, and an SD card that mounts late takes the board away from it."""
    if name in sys.modules:
        return sys.modules[name]
    folder, known = os.getcwd(), list(sys.modules)
    os.chdir("/flash")
    gc.collect()
    try:
        return __import__(name)
    except BaseException as error:
        # A module that fails or is interrupted part-way stays imported.
        for other in list(sys.modules):
            if other not in known:
                del sys.modules[other]
        if os.getcwd() == "/flash" or not isinstance(error, (ImportError, OSError)):
            raise
        return _import(name)
    finally:
        if os.getcwd() == "/flash":
            os.chdir(folder)


_import("k210_loop")
import k210_loop  # noqa: E402
import k210_storage  # noqa: E402
from k210_maix import utils  # noqa: E402

CALLBACKS = ("on_stock_in", "on_stock_out", "on_frame")
# The watchdog rounds its time down to a power of two of its cycles, which makes these 10 and 41 seconds.
HANG_MS = 11000
# app.py may have a network to join, and the drivers of some sensors take many seconds.
START_HANG_MS = 42000
FAULT_SHOWN_MS = 2000
# A camera that fails again this soon gets a restart of the whole board.
RELAPSE_MS = 60000
_REPEAT_MS = 5000
HEAP_FREE_AT_START = utils.heap_free()

_request = None  # type: dict | None
"""What an attached PC asks for: frames, preview, tensors and pictures. It overrides `run`'s arguments."""
app = None  # type: k210_loop.App | None
"""It outlives Ctrl-C, so that the next `run` goes on with the same counts and waiting events."""


class _Watchdog:
    """A hang in Python is reported. One in MaixPy's own code ends in the hardware's reset."""

    def __init__(self) -> None:
        self._timer = None  # type: Any

    def start(self, timeout_ms: int) -> None:
        self._timer = machine.WDT(id=0, timeout=timeout_ms, callback=_hung)

    def feed(self) -> None:
        if self._timer:
            self._timer.feed()

    def stop(self) -> None:
        if self._timer:
            self._timer.stop()
            self._timer = None


class _UserCode:
    def __init__(self) -> None:
        self.callbacks = {}  # type: dict
        self.is_loading = self.calls_run = False
        self.failure = ""
        """How app.py itself failed, which every run reports again."""
        self._loaded_for = None  # type: object
        self._names = {}  # type: dict
        self._reported = {}  # type: dict

    def load(self, running: "k210_loop.App") -> None:
        """Run app.py once, or for each run where it calls `run` itself."""
        if not running.settings.get("app_digest") or (self._loaded_for is running and not self.calls_run):
            return
        self._names = {"__name__": "__main__"}
        self.is_loading, self.calls_run, self.failure = True, False, ""
        _watchdog.start(START_HANG_MS)
        try:
            with open(k210_storage.APP_PATH) as file:
                code = compile(file.read(), "app.py", "exec")
            exec(code, self._names)
        except Exception as error:
            self.failure, self.calls_run = _describe("app.py", error), False
        except SystemExit:
            if self.calls_run:
                raise
        finally:
            self.is_loading = False
            _watchdog.stop()
        self._loaded_for = running
        self.adopt_callbacks()

    def adopt_callbacks(self) -> None:
        for name in CALLBACKS:
            if name in self._names:
                self.callbacks[name] = self._names[name]

    def call(self, running: "k210_loop.App", name: str, argument: dict) -> None:
        if name not in self.callbacks:
            return
        # What the callback prints must not land in the middle of a record.
        running.console.flush()
        try:
            self.callbacks[name](argument)
        except (Exception, SystemExit) as error:
            now_ms = ticks_ms()
            if name != "on_frame" or ticks_diff(now_ms, self._reported.get(name, -_REPEAT_MS)) >= _REPEAT_MS:
                self._reported[name] = now_ms
                running.print_fault("app", _describe(name, error))


_watchdog, _user = _Watchdog(), _UserCode()


def _describe(culprit: str, error: BaseException) -> str:
    text = uio.StringIO()
    sys.print_exception(error, text)  # type: ignore[attr-defined]
    places = [line.strip() for line in text.getvalue().split("\n") if line.startswith("  File ")]
    place = " (%s)" % places[-1] if places else ""
    return "%s raised %s: %s%s" % (culprit, type(error).__name__, error, place)


def _hung(_: object) -> None:
    if app:
        app.print_fault("hang", "no frame was finished in time, so the board restarts")
    _restart()


def _restart() -> None:
    if app:
        app.end_run()
    # A reset cuts off what the UART still holds.
    sleep_ms(5)
    machine.reset()


def _current() -> "k210_loop.App":
    global app
    settings_json = k210_storage.read(k210_storage.SETTINGS_PATH)
    if app is None or app.settings_json != settings_json:
        earlier, app = app, k210_loop.App(settings_json, _import, _watchdog.feed)
        if earlier:
            earlier.end_run()
            app.take_camera_of(earlier)
            earlier.close()
    return app


def started() -> "k210_loop.App":
    """The app with its model and camera open, and not running."""
    running = _current()
    running.open()
    return running


def close() -> None:
    """Free the model and give up the camera. Counts and waiting events stay."""
    if app:
        app.close()


def _recognise(running: "k210_loop.App", request: dict) -> "tuple | None":
    """Return the kind and the text of the fault that ended it, if one did."""
    _watchdog.start(START_HANG_MS)
    try:
        running.on_event = lambda event: _user.call(running, "on_stock_" + event["direction"], event)
        watches = "on_frame" in _user.callbacks
        running.on_frame = (lambda frame: _user.call(running, "on_frame", frame)) if watches else None
        try:
            running.open()
        finally:
            if request.get("is_test"):
                running.begin_test()
            running.announce(request.get("frames"))
        if _user.failure:
            running.print_fault("app", _user.failure)
        _watchdog.start(HANG_MS)
        running.loop(request)
        return None
    except k210_loop.Fault as error:
        return error.args
    except Exception as error:
        running.console.flush()
        sys.print_exception(error)  # type: ignore[attr-defined]
        return "firmware", "%s: %s" % (type(error).__name__, error)
    finally:
        _watchdog.stop()
        running.console.flush()
        running.end_run()


def _supervise(running: "k210_loop.App", request: dict) -> None:
    is_alone = not _request and request.get("frames") is None
    faulted_ms = None
    while True:
        fault = _recognise(running, request)
        if fault:
            running.print_fault(*fault)
            running.show_fault(*fault)
        if not request.get("is_test"):
            running.finish()
        if not fault:
            return
        kind = fault[0]
        # Starting the camera again would only start its exposure afresh.
        if kind == "unsteady":
            if is_alone:
                continue
            return
        # The eleventh box has overwritten memory. From the next start the firmware decodes by itself.
        if kind == "boxes" and k210_storage.mark_crowded(running.settings_json):
            _restart()
        # No restart cures a model that is wrong or too large, and the REPL lets the host do so.
        is_lasting = kind == "memory" or (kind == "model" and not running.model)
        running.close()
        if is_lasting or not is_alone:
            return
        sleep_ms(FAULT_SHOWN_MS)
        if kind != "camera" or (faulted_ms is not None and ticks_diff(ticks_ms(), faulted_ms) < RELAPSE_MS):
            _restart()
        faulted_ms = ticks_ms()


def run(
    on_stock_in: "Callable[[dict], None] | None" = None,
    frames: "int | None" = None,
    preview: bool = False,
    tensors: bool = False,
    on_stock_out: "Callable[[dict], None] | None" = None,
    on_frame: "Callable[[dict], None] | None" = None,
) -> None:
    """Recognise until Ctrl-C, or for `frames` frames. A callback that is not given stays as it was."""
    if _request:
        if _request["ended"]:
            raise SystemExit
        print("\n=started")
    if _user.is_loading:
        _user.adopt_callbacks()
    for name, callback in zip(CALLBACKS, (on_stock_in, on_stock_out, on_frame)):
        if callback:
            _user.callbacks[name] = callback
    try:
        running = _current()
    except k210_loop.Fault as error:
        k210_loop.report_bare_fault(_import("k210_screen"), *error.args)
    else:
        is_from_script = _user.is_loading
        if is_from_script:
            _user.calls_run = True
        else:
            _user.load(running)
        if is_from_script or not _user.calls_run:
            _supervise(running, _request or {"frames": frames, "preview": preview, "tensors": tensors})
    if _request:
        print("\n=done")
        _request["ended"] = True
        # The PC's run is over, whatever the script would do next.
        raise SystemExit


def run_for_host(request: dict, start: "Callable[[], None]" = run) -> None:
    """One run as a PC asks for it. `start` leads to a call of `run`, which then sets `request["ended"]`."""
    global _request  # noqa: PLW0603
    _request, request["ended"] = request, False
    try:
        start()
    except SystemExit:
        pass
    finally:
        _request = None


def _inventory() -> "Any":
    return (app or _current()).inventory()


def counts() -> dict:
    """Items in less items out, by label."""
    return dict(_inventory().counts)


def pause() -> None:
    _inventory().paused = True


def resume() -> None:
    _inventory().paused = False


def set_direction(direction: str) -> None:
    if direction not in ("in", "out"):
        raise ValueError('the direction is "in" or "out"')
    _inventory().direction = direction


def keep_alive() -> None:
    """For a callback that must take longer than the watchdog allows."""
    _watchdog.feed()
