"""Where the user's own virtual board and downloaded tools are kept."""

import os
from pathlib import Path

import platformdirs


def data_folder() -> Path:
    return Path(os.environ.get("K210_HOME") or platformdirs.user_data_dir("k210-host", appauthor=False))


def cache_folder() -> Path:
    return platformdirs.user_cache_path("k210-host", appauthor=False)
