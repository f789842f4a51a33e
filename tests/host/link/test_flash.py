import json
import zipfile
from ast import literal_eval
from pathlib import Path

import pytest

import k210_host
from k210_host.base.flash_map import wrap_firmware
from k210_host.bundle.release import gate_pass
from k210_host.bundle.store import load_bundle, update_manifest
from support.bundles import make_bundle, padded, picture
from support.models import colour_classifier
from support.virtual import MODEL_ADDRESS, drain, open_port, prepare

MODEL = padded(colour_classifier(), 150_000)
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


def test_our_own_script_is_saved_once_somebody_has_edited_it(flash):
    flash()
    Path("board/flash/k210_screen.py").write_text("# mine\n", "utf-8")
    assert (Path(flash()["backup"]) / "flash_k210_screen.py").read_text("utf-8") == "# mine\n"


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
        # The model and the camera alone would fit.
        ("sim:board?fault=small-heap:600", {}, "fits every build"),
        ("sim:board?flash_mib=8", {"address": 0x4E0000}, "file system starts at 0x500000"),
        ("sim:board?flash_mib=8", {"address": 0x800000}, "Use an address of 0x4d0000 or lower"),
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


def test_firmware_repairs_a_board_without_maixpy(flash):
    port = "sim:board?fault=no-maixpy"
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
        ((0xD10000, "fs.img", b"x"), "file system"),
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


@pytest.mark.parametrize(
    "image",
    [bytes(range(256)) * 400, b"\xe9\x03MicroPython v1.19 for an ESP32", b"MicroPython v1.22 for another chip", b""],
    ids=["no MicroPython", "ESP32", "not MaixPy", "empty"],
)
def test_another_chips_firmware_is_refused_before_the_port_is_opened(flash, image):
    Path("wifi_chip.bin").write_bytes(image)
    assert "not a MaixPy image" in flash("--firmware", "wifi_chip.bin", status=2)["error"]
    assert not Path("board").exists()


def test_a_maixpy_with_too_little_memory_is_refused_before_it_is_written(flash):
    prepare(Path("board"))
    before = Path("board/flash.bin").read_bytes()
    heap_from_5_mib = 2 * (0x80500000).to_bytes(8, "little") + (0x40600000).to_bytes(8, "little")
    Path("maixpy.bin").write_bytes(MAIXPY + heap_from_5_mib)
    assert "maixpy.bin has 488 KB free" in flash("--firmware", "maixpy.bin", status=2)["error"]
    assert Path("board/flash.bin").read_bytes() == before


def test_an_amigos_larger_screen_counts_against_its_memory(flash):
    port = "sim:board?fault=small-heap:800"
    assert "KB short" in flash("--board", "amigo", port=port, status=2)["error"]
    assert flash(port=port)["verified"]


def test_an_m5stickv_starts_from_boot_py(flash):
    prepare(Path("board"), files={"flash/boot.py": "print('the face demo')\n"})
    assert "/flash/boot.py" in flash("--board", "m5stickv")["saved"]
    flash(threshold=0.6)
    assert Path("board/flash/boot.py").read_bytes() == Path("board/flash/main.py").read_bytes()


def test_a_board_that_restarts_once_at_its_first_start_is_waited_for(flash, host):
    make_bundle(Path("bundle"))
    once = "import os, machine\nif 'config.json' not in os.listdir():\n"
    once += "    open('config.json', 'w').close()\n    machine.reset()\n"
    Path("bundle/app.py").write_text(once, "utf-8")
    assert "link failed" not in host("flash", "bundle", "--port", "sim:board").output
    assert Path("board/flash/config.json").exists()


def test_the_bundles_app_goes_with_it_and_leaves_with_it(flash):
    make_bundle(Path("bundle"))
    Path("bundle/app.py").write_text("\ufeffprint('苹果')\r\n", "utf-8", newline="")
    flash()
    assert Path("board/flash/app.py").read_bytes() == "print('苹果')\n".encode()
    Path("bundle/app.py").write_text("import no_such_module\n", "utf-8")
    assert "no_such_module" in flash(status=3)["error"]
    for source, cause in (("def f(:\n", "not valid Python"), ("x = 1\nprint(f'{x}')\n", "line 2")):
        Path("bundle/app.py").write_text(source, "utf-8")
        assert cause in flash(status=2)["error"]
    Path("bundle/app.py").unlink()
    assert flash()["files_removed"] == ["/flash/app.py"]


def test_a_full_file_system_is_refused_before_anything_is_written(flash):
    prepare(Path("board"), files={"flash/notes.txt": "x" * 2_700_000})
    assert "too full" in flash(status=3)["error"]
    assert not list(Path("board/flash").glob("k210_*"))


def test_the_public_call_has_the_fields_of_json(flash):
    printed = flash()
    result = k210_host.flash("bundle", "sim:other")
    same = [key for key in printed if key not in ("port", "modelled_s")]
    assert [getattr(result, key) for key in same] == [printed[key] for key in same]
    with pytest.raises(k210_host.HostError, match="no board 'duck'"):
        k210_host.flash("bundle", "sim:other", board="duck")


def test_a_trace_has_the_bytes_and_the_line_changes_in_order(host):
    host("--trace", "wire.txt", "flash", make_bundle(Path("b")), "--port", "sim:board")
    lines = [line.split(" ", 2) for line in Path("wire.txt").read_text("ascii").splitlines()[1:]]
    times_s, events = [float(line[0]) for line in lines], [line[2] for line in lines]
    sent, received = (b"".join(literal_eval(one[2:]) for one in events if one[0] == way) for way in "><")
    assert times_s == sorted(times_s)
    assert {"DTR=0 RTS=1", "baud 1500000", "close"} <= set(events)
    assert (Path("board/flash/k210_app.py").read_bytes() in sent, b"[MaixPy] init end" in received) == (True, True)
