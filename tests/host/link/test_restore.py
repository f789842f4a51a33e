"""Whatever our flashes replace comes back, model and scripts together."""

import json
import shutil
from pathlib import Path

import pytest

from support.bundles import make_bundle, padded
from support.models import colour_classifier
from support.virtual import MODEL_ADDRESS, prepare

THEIR_MODEL = colour_classifier(classes=12_000)
THEIR_SCRIPTS = {"flash/main.py": "print('their main')\n", "flash/boot.py": "print('their boot')\n"}
SMALL, LARGE = padded(colour_classifier(), 20_000), padded(colour_classifier(), 100_000, seed=1)
BOARD = Path("board")


def state(board=BOARD):
    """All that a board stores. The file ends at the last byte that was ever written."""
    files = {path.name: path.read_bytes() for path in (board / "flash").iterdir() if path.name != "freq.conf"}
    return (board / "flash.bin").read_bytes().rstrip(b"\xff"), files


@pytest.fixture
def flash(host, tmp_path):
    def run(kmodel=SMALL, *options, port=f"sim:{tmp_path / BOARD}", **described):
        return host("flash", make_bundle(Path("b"), kmodel, **described), "--port", port, "--json", *options).json

    return run


@pytest.fixture
def restore(host, tmp_path):
    return lambda *words, status=0: (
        host("restore", *words, "--port", f"sim:{tmp_path / BOARD}", "--json", status=status).json
    )


@pytest.fixture
def theirs():
    prepare(BOARD, {MODEL_ADDRESS: THEIR_MODEL, 0x600000: b"a font"}, THEIR_SCRIPTS)
    return state()


def test_after_several_flashes_the_board_is_as_before_the_first(flash, restore, theirs, tmp_path, monkeypatch):
    assert (Path(flash(SMALL, "--keep-main")["backup"]) / "0x400000.kmodel").read_bytes() == THEIR_MODEL
    flash(LARGE)
    assert [flash(model)["backup"] for model in (SMALL, LARGE)] == [None, None]
    assert not (BOARD / "flash/boot.py").exists()
    with monkeypatch.context() as elsewhere:
        Path("elsewhere").mkdir()
        elsewhere.chdir("elsewhere")
        flash(SMALL, address=0x600000)
    assert len(restore()["restored"]) == 3
    assert state() == theirs
    restore()
    assert state() == theirs


def test_naming_a_later_backup_does_not_leave_half_a_model(flash, restore, theirs):
    flash()
    assert restore(flash(LARGE)["backup"])["backup"] is None
    assert state() == theirs


def test_a_missing_backup_is_named_and_nothing_is_changed(flash, restore, theirs):
    first = Path(flash()["backup"])
    flash(LARGE)
    shutil.rmtree(first)
    before = state()
    assert first.name in restore(status=2)["error"]
    assert state() == before


def test_work_done_between_flashes_comes_back_first(flash, restore, theirs):
    flash()
    (BOARD / "flash/main.py").write_bytes(b"import k210_app\nk210_app.run(print)\n")
    flash(LARGE)
    assert restore()["earlier"]
    flashed, files = state()
    assert (files["main.py"], "k210_app.py" in files) == (b"import k210_app\nk210_app.run(print)\n", True)
    assert flashed.startswith(LARGE, MODEL_ADDRESS)
    for _ in range(2):
        restore()
        assert state() == theirs


def test_a_board_that_has_lost_its_journal_still_gets_its_whole_model_back(flash, restore, theirs):
    flash(SMALL, "--keep-main")
    flash(LARGE)
    (BOARD / "flash/k210_journal.json").unlink()
    restore()
    assert state()[0].startswith(THEIR_MODEL, MODEL_ADDRESS)
    assert state()[1].items() >= theirs[1].items()


def test_another_boards_backup_is_never_chosen(flash, restore, theirs):
    flash()
    BOARD.rename("away")
    flash()
    before = state()
    assert restore()["restored"] == []
    assert state() == before


def as_the_first_release_left_them(flash):
    folders = [Path(flash(model)["backup"]) for model in (SMALL, LARGE)]
    journal = json.loads((BOARD / "flash/k210_journal.json").read_bytes())
    del journal["backups"]
    (BOARD / "flash/k210_journal.json").write_text(json.dumps({**journal, "interrupted": False}), "utf-8")
    for folder in folders:
        index = json.loads((folder / "backup.json").read_bytes())
        items = [{key: item[key] for key in ("place", "file", "sha256")} for item in index["items"]]
        index = {key: index[key] for key in ("format", "port", "saved", "after_interruption")}
        (folder / "backup.json").write_text(json.dumps({**index, "items": items}), "utf-8")


def test_backups_that_the_first_release_made_are_put_together(flash, restore, theirs):
    as_the_first_release_left_them(flash)
    restore()
    assert state() == theirs


def test_they_still_count_after_a_later_flash_from_another_folder(flash, restore, theirs, monkeypatch):
    as_the_first_release_left_them(flash)
    Path("other").mkdir()
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("other")
        flash(LARGE, threshold=0.6)
        assert "first flashed" in restore(status=2)["error"]
    restore()
    assert state() == theirs


def test_a_format_1_backup_restores(restore):
    restore(Path(__file__).parents[2] / "formats/backup-v1")
    flashed, files = state()
    assert (flashed[MODEL_ADDRESS:], files["main.py"]) == (b"some data", b"print('mine')\n")


def test_a_board_that_was_never_flashed_has_no_backup(restore):
    assert "no backup" in restore(status=2)["error"]


@pytest.mark.parametrize("is_ours", [True, False], ids=["a bundle", "somebody's model"])
def test_the_demo_asks_about_any_overlap_and_saves_it(host, flash, restore, is_ours):
    start = MODEL_ADDRESS - 0x10000
    if is_ours:
        flash(LARGE, address=start)
    else:
        prepare(BOARD, {start: LARGE})
    model, files = before = state()
    assert "left alone" in host("flash", "--port", "sim:board", status=2).stderr
    assert state() == before
    assert host("flash", "--port", "sim:board", "--force", "--json").json["backup"]
    restore()
    assert state()[0].startswith(model)
    assert state()[1].get("k210_settings.json") == files.get("k210_settings.json")
    if is_ours:
        assert host("doctor", "--port", "sim:board", "--bundle", "b", "--json").json["healthy"]
