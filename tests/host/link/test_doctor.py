from pathlib import Path

import pytest

from support.bundles import make_bundle
from support.models import colour_classifier, colour_detector
from support.virtual import MODEL_ADDRESS, flashed_copy, prepare

BOARD = Path("board")


@pytest.fixture(scope="module")
def template(host, tmp_path_factory):
    folder = tmp_path_factory.mktemp("doctor")
    host("flash", make_bundle(folder / "bundle"), "--port", f"sim:{folder / 'board'}")
    return folder / "board"


@pytest.fixture
def doctor(host):
    """What is not plainly ok, by topic."""

    def doctor(port, *more, status=3):
        result = host("doctor", "--port", port, *more, "--json", status=status).json
        assert result["healthy"] == (status == 0)
        remarks = [finding for finding in result["findings"] if finding["level"] != "ok"]
        assert all(finding["remedy"] for finding in remarks)
        return {finding["topic"]: f"{finding['text']}. {finding['remedy']}" for finding in remarks}

    return doctor


def test_a_healthy_board_is_described(host, template):
    text = host("doctor", "--port", flashed_copy(template)).stdout
    facts = [
        "source virtual",
        "0.6.",
        "V3 and V4",
        "KB of system heap",
        "OV2640",
        "none mounted",
        "classifier of 3 classes",
    ]
    assert [fact for fact in [*facts, "25 ms in the KPU", "No problem found."] if fact not in text] == []


def test_a_new_board_has_no_problem_and_is_told_what_to_do_next(doctor):
    remarks = doctor("sim?fault=baud-ceiling", status=0)
    assert "blank flash at 0x400000" in remarks["model"]
    assert "Run host flash" in remarks["scripts"]
    assert "460,800 baud; higher rates fail" in remarks["link"]


def test_a_new_board_does_not_pass_for_one_that_holds_the_bundle(doctor):
    assert "no readable settings" in doctor("sim", "--bundle", make_bundle(Path("b")))["scripts"]


@pytest.mark.parametrize(
    ("options", "topic", "text"),
    [
        ("fault=no-maixpy", "board", "host flash --firmware"),
        ("fault=dead-camera", "camera", "[MAIXPY]: no sensor; OSError: Reset Failed. Power off, reseat"),
        ("fault=capped-lens", "camera", "Take the cap off"),
        ("fault=small-heap:300", "memory", "need at least"),
        ("fault=non-finite", "self-test", "not finite"),
        ("fault=frozen-load", "self-test", "no frame came"),
    ],
)
def test_each_problem_is_found(doctor, template, options, topic, text):
    assert text in doctor(f"{flashed_copy(template)}?{options}")[topic]


@pytest.mark.parametrize(
    ("stored", "text"),
    [
        (colour_detector(), "not the one that the board's labels belong to"),
        (b"LDMK\5\0\0\0", "a kmodel V5 (nncase 1.x) at 0x400000"),
        (b"PK\3\4", "no readable kmodel (it starts 50 4b 03 04"),
    ],
    ids=["another", "V5", "zip"],
)
def test_what_lies_at_the_models_address_is_told(doctor, template, stored, text):
    flashed_copy(template)
    assert text in doctor(prepare(BOARD, {MODEL_ADDRESS: stored}))["model"]


def test_a_model_at_another_usual_address_is_pointed_out(doctor):
    assert "there is a model at 0x300000" in doctor(prepare(BOARD, {0x300000: colour_classifier()}), status=0)["model"]


def test_changed_scripts_and_another_bundle_are_problems(doctor, template):
    flashed_copy(template)
    port = prepare(BOARD, files={"flash/k210_decode.py": "", "flash/boot.py": ""})
    remarks = doctor(port, "--bundle", make_bundle(Path("other"), threshold=0.9))
    assert "k210_decode.py" in remarks["scripts"]
    assert "/flash/boot.py" in remarks["start-up"]
    assert "threshold" in remarks["bundle"]


def test_it_works_on_real_micropython(doctor, template, micropython):
    assert doctor(f"{flashed_copy(template)}?micropython={micropython}", status=0) == {}
