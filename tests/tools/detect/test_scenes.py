import numpy as np
import pytest
from PIL import Image

from k210_tools.detect.scenes import SceneComposer

RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def composer(size, with_backdrop=True):
    """A red patch and a green one, each off-centre on white, and a blue backdrop."""
    photos = [
        Image.new("RGB", (200, 100), "white"),
        Image.new("RGB", (90, 150), "white"),
        Image.new("RGB", (64, 64), BLUE),
    ]
    photos[0].paste(RED, (20, 10, 100, 70))
    photos[1].paste(GREEN, (36, 75, 81, 135))
    objects = [np.array([[0.1, 0.1, 0.5, 0.7, 0]]), np.array([[0.4, 0.5, 0.9, 0.9, 1]]), np.zeros((0, 5))]
    return SceneComposer(photos.__getitem__, *((objects, [2]) if with_backdrop else (objects[:2], [])), size)


@pytest.mark.parametrize("size", [(128, 128), (160, 96)])
def test_boxes_stay_on_their_objects(size):
    rng, scenes, counts = np.random.default_rng(0), composer(size, with_backdrop=False), []
    coloured = boxed = 0
    for turn in range(150):
        scene, objects = scenes.compose(turn % 2, rng)
        pixels = np.asarray(scene).astype(int)
        is_class = [np.abs(pixels - colour).max(axis=2) < 60 for colour in (RED, GREEN)]
        coloured += np.sum(is_class)
        counts.append(len(objects))
        assert scene.size == size
        for *corners, class_id in objects:
            left, top, right, bottom = np.rint(np.array(corners) * (size * 2)).astype(int)
            assert is_class[int(class_id)][top + 1 : bottom - 1, left + 1 : right - 1].all()
            boxed += is_class[int(class_id)][top:bottom, left:right].sum()
    assert boxed > 0.98 * coloured
    assert min(counts) <= 1
    assert max(counts) > 8


def test_a_white_studio_background_is_sometimes_replaced():
    rng, scenes = np.random.default_rng(0), composer((64, 64))
    has_white = [(np.asarray(scenes.compose(0, rng)[0]) == 255).all(axis=2).any() for _ in range(60)]
    assert 10 < sum(has_white) < 50


def test_empty_scenes_get_unlabelled_decoys_in_the_objects_colours():
    photos = [Image.new("RGB", (64, 64), (200, 100, 0)), Image.new("RGB", (64, 64), "grey")]
    scenes = SceneComposer(photos.__getitem__, [np.array([[0, 0, 1, 1, 0]]), np.zeros((0, 5))], [1], (64, 64))
    rng = np.random.default_rng(0)
    empty = [
        np.asarray(scene).astype(int)
        for scene, objects in (scenes.compose(1, rng) for _ in range(60))
        if not len(objects)
    ]
    with_orange = [((p[..., 0] > 30) & (abs(p[..., 0] - 2 * p[..., 1]) < 3) & (p[..., 2] == 0)).any() for p in empty]
    assert 5 < sum(with_orange) < len(empty)
    assert photos[1].getcolors() == [(64 * 64, (128, 128, 128))]


def test_some_scenes_are_the_middle_of_a_photo_in_its_true_shape_as_the_camera_gives_it():
    wide, rng = Image.new("RGB", (200, 100), "white"), np.random.default_rng(0)
    scenes = SceneComposer(lambda _: wide, [np.array([[0.4, 0.3, 0.6, 0.7, 0]])], [], (96, 96))
    boxes = np.array([found[0, :4] for _ in range(300) if len(found := scenes.compose(0, rng)[1]) == 1])
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    as_camera = (np.abs(centres - 0.5) < 0.02).all(1) & (np.abs(sides - 0.43) < 0.04).all(1)
    assert 30 < as_camera.sum() < 75
