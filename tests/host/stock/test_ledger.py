import codecs
import csv
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from k210_firmware.k210_telemetry import queue_status
from k210_host.base.files import data_folder
from k210_host.stock.bookkeeping import Bookkeeper
from k210_host.stock.sheet import COLUMNS, Sheet, could_be, is_ledger
from k210_host.stock.store import Store, store_path
from k210_host.telemetry.parser import parse
from support.bundles import make_bundle
from support.logs import BOOT, SAMPLES, Log
from support.stock import ledger

LEDGER = Path("stock.csv")
FORMATS = SAMPLES.parent / "formats"


def two_items(**changes):
    return Log(**changes).see(None, 12).see("banana", 6).see(None, 12).see("pear", 6, score=0.75)


def column(name, delimiter=","):
    return ledger(name, delimiter=delimiter)


def stock():
    with Store(LEDGER, read_only=True) as store:
        return {total.label: total.net for total in store.totals()}


def feed(books, log):
    books.feed(list(parse([log.bytes()])))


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


def test_the_first_releases_log_flags_an_item_in_view_across_a_reboot(enter):
    enter(two_items().say(BOOT, *Log(run="r2").see("pear", 6).lines))
    assert column("in_view_at_start") == ["no", "no", "yes"]


def test_an_event_lost_on_the_link_is_reported(enter):
    log = two_items()
    log.lines = [line.replace('"r1-1"', '"r1-?"') for line in log.lines]
    assert "1 more was lost" in enter(log)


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
        assert "another program has it open" in enter(two_items(run="r2"))
    assert len(column("label")) == 2
    enter(Log().see(None))
    assert column("event_id") == ["r1-1", "r1-2", "r2-1", "r2-2"]


def test_waiting_events_go_in_as_soon_as_the_spreadsheet_closes():
    with Store(LEDGER) as store:
        (marker := Path(".~lock.stock.csv#")).touch()
        feed(Bookkeeper(store, None), two_items())
        assert column("label") == []
        marker.unlink()
        store.sync()
    assert column("label") == ["banana", "pear"]


def test_two_watchers_share_one_ledger():
    with Store(LEDGER) as one, Store(LEDGER) as other:
        first, second = Bookkeeper(one, None), Bookkeeper(other, None)
        for books, run in ((first, "a"), (second, "b"), (first, "b"), (second, "a")):
            feed(books, two_items(run=run))
    assert column("event_id") == ["a-1", "a-2", "b-1", "b-2"]


def test_rows_come_back_when_an_editor_saves_an_older_copy_or_the_file_is_deleted(enter):
    enter(two_items())
    older = LEDGER.read_bytes()
    enter(two_items(run="r2"))
    with LEDGER.open("a", encoding="utf-8") as file:
        file.write(",pear,,,,,,,,,,out,\n")
    enter(Log())
    for content in (older + b",kiwi,,,,,,,,,,in,\r\n", None):
        LEDGER.write_bytes(content) if content else LEDGER.unlink()
        enter(Log())
        assert sorted(column("event_id")) == ["", "", "r1-1", "r1-2", "r2-1", "r2-2"]
        assert stock() == {"banana": 2, "pear": 1, "kiwi": 1}


def test_a_ledger_without_its_store_gives_the_same_stock(enter):
    enter(two_items())
    with Store(LEDGER) as store:
        store.name(store.events()[0].id, "quince")
        store.set_count("banana", 3)
    before = LEDGER.read_bytes()
    store_path(LEDGER).unlink()
    assert "0 new" in enter(two_items())
    assert (stock(), LEDGER.read_bytes()) == ({"banana": 3, "pear": 0, "quince": 1}, before)


def test_a_row_that_a_person_changes_is_followed_and_recorded(enter):
    enter(two_items())
    LEDGER.write_bytes(edited := LEDGER.read_bytes().replace(b"pear", b"Banana"))
    with Store(LEDGER) as store:
        assert [(one.kind, one.before, one.after) for one in store.corrections()] == [("edit", "pear in", "Banana in")]
    assert (stock(), LEDGER.read_bytes()) == ({"banana": 2}, edited)


