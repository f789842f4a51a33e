import subprocess
import sys
import tracemalloc
from itertools import repeat
from pathlib import Path

import junitparser
import pytest
from msgspec.structs import astuple

from k210_host.judging.judge import judge
from k210_host.operations.recording import request_line
from k210_host.telemetry.parser import parse
from support.logs import BOOT, SAMPLES, Log, bare_line, wire

TASKS = pytest.mark.parametrize("task", ["classifier", "detector"])
FLAT = (0.02, 0.019, 0.018, 0.017, 0.016)


def ruling(log, scene, frames=30):
    verdict = judge(parse([log.bytes() if isinstance(log, Log) else wire(log)]), scene, frames)
    assert verdict.passed == (verdict.status == 0)
    return verdict.status, verdict.reason


def damaged(log, *frames):
    for frame in frames:
        log.lines[frame + 1] = log.lines[frame + 1].replace("25", "26", 1)
    return log


@TASKS
@pytest.mark.parametrize(("frames", "needed"), [(30, 24), (10, 8), (7, 6), (1, 1), (31, 25)])
def test_a_label_needs_80_percent(task, frames, needed):
    enough = Log(task=task).see(None, frames - needed).see("banana", needed)
    one_short = Log(task=task).see("apple", frames - needed + 1).see("banana", needed + 20)
    assert ruling(enough, "BaNaNa", frames) == (0, "enough_hits")
    assert ruling(one_short, "banana", frames) == (1, "too_few_hits")


@TASKS
def test_a_model_that_accepts_nothing_passes_only_the_empty_scene(task):
    log = Log(task=task, threshold=0.95).see("banana", 30)
    assert (ruling(log, "banana"), ruling(log, "Empty")) == ((1, "too_few_hits"), (0, "all_rejected"))


def test_the_background_class_and_a_small_margin_are_rejections():
    log = Log(background=0, margin=0.3, threshold=0.3).see("apple", 29).output([0.05, 0.45, 0.35, 0.05, 0.05, 0.05])
    assert ruling(log, "empty") == (0, "all_rejected")


@TASKS
@pytest.mark.parametrize("before", [0, 29, 30, 200])
def test_one_accepted_frame_anywhere_fails_empty(task, before):
    assert ruling(Log(task=task).see(None, before).see("pear").see(None, 40), "empty") == (1, "false_accepts")


def test_an_accepted_frame_after_a_later_reset_fails_empty_too():
    log = Log().see(None, 30).say(BOOT, *Log().see("pear").lines)
    assert ruling(log, "empty") == (1, "false_accepts")


@TASKS
@pytest.mark.parametrize("frame", [0, 12, 29])
def test_a_lost_or_damaged_frame_is_no_rejection(task, frame):
    lost = Log(task=task).see(None, 40)
    del lost.lines[frame + 1]
    assert ruling(lost, "empty") == (3, "frames_lost")
    assert ruling(damaged(Log(task=task).see(None, 30), frame), "empty") == (3, "frames_lost")


@TASKS
def test_a_damaged_frame_takes_up_its_slot(task):
    assert ruling(damaged(Log(task=task).see("banana", 30), *range(24, 30)), "banana") == (0, "enough_hits")
    assert ruling(damaged(Log(task=task).see("banana", 60), *range(7)), "banana") == (3, "frames_lost")
    assert ruling(damaged(Log(task=task).see("apple", 30), 3), "banana") == (1, "too_few_hits")


def test_our_lines_never_count_as_bare_ones():
    lines = Log(threshold=0.95).see("banana", 40).lines
    assert ruling([line.split("\n")[0] for line in lines], "banana")[0] == 3
    assert ruling([line[:-1] for line in lines[1:]], "banana")[0] == 3


@TASKS
def test_a_log_cut_anywhere_before_its_end_does_not_pass(task):
    data = Log(task=task).see("banana", 30).bytes()
    for size in range(len(data) - 320, len(data) - 2):
        assert not judge(parse([data[:size]]), "banana").passed, data[size - 20 : size]


def test_one_frame_pasted_thirty_times_is_no_run():
    start, frame = Log().see("banana").lines
    assert ruling([start, *[frame] * 30], "banana") == (3, "reset_mid_run")


