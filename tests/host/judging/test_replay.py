"""host replay: what a log is judged by, and what is said of it."""

import subprocess
import sys
from pathlib import Path

import junitparser
import pytest

import k210_host
from k210_host.bundle.manifest import Thresholds
from k210_host.bundle.store import load_bundle, update_manifest
from k210_host.operations.recording import request_line
from support.bundles import make_bundle
from support.logs import BOOT, SAMPLES, Log, bare_line, wire

TRACEBACK = 'Traceback (most recent call last):\n  File "main.py", line 7, in <module>\n'


def accepted(path, scene, log, frames=30):
    """As `host accept` leaves it. A second run is appended."""
    with Path(path).open("ab") as file:
        file.write(request_line(scene, frames) + log.bytes())
    return path


def test_the_recorded_scene_and_length_are_the_defaults(host):
    log = accepted("apple.log", "banana", Log().see("banana", 30).see("apple", 70), frames=100)
    for words in (["replay"], ["replay", "--scene", "banana"], ["report"]):
        result = host(*words, log, "--json", status=None).json
        assert (result["scene"], result["frames"], result["reason"]) == ("banana", 100, "too_few_hits")
    assert host("replay", log, "--frames", 30, "--json").json["hits"] == 30


def test_the_call_gives_the_fields_of_json(host):
    log = accepted("run.log", "banana", Log().see("banana", 25).see("pear", 5))
    verdict, printed = k210_host.replay(log), host("replay", log, "--json").json
    assert (verdict.passed, verdict.hits, verdict.accepted, verdict.confusions) == (True, 25, 30, {"pear": 5})
    assert all(getattr(verdict, key) == value for key, value in printed.items() if key != "whole_log")
    for wrong in ({"frames": 0}, {"frames": 10**7}, {"threshold": 1.5}, {"scene": " "}):
        with pytest.raises(k210_host.HostError):
            k210_host.replay(log, **wrong)


def test_a_run_never_passes_as_another_scene(host):
    weak = accepted("weak.log", "香蕉", Log(zh=(None, "香蕉")).see(None, 30))
    assert host("replay", weak, "--scene", "empty", "--json", status=3).json["reason"] == "other_scene"
    host("replay", accepted("wrong.log", "empty", Log().see("pear", 30)), "--scene", "pear", status=3)
    host("replay", accepted("zh.log", "香蕉", Log(zh=(None, "香蕉")).see("banana", 30)), "--scene", "Banana")
    host("replay", accepted("other.log", "unknown", Log().see(None, 30)), "--scene", "empty")
    host("replay", accepted("shelf.log", "empty", Log().see(None, 30)), "--scene", "unknown", status=3)


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_every_run_in_a_file_counts(host, failing):
    for run in range(3):
        accepted("all.log", "banana", Log(run=f"r{run}").see(None if run == failing else "banana", 30))
    result = host("replay", "all.log", "--scene", "banana", "--json", status=1).json
    assert (result["runs"], result["hits"], result["whole_log"]["hits"]) == (3, 0, 60)
    assert result["explanation"].startswith(f"in run {failing + 1} of 3")


def test_each_run_is_judged_as_its_own_scene_and_one_that_never_began_counts(host):
    accepted("all.log", "banana", Log().see("banana", 30))
    accepted("all.log", "empty", Log(run="r2").see(None, 10), frames=10)
    host("replay", "all.log")
    accepted("all.log", "banana", Log(run="r3").fault("camera", "no sensor"))
    accepted("all.log", "banana", Log(run="r4").see("banana", 30))
    assert "in run 3 of 4, no sensor" in host("replay", "all.log", status=3).stdout


@pytest.mark.parametrize(
    ("name", "scene"),
    [("day 2/Banana_3.log", "banana"), ("banana bread.log", "banana bread"), ("empty/1.log", "empty")],
)
def test_a_scene_that_was_not_recorded_comes_from_the_name_and_never_from_the_frames(host, name, scene):
    log = Log(labels=("banana", "banana bread", "pear")).see("pear", 30)
    assert host("replay", log.save(name), "--json", status=1).json["scene"] == scene
    for unclear in ("bananas.log", "banana or pear.log"):
        advice = host("replay", log.save(unclear), status=2).stderr.partition("does not say")[2]
        assert ("--scene" in advice, "pear" in advice) == (True, False)


@pytest.mark.parametrize(
    ("values", "threshold", "reason"),
    [
        ((0.6, 0.2, 0.1, 0.05, 0.05), 0.55, "enough_hits"),
        ((0.6, 0.2, 0.1, 0.05, 0.05), 0.65, "too_few_hits"),
        ((7.5, 5.0, 4.25, 3.5, 3.0), 0.9, "too_few_hits"),
        ((7.5, 5.0, 4.25, 3.5, 3.0), 0.5, "not_proven"),
        ((7.5, 5.0, 4.25, 3.5, 3.0), 0.4, "enough_hits"),
    ],
)
def test_a_threshold_that_is_given_applies_to_bare_lines(values, threshold, reason):
    Path("banana.log").write_bytes(wire([bare_line(values=values)] * 30))
    assert (k210_host.replay("banana.log").passed, k210_host.replay("banana.log", threshold=threshold).reason) == (
        True,
        reason,
    )


