"""Each cause is planted, and must come first."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import k210_host
from k210_host.bundle.manifest import InputContract, Label, Manifest, OutputContract, Thresholds
from k210_host.inference.model import Model, Network
from k210_host.judging.diagnosis.answers import Answer
from k210_host.judging.diagnosis.causes import Finding, Names, conclude
from k210_host.judging.diagnosis.diagnose import diagnose, diagnose_frames
from k210_host.judging.diagnosis.experiments import Bench, Example
from k210_host.judging.diagnosis.label_order import likeliest_order
from k210_host.judging.diagnosis.quality import poor_pictures
from k210_host.vision.preprocess import preprocess
from support.bundles import make_bundle
from support.logs import Log, bare_line, wire
from support.virtual import flashed_copy

NAMES = ("red", "green", "blue")
SIDE = 112


def item(colour, seed=0, side=80):
    """A chequered square in the upper part of a plain table."""
    picture, rng = Image.new("RGB", (SIDE, SIDE), (170, 170, 170)), np.random.default_rng(seed)
    left, top = (SIDE - side) // 2 + int(rng.integers(-3, 4)), 2
    for row, column in np.ndindex(4, 4):
        level = int(rng.integers(150, 240))
        shade = tuple(level if channel == NAMES.index(colour) else 40 * (row + column) % 80 for channel in range(3))
        x, y = left + column * side / 4, top + row * side / 4
        ImageDraw.Draw(picture).rectangle((x, y, x + side / 4, y + side / 4), shade)
    return picture


def logits(pixels):
    """How much of each colour the top quarter has, in sharp focus. It takes the pixels as they are."""
    top = np.asarray(pixels[:, : SIDE // 4], np.float32)
    sharp = min(1.0, np.abs(np.diff(np.asarray(pixels, np.float32), axis=2)).max() / 60) ** 2
    colours = np.clip(1.5 * top - top.sum(axis=0) / 2, 0, 255).mean(axis=(1, 2))
    return (colours * sharp - 12).clip(0) / 16 + [0, 0.01, 0.02]


def model_of(fp32=None, int8=logits, names=NAMES, threshold=0.5):
    manifest = Manifest(
        task="classifier",
        labels=tuple(map(Label, names)),
        input=InputContract(SIDE, SIDE),
        output=OutputContract((len(names), 1, 1)),
        thresholds=Thresholds(threshold),
    )
    return Model(manifest, {name: Network(run) for name, run in (("fp32", fp32), ("int8", int8)) if run})


def finding(spoil=lambda picture: picture, side=80, misses=True, **described):
    model, examples = model_of(**described), []
    for seed, colour in enumerate(NAMES * 4):
        spoil(item(colour, seed, side)).save(path := Path(f"{seed}.png"), compress_level=0)
        examples.append(Example(path, frozenset({colour})))
    answers = {name: Bench(model).answers(name, [one.path for one in examples]) for name in model.networks}
    return diagnose(model, examples, answers, misses=misses)


def interleaved(pixels):
    return logits(pixels.reshape(SIDE, SIDE, 3).transpose(2, 0, 1))


def noisy(pixels):
    return np.random.default_rng(int(pixels.sum())).normal(0, 0.3, 3)


@pytest.mark.parametrize(
    ("cause", "planted"),
    [
        ("bgr", {"int8": lambda pixels: logits(pixels[::-1])}),
        ("layout", {"int8": interleaved}),
        ("range", {"fp32": lambda pixels: logits(pixels / 255), "int8": None}),
        ("range", {"fp32": logits, "int8": lambda pixels: logits(pixels / 3.5 + 100)}),
        ("label_order", {"names": ("green", "blue", "red")}),
        ("quantisation", {"fp32": logits, "int8": noisy}),
        ("threshold", {"threshold": 0.9999}),
        ("dark", {"spoil": lambda picture: picture.point(lambda level: level // 8)}),
        ("bright", {"spoil": lambda picture: picture.point(lambda level: min(255, 235 + level))}),
        ("blurred", {"spoil": lambda picture: picture.filter(ImageFilter.GaussianBlur(5))}),
        ("upside_down", {"spoil": lambda picture: picture.rotate(180)}),
        ("small", {"side": 14}),
        ("unfamiliar", {"spoil": lambda picture: picture.convert("L").convert("RGB")}),
        ("confusion", {"int8": lambda pixels: logits(pixels) @ [[0.8, 1, 0], [0, 1, 0], [0, 0, 1]]}),
    ],
)
def test_the_planted_cause_comes_first(cause, planted):
    found = finding(**planted)
    assert found.cause == cause, found


def swayed_by_light(pixels):
    """Where it sees no colour, green wins by a margin that follows the picture's brightness."""
    return logits(pixels) + np.array([0, 0.5 + pixels.mean() / 255, 0])


