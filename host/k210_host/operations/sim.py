"""Running a user's own firmware, script and models on a virtual board."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from k210_host.base.errors import BoardError, InputError
from k210_host.base.files import read_bytes, replacing
from k210_host.base.limits import MAX_FIRMWARE_BYTES
from k210_host.base.text import is_virtual, split_options
from k210_host.link.port import open_failure
from k210_host.virtual.address import parse_url, url_for
from k210_host.virtual.fitting import files_under, firmware_regions, fit, model_regions
from k210_host.virtual.folder import MARKER_FILE
from k210_host.virtual.protocol_sim import Serial
from k210_host.virtual.screen import save_marked
from k210_host.virtual.unattended import Ending

_MAY_EXIT = re.compile(rb"\bexit\b|SystemExit")
_EXITING_SCRIPT = "_script.py"
# MicroPython passes over sys.exit(1) in silence, so a script that may exit is run from this main.py.
_REPORTS_EXIT = f"""try:
    with open("{_EXITING_SCRIPT}") as _code:
        _code = compile(_code.read(), "main.py", "exec")
    exec(_code)
except SystemExit as _exit:
    if _exit.args and _exit.args[0] not in (None, 0):
        __import__("sys").print_exception(_exit)
""".encode()
_NO_MODEL_THERE = re.compile(r"load error:200[23]|Failed to init model")
_LOAD_CALL = re.compile(rb"load(?:_kmodel)?\(\s*(0[xX][0-9a-fA-F]+)")


@dataclass(frozen=True)
class Project:
    """What is to be put on the board."""

    script: Path | None = None
    firmware: Path | None = None
    models: Sequence[str] = ()
    files: Sequence[Path] = ()
    card_files: Sequence[Path] = ()

    def contents(self, has_card: bool) -> dict[str, bytes]:
        """Each file by its path in the board's folder."""
        paths = files_under("flash", self.files) | files_under("sd", self.card_files)
        volume = "sd" if has_card else "flash"
        if self.script:
            paths[f"{volume}/main.py"] = self.script
        contents = {name: read_bytes(path, MAX_FIRMWARE_BYTES) for name, path in paths.items()}
        if self.script and any(_MAY_EXIT.search(data) for name, data in contents.items() if name.endswith(".py")):
            contents |= {
                f"{volume}/{_EXITING_SCRIPT}": contents[f"{volume}/main.py"],
                f"{volume}/main.py": _REPORTS_EXIT,
            }
        return contents


@contextmanager
def powered_board(project: Project, port: str, camera: str | None, force: bool) -> Iterator[Serial]:
    """The project goes on a temporary board, unless the port's name has a folder."""
    if not is_virtual(port):
        raise InputError(f"host sim serves a virtual board, and {port} is not one; give sim or sim:DIR")
    name, query = split_options(port)
    query += "&fault=sd-card" * bool(project.card_files)
    folder, options = parse_url(f"{name}?{query}")
    is_temporary = name in ("sim", "sim:") and project != Project()
    if is_temporary and not project.firmware:
        raise InputError(
            "name a firmware to run with --firmware, or a virtual board that holds one with --port sim:DIR"
        )
    regions = firmware_regions(project.firmware) if project.firmware else []
    regions += [region for word in project.models for region in model_regions(word)]
    contents = project.contents("sd-card" in options.faults)
    with ExitStack() as stack:
        if is_temporary:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="k210-board-", ignore_cleanup_errors=True)))
        if regions or contents:
            if (folder / MARKER_FILE).exists() and not force:
                raise InputError(f"{folder} already holds a board; pass --force to replace those parts of it")
            fit(folder, options.flash_mib << 20, regions, contents)
        board = Serial(baudrate=115_200, timeout=0)
        board.port, board.dtr, board.rts = url_for(f"sim:{folder}?{query}", camera), False, False
        try:
            with board:
                yield board
        except OSError as error:
            raise BoardError(f"cannot serve {port}: {open_failure(error)}") from error


def save_lcd(board: Serial, target: Path) -> bool:
    """Return whether anything has been drawn."""
    if not board.board or (picture := board.board.parts.screen.picture()) is None:
        return False
    with replacing(target) as scratch:
        save_marked(picture, scratch)
    return True


def model_hint(project: Project, ending: Ending) -> str | None:
    """Why a script may have found no model."""
    if not _NO_MODEL_THERE.search(ending.exception or ""):
        return None
    placed = {region.address: region.name for word in project.models for region in model_regions(word)}
    source = project.script.read_bytes() if project.script else b""
    named = [int(text, 16) for text in _LOAD_CALL.findall(source)]
    if named and set(named) <= set(placed):
        return "The model is where the script looks, so this firmware cannot read it; try `host inspect` on it."
    wanted = next((f"{address:#x}" for address in named if address not in placed), "ADDRESS")
    given = ", and ".join(f"{name} is at {address:#x}" for address, name in placed.items()) or "no model was given"
    return (
        f"There may be no model where the script looks: {given}. "
        f"Put it where the script loads it from, with --model {next(iter(placed.values()), 'FILE')}@{wanted}"
    )
