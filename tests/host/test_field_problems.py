"""What K210 users really run into, staged on the virtual board: each test reads the message that they get."""

import re
from pathlib import Path

import pytest

from k210_host.link.port import Port
from k210_host.link.session import Session
from k210_host.virtual.flash import factory_image
from support.bundles import ANCHORS, make_bundle, picture
from support.kmodels import tiny_v4
from support.models import colour_detector
from support.virtual import MODEL_ADDRESS, drain, flashed_copy, open_port, prepare

BOARD = Path("board")


@pytest.fixture(scope="module")
def home(host, tmp_path_factory):
    """A detector's bundle, and a board that holds it."""
    folder = tmp_path_factory.mktemp("field")
    host("flash", make_bundle(folder / "bundle", anchors=ANCHORS), "--port", f"sim:{folder / 'board'}")
    return folder


@pytest.fixture
def flashed(home):
    return flashed_copy(home / "board")


@pytest.fixture
def says(host):
    def says(status, *words):
        return " ".join(host(*words, status=status).output.split())

    return says


@pytest.fixture
def flash(says, home):
    return lambda port, status: says(status, "flash", home / "bundle", "--port", port)


@pytest.fixture
def accept(says):
    return lambda port, status=3: says(status, "accept", "--scene", "empty", "--port", port, "--frames", 5)


@pytest.fixture
def replay_own_script(says):
    """Somebody's own main.py fails, and they replay the terminal's log of it."""

    def replay(script, model=None):
        port = prepare(BOARD, {MODEL_ADDRESS: model or colour_detector()}, {"flash/main.py": script})
        with open_port(port) as board:
            Path("own.log").write_bytes(drain(board, 2))
        return says(3, "replay", "own.log", "--scene", "apple")

    return replay


def has(text, *pieces):
    assert [piece for piece in pieces if piece not in text] == [], text


def test_greeting_fail_is_told_apart_as_no_port_busy_port_and_no_reply(flash, tmp_path):
    has(flash(tmp_path / "COM99", 3), "there is no such port", "USB driver")
    with open_port("sim"):
        has(flash("sim", 3), "the port is busy", "MaixPy IDE")
    has(flash("sim?fault=silence", 3), "no reply from a K210", "any reset wiring", "hold BOOT")


def test_a_board_whose_boot_pin_is_not_wired_gets_the_manual_steps(flash):
    has(flash("sim?board=none", 3), "does not reset by itself", "hold BOOT (or tie IO16 to ground)")


def test_a_stub_that_fails_at_a_high_baud_rate_is_flashed_at_a_lower_one(flash):
    has(flash("sim?fault=baud-ceiling:1500000", 0), "stub does not answer at 2,000,000", "at 1,500,000 baud")


@pytest.mark.parametrize(
    ("address", "pieces"),
    [
        ("0x300800", ["not on a 4 KiB boundary", "try 0x300000"]),
        ("0", ["would overwrite MaixPy"]),
        ("0xD00000", ["would overwrite the file system"]),
    ],
)
def test_an_address_that_would_do_harm_is_refused_with_no_board(says, home, address, pieces):
    Path("labels.txt").write_text("a\nb\nc")
    Path("anchors.txt").write_text("1,1 " * 5)
    words = [home / "bundle/model.kmodel", "--labels", "labels.txt", "--anchors", "anchors.txt", "-o", "out"]
    has(says(2, "bundle", *words, "--address", address), *pieces)


def test_an_address_inside_this_boards_maixpy_is_refused_before_a_write(says):
    has(
        says(2, "flash", make_bundle(Path("low"), address=0x100000), "--port", f"sim:{BOARD}"), "would overwrite MaixPy"
    )
    assert (BOARD / "flash.bin").read_bytes() == factory_image()


def test_a_board_that_kflash_left_without_maixpy(flash):
    has(flash(prepare(BOARD, {0: colour_detector()}), 3), "MaixPy does not start", "--firmware")


def test_the_raw_repl_is_reached_past_a_script_that_ignores_ctrl_c_and_past_ide_mode(accept, flashed):
    prepare(BOARD, files={"flash/main.py": "import micropython, k210_app\nmicropython.kbd_intr(-1)\nk210_app.run()"})
    with Port(flashed) as port:
        port.sleep(3)
        assert Session(port).just_booted
    has(accept(flashed, 0), "PASS")
    has(accept(f"{flashed}?fault=ide-mode", 0), "PASS")


def test_a_repl_that_cannot_be_reached_shows_the_bytes_received(accept, flashed):
    has(accept(f"{flashed}?fault=link-cut:40"), "the last bytes received were", "[MAIXPY] Pll0")


def test_load_error_2002_with_nothing_at_the_address(accept, says, flashed):
    prepare(BOARD, {MODEL_ADDRESS: b"\xff" * 4096})
    has(accept(flashed), "0x400000 does not hold the model", "host flash")
    has(says(3, "doctor", "--port", flashed), "blank flash at 0x400000", "load error:2002")


def test_load_error_2002_from_a_script_that_reads_another_address(replay_own_script):
    has(replay_own_script("import KPU\nKPU.load(0x300000)"), "load error:2002", "no model at that address")


