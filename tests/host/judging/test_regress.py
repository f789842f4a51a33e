import json
import shutil
from pathlib import Path

import junitparser
import pytest

from k210_host.bundle.settings import board_settings
from k210_host.bundle.store import load_bundle
from k210_host.operations.recording import request_line
from support.bundles import ANCHORS, make_bundle
from support.logs import BOOT, LABELS, SAMPLES, Log, bare_line, wire

NOISE_SEEDS = 20


def good(**changes):
    return Log(**changes).see("banana", 28).see(None, 2)


def worse_checks(result):
    return {check["name"] for one in result.json["comparisons"] for check in one["checks"] if check["worse"]}


def log_of(bundle, **changes):
    return Log(board_settings(load_bundle(bundle)), **changes)


@pytest.fixture
def regress(host):
    def run(old, new, *words):
        result = host("regress", old.save("old.log"), new.save("new.log"), *words, "--json", status=None)
        assert result.exit_code == (1 if worse_checks(result) else 0)
        return worse_checks(result)

    return run


@pytest.mark.parametrize("task", ["classifier", "detector"])
def test_each_kind_of_change_is_named(regress, task):
    def after(new):
        return regress(good(task=task), new)

    assert after(Log(task=task).see("banana", 28, elapsed_ms=30).see(None, 2)) == {"forward time"}
    assert after(Log(task=task).see("banana", 28).see("pear").see(None)) == {"false accepts", "confusions"}
    assert after(Log(task=task).see("banana", 28, score=0.8).see(None, 2)) == {"mean score"}
    assert after(Log(task=task).see("banana", 24, score=0.99).see(None, 6)) == {"hit rate"}
    assert after(good(task=task, labels=(*LABELS[:4], "plum", "kiwi"))) == {"label order"}
    assert after(good(task=task, agree=30, window=30)) == {"stock-ins"}
    assert "verdict" in after(Log(task=task).see("banana", 23).see(None, 7))


def test_small_changes_and_improvements_pass(regress):
    jittery = Log().see("banana", 25, score=0.95, elapsed_ms=26).see(None, 4).see(None, elapsed_ms=300)
    assert regress(good(), jittery) == set()
    assert regress(Log().see("banana", 20).see("pear", 10), Log().see("banana", 30, elapsed_ms=10)) == set()


def test_a_verdict_that_turns_on_borderline_frames_alone_is_noise(regress):
    def run(last_score, **changes):
        return Log(**changes).see("banana", 23).see(None, 6).see("banana", score=last_score)

    assert regress(run(0.53), run(0.47)) == set()
    assert regress(run(0.9), run(0.47)) == {"verdict"}
    assert regress(run(0.53), run(0.3)) == {"verdict"}
    assert regress(run(0.53), run(0.53, threshold=0.55)) == {"verdict"}


def test_one_new_false_accept_in_an_empty_scene_is_caught(regress):
    assert {"verdict", "false accepts"} <= regress(Log().see(None, 30), Log().see(None, 29).see("pear"))


def test_a_fifth_slower_is_caught_on_a_quick_model_too(regress):
    assert regress(Log().see(None, 30, elapsed_ms=5), Log().see(None, 30, elapsed_ms=6)) == {"forward time"}


def test_a_virtual_forward_time_is_not_compared_with_a_real_one(regress):
    assert regress(Log(source="virtual").see(None, 30), Log().see(None, 30, elapsed_ms=40)) == set()


def test_bare_logs_are_compared_by_top_1(host):
    host("regress", SAMPLES / "clean.log", SAMPLES / "sscom_gbk_split.log")
    assert "hit rate" in worse_checks(
        host("regress", SAMPLES / "clean.log", SAMPLES / "teraterm_23_of_30.log", "--json", status=1)
    )


def test_a_broken_run_is_neither_a_pass_nor_a_regression(host):
    broken = Log().see("banana", 26).fault("camera", "Sensor timeout!").save("broken.log")
    assert "Sensor timeout" in host("regress", good().save("old.log"), broken, "--junit", "j.xml", status=3).stdout
    assert junitparser.JUnitXml.fromfile("j.xml").errors == 1
    host("regress", broken, broken, status=3)


