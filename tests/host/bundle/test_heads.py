import pytest

from k210_host.base.errors import InputError
from k210_host.bundle.detection import check_detector, describe_detector

DARKNET_ANCHORS = [(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)]


def described(shapes, decoder=None, anchors=(), classes=3):
    detection, shape = describe_detector(shapes, anchors, decoder, (320, 224), classes)
    check_detector(detection, shape, classes)
    return detection


@pytest.mark.parametrize("anchors", [DARKNET_ANCHORS, DARKNET_ANCHORS[3:] + DARKNET_ANCHORS[:3]])
def test_the_small_anchors_go_to_the_fine_grid_whichever_comes_first(anchors):
    coarse, fine = described([(24, 7, 10), (24, 14, 20)], anchors=anchors).heads
    assert (coarse.anchors_cells[0], fine.anchors_cells[0]) == ((81 / 32, 82 / 32), (10 / 16, 14 / 16))


@pytest.mark.parametrize(
    ("decoder", "channels", "classes", "order"),
    [
        ("dfl", (3, 64), 3, (1, 0)),
        ("dfl", (1, 64), 1, (1, 0)),
        ("yolox", (3, 4, 1), 3, (1, 2, 0)),
        ("yolox", (4, 1, 4), 4, (0, 1, 2)),
        ("yolox", (4, 1, 1), 1, (0, 1, 2)),
    ],
)
def test_a_heads_outputs_are_stacked_by_what_they_hold(decoder, channels, classes, order):
    assert described([(count, 7, 10) for count in channels], decoder, classes=classes).heads[0].outputs == order


@pytest.mark.parametrize(
    ("shapes", "anchors", "cause"),
    [
        ([(24, 7, 10), (24, 14, 20)], DARKNET_ANCHORS[:5], "cannot share 5 anchors"),
        ([(24, 7, 10), (27, 14, 20)], DARKNET_ANCHORS, "a head has 27 channels"),
        ([(24, 7, 10), (1680, 1, 1)], DARKNET_ANCHORS, "output 1 of the model is not a map"),
    ],
)
def test_heads_that_would_be_misread_are_refused(shapes, anchors, cause):
    with pytest.raises(InputError, match=cause):
        described(shapes, anchors=anchors)