def test_a_v5_model_is_refused_on_the_pc(says):
    Path("v5.kmodel").write_bytes(b"LDMK\5\0\0\0" + bytes(100))
    Path("labels.txt").write_text("a\nb")
    has(says(2, "bundle", "v5.kmodel", "--labels", "labels.txt", "-o", "out"), "V5 (nncase 1.x)", "host compile")


def test_a_v4_model_on_a_build_without_v4_is_named(says):
    port = prepare(BOARD, {MODEL_ADDRESS: tiny_v4()})
    has(says(3, "doctor", "--port", f"{port}?build=minimum"), "kmodel V4", "cannot load", "a build with V4 support")


def test_a_v4_model_is_flashed_only_where_it_loads(says):
    bundle = make_bundle(Path("v4"), tiny_v4(classes=3))
    has(says(2, "flash", bundle, "--port", "sim?build=minimum"), "loads only V3", "a build with V4 support")
    says(0, "flash", bundle, "--port", "sim")


def test_set_outputs_with_a_shape_copied_from_an_example(replay_own_script):
    script = f"import image, KPU\ntask = KPU.load({MODEL_ADDRESS})\nKPU.set_outputs(task, 0, 7, 7, 30)\n"
    text = replay_own_script(
        f"{script}picture = image.Image(size=(8, 8))\npicture.pix_to_ai()\nKPU.forward(task, picture)", tiny_v4()
    )
    has(text, "size not match output size", "ERR_OUTPUTS_SET", "needs its output shape")


def test_a_load_that_freezes_times_out(accept, flashed):
    has(accept(f"{flashed}?fault=frozen-load"), "board_silent", "hung")


def test_too_little_memory_gives_the_shortfall_and_the_remedies(flash, accept, flashed):
    text = flash("sim?fault=small-heap:300", 2)
    has(text, "300 KB free", "ERR_NO_MEM", "minimum build")
    assert re.search(r"\d+ KB short", text)
    has(accept(f"{flashed}?fault=small-heap:480"), "out_of_memory", "KB of system heap free", "minimum build")


def test_stray_boxes_from_other_anchors(says, flashed):
    words = ["--port", f"{flashed}?fault=wrong-anchors", "--camera", picture(Path("a.png"), "apple"), "--frames", 1]
    has(says(1, "crosscheck", *words), "decodes with other anchors")


def test_labels_that_do_not_fit_the_output_are_refused(says, home):
    Path("labels.txt").write_text("a\nb")
    Path("anchors.txt").write_text("1,1 " * 5)
    words = [home / "bundle/model.kmodel", "--labels", "labels.txt", "--anchors", "anchors.txt", "-o", "out"]
    has(says(2, "bundle", *words), "40", "2 labels")


def test_a_camera_that_lacks_memory_is_not_blamed_on_its_cable(says, flashed):
    text = says(3, "doctor", "--port", f"{flashed}?fault=small-heap:300")
    has(text, "minimum build")
    assert "ribbon" not in text


def test_check_img_format_err_comes_with_the_line_before_it(replay_own_script):
    script = "import sensor, KPU\nsensor.reset()\nsensor.set_framesize(sensor.QVGA)\n"
    text = replay_own_script(f"{script}KPU.forward(KPU.load({MODEL_ADDRESS}), sensor.snapshot())")
    has(text, "img w=320,h=240, but model w=64,h=64", "check img format err!", "pix_to_ai()")


def test_outputs_that_are_not_numbers_are_never_an_empty_scene(accept, flashed):
    text = accept(f"{flashed}?fault=non-finite:3", None)
    has(text, "not finite", "nan or huge values")
    assert "PASS" not in text


@pytest.mark.parametrize(
    ("fault", "pieces"),
    [
        ("dead-camera", ["[MAIXPY]: no sensor", "Reset Failed", "ribbon"]),
        ("dead-camera:2", ["Sensor timeout!", "ribbon"]),
        ("capped-lens", ["camera_dark", "cap off the lens"]),
        ("core-dump:2", ["core dump: misaligned load", "EPC 0x", "MaixPy itself crashed"]),
        ("silence:2", ["board_silent", "hung"]),
        ("reset:2", ["reset_mid_run", "never joined across a reset"]),
        ("unplug:2", ["board_unplugged", "USB cable"]),
    ],
)
def test_a_board_fault_is_never_a_failed_model(accept, flashed, fault, pieces):
    has(accept(f"{flashed}?fault={fault}"), "NOT JUDGED", *pieces)


def test_an_sd_card_that_hides_the_script_in_flash(says, flash, flashed):
    port = f"{flashed}?fault=sd-card"
    has(says(0, "doctor", "--port", port), "boots from /sd and passes over /flash/main.py", "runs /sd/main.py")
    flash(port, 0)
    assert "not ours" not in says(0, "doctor", "--port", port)


def test_load_error_2005_for_a_card_that_is_not_mounted(replay_own_script):
    has(replay_own_script("import KPU\nKPU.load('/sd/m.kmodel')"), "ERR_READ_FILE", "FAT32")


def test_false_detections_fail_the_empty_scene_and_point_to_tune(says, host):
    host("flash", make_bundle(Path("classifier")), "--port", "sim")
    words = ["--scene", "empty", "--port", "sim", "--camera", picture(Path("a.png"), "apple"), "--frames", 5]
    has(says(1, "accept", *words), "false_accepts", "host tune")