@pytest.mark.parametrize("hand_rows_first", [False, True])
def test_hand_rows_name_one_food_in_any_spelling_and_one_that_is_not_understood_is_named(host, hand_rows_first):
    header, *events = (FORMATS / "ledger-v2.csv").read_text("utf-8-sig").splitlines()
    ways = (("Banana", "out"), ("香蕉", "OUT "), (" banana", "出"), ("香蕉", "入库"), ("banana", "eaten"), ("milk", ""))
    by_hand = [f",{label},,,,,,,,,,{way}," for label, way in ways]
    LEDGER.write_text("\n".join([header, *(by_hand + events if hand_rows_first else events + by_hand)]), "utf-8")
    result = host("report", LEDGER, "--json").json
    assert [(total["label"], total["net"]) for total in result["totals"]] == [("banana", -2), ("pear", 1)]
    assert len(result["not_understood"]) == 2
    assert f'row {6 if hand_rows_first else 9} ("banana") has the direction "eaten"' in host("report", LEDGER).output
    assert not store_path(LEDGER).exists()


@pytest.mark.parametrize("cell", ["2027/1/30 13:58", "1/30/2027 1:58:00 PM", "30.01.2027 13:58", "2027-01-30 13:58:00"])
def test_a_time_as_a_spreadsheet_saves_it_gives_the_items_age(cell):
    LEDGER.write_text(f"time,label,event_id,direction\n{cell},milk,r-1,in\n", "utf-8")
    with Store(LEDGER) as store:
        assert store.stock()[0].oldest == datetime(2027, 1, 30, 13, 58)


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16")])
def test_a_ledger_saved_again_by_a_spreadsheet_still_works(enter, delimiter, encoding):
    enter(two_items())
    lines = [f"note,{line}".replace(",", delimiter) for line in LEDGER.read_text("utf-8-sig").splitlines()]
    LEDGER.write_text("\n".join(lines), encoding)
    assert is_ledger(LEDGER)
    enter(two_items().say(*two_items(run="r2").lines))
    assert column("event_id", delimiter) == ["r1-1", "r1-2", "r2-1", "r2-2"]


@pytest.mark.parametrize("cut", [3, 8, 14, 40, 75])
def test_a_torn_last_row_is_entered_again(enter, cut):
    enter(two_items(board="b1"))
    LEDGER.write_bytes(LEDGER.read_bytes()[:-cut])
    enter(two_items(board="b1"))
    assert ledger("label", "event_id") == [("banana", "r1-1"), ("pear", "r1-2")]


@pytest.mark.parametrize("version", [1, 2])
def test_each_formats_sample_opens_whole_and_takes_more(enter, version):
    shutil.copyfile(FORMATS / f"ledger-v{version}.csv", LEDGER)
    before = ledger("time", "label", "event_id")
    assert stock() == {"banana": 2 - version, "pear": 1}
    assert "0 new" in enter(two_items())
    assert "2 new" in enter(two_items(run="r9", board="b9"))
    assert ledger("time", "label", "event_id")[:-2] == before
    assert column("board")[-2:] == ["b9", "b9"]


def test_any_other_file_is_left_alone(host, enter):
    for text, complaint in (("item,count\nmilk,2\n", "not a ledger"), ("label,event_id,format\nx,r-1,3\n", "format 3")):
        LEDGER.write_text(text)
        assert complaint in enter(two_items(), status=2)
        assert LEDGER.read_text() == text
    assert "format 3" in host("report", LEDGER, status=2).output


@pytest.mark.parametrize(("digits", "is_alike"), [("1974", False), ("1976", True), ("1984", True), ("1986", False)])
def test_a_number_that_a_spreadsheet_rounded_stands_only_for_those_that_round_to_it(digits, is_alike):
    assert could_be("1.98E+03", digits) == is_alike


