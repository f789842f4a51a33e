"""What the host calls at the REPL. It is sent for each connection, so it works on a board that was never flashed.

Every function may be called twice with the same result, since a lost reply makes the host ask again.
"""

import binascii
import gc
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from k210_digest import digest

held = {"bytes": b""}  # type: dict


def system() -> dict:
    about = os.uname()
    return {"platform": sys.platform, "machine": about.machine, "maixpy": about.release}


def facts() -> dict:
    from Maix import utils

    gc.collect()
    return {
        "heap_free": utils.heap_free(),
        "gc_free": gc.mem_free(),  # type: ignore[attr-defined]
        "has_sd": "sd" in os.listdir("/"),
        "firmware_length": int.from_bytes(utils.flash_read(0, 8)[1:5], "little"),
    }


def takes_v4() -> bool:
    """Only the text of a load error tells which kmodel versions a build has. This address holds MaixPy's code."""
    import KPU

    try:
        KPU.deinit(KPU.load(0x1000))
    except ValueError as error:
        return "V4" in str(error)
    return False


def flash_digests(ranges: list) -> list:
    from Maix import utils

    return [digest(utils.flash_read, address, length) for address, length in ranges]


def read_flash(address: int, length: int) -> str:
    from Maix import utils

    return binascii.b2a_base64(utils.flash_read(address, length)).decode()


def file_facts(path: str) -> "list | None":
    """[length, digest], or None where there is no such file."""
    try:
        length = os.stat(path)[6]
    except OSError:
        return None
    with open(path, "rb") as file:
        return [length, digest(lambda _, count: file.read(count), 0, length)]


def read_file(path: str, offset: int, length: int) -> str:
    with open(path, "rb") as file:
        file.seek(offset)
        return binascii.b2a_base64(file.read(length)).decode()


def remove_file(path: str) -> None:
    if file_facts(path):
        os.remove(path)


def hold(length: int) -> None:
    held["bytes"] = b""
    gc.collect()
    held["bytes"] = bytearray(length)


def put(offset: int, text: str) -> None:
    data = binascii.a2b_base64(text)
    memoryview(held["bytes"])[offset : offset + len(data)] = data


def get(offset: int, length: int) -> str:
    return binascii.b2a_base64(held["bytes"][offset : offset + length]).decode()


def save_held(path: str, scratch: str, expected: str) -> "list | None":
    """A power cut leaves the old file, no file or the new file, never half of one."""
    with open(scratch, "wb") as file:
        file.write(held["bytes"])
    if file_facts(scratch) != [len(held["bytes"]), expected]:
        raise OSError("the file does not read back as written; is the volume full?")
    os.rename(scratch, path)
    return file_facts(path)


def use_flashed_modules() -> None:
    if "/flash" not in sys.path:
        sys.path.append("/flash")


def recognise(frames: "int | None", preview: bool, tensors: bool) -> None:
    use_flashed_modules()
    import k210_app

    k210_app.run(None, frames, preview, tensors)


def open_model() -> str:
    """Load the model, and hold the pixels of a picture for the host to fill. Returns the settings' JSON."""
    use_flashed_modules()
    import k210_camera
    import k210_model
    import k210_storage

    text = k210_storage.read(k210_storage.SETTINGS_PATH)
    if "model" not in held:
        settings = json.loads(text)
        held["model"] = k210_model.Model(settings)
        camera = k210_camera.Camera(settings)
        # The camera's own buffers cost no heap.
        held["picture"] = camera.model_input(camera.snapshot())
    return text


def hold_picture() -> int:
    held["bytes"] = held["picture"].to_bytes()
    return len(held["bytes"])


def forward_picture() -> int:
    """Run the model on the picture as the host filled it, and hold the output's bytes."""
    held["bytes"] = b""
    gc.collect()
    held["picture"].pix_to_ai()
    held["bytes"] = bytes(held["model"].forward(held["picture"]))
    return len(held["bytes"])