@pytest.mark.parametrize(
    ("fp32", "int8", "cause", "alternatives"),
    [
        (logits, lambda pixels: logits(pixels / 255), "range", ()),
        (swayed_by_light, lambda pixels: swayed_by_light(pixels / 255), "range", ()),
        (swayed_by_light, lambda pixels: np.array([0, 2.5, 0]), "quantisation", ()),
        (
            lambda pixels: logits(pixels) + np.array([0, 9 * (pixels.max() < 2), 0]),
            lambda pixels: np.array([0, 12.0, 0]),
            "range",
            ("quantisation",),
        ),
        (logits, lambda pixels: np.full(3, np.nan), "quantisation", ("range",)),
    ],
)
def test_a_kmodel_with_one_answer_for_everything_is_judged_by_its_scores(fp32, int8, cause, alternatives):
    found = finding(fp32=fp32, int8=int8)
    assert (found.cause, found.alternatives) == (cause, alternatives), found


def test_a_mean_and_std_for_pixels_up_to_255_are_named_in_a_kmodel():
    manifest = model_of().manifest
    mean, std = manifest.input.mean[0], manifest.input.std[0]
    found = finding(
        fp32=swayed_by_light, int8=lambda pixels: swayed_by_light(((pixels / 255 - 127.5) / 127.5 * std + mean) * 255)
    )
    assert (found.cause, found.network, "--mean 127.5 --std 127.5" in found.evidence) == ("range", "int8", True)


