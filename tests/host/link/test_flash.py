import json
import zipfile
from pathlib import Path

import pytest

from k210_host.base.flash_map import wrap_firmware
from k210_host.bundle.release import gate_pass
from k210_host.bundle.store import load_bundle, update_manifest
from support.bundles import make_bundle, padded, picture
from support.models import colour_classifier
from support.virtual import MODEL_ADDRESS, drain, open_port, prepare

MODEL = padded(colour_classifier(), 150_000)
THEIR_MODEL = colour_classifier(classes=20_000)
THEIR_SCRIPTS = {
    "flash/main.py": "print('their main')\n",
    "flash/boot.py": "while True:\n    import time;time.sleep(1)\n",
}
MAIXPY = b"another MaixPy build of MicroPython v1.11, only support kmodel V3/V4 now".ljust(100_000, b"\0")


@pytest.fixture
def flash(host):
    def run(*options, port="sim:board", kmodel=MODEL, status=0, **described):
        bundle = make_bundle(Path("bundle"), kmodel, **described)
        return host("flash", bundle, "--port", port, "--json", *options, status=status).json

    return run


def in_flash(address, length):
    return Path("board/flash.bin").read_bytes()[address : address + length]


def test_a_fresh_board_is_flashed_within_13_modelled_seconds_and_then_runs_alone(flash):
    model = padded(colour_classifier(), 1_070_440)
    result = flash(kmodel=model)
    assert (result["blocks_written"], result["verified"], result["source"]) == (17, True, "virtual")
    assert result["modelled_s"] <= 13
    assert in_flash(MODEL_ADDRESS, len(model)) == model
    with open_port("sim:board", picture(Path("lime.png"), "lime")) as port:
        assert b"top5=[('lime'," in drain(port, 3)
    assert "RESEARCH ONLY" in Path("board/lcd.txt").read_text("utf-8")


def test_only_what_differs_is_written(flash):
    flash()
    unchanged, retuned = flash(), flash(threshold=0.7)
    assert (unchanged["blocks_written"], unchanged["files_written"], unchanged["backup"]) == (0, [], None)
    assert (retuned["blocks_written"], retuned["files_written"]) == (0, ["/flash/k210_settings.json"])
    longer = flash(kmodel=MODEL + b"more")
    assert (longer["blocks_written"], longer["backup"]) == (1, None)


def test_somebodys_model_and_scripts_are_saved_and_restored(flash, host):
    prepare(Path("board"), {MODEL_ADDRESS: THEIR_MODEL}, THEIR_SCRIPTS)
    backup = Path(flash()["backup"])
    assert (backup / "0x400000.kmodel").read_bytes() == THEIR_MODEL
    assert not Path("board/flash/boot.py").exists()
    assert host("restore", "--port", "sim:board", "--json").json["verified"]
    assert in_flash(MODEL_ADDRESS, len(THEIR_MODEL)) == THEIR_MODEL
    assert {name: Path("board", name).read_text("utf-8") for name in THEIR_SCRIPTS} == THEIR_SCRIPTS


def test_a_model_that_runs_into_our_address_is_repaired_by_restore(flash, host):
    start = MODEL_ADDRESS - 0x10000
    prepare(Path("board"), {start: THEIR_MODEL})
    host("restore", flash()["backup"], "--port", "sim:board")
    assert in_flash(start, len(THEIR_MODEL)) == THEIR_MODEL


def test_our_own_script_is_saved_once_somebody_has_edited_it(flash):
    flash()
    Path("board/flash/k210_screen.py").write_text("# mine\n", "utf-8")
    assert (Path(flash()["backup"]) / "flash_k210_screen.py").read_text("utf-8") == "# mine\n"


def test_a_format_1_backup_restores(host):
    host("restore", Path(__file__).parents[2] / "formats/backup-v1", "--port", "sim:board")
    assert in_flash(MODEL_ADDRESS, 9) == b"some data"
    assert Path("board/flash/main.py").read_text("utf-8") == "print('mine')\n"


def test_keep_main_leaves_a_script_that_gets_stock_in_callbacks(flash):
    mine = "import k210_app\nk210_app.run(on_stock_in=lambda event: print('GOT', event['label']))\n"
    flash("--keep-main", port=prepare(Path("board"), files={"flash/main.py": mine}))
    with open_port("sim:board", picture(Path("plum.png"), "plum")) as port:
        assert drain(port, 4).count(b"GOT plum") == 1


def test_a_board_with_an_sd_card_boots_our_script_from_it(flash):
    prepare(Path("board"), files={"sd/main.py": "print('old')\n", "sd/k210_rule.py": "stale\n"})
    result = flash(port="sim:board?fault=sd-card")
    assert "/sd/main.py" in result["files_written"]
    assert result["files_removed"] == ["/sd/k210_rule.py"]


