from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from k210_firmware import k210_rule
from k210_host.bundle.settings import board_settings
from k210_host.bundle.store import load_bundle
from k210_host.judging.rerun import read_frame
from k210_host.judging.sweep import MARGIN_STEPS, STEPS, count_accepted
from k210_host.operations.recording import request_line
from k210_host.telemetry.records import Box, Frame
from support.bundles import make_bundle
from support.logs import SAMPLES, Log, bare_line, wire

PLACE = (40, 40, 120, 120)


@pytest.fixture
def tune(host):
    def run(target, empty, *words, status=0):
        return host("tune", target.save("banana.log"), empty.save("empty.log"), *words, "--json", status=status).json

    return run


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 200).map(lambda step: step / 200)), max_size=4))
def test_the_sweep_equals_the_firmwares_rule_at_every_point(found):
    frame = Frame(
        0,
        None,
        "A",
        sequence=0,
        boxes=tuple(Box(class_id, score, 0, 0, 1, 1, str(class_id)) for class_id, score in found),
    )
    counts = count_accepted([read_frame(frame)], {"2"})
    for step in range(STEPS):
        boxes = [box for box in found if box[1] > step / STEPS]
        rules = (k210_rule.Rule(step / STEPS, margin / STEPS, 2) for margin in range(MARGIN_STEPS))
        assert list(counts[step]) == [rule.detect(boxes)[0] == k210_rule.ACCEPTED for rule in rules]


def test_the_choice_lies_midway_between_the_scenes(tune):
    result = tune(Log().see("banana", 27, score=0.905).see("pear", 3, score=0.95), Log().see("kiwi", 30, score=0.605))
    choice = result["choice"]
    assert (choice["threshold"], choice["margin"], choice["room"]) == (0.76, 0, 0.14)
    assert (choice["recall"], choice["accuracy"], choice["false_accepts"]) == (0.9, 0.9, 0)
    assert {point["threshold"]: point["false_accepts"] for point in result["curve"]}[0.6] == 30


def test_k_leaves_a_frame_to_spare_over_the_longest_wrong_streak(tune):
    choice = tune(Log().see("pear", 4).see("banana", 26), Log().see(None, 30))["choice"]
    assert choice["window"] > choice["agree"] >= 6


def test_a_margin_is_chosen_where_no_threshold_parts_the_scenes(tune):
    empty = Log(threshold=0.3)
    for _ in range(30):
        empty.output([0.55, 0.41, 0.01, 0.01, 0.01, 0.01])
    assert 0.16 < tune(Log(threshold=0.3).see("banana", 30, score=0.5), empty)["choice"]["margin"] < 0.38


@pytest.mark.parametrize("empty_score", [0.95, 0.885])
def test_it_says_when_no_point_exists_or_none_has_room(tune, empty_score):
    result = tune(Log().see("banana", 30, score=0.905), Log().see("kiwi", 30, score=empty_score), status=1)
    assert result["choice"] is None
    assert "up to a threshold of 0.9," in result["explanation"]


def test_every_target_log_must_keep_its_recall(host):
    Log().see("banana", 300).save("logs/banana.log")
    Log().see("pear", 30, score=0.405).save("logs/pear/1.log")
    Log().see(None, 30).save("logs/empty.log")
    Log().see("kiwi", 30, score=0.2).save("logs/unknown.log")
    assert host("tune", "logs", "--json").json["choice"]["threshold"] < 0.4


def test_a_detectors_logs_cannot_answer_below_their_threshold(tune):
    quiet = Log(task="detector").see(None, 30)
    result = tune(Log(task="detector").see("banana", 30, score=0.805), quiet)
    assert (result["curve"][0]["threshold"], result["choice"]["threshold"]) == (0.5, 0.65)
    assert "cannot answer for thresholds under 0.5" in result["notes"][0]
    weak = Log(task="detector").see("banana", 15).see(None, 15)
    assert "record them again" in tune(weak, quiet, status=3)["explanation"]


def test_logs_that_cannot_answer_are_named(host, tune):
    target = Log().see("banana", 30)
    assert "no frame" in tune(target, Log().see(None, 30, decision="D"), status=3)["error"]
    assert "needs 24" in tune(target, Log().see(None, 5), status=3)["error"]
    assert "another model" in tune(target, Log(model_sha256="00").see(None, 30), status=3)["error"]
    assert "five logits" in host("tune", f"banana={SAMPLES / 'clean.log'}", "empty.log", status=3).stderr
    assert "an empty scene" in host("tune", "banana.log", status=2).stderr
    assert "which scene" in host("tune", target.save("x.log"), "empty.log", status=2).stderr


def test_bare_probabilities_can_be_tuned(host):
    Path("shelf.log").write_bytes(wire([bare_line(values=(0.3, 0.2, 0.1, 0.1, 0.1))] * 30))
    text = host("tune", f"banana={SAMPLES / 'powershell_utf16_probabilities.log'}", "empty=shelf.log").stdout
    assert "<- chosen" in text


