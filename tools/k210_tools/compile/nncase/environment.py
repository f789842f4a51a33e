"""The Python 3.10 environment that nncase 1.9 needs. It is made on first use and kept in the user's cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from k210_host.base.errors import InputError
from k210_host.base.files import cache_folder

_PYTHON = "3.10"
_PACKAGES = ("nncase==1.9.0.20230322", "numpy==2.2.6")
_TIMEOUT_S = 3600


class NncaseError(InputError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; leave --compiler out to use k210-host's own compiler")


def run_worker(job: str, folder: Path) -> None:
    # -I keeps out the user's PYTHONPATH, which is for another Python.
    _run(
        [_interpreter(), "-I", Path(__file__).with_name("worker.py"), job, folder], f"nncase failed to {job} the model"
    )


def _interpreter() -> Path:
    folder = cache_folder() / "nncase-1.9"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    finished = folder / "installed"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name("nncase-1.9.lock")):
        if not (finished.exists() and python.exists()):
            uv: list[str | Path] = [_uv(folder.with_name("uv")), "--no-config", "--quiet"]
            base = _pyenv_python() or _PYTHON
            _run(
                [*uv, "venv", "--clear", "--python", base, folder],
                f"nncase needs Python {_PYTHON}, which uv could not get",
            )
            wheels = "nncase 1.9 could not be installed (it has wheels only for x86-64)"
            _run([*uv, "pip", "install", "--python", python, *_PACKAGES], wheels)
            finished.touch()
    return python


def _uv(folder: Path) -> str:
    """From PATH, or else installed into `folder`, which leaves the user's own environment as it is."""
    places = os.pathsep.join([os.environ.get("PATH", ""), str(folder / "bin"), str(folder / "Scripts")])
    failure = "nncase's environment is made by uv, which is not on PATH and which pip could not install"
    if not shutil.which("uv", path=places):
        _run([sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", folder, "uv"], failure)
    if found := shutil.which("uv", path=places):
        return found
    raise NncaseError(failure)


def _pyenv_python() -> Path | None:
    """uv finds or downloads any other Python, but it trips over the shim of a pyenv version that is not active."""
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    patterns = (f"versions/{_PYTHON}.*/bin/python", f"pyenv-win/versions/{_PYTHON}.*/python.exe")
    return max((python for pattern in patterns for python in root.glob(pattern)), default=None)


def _run(command: list[str | Path], failure: str) -> None:
    try:
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", errors="replace", timeout=_TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise NncaseError(f"{failure}: no answer in {_TIMEOUT_S} s") from error
    if done.returncode:
        last_lines = " ".join((done.stderr or done.stdout).strip().splitlines()[-3:])
        raise NncaseError(f"{failure} (status {done.returncode}): {last_lines}")
