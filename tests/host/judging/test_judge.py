import tracemalloc
from itertools import repeat

import pytest
from msgspec.structs import astuple

import k210_host
from k210_firmware.k210_telemetry import fault
from k210_host.judging.judge import judge
from k210_host.operations.recording import request_line
from k210_host.telemetry.parser import parse
from support.logs import BOOT, Log, bare_line, wire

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
    verdict = k210_host.replay(Log().see("banana", 26).fault(kind, text).save("banana.log"))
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


@TASKS
def test_a_stock_in_fails_an_empty_scene_even_where_its_accepted_frames_are_missing(task):
    event = next(line for line in Log(task=task).see("pear", 30).bytes().decode().split("\r\n") if line[:2] == "@E")
    assert ruling(Log(task=task).see(None, 30).say(event), "empty") == (1, "false_accepts")


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (fault("camera", "Sensor timeout!"), (3, "camera_fault")),
        (fault("app", "on_frame raised NameError"), (3, "script_fault")),
        ("core dump: fault load", (3, "board_crashed")),
        ("Traceback (most recent call last):\nOSError: 5", (3, "board_crashed")),
        ("Traceback (most recent call last):\nKeyboardInterrupt:", (0, "enough_hits")),
        (fault("unplugged", "the port closed"), (0, "enough_hits")),
    ],
)
def test_a_fault_after_the_judged_frames_counts_unless_a_person_ended_the_run(ending, expected):
    assert ruling(Log().see("banana", 40).say(ending), "banana") == expected


def test_a_crash_before_the_first_frame_belongs_to_an_earlier_attempt():
    lines = ["Traceback (most recent call last):", "NameError: x", *[bare_line()] * 30]
    assert ruling(lines, "banana") == (0, "enough_hits")


@pytest.mark.parametrize(("misses", "more", "status"), [(3, 0, 0), (6, 0, 0), (7, 0, 1), (6, 24, 0), (7, 23, 1)])
def test_the_run_after_a_restart_counts_once_it_cannot_pass(misses, more, status):
    later = Log(run="r2").see(None, misses).see("banana", more)
    assert ruling(Log().see("banana", 30).say(BOOT, *later.lines), "banana")[0] == status


def test_a_lone_bare_logit_is_a_sigmoid():
    def lines(logit):
        return [f"V3_FORWARD n=1 elapsed_ms=5 top5=[('nut', {logit})]"] * 30

    assert [ruling(lines(logit), "empty")[0] for logit in (-20.0, -0.1, 1.5, 3000.0)] == [0, 0, 1, 1]


@pytest.mark.parametrize("printed", ["//./////", "/.//////e+64", "-/.//////e+64"])
def test_maixpys_way_of_printing_nan_and_infinity_is_not_finite(printed):
    lines = [bare_line(values=FLAT).replace("0.017", printed)] * 30
    assert (ruling(lines, "banana"), ruling(lines, "empty")) == ((1, "too_few_hits"), (1, "not_finite"))


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ([BOOT, fault("reset", "the board restarted in mid-run")], "reset_mid_run"),
        ([BOOT, fault("camera", "no sensor"), BOOT], "camera_fault"),
        ([BOOT, "Traceback (most recent call last):", "OSError: 5", BOOT], "board_crashed"),
    ],
)
def test_a_fault_between_two_good_runs_counts(trouble, reason):
    assert ruling(Log().see("banana", 35).say(*trouble, *Log(run="r2").see("banana", 35).lines), "banana") == (
        3,
        reason,
    )


@pytest.mark.parametrize(("hits", "dark", "lost"), [(18, 3, 3), (17, 3, 3), (22, 0, 1), (23, 1, 0), (10, 0, 2)])
def test_unseen_frames_excuse_a_failure_only_if_they_could_have_made_it_a_pass(hits, dark, lost):
    log = Log().see("banana", lost + hits).see(None, dark, decision="D").see(None, 30)
    assert ruling(damaged(log, *range(lost)), "banana")[0] == (3 if hits + dark + lost >= 24 else 1)


def test_every_figure_of_a_verdict():
    log = Log().see("banana", 20, elapsed_ms=20).see("pear", 3, elapsed_ms=90).see(None, 12).see("banana", 30)
    del log.lines[28:35]
    verdict = judge(parse([log.bytes()]), "banana")
    assert {name: count for name, count in verdict.outcomes.items() if count} == {
        "hit": 20,
        "false_accept": 3,
        "rejected": 4,
        "lost": 3,
    }
    assert (verdict.frames, verdict.needed, verdict.accepted, verdict.forward_ms) == (30, 24, 23, 20)
    assert (verdict.frames_parsed, verdict.lost_frames, astuple(verdict.whole_log)) == (58, 7, (65, 50, 53, 15, 5))


def test_a_whole_run_after_a_restart_is_judged_like_the_first():
    capped = Log(run="r2").see(None, 30, decision="D")
    assert ruling(Log().see("banana", 30).say(BOOT, *capped.lines), "banana") == (3, "camera_dark")