@pytest.mark.parametrize("between", [[BOOT], [], ["[MaixPy]: soft reboot"]])
def test_frames_are_never_joined_across_a_reset(between):
    assert ruling(Log().see("banana", 29).say(*between, *Log().see("banana", 40).lines), "banana") == (
        3,
        "reset_mid_run",
    )


@pytest.mark.parametrize(
    "boot", [BOOT, "[MAIXPY]Pll0:freq:806000000", "core dump: fault load", bare_line()[:50] + "[MaixPy] init end"]
)
def test_any_sign_of_a_boot_parts_bare_frames(boot):
    assert ruling([*[bare_line()] * 20, boot, *[bare_line()] * 20], "banana") == (3, "reset_mid_run")


def test_a_start_that_was_mended_and_a_later_restart_are_reported_but_change_no_verdict():
    log = Log().fault("camera", "OSError: Reset Failed").say(BOOT, *Log().see("banana", 30).see("apple", 9).lines)
    verdict = judge(parse([log.say(BOOT, *Log().see("banana", 5).lines).bytes()]), "banana")
    assert (verdict.passed, verdict.resets_mid_run, verdict.errors) == (True, 1, ["OSError: Reset Failed"])
    assert astuple(verdict.whole_log) == (44, 35, 44, 21, 9)


@TASKS
@pytest.mark.parametrize(
    ("decision", "empty", "label"),
    [
        ("D", (3, "camera_dark"), (3, "camera_dark")),
        ("F", (1, "not_finite"), (1, "too_few_hits")),
        ("O", (3, "too_many_boxes"), (3, "too_many_boxes")),
    ],
)
def test_a_frame_in_which_the_model_could_not_look_is_neither_hit_nor_rejection(task, decision, empty, label):
    assert ruling(Log(task=task).see(None, 29).see(None, decision=decision), "empty") == empty
    assert ruling(Log(task=task).see("banana", 30, decision=decision), "banana") == label


@pytest.mark.parametrize(
    ("kind", "text", "reason", "remedy"),
    [
        ("camera", "RuntimeError: Sensor timeout!", "camera_fault", "ribbon"),
        ("model", "load error:2006, ERR_NO_MEM: memory not enough", "model_fault", "smaller model"),
        ("model", "load error:2002, ERR_KMODEL_VERSION", "model_fault", "no model at that address"),
        ("silence", "nothing for 5 s", "board_silent", "reset"),
        ("unplugged", "the port closed", "board_unplugged", "cable"),
        ("reset", "the board restarted", "reset_mid_run", "power"),
        ("firmware", "NameError: x", "board_fault", "host flash"),
    ],
)
def test_a_board_fault_is_never_a_failed_model(kind, text, reason, remedy):
    verdict = judge(parse([Log().see("banana", 26).fault(kind, text).bytes()]), "banana")
    assert (verdict.status, verdict.reason, verdict.explanation) == (3, reason, text)
    assert remedy in verdict.remedy


def test_a_model_that_is_not_verified_is_not_judged():
    assert ruling(Log(digest="00").see("banana", 30), "banana") == (3, "model_fault")
    log = Log().see("banana", 30)
    log.lines[0] = log.lines[0].replace("hardware", "hardwbre")
    assert ruling(log, "banana") == (3, "start_damaged")


def test_a_run_of_host_accept_must_have_its_start_record():
    frames = Log().see("banana", 30).lines[1:]
    assert ruling(frames, "banana") == (0, "enough_hits")
    assert ruling([request_line("banana", 30).decode().strip(), *frames], "banana") == (3, "start_damaged")


def test_a_crowd_of_boxes_later_in_the_log_is_no_empty_scene():
    assert ruling(Log(task="detector").see(None, 30).see("pear", decision="O"), "empty") == (3, "too_many_boxes")


