import codecs
import csv
import shutil
from pathlib import Path

import pytest

from k210_host.telemetry.parser import parse
from k210_host.views.ledger import Ledger
from support.logs import BOOT, SAMPLES, Log

LEDGER = Path("stock.csv")


def two_items(**changes):
    return Log(**changes).see(None, 12).see("banana", 6).see(None, 12).see("pear", 6, score=0.75)


def column(name, delimiter=","):
    with LEDGER.open(encoding="utf-8-sig", newline="") as file:
        return [row[name] for row in csv.DictReader(file, delimiter=delimiter)]


@pytest.fixture
def enter(host):
    return lambda log, status=0: host("watch", log.save("run.log"), "--ledger", LEDGER, status=status).output


def test_each_event_is_entered_once_however_often_it_is_replayed(host, enter):
    enter(two_items(source="virtual", zh=(None, "香蕉")))
    host("replay", "run.log", "--scene", "banana", "--ledger", LEDGER, status=1)
    assert (column("label"), column("label_zh")) == (["banana", "pear"], ["香蕉", ""])
    assert (column("score"), column("source")) == (["0.9000", "0.7500"], ["virtual"] * 2)
    assert LEDGER.read_bytes().startswith(codecs.BOM_UTF8 + b"time,")
    assert "2 new" in enter(two_items(run="r2"))


def test_an_item_in_view_across_a_reboot_is_flagged(enter):
    enter(two_items().say(BOOT, *Log(run="r2").see("pear", 6).lines))
    assert column("in_view_at_start") == ["no", "no", "yes"]


def test_an_event_lost_on_the_link_is_reported(enter):
    log = two_items()
    log.lines = [line.replace('"r1-1"', '"r1-?"') for line in log.lines]
    assert "1 more were lost" in enter(log)


@pytest.mark.parametrize("label", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1", 'a",=1', "a\n=1"])
def test_no_label_becomes_a_formula(enter, label):
    enter(Log(labels=(label, "b")).see(label, 4))
    for delimiter in ",;":
        with LEDGER.open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.strip().startswith(("=", "+", "-", "@"))]
    assert len(column("label")) == 1


def test_nothing_is_lost_while_excel_holds_the_file_even_across_a_kill(enter, monkeypatch):
    enter(two_items())
    real_open = Path.open

    def held(path, *arguments, **options):
        if path == LEDGER:
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", held)
        Ledger(LEDGER).feed(parse([two_items(run="r2").bytes()]))
        assert "stock.pending.csv" in enter(two_items())
    assert len(column("label")) == 2
    enter(Log().see(None))
    assert column("event_id") == ["r1-1", "r1-2", "r2-1", "r2-2"]
    assert not Path("stock.pending.csv").exists()


def test_waiting_events_go_in_as_soon_as_the_spreadsheet_closes(monkeypatch):
    monkeypatch.setattr("k210_host.views.ledger.RETRY_S", -1)
    ledger, marker = Ledger(LEDGER), Path(".~lock.stock.csv#")
    marker.touch()
    ledger.feed(parse([two_items().bytes()]))
    assert column("label") == []
    marker.unlink()
    ledger.feed([])
    assert column("label") == ["banana", "pear"]


def test_two_watchers_share_one_ledger():
    first, second = Ledger(LEDGER), Ledger(LEDGER)
    for ledger, run in ((first, "a"), (second, "b"), (first, "b"), (second, "a")):
        ledger.feed(parse([two_items(run=run).bytes()]))
    assert column("event_id") == ["a-1", "a-2", "b-1", "b-2"]


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")])
def test_a_ledger_saved_again_by_a_spreadsheet_still_works(enter, delimiter, encoding):
    enter(two_items())
    lines = [f"note,{line}".replace(",", delimiter) for line in LEDGER.read_text("utf-8-sig").splitlines()]
    LEDGER.write_text("\n".join(lines), encoding)
    enter(two_items().say(*two_items(run="r2").lines))
    assert column("event_id", delimiter) == ["r1-1", "r1-2", "r2-1", "r2-2"]


def test_a_torn_last_row_is_entered_again(enter):
    enter(two_items())
    LEDGER.write_bytes(LEDGER.read_bytes()[:-14])
    enter(two_items())
    assert column("format") == ["1", None, "1"]


def test_the_version_1_sample_opens_and_any_other_file_is_left_alone(enter):
    shutil.copyfile(SAMPLES.parent / "formats" / "ledger-v1.csv", LEDGER)
    assert "0 new" in enter(two_items())
    for text, complaint in (("item,count\nmilk,2\n", "not a ledger"), ("label,format\nx,2\n", "format 2")):
        LEDGER.write_text(text)
        assert complaint in enter(two_items(), status=2)
        assert LEDGER.read_text() == text