def test_a_bundles_threshold_margin_and_background_apply_to_bare_lines():
    line = "V3_FORWARD n=3 elapsed_ms=5 top5=[('lime', 2.0), ('plum', 1.0), ('apple', 0.0)]"
    Path("run.log").write_bytes(wire([line] * 30))

    def reason(scene, threshold=0.5, margin=0.0, **changes):
        bundle = update_manifest(
            load_bundle(make_bundle(Path("b"))), thresholds=Thresholds(threshold, margin), **changes
        )
        return k210_host.replay("run.log", scene, bundle=bundle).reason

    assert [reason("lime", threshold=0.66), reason("lime", threshold=0.67)] == ["enough_hits", "too_few_hits"]
    assert [reason("lime", margin=0.41), reason("lime", margin=0.43)] == ["enough_hits", "too_few_hits"]
    assert [reason("empty"), reason("empty", background="lime")] == ["false_accepts", "all_rejected"]


def test_a_threshold_that_is_given_decides_our_own_frames_again(host):
    log = Log().see("banana", 30, score=0.7).save("banana.log")
    text = host("replay", log, "--threshold", 0.75, status=1).stdout
    assert ("decided again" in text, "the threshold of 0.75 or the margin rejects it" in text) == (True, True)
    host("replay", log, "--threshold", 0.65)
    boxes = Log(task="detector").see(None, 30).save("empty.log")
    assert "no boxes under 0.5" in host("replay", boxes, "--threshold", 0.3, status=3).stderr


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        (TRACEBACK + "MemoryError: Out of normal MicroPython Heap Memory!", "MicroPython's own heap"),
        (TRACEBACK + "AttributeError: 'Image' object has no attribute 'rotation_corr'", "build of MaixPy lacks"),
        ("err: we only support V3 now, get V123\n" + TRACEBACK + "ValueError: kpu: load error -2", "no model at"),
        ("E (1) SYSCALL: Out of memory\n" + TRACEBACK + "ValueError: [MAIXPY]kpu: load error:6", "smaller model"),
        (TRACEBACK + "OSError: [Errno 12] ENOMEM", "camera's buffers"),
        (TRACEBACK + "ValueError: [MAIXPY]kpu: region_layer_init err!", "number of anchors"),
        ("[//./////, //./////, //./////]", "wrong memory"),
        (TRACEBACK + "NameError: name 'x' isn't defined", "stopped with an error"),
        (TRACEBACK + "ImportError: no module named 'KPU'", "the board runs CanMV"),
        (TRACEBACK + "ImportError: no module named 'Maix'", "the board runs CanMV"),
        (TRACEBACK + "ImportError: no module named 'maix'", "the board runs MaixPy v1"),
        (TRACEBACK + "ImportError: no module named 'media.sensor'", "another chip"),
        (TRACEBACK + "OSError: [Errno 19] ENODEV", "no SD card"),
        (TRACEBACK + "OSError: [Errno 2] ENOENT", "not where the script looks"),
        (TRACEBACK + "OSError: Failed to init model", "must be V3 or V4"),
        (TRACEBACK + "MemoryError: model buffer memory allocation failed", "system heap"),
        ("E (1000) SYSCALL: Out of memo\ncore dump: fault store", "system heap"),
        (bare_line() + "\n" + TRACEBACK + "OSError: [Errno 19] ENODEV", "no SD card"),
        ("hello", "baud rate"),
        (bare_line(), "longer run"),
    ],
)
def test_the_advice_fits_why_a_log_is_short(output, advice):
    Path("putty.log").write_bytes(wire([BOOT, output]))
    verdict = k210_host.replay("putty.log", "nut" if output == bare_line() else None)
    assert verdict.diagnosis.next.startswith("host ")
    assert (verdict.reason, advice in verdict.remedy) == ("too_few_frames", True), verdict.remedy


def test_a_log_saved_as_gbk_reads_like_utf8():
    line = "V3_FORWARD n=2 elapsed_ms=25 top5=[('香蕉', 7.5), ('苹果', 5.0)]"
    text = wire([BOOT, *["开机" if at == 3000 else "." * 30 for at in range(3001)], *[line] * 30]).decode()
    verdicts = []
    for encoding in ("utf-8", "gbk"):
        Path("run.log").write_bytes(b"\xff\x00\x9c\r\n" + text.encode(encoding))
        verdicts.append(k210_host.replay("run.log", "香蕉"))
    assert (verdicts[0].hits, verdicts[1]) == (30, verdicts[0])


