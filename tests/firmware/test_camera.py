"""Every job sees the same picture, the right way round and only once it is steady, whatever the sensor."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from k210_host.telemetry.records import Fault, Frame
from support.bundles import picture
from support.firmware import alone, bundle_with, only, with_options
from support.virtual import prepare, real_board

CORNER = np.full((32, 32, 3), 132, np.uint8)
CORNER[:8, :16] = (255, 0, 0)


def captured(host, port, count=1, scene=CORNER):
    Image.fromarray(scene).save("scene.png")
    words = ["-n", count, "--interval", 3, "--size", "32x32", "--camera", "scene.png", "--json"]
    files = host("capture", "thing", "--port", port, *words).json["files"]
    return [np.asarray(Image.open(file)).astype(int) for file in files]


def shows(photo, scene):
    return np.abs(photo - scene).max() <= 8


@pytest.mark.parametrize("seconds", [1, 3, 5])
def test_nothing_is_judged_or_photographed_before_the_exposure_has_settled(host, port, seconds):
    host("flash", bundle_with(), "--port", port)
    port = with_options(port, f"settle={seconds}")
    first, last = captured(host, port, 2)
    assert shows(first, CORNER)
    assert abs(first.mean() - last.mean()) < 1
    words = ["--camera", picture(Path("lime.png"), "lime"), "--frames", 5, "--json"]
    assert host("accept", "--scene", "lime", "--port", port, *words).json["hits"] == 5


def test_a_picture_that_never_steadies_is_said_to_be_so(host):
    port, lime = "sim:board?settle=never", picture(Path("lime.png"), "lime")
    assert "still changing" in host("flash", bundle_with(), "--port", port, "--json", status=3).json["error"]
    for words in (["accept", "--scene", "lime"], ["capture", "lime"], ["doctor"]):
        said = host(*words, "--port", port, "--camera", lime, status=3).output
        assert ("still changing" in said, "ribbon" in said) == (True, False)
    assert not list(Path().rglob("lime/*.png"))
    printed = alone(port, 14, lime)
    assert ([fault.kind for fault in only(Fault, printed)], only(Frame, printed)) == (["unsteady"] * 2, [])
    assert printed.count(b"find ov2640") == 1, "the sensor was reset, which starts its exposure afresh"


@pytest.mark.parametrize("sensor", ["ov2640", "ov5642", "ov5640", "ov7740", "ov3660", "gc0328", "gc2145"])
def test_the_picture_is_true_until_it_is_mirrored_and_doctor_names_the_sensor(host, port, sensor):
    port = with_options(port, f"sensor={sensor}")
    assert shows(captured(host, port)[0], CORNER)
    host("flash", bundle_with(), "--port", port, "--hmirror")
    report = host("doctor", "--port", port, "--camera", "scene.png", "--json").json
    assert sensor.upper() in next(one["text"] for one in report["findings"] if one["topic"] == "camera")
    assert shows(np.asarray(Image.open(report["picture"])).astype(int), CORNER[:, ::-1])


def test_vflip_flips(host, port):
    host("flash", bundle_with(), "--port", port, "--vflip")
    assert shows(captured(host, port)[0], CORNER[::-1])


def test_a_cube_is_known_by_its_config_and_its_camera_is_turned_upright(host):
    port = prepare(Path("board"), files={"flash/config.json": json.dumps({"type": "cube"})}) + "?mount=inverted"
    assert shows(captured(host, port)[0], CORNER)
    host("flash", bundle_with(), "--port", port, "--hmirror")
    assert shows(captured(host, port)[0], CORNER[:, ::-1])


def test_a_config_that_moves_the_sensor_changes_nothing(host):
    port = prepare(Path("board"), files={"flash/config.json": json.dumps({"sensor": {"pin_clk": 41}})})
    assert shows(captured(host, port)[0], CORNER)


def test_a_sensor_that_is_slower_than_maixpy_waits_for_still_works(host, port):
    host("flash", bundle_with(), "--port", port)
    printed = alone(with_options(port, "fps=4"), 3)
    assert (len(only(Frame, printed)) > 3, only(Fault, printed)) == (True, [])


@pytest.mark.maixpy
@pytest.mark.parametrize(
    ("build", "board", "options"),
    [("amigo", "amigo", "sensor_power=pmu"), ("standard", "amigo", "sensor_power=pmu"), ("m5stickv", "m5stickv", "")],
)
def test_boards_with_a_power_chip_recognise_from_power_up(host, build, board, options):
    port = real_board(Path("board"), build, options=f"sensor=ov7740&{options}")
    host("flash", bundle_with(), "--port", port, "--board", board)
    assert {frame.label for frame in only(Frame, alone(port, 1, picture(Path("lime.png"), "lime")))} == {"lime"}
