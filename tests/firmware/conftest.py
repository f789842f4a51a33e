from pathlib import Path

import pytest

from support.virtual import real_board


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.maixpy)])
def port(request):
    """The name of a new board of each kind, in the folder `board`."""
    return real_board(Path("board")) if request.param == "real" else "sim:board"
