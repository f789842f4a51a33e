"""What the host calls to work the camera or the model by itself. It is sent to the REPL after k210_remote.py."""

import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from k210_camera import Camera
    from k210_firmware.repl.k210_remote import flashed_app, held, steady_camera


def open_camera(settings: dict) -> int:
    """Return the sensor's id. The host sends k210_camera.py first, since the board may never have been flashed."""
    held["camera"] = camera = Camera(settings)
    camera.stream()
    camera.settle()
    camera.peek()
    return camera.sensor_id


def borrow_camera() -> int:
    """The same, with the camera of a recogniser that was running."""
    held["camera"] = steady_camera()
    return held["camera"].sensor_id


def take_picture() -> bool:
    """Hold the camera's RGB565 pixels, and return whether they are black."""
    if held["camera"].second_buffer:
        held["camera"].refresh()
    picture = held["camera"].snapshot()
    held["bytes"] = picture.to_bytes()
    return held["camera"].is_dark(picture)


def open_model() -> str:
    """Load the model, and hold the pixels of a picture for the host to fill. Returns the settings' JSON."""
    running = flashed_app().started()
    held["model"] = running.model
    # The camera's own buffers cost no heap.
    held["picture"] = running.camera.model_input(running.camera.snapshot())
    return running.settings_json


def hold_picture() -> int:
    held["bytes"] = held["picture"].to_bytes()
    return len(held["bytes"])


def forward_picture() -> int:
    """Run the model on the picture as the host filled it, and hold the output's bytes."""
    held["bytes"] = b""
    gc.collect()
    held["picture"].pix_to_ai()
    held["model"].forward(held["picture"])
    outputs = [bytes(output) for output in held["model"].outputs()]
    held["bytes"] = outputs[0] if len(outputs) == 1 else b"".join(outputs)
    return len(held["bytes"])
