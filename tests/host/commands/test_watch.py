"""host watch on virtual boards that see real photos, and what ends up in the ledger."""

import shutil
from pathlib import Path

import pytest

from support.bundles import picture
from support.stock import ledger
from support.virtual import flashed_copy

PHOTOS = {
    "B": "grocery/dev/banana/test_banana_006.jpg",
    "b": "grocery/dev/banana/test_banana_005.jpg",
    "A": "grocery/dev/apple/test_pink-lady_021.jpg",
    ".": "empty_scenes/dev/000da932ca7e68e4.jpg",
}


def film(letters, photo_for):
    Path("camera").mkdir()
    for number, letter in enumerate(letters):
        shutil.copyfile(photo_for(letter), f"camera/{number:04d}{photo_for(letter).suffix}")
    return "--camera", "camera", "--frames", len(letters)


def colour_film(letters):
    colours = {letter: picture(Path(f"{name}.png"), name) for letter, name in (("L", "lime"), (".", "empty"))}
    return film(letters, colours.get)


def entered(path="stock.csv"):
    return ledger("label", path=path)


@pytest.fixture
def board(flashed_template):
    return flashed_copy(flashed_template / "board")


def test_a_quick_second_item_counts_and_a_dip_in_the_score_does_not(host, shared):
    model = shared / "models/grocery_mobilenet"
    host("bundle", model / "nncase.v3.kmodel", "--labels", model / "labels.txt", "-o", "grocery")
    host("flash", "grocery", "--port", "sim:board")
    letters = "." * 3 + "B" * 8 + "b" * 10 + "B" * 8 + "A" * 8 + "B" * 8 + "A" * 7 + "." * 3
    words = film(letters, lambda letter: shared / "data" / PHOTOS[letter])
    host("watch", "--port", "sim:board", *words, "--ledger", "stock.csv")
    assert entered() == ["banana", "apple", "banana", "apple"]


def test_two_items_in_one_noisy_picture_count_once_each(host, shared):
    model = shared / "models/public/fruit3"
    host(
        "bundle",
        model / "yolov2.kmodel",
        "--labels",
        model / "classes.txt",
        "--anchors",
        model / "anchors.txt",
        "-o",
        "f",
    )
    host("flash", "f", "--port", "sim:board")
    camera = shared / "data/fruit_voc/dev/mixed_2.jpg"
    host("watch", "--port", "sim:board?noise=12", "--camera", camera, "--frames", 60, "--ledger", "stock.csv")
    assert sorted(entered()) == ["banana", "orange"]


def test_an_unmoved_item_counts_once_through_silence_and_a_second_watch(host, board):
    words = ("--camera", picture(Path("lime.png"), "lime"), "--frames", 30, "--ledger", "stock.csv", "--json")
    results = [host("watch", "--port", port, *words).json for port in (f"{board}?fault=silence:20", board)]
    assert entered() == ["lime"]
    assert [(result["stock_ins"], result["repeats"]) for result in results] == [(1, 0), (0, 0)]


@pytest.mark.parametrize("seed", [1, 2])
def test_damaged_bytes_lose_no_event(host, board, seed):
    words = (*colour_film(("." * 11 + "L" * 5) * 20), "--ledger", "stock.csv", "--log", "run.log", "--json")
    result = host("watch", "--port", f"{board}?fault=flip-bytes&seed={seed}", *words).json
    assert (entered(), result["events_lost"], result["stock_ins"]) == (["lime"] * 20, 0, 20)
    assert result["damaged_lines"] > 5


def test_an_event_of_which_a_log_has_no_whole_copy_is_reported(host, board):
    host("watch", "--port", board, *colour_film(("." * 11 + "L" * 5) * 2 + "."), "--log", "run.log")
    for number in (1, 2):
        Path("hit.log").write_bytes(Path("run.log").read_bytes().replace(b'-%d", ' % number, b'-%d",' % number))
        result = host("watch", "hit.log", "--ledger", f"{number}.csv", "--json").json
        assert (entered(f"{number}.csv"), result["events_lost"]) == (["lime"], 1)


def test_several_boards_share_a_ledger_and_one_table_with_their_ids(host, flashed_template):
    ports = [flashed_copy(flashed_template / "board", name) for name in "ab"]
    words = ("--camera", picture(Path("lime.png"), "lime"), "--frames", 10, "--ledger", "stock.csv")
    output = host("watch", "--port", ports[0], "--port", ports[1], "--port", "sim:blank", *words, status=3).stdout
    rows = [line.split() for line in output.splitlines()]
    table = {row[0]: row[1:] for row in rows if row[0] in (*ports, "sim:blank")}
    ids = set(ledger("board"))
    assert (entered(), {table[port][0] for port in ports}, len(ids)) == (["lime"] * 2, ids, 2)
    assert [row[2] for row in table.values()] == ["ok", "ok", "fault"]
