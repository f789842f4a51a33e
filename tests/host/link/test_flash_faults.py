"""Each fault ends in a verified flash or a clear error, and never in a false success."""

import os
import random
import shutil
from pathlib import Path

import pytest

from support.bundles import make_bundle, padded, picture
from support.models import colour_classifier
from support.virtual import MODEL_ADDRESS, drain, open_port, prepare

MODEL = padded(colour_classifier(), 80_000)
CUTS = int(os.environ.get("K210_CUTS", "4"))


def holds(board, model):
    return (board / "flash.bin").read_bytes()[MODEL_ADDRESS : MODEL_ADDRESS + len(model)] == model


@pytest.mark.parametrize(
    ("options", "baud"),
    [
        ("board=kd233", 2_000_000),
        ("board=goD", 2_000_000),
        ("fault=crc-reply:2", 2_000_000),
        ("fault=crc-reply:5", 1_500_000),
        ("fault=bad-write", 2_000_000),
        ("fault=baud-ceiling:1500000", 1_500_000),
        ("fault=baud-ceiling:500000", 500_000),
        ("fault=baud-ceiling:115200", 115_200),
        ("fault=ide-mode", 2_000_000),
        ("fault=flip-bytes:40000&seed=1", None),
        ("fault=drop-bytes:60000&seed=1", None),
    ],
)
def test_faults_that_a_flash_gets_past(host, options, baud):
    result = host("flash", make_bundle(Path("b"), MODEL), "--port", f"sim:board?{options}", "--json").json
    assert result["verified"]
    assert holds(Path("board"), MODEL)
    assert baud in (None, result["baud"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("fault=silence", "no reply from a K210"),
        ("fault=crc-reply:1000", "bad crc"),
        ("fault=bad-write:1000", "reads back wrong"),
        ("fault=flip-bytes:50", "cable"),
        ("fault=frozen-load", "restart"),
        ("board=none", "hold BOOT"),
    ],
)
def test_faults_that_end_in_a_clear_error(host, options, cause):
    result = host("flash", make_bundle(Path("b"), MODEL), "--port", f"sim:board?{options}", "--json", status=3).json
    assert not result["verified"]
    assert cause in result["error"]


def test_a_dead_camera_is_not_blamed_on_the_flash(host):
    port = "sim:board?fault=dead-camera"
    result = host("flash", make_bundle(Path("b"), MODEL), "--port", port, "--json", status=3).json
    assert result["verified"]
    assert "ribbon" in result["error"]


@pytest.fixture(scope="module")
def earlier_boards(host, tmp_path_factory):
    """Two boards that run another model under other labels: one by our firmware, one by its owner's script."""
    root = tmp_path_factory.mktemp("earlier")
    old_model = colour_classifier(classes=5000)
    prepare(root / "theirs", {MODEL_ADDRESS: old_model}, {"flash/main.py": "print('old labels')\n"})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        ours = padded(colour_classifier(), 80_000, seed=1)
        host("flash", make_bundle(root / "b", ours, ("old labels", "y", "z")), "--port", "sim:ours")
    return {root / "theirs": old_model, root / "ours": ours}


@pytest.mark.parametrize("cut", range(CUTS))
def test_a_cut_at_any_point_never_leaves_old_labels_on_a_new_model(host, earlier_boards, cut):
    rng = random.Random(cut)
    earlier, old_model = list(earlier_boards.items())[cut % 2]
    board = Path(shutil.copytree(earlier, "board"))
    bundle = make_bundle(Path("b"), MODEL)
    fault = f"{('power', 'link')[cut // 2 % 2]}-cut:{rng.randrange(200_000 if earlier.name == 'theirs' else 150_000)}"
    result = host("flash", bundle, "--port", f"sim:board?fault={fault}", "--json", status=None)
    assert (result.exit_code, result.json["verified"]) in [(0, True), (3, False)]
    assert holds(board, MODEL) or not result.json["verified"]

    with open_port("sim:board", picture(Path("apple.png"), "apple")) as port:
        printed = drain(port, 2.5)
    assert holds(board, old_model) or not (b"('old labels'" in printed or b"\nold labels" in printed)
    assert holds(board, MODEL) or b"('apple'" not in printed

    assert host("flash", bundle, "--port", "sim:board", "--json").json["verified"]
    assert holds(board, MODEL)
    if earlier.name == "theirs":
        host("restore", "--port", "sim:board")
        assert holds(board, old_model)
        assert (board / "flash/main.py").read_text("utf-8") == "print('old labels')\n"