def test_boxes_without_a_start_record_have_no_labels():
    assert ruling(Log(task="detector").see("banana", 30).lines[1:], "banana") == (3, "labels_unknown")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (FLAT, (0, "all_rejected")),
        ((2.0, 1.9, 1.9, 1.8, 1.7), (0, "all_rejected")),
        ((7.5, 5.0, 4.25, 3.5, 3.0), (3, "not_proven")),
        ((0.9, 0.85, 0.8, 0.8, 0.7), (3, "not_proven")),
        ((0.9, 0.05, 0.02, 0.01, 0.01), (1, "false_accepts")),
        ((20.0, 5.0, 4.0, 3.0, 2.0), (1, "false_accepts")),
        ((float("nan"), 0.0, 0.0, 0.0, 0.0), (1, "not_finite")),
    ],
)
def test_bare_lines_pass_empty_only_where_the_values_prove_it(values, expected):
    assert ruling([*[bare_line(values=FLAT)] * 29, bare_line(values=values)], "empty") == expected


def test_a_bare_empty_scene_with_damage_or_a_later_doubt_does_not_pass():
    quiet = [bare_line(values=FLAT)] * 30
    assert ruling([*quiet[:5], bare_line()[:70], *quiet], "empty") == (3, "frames_lost")
    assert ruling([*quiet, bare_line()], "empty") == (3, "not_proven")


def test_memory_does_not_grow_with_the_log():
    def peak_bytes(blocks):
        tracemalloc.start()
        assert judge(parse(repeat(wire([bare_line()] * 100), blocks)), "banana").frames_parsed == 100 * blocks
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(200) < 1.5 * peak_bytes(50)


class TestReplay:
    @pytest.mark.parametrize("source", ["virtual", "hardware"])
    def test_the_source_and_the_caveats_survive(self, host, source):
        log = Log(source=source).see("banana", 30).save("run.log")
        assert host("replay", log, "--scene", "banana", "--json").json["source"] == source
        text = host("replay", log, "--scene", "banana").stdout
        assert ("virtual board" in text, "untuned" in text, "Research-only" in text) == (
            source == "virtual",
            True,
            True,
        )

    def test_a_tuned_release_on_hardware_has_no_caveat(self, host):
        log = Log(tuned=True, research_only=False).see("banana", 30).save("run.log")
        assert host("replay", log, "--scene", "banana", "--json").json["caveats"] == []

    def test_a_bare_log_says_that_top_1_counted(self, host):
        assert "top-1 counts" in host("replay", SAMPLES / "clean.log", "--scene", "banana").stdout

    def test_the_users_threshold_decides_a_bare_empty_scene(self, host):
        Path("bare.log").write_bytes(wire([bare_line(values=(0.4, 0.2, 0.1, 0.1, 0.1))] * 30))
        host("replay", "bare.log", "--scene", "empty")
        host("replay", "bare.log", "--scene", "empty", "--threshold", 0.35, status=1)

    def test_a_scene_may_be_named_in_chinese_but_not_misspelt(self, host):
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
    def test_json_and_junit_on_every_exit(self, host, name, status, result):
        keys = host("replay", SAMPLES / f"{name}.log", "--scene", "banana", "--json", "--junit", "j.xml", status=status)
        assert {"passed", "reason", "frames", "hits", "accepted", "source", "frames_parsed"} < set(keys.json)
        ((case,),) = junitparser.JUnitXml.fromfile("j.xml")
        assert [type(entry) for entry in case.result] == result

    def test_labels_stay_text_in_xml_and_on_the_terminal(self, host):
        label = "<a>&\x1b[2J\x00"
        log = Log(labels=(label, "banana")).see(label, 30).save("run.log")
        assert "\x1b" not in host("replay", log, "--scene", "banana", "--junit", "j.xml", status=1).stdout
        ((case,),) = junitparser.JUnitXml.fromfile("j.xml")
        assert r"<a>&\x1b[2J\x00 30" in case.system_out

    def test_an_error_replaces_an_earlier_passing_report_but_no_report_replaces_a_log(self, host):
        log = Log().see("banana", 30).save("run.log")
        host("replay", log, "--scene", "banana", "--junit", "j.xml")
        host("replay", log, "--scene", "bananna", "--junit", "j.xml", status=2)
        assert junitparser.JUnitXml.fromfile("j.xml").errors == 1
        host("replay", log, "--scene", "banana", "--junit", log, status=2)
        host("replay", log, "--scene", "banana")

    def test_it_imports_nothing_heavy(self):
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
