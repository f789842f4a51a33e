"""What both boards' cameras do: settling, handedness, mounting, and when a folder's photos change."""

import ast
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from k210_host.virtual.camera import Camera, Scene, pointed_at
from k210_host.virtual.options import parse_options
from k210_host.virtual.sensors import QVGA, SENSORS, Output
from support.photos import photo
from support.virtual import Terminal, open_port, real_board

START = """import sensor, time
def start(code=sensor.RGB565):
    sensor.reset(); sensor.set_pixformat(code); sensor.set_framesize(sensor.QVGA); sensor.run(1)
def seen():
    sensor.skip_frames(2)
    picture = sensor.snapshot()
    right, bottom = picture.width() - 1, picture.height() - 1
    corners = {"top left": (0, 0), "top right": (right, 0), "bottom left": (0, bottom), "bottom right": (right, bottom)}
    marked = [name for name in corners if picture.get_pixel(*corners[name]) == (255, 0, 0)]
    return marked, picture.get_pixel(100, 100)
"""
WALL = (41, 81, 165)
MIRRORED_BY_THEIR_DRIVERS = ("ov2640", "ov5642")


@pytest.fixture(scope="module", params=["stand-in", pytest.param("chip", marks=pytest.mark.maixpy)])
def board_name(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    return real_board(folder) if request.param == "chip" else f"sim:{folder}"


@pytest.fixture
def board(board_name):
    """With a red mark in the top left corner of what is in view."""
    frame = Image.new("RGB", QVGA, WALL)
    frame.paste("red", (0, 0, 16, 16))
    frame.save("frame.png")

    @contextmanager
    def powered(options, camera="frame.png"):
        with open_port(f"{board_name}?{options}", camera) as port:
            port.timeout = 60
            terminal = Terminal(port)
            terminal.run(START)
            yield terminal

    return powered


def seen(terminal, code=""):
    return ast.literal_eval(terminal.run(f"{code}\nprint(seen())").splitlines()[-1])


@pytest.mark.parametrize("name", [name for name in SENSORS if name != "ov3660"])
def test_each_sensor_is_found_and_is_true_with_mirror_and_flip_off(board, name):
    ids = {"gc0328": "0x9d", "gc2145": "0x45", "ov2640": "0x2642", "ov7740": "0x7742"}
    with board(f"sensor={name}&settle=0") as terminal:
        assert f"find {name}" in terminal.run("start()")
        assert terminal.run("print(hex(sensor.get_id()))") == ids.get(name, f"0x{name[2:]}")
        assert seen(terminal) == (["top right" if name in MIRRORED_BY_THEIR_DRIVERS else "top left"], WALL)
        turns = [f"sensor.set_hmirror({mirror}); sensor.set_vflip({flip})" for flip in (1, 0) for mirror in (1, 0)]
        assert [seen(terminal, turn)[0][0] for turn in turns] == [
            "bottom right",
            "bottom left",
            "top right",
            "top left",
        ]
        # Only the GC0328's driver puts a window where it is asked to, which is by default the centre.
        assert seen(terminal, "sensor.set_windowing((224, 224))")[0] == ([] if name == "gc0328" else ["top left"])
        assert seen(terminal, "sensor.set_windowing((0, 0, 224, 224))")[0] == ["top left"]


def test_an_ov3660_has_true_colours_only_in_yuv_and_cannot_be_turned(board):
    with board("sensor=ov3660&settle=0") as terminal:
        assert seen(terminal, "start()")[1] != WALL
        assert seen(terminal, "sensor.set_pixformat(sensor.YUV422); sensor.set_vflip(1)") == (["top left"], WALL)


def test_a_camera_that_is_mounted_upside_down_is_righted_by_the_flip_that_vendors_use(board):
    with board("mount=inverted&settle=0") as terminal:
        assert seen(terminal, "start()")[0] == ["bottom left"]
        assert seen(terminal, "sensor.set_vflip(1)")[0] == ["top left"]


@pytest.mark.parametrize("name", ["ov2640", "ov5642", "gc0328"])
def test_every_reset_starts_dark_and_green_and_is_right_after_the_time_given(board, name):
    with board(f"sensor={name}&settle=3") as terminal:
        for _ in range(2):
            red, green, blue = np.divide(seen(terminal, "sensor.run(0); start()")[1], WALL)
            assert max(red, blue) < green < 0.6
            assert green < seen(terminal, "time.sleep(1.2)")[1][1] / WALL[1] < 0.95
            assert seen(terminal, "time.sleep(1.8)")[1] == WALL


def test_an_exposure_that_never_settles_still_swings_after_a_minute(board):
    with board("settle=never") as terminal:
        terminal.run("start(); time.sleep(30)")
        terminal.run("time.sleep(30)")
        greens = [seen(terminal, "time.sleep(0.1)")[1][1] for _ in range(10)]
    assert min(greens) < 0.8 * WALL[1] < 1.2 * WALL[1] < max(greens)


@pytest.mark.parametrize(
    ("use", "changes"), [("pass", False), ("print()", True), ("lcd.display(picture)", True), ("time.sleep(11)", True)]
)
def test_the_first_photo_stays_until_a_frame_is_used(board, use, changes):
    for name, colour in (("a", "red"), ("b", "blue")):
        photo(f"shots/{name}.png", colour)
    code = f"""import lcd; lcd.init(); start(); picture = sensor.snapshot(); {use}
print(len(set([sensor.snapshot().get_pixel(9, 9) for _ in range(5)])))"""
    with board("settle=0", "shots") as terminal:
        assert terminal.run(code)[-1] == "12"[changes]


def test_a_program_can_point_the_camera(board):
    in_view = [Image.new("RGB", (50, 50), "lime")]
    with pointed_at(lambda: in_view[0]) as camera, board("settle=0", camera) as terminal:
        assert seen(terminal, "start()")[1] == (0, 255, 0)
        in_view[0] = Image.new("RGB", (50, 50), "blue")
        assert seen(terminal)[1] == (0, 0, 255)


@pytest.mark.parametrize(
    ("sent_as", "taken_as", "pixel"),
    [
        ("yuv", "yuv", [10, 200, 100]),
        ("rgb565", "rgb565", [8, 202, 99]),
        ("yuv", "luma", [131] * 3),
        # The low byte of 00001 110010 01100.
        ("rgb565", "luma", [0b010_01100] * 3),
        # The blue chroma of 110 and the luma of 131, as 01101 110100 00011.
        ("yuv", "rgb565", [107, 210, 25]),
        # A luma of 76 with both chromas at 14, the high byte.
        ("rgb565", "yuv", [0, 196, 0]),
    ],
)
def test_the_chip_takes_a_sensors_bytes_in_the_format_that_it_was_told(sent_as, taken_as, pixel):
    with pointed_at(lambda: Image.new("RGB", QVGA, (10, 200, 100))) as name:
        options = parse_options([("camera", name)])
        pixels = Camera(options, Scene(options), 0).capture(0, (8, 2), Output(pixel_format=sent_as), taken_as)
    assert pixels[:, 0, 0].tolist() == pytest.approx(pixel, abs=1)


def test_what_a_sensor_does_not_send_is_black():
    options = parse_options([])
    pixels = Camera(options, Scene(options), 0).capture(0, (640, 480), Output(), "yuv")
    assert (pixels.shape, pixels[:, :240, :320].min(), np.count_nonzero(pixels)) == ((3, 480, 640), 128, 3 * 320 * 240)