def test_the_emulated_chips_banner_makes_any_scripts_log_virtual():
    banner = ["[MAIXPY] Flash:0x56:0x17", BOOT, "MicroPython v0.6.2-84-g8fcd84a58 on 2022-05-18; Sipeed_M1"]
    for lines in ([bare_line()] * 30, Log(source="hardware").see("banana", 30).lines):
        Path("banana.log").write_bytes(wire([*banner, *lines]))
        verdict = k210_host.replay("banana.log")
        assert (verdict.source, verdict.maixpy) == ("virtual", "v0.6.2-84-g8fcd84a58")


@pytest.mark.parametrize("source", ["virtual", "hardware"])
def test_the_source_and_the_caveats_survive(host, source):
    log = Log(source=source).see("banana", 30).save("run.log")
    assert host("replay", log, "--scene", "banana", "--json").json["source"] == source
    text = host("replay", log, "--scene", "banana").stdout
    assert ("virtual board" in text, "untuned" in text, "Research-only" in text) == (
        source == "virtual",
        True,
        True,
    )


def test_a_tuned_release_on_hardware_has_no_caveat(host):
    log = Log(tuned=True, research_only=False).see("banana", 30).save("run.log")
    assert host("replay", log, "--scene", "banana", "--json").json["caveats"] == []


def test_a_bare_log_says_that_top_1_counted(host):
    assert "top-1 counts" in host("replay", SAMPLES / "clean.log", "--scene", "banana").stdout


def test_the_users_threshold_decides_a_bare_empty_scene(host):
    Path("bare.log").write_bytes(wire([bare_line(values=(0.4, 0.2, 0.1, 0.1, 0.1))] * 30))
    host("replay", "bare.log", "--scene", "empty")
    host("replay", "bare.log", "--scene", "empty", "--threshold", 0.35, status=1)


def test_a_scene_may_be_named_in_chinese_but_not_misspelt(host):
    log = Log(zh=(None, "香蕉")).see("banana", 30).save("run.log")
    assert host("replay", log, "--scene", "香蕉", "--json").json["hits"] == 30
    assert "did you mean: banana" in host("replay", log, "--scene", "bananna", status=2).stderr


@pytest.mark.parametrize(
    ("name", "status", "result"),
    [
        ("clean", 0, []),
        ("teraterm_23_of_30", 1, [junitparser.Failure]),
        ("model_load_error", 3, [junitparser.Error]),
    ],
)
def test_json_and_junit_on_every_exit(host, name, status, result):
    keys = host("replay", SAMPLES / f"{name}.log", "--scene", "banana", "--json", "--junit", "j.xml", status=status)
    assert {"passed", "reason", "frames", "hits", "accepted", "source", "frames_parsed"} < set(keys.json)
    ((case,),) = junitparser.JUnitXml.fromfile("j.xml")
    assert [type(entry) for entry in case.result] == result


def test_labels_stay_text_in_xml_and_on_the_terminal(host):
    label = "<a>&\x1b[2J\x00"
    log = Log(labels=(label, "banana")).see(label, 30).save("run.log")
    assert "\x1b" not in host("replay", log, "--scene", "banana", "--junit", "j.xml", status=1).stdout
    ((case,),) = junitparser.JUnitXml.fromfile("j.xml")
    assert r"<a>&\x1b[2J\x00 30" in case.system_out


def test_an_error_replaces_an_earlier_passing_report_but_no_report_replaces_a_log(host):
    log = Log().see("banana", 30).save("run.log")
    host("replay", log, "--scene", "banana", "--junit", "j.xml")
    host("replay", log, "--scene", "bananna", "--junit", "j.xml", status=2)
    assert junitparser.JUnitXml.fromfile("j.xml").errors == 1
    host("replay", log, "--scene", "banana", "--junit", log, status=2)
    host("replay", log, "--scene", "banana")


def test_it_imports_nothing_heavy():
    words = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "k210_host",
        "replay",
        SAMPLES / "clean.log",
        "--scene",
        "banana",
    ]
    imported = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert not {line.split("|")[-1].strip() for line in imported.splitlines()} & {"numpy", "rich", "serial"}


def test_nothing_there_and_an_unknown_item_are_different_answers(host):
    def verdict(scene, with_item):
        log = Log().items([(-1, 0.3, 40, 40, 120, 120)], with_item).items([], 30 - with_item)
        return k210_host.replay(log.save("run.log"), scene)

    assert [verdict("unknown", count).reason for count in (0, 14, 15)] == ["no_item", "no_item", "all_rejected"]
    empty = verdict("empty", 4)
    assert (empty.passed, empty.nothing_there, empty.unknown_items) == (True, 26, 4)
    assert "nothing there 26, an unknown item 4" in host("replay", "run.log", "--scene", "empty").stdout