def test_a_crop_that_cannot_be_undone_is_found_by_doing_it_to_the_float_model():
    def with_another_food_in_the_middle(picture):
        is_red = np.argmax(picture.getpixel((SIDE // 2, 8))) == 0
        picture.paste(item("green" if is_red else "red").crop((26, 2, 86, 62)), (26, 32))
        return picture

    def top_colour(pixels):
        return pixels[:, : SIDE // 4].mean(axis=(1, 2)) / 24

    def cropped(pixels):
        return top_colour(preprocess(Image.fromarray(pixels.transpose(1, 2, 0)), SIDE, SIDE, crop_ratio=0.4))

    found = finding(with_another_food_in_the_middle, fp32=top_colour, int8=cropped)
    assert (found.cause, found.network, found.share) == ("crop", "int8", 1)


@pytest.mark.parametrize(("blur_px", "noise", "cause"), [(0, 3, None), (2.5, 1.5, "blurred"), (4, 4, "blurred")])
def test_sensor_noise_does_not_hide_blur(blur_px, noise, cause):
    pixels = np.asarray(item("red").filter(ImageFilter.GaussianBlur(blur_px)))
    pixels = pixels + np.random.default_rng(0).normal(0, noise, (SIDE, SIDE, 1))
    found = poor_pictures([Image.fromarray(pixels.clip(0, 255).astype(np.uint8))])
    assert (found and found.cause) == cause


def test_a_model_that_does_well_is_blamed_only_for_what_is_proved():
    assert finding(fp32=logits, misses=False) is None
    assert finding(fp32=logits) is None
    weak = finding(fp32=lambda pixels: logits(pixels / 255), misses=False)
    assert (weak.cause, weak.network, weak.options[2:]) == ("range", "fp32", ("--std", "0.0039215686"))


def shown(model, pictures, misses):
    """Each picture is its label, and the colour that it really has."""
    examples = [Example(Path(f"{seed}.png"), frozenset({label})) for seed, (label, _) in enumerate(pictures)]
    for seed, (_, colour) in enumerate(pictures):
        item(colour, seed).save(f"{seed}.png", compress_level=0)
    return diagnose(
        model, examples, {"int8": Bench(model).answers("int8", [one.path for one in examples])}, misses=misses
    )


def test_a_change_that_mends_a_few_photos_by_luck_is_not_claimed():
    causes = [shown(model_of(), [("green", "green")] * 20 + [("red", "blue")] * wrong, False) for wrong in (4, 6)]
    assert [found and found.cause for found in causes] == [None, "bgr"]


FOODS = (*NAMES, "plum", "kiwi", "lime")


def torn(pixels):
    """Red and green share the score. Which wins hangs on a pixel, so any change of the picture may tip it."""
    red, green, blue = logits(pixels)
    lead = 1 if int(pixels[:, 9, 25].sum()) % 2 else -1
    return np.array([max(red, green) * 2 + lead, max(red, green) * 2, 2 * blue, 0, 0, 0])


def test_two_foods_that_are_taken_for_each_other_are_named_though_most_photos_are_right():
    pictures = [(colour, colour) for colour in NAMES * 10]
    found = shown(model_of(int8=torn, names=FOODS), pictures, misses=False)
    assert (found.cause, found.evidence.count("red"), found.evidence.count("green")) == ("confusion", 2, 2)


@pytest.mark.parametrize(("lead", "cause"), [(1, "confusion"), (9, "upside_down")])
def test_a_change_that_only_tips_a_close_call_is_not_the_cause(lead, cause):
    def green_unless_turned(pixels):
        is_upright = logits(pixels)[0] > 1
        return np.array([20 + (-lead if is_upright or logits(pixels[:, ::-1])[0] < 1 else lead), 20, 0, 0, 0, 0])

    found = shown(model_of(int8=green_unless_turned, names=FOODS), [("red", "red")] * 4, misses=True)
    assert (found.cause, "upside_down" in found.alternatives) == (cause, cause == "confusion")


def test_a_wrecked_input_that_gives_the_wanted_label_for_anything_is_no_mend():
    def stripes_are_red(pixels):
        return logits(pixels) + np.array([99 * (np.abs(np.diff(pixels.astype(int))).mean() > 12), 0, 0])

    assert shown(model_of(int8=stripes_are_red), [("red", "green")] * 4, True).cause == "label_order"


def test_a_label_order_needs_more_than_one_class_that_is_taken_for_its_neighbour():
    names = [f"food {number}" for number in range(8)]
    shifted = [((right + 1) % 8, right) for right in range(8)]
    assert likeliest_order(shifted, names) == names[-1:] + names[:-1]
    assert likeliest_order([(1, 0)] * 8, names) is None
    assert likeliest_order(shifted[:2] + [(right, right) for right in range(2, 8)], names) is None


@pytest.mark.parametrize(
    ("scene", "log", "cause", "is_decided"),
    [
        ("banana", Log(threshold=0.9).see("banana", 30, score=0.7), "threshold", True),
        ("banana", Log().see("banana", 30, score=0.45), "threshold", False),
        ("apple", Log().see("banana", 30, score=0.6), "confusion", False),
        ("plum", Log().see("banana", 30, score=0.999), "label_order", False),
        ("banana", Log().see("pear", 10, score=0.3).see("kiwi", 10, score=0.3).see(None, 10), "unfamiliar", False),
        ("banana", Log().items([(-1, 0.2, 90, 90, 30, 24)], 30), "small", True),
        ("banana", Log().see("banana", 30, decision="F"), "board", True),
        ("empty", Log(threshold=0.2).see("kiwi", 30, score=0.3), "threshold", True),
        ("empty", Log().see("kiwi", 30, score=0.95), "unfamiliar", False),
    ],
)
def test_a_log_alone_gives_a_cause_and_says_what_it_cannot_decide(host, scene, log, cause, is_decided):
    diagnosis = k210_host.replay(log.save("run.log"), scene).diagnosis
    assert (diagnosis.cause, not diagnosis.alternatives) == (cause, is_decided)
    last_lines = host("replay", "run.log", "--scene", scene, status=1).stdout.splitlines()[-2:]
    assert ("does not decide" in last_lines[0]) != is_decided
    assert last_lines[1].split()[:2] == ["next", "host"]


def test_a_pass_has_no_diagnosis_and_no_advice_leads_to_a_false_pass():
    assert k210_host.replay(Log().see("banana", 25).see("pear", 5).save("banana.log")).diagnosis is None
    Path("run.log").write_bytes(wire([bare_line("lemon")] * 30))
    assert "lemon" not in k210_host.replay("run.log", "banana").diagnosis.next
    lower = k210_host.replay(Log(threshold=0.9).see("banana", 30, score=0.7).save("banana.log")).diagnosis
    assert lower.next == "host tune banana=banana.log empty=empty.log unknown=unknown.log --bundle BUNDLE"


def test_a_label_stays_text_in_the_next_command():
    assert conclude(Finding("unfamiliar", "x"), Names(scene="a; rm b")).next[13:] in ("'a; rm b'", '"a; rm b"')


@pytest.mark.parametrize(("board_says", "is_the_board"), [([("red", 0.49)], False), ([("blue", 0.9)], True)])
def test_a_score_that_only_crosses_the_threshold_is_no_fault_of_the_board(board_says, is_the_board):
    item("red").save("kept.png")
    model, example = model_of(int8=lambda pixels: logits(pixels) / 2), Example(Path("kept.png"), frozenset({"red"}))
    assert 0.75 < Bench(model).answers("int8", [example.path])[0].score < 0.98
    assert (diagnose_frames(model, [example], [Answer(False, board_says)]).cause == "board") == is_the_board


class TestWithTheKeptPictures:
    @pytest.fixture(autouse=True)
    def board(self, flashed_template, private_home):
        self.port = flashed_copy(flashed_template / "board")
        shutil.copytree(flashed_template / "bundle", "nearby")

    def diagnosis(self, picture, fault=""):
        picture.save("view.png")
        verdict = k210_host.accept("apple", self.port + fault, camera="view.png", frames=3, log="run.log", force=True)
        assert k210_host.replay("run.log").diagnosis.cause == verdict.diagnosis.cause
        return verdict.diagnosis

    def test_a_board_that_swaps_colours_is_told_from_a_model_that_does(self):
        found = self.diagnosis(item("red"), "?fault=bgr")
        assert (found.cause, "red and blue swapped" in found.evidence) == ("board", True)
        assert found.next.startswith("host selftest --port")
        found = self.diagnosis(item("blue"))
        assert (found.cause, "--bgr" in found.next, "nearby" in found.next) == ("bgr", True, True)

    def test_without_the_bundle_the_pictures_still_show_their_own_faults(self):
        make_bundle(Path("nearby"), labels=("plum", "lime", "apple"))
        assert self.diagnosis(item("red").point(lambda level: level // 12 + 16)).cause == "dark"
        assert "board" in self.diagnosis(item("red"), "?fault=bgr").alternatives

    def test_a_damaged_picture_does_not_cost_the_verdict(self):
        self.diagnosis(item("blue"))
        next(Path().glob("*.pictures/*")).write_bytes(b"not a picture")
        verdict = k210_host.replay("run.log")
        assert (verdict.status, "could not be tried" in verdict.diagnosis.evidence) == (1, True)
