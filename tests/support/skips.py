"""What a test does when something that it needs is not installed."""

import os
import shutil

import pytest


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("K210_NO_SKIPS") else pytest.skip)(reason)


def program(*names):
    for name in names:
        if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
            return found
    return skip_outside_ci(f"{names[0]} is not installed")