def test_the_board_named_once_is_remembered(flash):
    flash("--board", "Cube", port="sim:board?board=kd233")
    flash("--vflip")
    flash(threshold=0.6)
    board = json.loads(Path("board/flash/k210_settings.json").read_bytes())["board"]
    assert (board["lcd_type"], board["vflip"], board["hmirror"]) == (2, True, False)


def test_labels_stay_text_all_the_way(flash, host):
    labels = ('it\'s "x"); import os #', "柠檬\\n 🍋", "[MaixPy] init end")
    flash(labels=labels)
    camera = picture(Path("lime.png"), "lime")
    assert host("accept", "--scene", labels[1], "--port", "sim:board", "--camera", camera, "--json").json["hits"] == 30


def test_several_boards_are_flashed_though_one_is_bad(host):
    ports = ["--port", "sim:one", "--port", "sim:bad?fault=silence", "--port", "sim:two"]
    result = host("flash", make_bundle(Path("bundle"), MODEL), *ports, "--json", status=3).json
    assert [board["verified"] for board in result["boards"]] == [True, False, True]
    assert (result["verified"], result["blocks_written"]) == (False, 6)


def test_release_needs_a_pass_from_hardware(flash, host):
    assert "has not passed" in flash("--release", status=2)["error"]
    bundle = load_bundle(Path("bundle"))
    update_manifest(bundle, gate=gate_pass(bundle, "hardware", "ab"))
    assert host("flash", "bundle", "--port", "sim:board", "--release", "--json").json["research_only"] is False
    assert "RESEARCH ONLY" not in Path("board/lcd.txt").read_text("utf-8")


@pytest.mark.parametrize(
    ("port", "described", "cause"),
    [
        ("sim:board", {"address": 0x100000}, "would overwrite MaixPy"),
        ("sim:board?fault=small-heap:400", {}, "KB short"),
    ],
)
def test_a_misfit_is_refused_before_anything_is_written(flash, port, described, cause):
    prepare(Path("board"))
    before = Path("board/flash.bin").read_bytes()
    assert cause in flash(port=port, status=2, **described)["error"]
    assert Path("board/flash.bin").read_bytes() == before
    assert not list(Path("board/flash").glob("k210_*"))


def kfpkg(*entries):
    listing = ",".join(
        f'{{"address": {address:#010x}, "bin": "{name}", "sha256Prefix": {str(not address).lower()}}}'
        for address, name, _ in entries
    )
    with zipfile.ZipFile("maixpy.kfpkg", "w", zipfile.ZIP_DEFLATED) as package:
        package.writestr("flash-list.json", f'{{"version": "0.1.0", "files": [{listing}]}}')
        for _, name, data in entries:
            package.writestr(name, data)
    return "maixpy.kfpkg"


@pytest.mark.parametrize("port", ["sim:board?fault=no-maixpy", "sim:board?build=canmv"])
def test_firmware_repairs_a_board_without_maixpy(flash, port):
    assert "--firmware" in flash(port=port, status=3)["error"]
    Path("maixpy.bin").write_bytes(MAIXPY)
    assert flash("--firmware", "maixpy.bin", port=port)["verified"]
    assert in_flash(0, len(MAIXPY) + 37) == wrap_firmware(MAIXPY)


def test_a_kfpkg_places_its_data_and_is_not_written_twice(flash):
    package = kfpkg((0, "maixpy.bin", MAIXPY), (0x300000, "../../data.bin", b"data"))
    assert flash("--firmware", package)["blocks_written"] == 6
    assert in_flash(0x300000, 4) == b"data"
    assert flash("--firmware", package)["blocks_written"] == 0


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ((0x410000, "face.kmodel", b"x"), "overlap"),
        ((0xD00000, "fs.img", b"x"), "file system"),
        ((0, "model.bin", MODEL), "not a MaixPy image"),
        ((0x600000, "bomb.bin", bytes(17 << 20)), "over the limit"),
    ],
    ids=["model", "files", "kmodel", "size"],
)
def test_a_harmful_kfpkg_is_refused_before_the_port_is_opened(flash, entry, cause):
    assert cause in flash("--firmware", kfpkg(entry), status=2)["error"]
    assert not Path("board").exists()


def test_neither_a_stray_file_nor_a_kfpkgs_data_is_written_over_maixpy(flash):
    Path("labels.txt").write_text("apple")
    assert "not a MaixPy image" in flash("--firmware", "labels.txt", status=2)["error"]
    assert "would overwrite MaixPy" in flash("--firmware", kfpkg((0x10000, "font.bin", b"font")), status=2)["error"]


def test_labels_too_long_for_the_boards_memory_are_refused_before_the_port_is_opened(flash):
    labels = [f"{number:0200}" for number in range(300)]
    assert "shorten them" in flash(kmodel=colour_classifier(classes=300), labels=labels, status=2)["error"]
    assert not Path("board").exists()
