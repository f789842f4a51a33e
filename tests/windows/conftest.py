import os
import subprocess
from pathlib import Path

import pytest

from support.com_port import Windows
from support.skips import skip_outside_ci


@pytest.fixture(scope="session")
def windows():
    """Wine's services are started first, or they would inherit a command's pipes and make COM ports of their own."""
    if not os.environ.get("K210_WINE"):
        skip_outside_ci("no Windows Python; run .ci/wine/install FOLDER and set K210_WINE to that folder")
    folder = Path(os.environ["K210_WINE"]).resolve()
    quiet = {
        "env": os.environ | {"WINEPREFIX": str(folder / "prefix")},
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    }
    subprocess.run(["wineserver", "--persistent"], check=False, **quiet)
    subprocess.run([folder / "win", "wineboot"], check=True, **quiet)
    yield Windows(folder)
    subprocess.run(["wineserver", "--kill"], check=False, **quiet)