@pytest.mark.parametrize("number", ['"1,980"', "1980.0", "1.98E+03", "1 980", '"1.980,00"', "###"])
def test_other_headings_a_total_row_and_reformatted_numbers_add_nothing_twice(host, enter, number):
    header, rows = (FORMATS / "ledger-v1.csv").read_text("utf-8-sig").split("\n", 1)
    rows = rows.replace("1980", number).replace("0.9000", "90%").replace("2027-01-02", "1/2/2027")
    LEDGER.write_text(f"Fridge stock\n\n{header.replace('_', ' ').title()}\n{rows}Total,2,,1.65,,,,,4,2880,2\n")
    assert "0 new" in enter(two_items())
    assert "2 new" in enter(two_items(run="r2"))
    assert "0 new" in enter(two_items().say(*two_items(run="r2").lines))
    assert [(total["label"], total["net"]) for total in host("report", LEDGER, "--json").json["totals"]] == [
        ("banana", 2),
        ("pear", 2),
    ]
    assert "Total,2" in LEDGER.read_text("utf-8-sig")


def test_a_restart_counts_only_what_is_new_in_view(enter):
    def shelf(run, *class_ids):
        log = Log(task="detector", board="b1", run=run)
        for _ in range(12):
            log.boxes([(class_id, 0.9, 70 * at, 50, 60, 60) for at, class_id in enumerate(class_ids)])
        return log

    too_short = Log(task="detector", board="b1", run="r2").see("banana")
    logs = [shelf("r1", 1, 1), too_short, shelf("r3", 1, 1, 1), shelf("r4"), shelf("r5", 1)]
    for log in logs * 2:
        enter(log)
    assert column("event_id") == ["r1-1", "r1-2", "r3-3", "r5-1"]


def test_two_boards_each_count_their_own_item(enter):
    for board, run in (("b1", "r1"), ("b2", "r2")):
        enter(Log(board=board, run=run).see("banana", 12))
    assert column("board") == ["b1", "b2"]


def test_a_board_that_is_not_the_bundles_writes_no_row(host):
    log, bundle = two_items().save("run.log"), make_bundle(Path("bundle"))
    assert "another model" in host("watch", log, "--bundle", bundle, "--ledger", LEDGER, status=3).output
    host("replay", log, "--scene", "apple", "--bundle", bundle, "--ledger", LEDGER, status=3)
    assert column("label") == []


@pytest.mark.posix
def test_a_full_disk_is_an_error_that_tears_no_row(enter):
    log = Log()
    for _ in range(20):
        log.see(None, 11).see("banana", 5)
    enter(Log())
    limit = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (1024, 1024))"
    command = [sys.executable, "-B", "-c", f"{limit}; from k210_host.commands.main import main; main()", "watch"]
    done = subprocess.run([*command, log.save("run.log"), "--ledger", LEDGER], capture_output=True, check=False)
    assert (done.returncode, b"cannot write the ledger" in done.stderr) == (2, True)
    assert LEDGER.read_bytes().endswith(b"\r\n")
    enter(log)
    assert column("label") == ["banana"] * 20


def test_watch_and_report_give_the_totals_in_and_out(host, enter):
    labels = ("<b>milk</b>", "=tea")
    log = Log(labels=labels, zh=("牛奶", None), board="b1", threshold=0.6)
    for label, log.direction in zip(labels * 2, ("in", "in", "in", "out"), strict=True):
        log.see(None, 12).see(label, 5)
    rows = [line.split() for line in enter(log).splitlines()]
    assert ["<b>milk</b>", "牛奶", "2", "0", "2"] in rows
    assert ["=tea", "1", "1", "0"] in rows
    with LEDGER.open("a", encoding="utf-8") as file:
        file.write(",<b>milk</b>,,,,,,,,,,out,\n")
    result = host("report", LEDGER, "--json").json
    assert (result["stock_ins"], result["taken_out"], result["totals"][0]["net"]) == (3, 2, 1)
    page = Path("stock.html").read_text("utf-8")
    assert ("&lt;b&gt;milk&lt;/b&gt; 牛奶" in page, "<b>milk" in page) == (True, False)


