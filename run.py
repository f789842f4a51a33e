"""Run k210-host or its tests from a clone, given only Python 3.11 or newer.

    python run.py demo      any `host` command works in place of `demo`
    python run.py test      further words go to pytest

What is needed is installed into .venv on first use, and again when pyproject.toml changes. A clone with a long path
on Windows keeps it in %LOCALAPPDATA%\\k210-host instead.
"""

import hashlib
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# Windows allows a path 259 characters, and PyTorch's longest takes 191 of them below the clone.
LONGEST_CLONE_PATH = 60
ENVIRONMENT = ROOT / ".venv"
if os.name == "nt" and len(str(ROOT)) > LONGEST_CLONE_PATH:
    ENVIRONMENT = Path(os.environ["LOCALAPPDATA"], "k210-host", hashlib.sha256(bytes(ROOT)).hexdigest()[:6])
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

EXTRA_OF_COMMAND = {
    **dict.fromkeys(["data", "compile", "eval", "gate", "prelabel"], "[compile]"),
    **dict.fromkeys(["train", "teach", "runs"], "[train]"),
    **dict.fromkeys(["test", "setup"], "[dev]"),
}


def install(extra: str) -> None:
    project = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()[:16]
    done = ENVIRONMENT / f"installed-{project}{extra}"
    if done.exists() or (not extra and any(ENVIRONMENT.glob(f"installed-{project}*"))):
        return
    print(f"Installing k210-host{extra} into {ENVIRONMENT}; this happens once.", file=sys.stderr)
    if not any(ENVIRONMENT.glob("installed-*")):
        venv.create(ENVIRONMENT, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".{extra}"]
    if subprocess.call(pip, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    done.touch()


def main(command: str = "--help", *words: str) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("k210-host needs Python 3.11 or newer.")
    if sysconfig.get_platform() in ("win32", "win-arm64"):
        sys.exit("k210-host needs the 64-bit (x64) Python from python.org, which also runs on ARM64 Windows.")
    needs_onnx = any(word == "--onnx" or word.lower().endswith((".onnx", ".tflite")) for word in words)
    install(EXTRA_OF_COMMAND.get(command, "[compile]" if needs_onnx else ""))
    if any(word.startswith("--firmware") for word in words) and any("sim" in word for word in words):
        install("[emulate]")
    if command == "setup":
        return 0
    if command == "test":
        return subprocess.call([PYTHON, "-m", "pytest", "--numprocesses=auto", *words], cwd=ROOT)
    return subprocess.call([PYTHON, "-m", "k210_host", command, *words])


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
