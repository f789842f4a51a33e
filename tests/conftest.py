import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from k210_host.commands.main import cli
from support.skips import skip_outside_ci

ROOT = Path(__file__).parent.parent

# Tests run a process on each core already, where the maths libraries' own threads would only spin.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

# A shell starts background jobs with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    if os.name == "nt":
        # MicroPython has no Windows package.
        left_out = {item for item in items if item.get_closest_marker("posix") or "micropython" in item.fixturenames}
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def shared():
    """Other people's vectors, models and photos, which the project may not carry."""
    folder = Path(os.environ.get("K210_REFERENCE_DATA", ROOT.parent / "shared")).resolve()
    if not (folder / "vectors").is_dir():
        skip_outside_ci(f"no reference data at {folder}; set K210_REFERENCE_DATA")
    return folder


@pytest.fixture(scope="session")
def micropython():
    program = os.environ.get("K210_MICROPYTHON") or shutil.which("micropython")
    if not program:
        if os.name == "nt":
            pytest.skip("no MicroPython for Windows is installed; these tests run on Linux")
        skip_outside_ci("no MicroPython; put it on PATH or set K210_MICROPYTHON")
    return program


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """Keep logs, backups and the user's own virtual board out of the tests' way."""
    monkeypatch.setenv("K210_HOME", str(tmp_path / "k210-home"))
    monkeypatch.delenv("K210_PORT", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def host():
    """Run a command. With --json, the result's `json` is its parsed standard output."""

    def run(*words, status=0, stdin=None):
        result = CliRunner().invoke(cli, [str(word) for word in words], input=stdin, catch_exceptions=False)
        assert status is None or result.exit_code == status, result.output
        if "--json" in words:
            result.json = json.loads(result.stdout)
        return result

    return run