def test_the_side_files_of_the_last_release_are_taken_in_and_deleted(enter):
    shutil.copyfile(FORMATS / "ledger-v2.csv", "stock.pending.csv")
    shutil.copyfile(FORMATS / "ledger-v1.csv", LEDGER)
    shutil.copyfile(FORMATS / "ledger-in-view-v1.json", ".stock.csv.in-view.json")
    assert "0 new" in enter(Log(board="5f3a9c0d12e4", run="r2").see("banana", 12))
    assert column("event_id") == ["r1-1", "r1-2", "r1-3"]
    assert {path.name for path in Path().glob("*stock*")} == {"stock.csv", "stock.csv.sqlite"}


def test_events_that_were_collected_earlier_go_into_the_next_ledger_at_their_own_time():
    folder = data_folder() / "waiting-events" / "b1"
    folder.mkdir(parents=True)
    shutil.copyfile(FORMATS / "waiting-events-v1.json", folder / "1.json")
    for path, run in ((None, "r2"), (LEDGER, "r3")):
        with Store(path) as store:
            feed(Bookkeeper(store, None), Log(board="b1", run=run))
    when = datetime(2027, 1, 4, 11, 59, tzinfo=UTC).astimezone()
    assert (column("label"), column("time")) == (["pear"], [f"{when:%Y-%m-%d %H:%M:%S}"])
    assert not folder.parent.exists()


def test_without_its_start_record_a_board_is_known_by_its_labels(host):
    log = two_items(board="b1")
    log.lines[0] = log.lines[0].replace("hardware", "hardwire")
    host("watch", log.save("run.log"), "--bundle", make_bundle(Path("bundle")), "--ledger", LEDGER, status=3)
    assert column("label") == []


def test_the_sample_log_of_version_2_gives_the_sample_ledger(host):
    host("watch", FORMATS / "telemetry-v2.log", "--ledger", LEDGER)
    assert ledger(*COLUMNS[1:]) == ledger(*COLUMNS[1:], path=FORMATS / "ledger-v2.csv")


def test_the_sample_log_of_version_3_gives_a_food_and_an_unknown_item(host):
    result = host("watch", FORMATS / "telemetry-v3.log", "--ledger", LEDGER, "--json").json
    assert (column("label_zh"), result["unknown_items"], result["damaged_lines"]) == (["香蕉"], 1, 0)


def test_the_sample_store_opens_whole_and_writes_its_ledger():
    shutil.copyfile(FORMATS / "store-v1.sqlite", store_path(LEDGER))
    with Store(LEDGER) as store:
        (waiting,) = store.unknown()
        assert (store.picture(waiting.id).image().size, store.corrections()[0].after) == ((8, 8), "3")
    assert ledger("label", "source") == [("banana", "virtual"), *[("banana", "correction")] * 2]


def test_a_row_that_is_saved_while_the_ledger_is_being_read_is_not_overlooked(enter, monkeypatch):
    enter(two_items())
    LEDGER.write_bytes(LEDGER.read_bytes() + b",kiwi,,,,,,,,,,in,\r\n")
    read = Sheet.rows

    def interrupted(sheet):
        yield from read(sheet)
        monkeypatch.setattr(Sheet, "rows", read)
        LEDGER.write_bytes(LEDGER.read_bytes() + b",fig,,,,,,,,,,in,\r\n")

    monkeypatch.setattr(Sheet, "rows", interrupted)
    Store(LEDGER).close()
    assert stock() == {"banana": 1, "pear": 1, "kiwi": 1, "fig": 1}


def test_an_item_that_a_restart_found_gone_is_not_held_against_a_later_one(enter):
    enter(Log(board="b1").see("banana", 12))
    status = {"board": "b1", "run": "r2", "first": 1, "last": 0, "settled": True}
    enter(Log(board="b1", run="r2").say(queue_status(status)).see("banana", 12))
    assert column("event_id") == ["r1-1", "r2-1"]