class TestFolder:
    def test_update_records_scenes_and_shows_changes_and_keeps_the_earlier_baseline(self, host):
        good().save("logs/day 1/a.log")
        Log().see(None, 29).see("pear").save("logs/empty_shelf.LOG")
        assert "--update" in host("regress", "logs", status=2).stderr
        assert "a guess" in host("regress", "logs", "--update").stdout
        first = Path("logs/baseline.json").read_bytes()
        scenes = {name: entry["scene"] for name, entry in json.loads(first)["logs"].items()}
        assert scenes == {"day 1/a.log": "banana", "empty_shelf.LOG": "empty"}
        host("regress", "logs")
        assert "up to date" in host("regress", "logs", "--update").stdout

        Log().see("apple", 30).save("logs/day 1/a.log")
        assert "REGRESSED day 1/a.log (scene banana, hardware)" in host("regress", "logs", status=1).stdout
        assert "93.3%" in host("regress", "logs", "--update").stdout
        assert Path("logs/baseline.1.json").read_bytes() == first
        host("regress", "logs")

    def test_a_missing_or_unrecorded_log_does_not_pass(self, host):
        log = good().save("logs/a.log")
        host("regress", "logs", "--update")
        log.rename("logs/b.log")
        text = host("regress", "logs", status=3).stdout
        assert "missing" in text
        assert "not in the baseline" in text

    def test_new_thresholds_go_through_the_rule_and_the_state_machine(self, host):
        log_of(make_bundle(Path("b"))).see("lime", 30, score=0.7).save("logs/lime.log")
        log_of(Path("b")).see("plum", 30, score=0.45).save("logs/empty.log")
        host("regress", "logs", "--update")
        host("regress", "logs", "--bundle", make_bundle(Path("b"), threshold=0.6))
        strict = host("regress", "logs", "--bundle", make_bundle(Path("b"), threshold=0.8), "--json", status=1)
        assert worse_checks(strict) == {"verdict", "hit rate", "stock-ins"}
        lax = host("regress", "logs", "--bundle", make_bundle(Path("b"), threshold=0.4), "--json", status=1)
        assert worse_checks(lax) == {"verdict", "false accepts", "confusions", "stock-ins"}

    def test_a_reset_clears_the_state_machine_in_a_rerun_too(self, host):
        bundle = make_bundle(Path("b"))
        log_of(bundle).see("lime", 30).say(BOOT, *log_of(bundle, run="r2").see("lime", 9).lines).save("logs/lime.log")
        host("regress", "logs", "--update")
        assert "2, 0 wrong" in host("regress", "logs", "--bundle", bundle, "--json").stdout

    def test_it_says_when_a_log_cannot_answer(self, host):
        def refusal(**described):
            return host("regress", "logs", "--bundle", make_bundle(Path("b"), **described), status=3).stdout

        log = log_of(make_bundle(Path("b"), anchors=ANCHORS, threshold=0.5)).see("lime", 30).save("logs/lime.log")
        host("regress", "logs", "--update")
        assert "no boxes under 0.5" in refusal(anchors=ANCHORS, threshold=0.4)
        assert "other nms" in refusal(anchors=ANCHORS, threshold=0.5, nms=0.7)
        assert "another model" in refusal()
        log.write_bytes(wire([bare_line("lime")] * 30))
        assert "five logits" in refusal()

    @pytest.mark.parametrize("version", [1, 3])
    def test_a_stored_baseline_opens_and_a_newer_one_is_refused(self, host, version):
        Path("logs").mkdir()
        shutil.copy(SAMPLES / "clean.log", "logs")
        baseline = Path(shutil.copy(SAMPLES.parent / "formats" / f"baseline-v{version}.json", "logs/baseline.json"))
        host("regress", "logs")
        baseline.write_text('{"format": 4}')
        assert "format 4" in host("regress", "logs", "--update", status=2).stderr


def test_real_photos_on_the_virtual_board(host, shared):
    """Camera noise does not trip it, and each of three planted changes does."""
    model, photos = shared / "models/grocery_mobilenet", shared / "data/grocery/dev"
    labels = (model / "labels.txt").read_text("utf-8").split()

    def flash():
        bundle = make_bundle(Path("b"), (model / "nncase.v3.kmodel").read_bytes(), labels, threshold=0.5)
        host("flash", bundle, "--port", "sim:board")

    def record(name, options="", scene="banana", camera=photos / "banana"):
        port = f"sim:board?noise=3&{options}"
        host("accept", "--scene", scene, "--port", port, "--camera", camera, "--log", name, "--json", status=None)
        return Path(name)

    def worse(old, new):
        return worse_checks(host("regress", old, new, "--json", status=1))

    flash()
    old = record("old.log")
    reruns = [record(f"{seed}.log", f"seed={seed}") for seed in range(1, NOISE_SEEDS + 1)]
    assert len({log.read_bytes().partition(b"V3_FORWARD")[2][:300] for log in reruns}) > NOISE_SEEDS // 2
    for rerun in reruns:
        host("regress", old, rerun)
    assert worse(old, record("slow.log", "forward_ms=30")) == {"forward time"}

    Path("shelf").mkdir()
    for photo in sorted((shared / "data/empty_scenes/dev").glob("*.jpg"))[:30]:
        shutil.copyfile(photo, Path("shelf", photo.name))
    quiet = record("quiet.log", scene="empty", camera="shelf")
    shutil.copyfile(sorted((photos / "banana").iterdir())[1], min(Path("shelf").iterdir()))
    assert "false accepts" in worse(quiet, record("stray.log", scene="empty", camera="shelf"))

    first, second = labels.index("banana"), labels.index("apple")
    labels[first], labels[second] = labels[second], labels[first]
    flash()
    assert {"label order", "verdict", "confusions"} <= worse(old, record("swapped.log"))


