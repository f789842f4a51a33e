import re
from html.parser import HTMLParser
from pathlib import Path

from support.logs import BOOT, SAMPLES, Log


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_a_page_is_self_contained_and_labels_stay_text(host):
    label = "<script>alert(1)</script>$\\x{{ 7*7 }}香蕉"
    log = Log(source="virtual", labels=("banana", label, "c")).see("banana", 25).see(label, 20).save("banana.log")
    host("report", log, "--junit", "j.xml")
    page = Page("banana.html")
    assert ("svg" in page.tags, "script" in page.tags) == (True, False)
    assert all(link.startswith("#") for link in page.links)
    for expected in (label, "PASS", "25 of 30", "virtual board", "untuned", "Research-only", "r1-1", "threshold"):
        assert expected in page.text


def test_a_long_log_gives_a_small_page_that_still_lists_a_late_false_accept(host):
    log = Log(task="detector").see(None, 5000).see("pear").say(BOOT, *Log(task="detector").see(None, 9).lines)
    assert host("report", log.save("run.log"), "--scene", "empty", "--json").json["reason"] == "false_accepts"
    assert re.search(r"5000\s*false accepts\s*pear", Page("run.html").text)
    assert Path("run.html").stat().st_size < 300_000


def test_bare_and_broken_logs_get_a_page_too(host):
    host("report", SAMPLES / "nan_and_inf.log", "--scene", "banana", "-o", "page.html")
    assert "top value, as printed" in Page("page.html").text
    host("report", SAMPLES / "model_load_error.log", "--scene", "banana", "-o", "page.html")
    assert "ERR_KMODEL_VERSION" in Page("page.html").text


def test_it_guesses_no_scene_and_replaces_no_other_file(host):
    log = Log().see("banana", 30).save("run.log")
    assert "what was really in view" in host("report", log, status=2).stderr
    host("report", log, "--scene", "banana", "-o", log, status=2)
    host("replay", log, "--scene", "banana")
