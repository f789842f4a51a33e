"""What a test does when something that it needs is not installed."""

import os

import pytest


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("K210_NO_SKIPS") else pytest.skip)(reason)