def test_a_new_false_accept_is_caught_in_bare_logs_of_an_unnamed_empty_scene(host):
    quiet = [bare_line(label, (1.2, 1.19, 1.18, 1.15, 1.1)) for label in ("kiwi", "plum", "lime") * 10]
    Path("old.log").write_bytes(wire(quiet))
    Path("new.log").write_bytes(wire([*quiet[:-1], bare_line("lime", (12.0, 1.19, 1.18, 1.15, 1.1))]))
    assert "false accepts" in worse_checks(host("regress", "old.log", "new.log", "--json", status=1))


@pytest.mark.parametrize(
    ("new", "status", "said"),
    [
        (Log().see("banana", 35).fault("camera", "Sensor timeout!"), 3, "Sensor timeout"),
        (Log().see("banana", 100).say("core dump: fault load"), 3, "core dump"),
        (Log().see("banana", 35).say(BOOT, *Log(run="r2").see("banana", 65).lines), 1, "resets"),
        (Log().see("banana", 94).see("banana", 6, decision="D"), 1, "unusable frames"),
        (Log().see("banana", 95).see("banana", 5, decision="D"), 0, "OK"),
        (Log().see("banana", 79), 3, "100 frames and the new one 79"),
        (Log().see("banana", 80), 0, "OK"),
        (Log().say("Traceback (most recent call last):", "OSError: 5").see("banana", 100), 1, "errors"),
    ],
)
def test_faults_and_length_count_beyond_the_judged_frames(host, new, status, said):
    old = Log().see("banana", 100).save("banana.log")
    assert said in host("regress", old, new.save("new.log"), status=status).stdout.splitlines()[0]


def test_lost_frames_count_and_one_frame_is_not_compared_with_thirty(host):
    old, lossy = Log().see("banana", 100).save("banana.log"), Log().see("banana", 100)
    del lossy.lines[31:96]
    assert worse_checks(host("regress", old, lossy.save("lossy.log"), "--json", status=1)) == {"unusable frames"}
    Path("one.log").write_bytes(request_line("empty", 1) + Log().see(None).bytes())
    thirty = Log().see(None, 30).save("empty.log")
    host("regress", thirty, "one.log", status=3)
    host("regress", "one.log", thirty, status=3)
    Path("pear.log").write_bytes(request_line("pear", 30) + Log().see("pear", 30).bytes())
    assert "choose one with --scene" in host("regress", "one.log", "pear.log", status=2).stderr


def test_a_log_that_cannot_be_judged_never_becomes_a_baseline(host):
    Log().fault("camera", "no sensor").save("logs/banana.log")
    Path("logs/empty.log").touch()
    assert host("regress", "logs", "--update", status=3).stdout.count("not recorded") == 2
    host("regress", "logs", status=3)
    for log in list(Path("logs").glob("*.log")):
        log.unlink()
    host("regress", "logs", status=3)
    good().save("logs/banana.log")
    host("regress", "logs", "--update")
    recorded = Path("logs/baseline.json").read_text()
    Log().fault("camera", "no sensor").save("logs/banana.log")
    host("regress", "logs", "--update", status=3)
    assert Path("logs/baseline.json").read_text() == recorded
    # The first release did record such logs.
    good().save("logs/banana.log")
    Path("logs/baseline.json").write_text(recorded.replace('"status": 0', '"status": 3'))
    assert "the old run could not be judged" in host("regress", "logs", status=3).stdout


def test_every_figure_of_a_comparison(host):
    new = Log().see("banana", 27, score=0.8, elapsed_ms=27).see("pear", 2, elapsed_ms=27).see(None, 4, elapsed_ms=27)
    del new.lines[30:33]
    result = host("regress", good().save("banana.log"), new.save("new.log"), "--json", status=1)
    assert [(one["name"], one["old"], one["new"], one["allowed"]) for one in result.json["comparisons"][0]["checks"]][
        3:
    ] == [
        ("unusable frames", "0.0%", "9.1%", "5 points up"),
        ("resets", "0", "0", "no more"),
        ("errors", "0", "0", "no more"),
        ("hit rate", "93.3%", "90.0%", "10 points down"),
        ("false accepts", "0 in 30", "2 in 30", "no more"),
        ("confusions", "none", "pear 2", "no new label"),
        ("mean score", "0.851", "0.727", "0.05 down"),
        ("forward time", "25.0 ms", "27.0 ms", "10% up"),
        ("stock-ins", "1, 0 wrong", "1, 0 wrong", "as many, no more wrong"),
    ]


def test_one_of_our_logs_is_compared_with_a_bare_one(host):
    assert "not in bare logits" in host("regress", SAMPLES / "clean.log", good().save("banana.log")).stdout
