import os
import threading
from pathlib import Path

import pytest

from k210_host.base import files
from k210_host.base.errors import InputError
from k210_host.base.files import decode_text, refuse_overwrite, remove_file, write_atomically


@pytest.mark.parametrize("text", ["虾", "蟹", "虾\n莓\n", "芒,梅", '{"label": "山楂"}', "虾1\n虾2", "虾\n鱼"])
@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_chinese_that_could_pass_for_utf_8_is_chinese(text, encoding):
    assert decode_text(text.encode(encoding), "labels") == text


@pytest.mark.parametrize("text", ["café", "éclair\npâté", "5°C", "лимон", "α\nβ\nγ", "jalapeño", "a\xa0b", "\0\0\0"])
def test_other_alphabets_stay_as_they_are(text):
    assert decode_text(text.encode(), "labels") == text


def held_for_a_moment(path):
    """On Windows an open file can be neither replaced nor removed."""
    threading.Timer(0.2, path.open("rb").close).start()
    return path


def test_a_file_that_another_program_is_reading_is_replaced_and_removed():
    write_atomically(path := Path("stock.json"), b"old")
    write_atomically(held_for_a_moment(path), b"new")
    assert path.read_bytes() == b"new"
    remove_file(held_for_a_moment(path))
    assert not any(Path().iterdir())


def test_a_file_that_stays_held_is_left_whole_and_named(monkeypatch):
    def refuse(*_):
        error = PermissionError(13, "Access is denied")
        error.winerror = 5
        raise error

    write_atomically(path := Path("stock.json"), b"old")
    monkeypatch.setattr(files, "PATIENCE_S", 0.05)
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(InputError, match=r"stock\.json.*close the program"):
        write_atomically(path, b"new")
    assert [one.read_bytes() for one in Path().iterdir()] == [b"old"]


def test_a_device_is_written_to_and_not_replaced():
    if os.name == "nt":
        refuse_overwrite(Path("NUL"), force=False)
        write_atomically(Path("NUL"), b"report")
        assert not any(Path().iterdir())
    else:
        os.mkfifo(pipe := Path("pipe"))
        with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
            refuse_overwrite(pipe, force=False)
            write_atomically(pipe, b"report")
            assert (reader.read(), pipe.is_fifo()) == (b"report", True)