def test_only_write_changes_the_bundle_and_regress_then_agrees(host):
    bundle = make_bundle(Path("b"))
    Log(board_settings(load_bundle(bundle))).see("lime", 30, score=0.905).save("logs/lime.log")
    Log(board_settings(load_bundle(bundle))).see("plum", 30, score=0.605).save("logs/empty.log")
    host("tune", "logs", "--bundle", bundle)
    assert not load_bundle(bundle).manifest.thresholds.tuned
    host("tune", "logs", "--bundle", bundle, "--write", "--junit", "j.xml")
    thresholds = load_bundle(bundle).manifest.thresholds
    assert (thresholds.score, thresholds.tuned) == (0.76, True)
    host("regress", "logs", "--update")
    assert "false_accepts all_rejected" in " ".join(host("regress", "logs", "--bundle", bundle).stdout.split())


def test_the_threshold_is_never_lowered_without_a_log_of_other_food(host, tune):
    weak, quiet = Log().see("banana", 30, score=0.405), Log().see(None, 30)
    assert "--scene unknown" in tune(weak, quiet, status=3)["explanation"]
    tune(weak, quiet, Log().see("kiwi", 23, score=0.2).save("unknown.log"), status=3)
    choice = tune(weak, quiet, Log().see("kiwi", 24, score=0.2).save("unknown.log"))["choice"]
    assert (choice["threshold"], choice["room"]) == (0.35, 0.05)
    other = Log().see("kiwi", 3, score=0.45).see("kiwi", 27, score=0.2).save("unknown.log")
    assert "--allow-unknown" in tune(weak, quiet, other, status=1)["explanation"]
    text = host("tune", "banana.log", "empty.log", other, "--allow-unknown", 0.1).stdout
    assert "other food accepted: 3 of 30 (10%, 3-26%)" in text
    assert "empty scenes accepted: 0 of 30 (0%, 0-11%)" in text


def test_with_room_on_both_sides_the_choice_stays_at_or_over_the_present_threshold(tune):
    result = tune(Log().see("banana", 30, score=0.605), Log().see(None, 30))
    assert result["choice"]["threshold"] == 0.5
    assert result["choice"]["intervals"]["recall"] == [pytest.approx(0.886, abs=1e-3), 1]
    assert any("other food" in note for note in result["notes"])


def test_every_figure_of_a_tuning(tune):
    target = Log().see("banana", 27, score=0.905).see("pear", 3, score=0.705)
    other = Log().items([(4, 0.555, *PLACE)], 5).items([(-1, 0.2, *PLACE)], 25).save("unknown.log")
    result = tune(target, Log().see("kiwi", 6, score=0.605).see(None, 24), other)
    (point,) = (point for point in result["curve"] if point["threshold"] == 0.5)
    assert list(point.values()) == [0.5, 0, 27, 0.9, 0.9, 6, 5, 27 / 41, False]
    tried = {(trial["agree"], trial["window"]) for trial in result["confirmations"]}
    assert tried == {(agree, window) for window in (3, 4, 6, 8, 10) for agree in range(1, window + 1)}
    assert tune(target, Log().see("kiwi", 30, score=0.95), status=1)["explanation"] == (
        "no working point has 0.02 of room on both sides: a recall of 80% in every log holds up to a threshold of 0.9, "
        "and the empty scenes are quiet from 0.96"
    )


@pytest.mark.parametrize(("empty_score", "has_margin"), [(0.405, False), (0.495, True)])
def test_a_margin_is_chosen_only_where_it_more_than_doubles_the_room(tune, empty_score, has_margin):
    empty = Log(threshold=0.1)
    for _ in range(30):
        empty.output([empty_score, empty_score - 0.005, *[(1.005 - 2 * empty_score) / 4] * 4])
    choice = tune(Log(threshold=0.1).see("banana", 30, score=0.755), empty)["choice"]
    assert (choice["margin"] > 0) == has_margin


@pytest.mark.parametrize(
    "other",
    [
        Log().items([], 30).bytes(),
        Log().items([(-1, 0.2, *PLACE)], 23).items([], 30).bytes(),
        Log().see(None, 30).bytes(),
        request_line("empty", 30) + Log().see("kiwi", 30, score=0.2).bytes(),
    ],
    ids=["no item", "too few with an item", "scores like the empty scene's", "recorded as empty"],
)
def test_an_empty_view_is_no_evidence_about_other_food(tune, other):
    weak, quiet = Log().see("banana", 30, score=0.405), Log().see(None, 30)
    Path("other.log").write_bytes(other)
    result = tune(weak, quiet, "unknown=other.log", status=3)
    assert (result["frames"]["unknown"] < 24, result["frames"]["empty"]) == (True, 60)
    Log().items([(-1, 0.1, *PLACE)], 24).items([], 6).save("other.log")
    assert tune(weak, quiet, "unknown=other.log")["choice"]["threshold"] == 0.35


def test_an_item_that_the_empty_scene_has_too_is_no_other_food(tune):
    weak, room = Log().see("banana", 30, score=0.405), Log().items([(-1, 0.1, *PLACE)], 30)
    for left, status in ((43, 3), (70, 0)):
        tune(weak, room, Log().items([(-1, 0.1, left, *PLACE[1:])], 30).save("unknown.log"), status=status)


def test_a_scene_that_regress_guessed_from_the_frames_is_not_tuned_on(host):
    Log().see("pear", 30).save("logs/1.log")
    Log().see(None, 30).save("logs/empty.log")
    host("regress", "logs", "--update")
    assert "which scene" in host("tune", "logs", status=2).stderr
    host("tune", "pear=logs/1*.log", "logs/empty.log")
