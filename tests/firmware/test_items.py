"""The finder's boxes and the namer's crops, and that a board sees the items that the PC does."""

from pathlib import Path

import numpy as np
import pytest

from k210_firmware.k210_items import MOST_ITEMS, boxes_or_guess, crop_region, find_boxes
from k210_firmware.k210_rule import UNKNOWN, Rule
from k210_host.demo import BUNDLE_FOLDER
from k210_host.demo.produce import KINDS, draw_item
from k210_host.demo.scenes import draw_items
from k210_host.inference.items import cropped
from k210_host.telemetry.parser import read_log
from k210_host.telemetry.records import Frame
from support.items import items_in
from support.virtual import BUILDS, real_board


def output_with(places):
    """Each is its column, its row, its logit, and its box's sides in pixels."""
    fields = np.zeros((5, 2, 2, 7, 7))
    fields[0] = -9
    for column, row, logit, width, height in places:
        fields[:, row % 2, column % 2, row // 2, column // 2] = logit, 0, 0, np.log(width / 16), np.log(height / 16)
    return fields.ravel().tolist()


def test_touching_items_stay_apart_and_second_boxes_on_one_go():
    places = [(3, 4, 3, 48, 40), (6, 4, 2, 48, 40), (4, 4, 1, 60, 40), (3, 4 + 1, 1, 16, 8), (12, 12, -1, 48, 48)]
    assert find_boxes(output_with(places), 224, 224, 0.35) == [(32, 52, 48, 40), (80, 52, 48, 40)]


def test_a_sliver_is_no_item():
    assert find_boxes(output_with([(13, 6, 3, 4, 60), (3, 4, 2, 8, 60)]), 224, 224, 0.35) == [(52, 42, 8, 60)]


def test_boxes_and_crops_stay_inside_the_picture():
    assert find_boxes(output_with([(13, 0, 3, 48, 1e30)]), 224, 224, 0.35) == [(192, 0, 32, 224)]
    assert crop_region((200, 0, 24, 40), 224, 224) == (178, 0, 46, 46)
    assert crop_region((0, 10, 224, 200), 224, 224) == (0, 0, 224, 224)


@pytest.mark.parametrize("is_upright", [False, True])
def test_a_long_items_neighbour_is_painted_out_of_its_crop(is_upright):
    pixels, boxes = np.full((3, 224, 224), 132, np.uint8), [(50, 100, 120, 30), (50, 140, 120, 30)]
    pixels[0, 100:130, 50:170], pixels[2, 140:170, 50:170] = 255, 255
    if is_upright:
        pixels, boxes = pixels.transpose(0, 2, 1), [(y, x, h, w) for x, y, w, h in boxes]
    alone, beside = (cropped(pixels, boxes[0], 128, others) for others in ((), boxes))
    assert (alone[2].max(), beside[2].max()) == (255, 132)
    assert np.array_equal(alone[0], beside[0])


def test_a_crowd_gives_its_surest_items():
    places = [(2 * (n % 7), 2 * (n // 7), 1 + n / 10, 16, 16) for n in range(49)]
    found = find_boxes(output_with(places), 224, 224, 0.35)
    assert (len(found), found[0]) == (MOST_ITEMS, (192, 192, 16, 16))


def test_a_small_known_food_is_the_main_item_beside_a_large_unknown_thing_and_background_is_no_item():
    boxes, scores = [(0, 0, 150, 150), (160, 0, 40, 40), (0, 160, 60, 60)], [(0.01, 0), (0.9, 0), (0, 0.9)]
    items = Rule(0.5, background=1).items(boxes, scores)
    assert [item.sighting() for item in items] == [(0, 0.9, *boxes[1]), (UNKNOWN, 0.01, *boxes[0])]


def test_a_guess_is_an_item_only_if_it_is_a_known_food():
    output = output_with([(3, 4, -1, 48, 40), (9, 9, -1.2, 48, 40)])
    boxes, is_sure = boxes_or_guess(output, 224, 224, 0.4)
    assert (boxes, is_sure) == ([(32, 52, 48, 40)], False)
    assert [len(Rule(0.5).items(boxes, [(score,)], is_sure)) for score in (0.95, 0.8)] == [1, 0]
    assert boxes_or_guess(output_with([(3, 4, -2, 48, 40)]), 224, 224, 0.4) == ([], False)


def assert_board_agrees(host, port):
    scene = draw_items([("banana", 70, 70, 3), ("orange", 180, 90, 3), ("aubergine", 110, 175, 3)], 1, 110)
    scene.save("scene.png")
    host("flash", "--port", port)
    host("accept", "--scene", "banana", "--port", port, "--camera", "scene.png", "--frames", 3, "--log", "run.log")
    frame = next(record for record in read_log(Path("run.log")) if isinstance(record, Frame))
    expected = [item.sighting() for item in items_in(BUNDLE_FOLDER, [scene])[0]]
    found = [(item.class_id, item.score, item.x, item.y, item.w, item.h) for item in frame.items]
    assert [one[0] for one in expected] == [1, 5, UNKNOWN]
    return np.abs(np.subtract(found, expected)).max(0)


def assert_long_neighbours_agree(host, port):
    """They lie side by side, so the board paints each out of the other's crop."""
    rng = np.random.default_rng(0)
    flat = draw_items([], 1)
    for name, top in (("banana", 10), ("cucumber", 70)):
        item = draw_item(KINDS[name], 0, 130, rng)
        flat.paste(item, (30, top), item)
    worst, by_place = [], lambda one: (one[0], one[2] + one[3])
    for name, scene in (("flat", flat), ("upright", flat.rotate(90))):
        scene.save(f"{name}.png")
        words = ("--port", port, "--camera", f"{name}.png", "--frames", 2, "--log", f"{name}.log")
        host("accept", "--scene", "banana", *words, status=None)
        frame = next(record for record in read_log(Path(f"{name}.log")) if isinstance(record, Frame))
        expected = sorted((item.sighting() for item in items_in(BUNDLE_FOLDER, [scene])[0]), key=by_place)
        assert {one[0] for one in expected} == {1, 3}
        found = sorted(((i.class_id, i.score, i.x, i.y, i.w, i.h) for i in frame.items), key=by_place)
        worst.append(np.abs(np.subtract(found, expected)).max(0))
    return np.max(worst, 0)


def test_the_stand_in_sees_the_items_that_the_pc_does(host):
    assert assert_board_agrees(host, "sim:board").max() <= 0.002
    assert assert_long_neighbours_agree(host, "sim:board").max() <= 0.002


@pytest.mark.maixpy
@pytest.mark.parametrize("build", BUILDS)
def test_every_real_build_sees_the_items_that_the_pc_does(host, tmp_path, build):
    """The chip's sensor sends YUV, so its picture is not quite the photo."""
    port = real_board(tmp_path / "board", build)
    for check in (assert_board_agrees, assert_long_neighbours_agree):
        assert (check(host, port) <= (0, 0.2, 4, 4, 4, 4)).all()
