"""Runs every `host` command that the manual shows, page by page and in order, on tiny models and a virtual board."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from transformers import Dinov2Config, Dinov2Model

from k210_host.commands.main import COMMANDS
from k210_host.demo.scenes import write_scenes
from support.float_models import colour_classifier_onnx, twin_bundle, yolo_export_onnx
from support.logs import Log
from support.models import colour_classifier, colour_detector
from support.photos import photo, voc_photo
from support.training import SMALL

ROOT = Path(__file__).parent.parent
USER_PAGES = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *USER_PAGES, *sorted((ROOT / "docs/internals").glob("*.md"))]
FOODS = {"apple": "red", "banana": "green", "plum": "blue"}
LABELS = ",".join(FOODS)
BOARD = "sim:board"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def commands_in(page):
    text = re.sub(r"<!-- not run -->\s*```.*?```", "", page.read_text("utf-8"), flags=re.S)
    return [shlex.split(line, comments=True) for line in re.findall(r"^ *(?:k210-)?host (.+)$", text, re.M)]


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    root = tmp_path_factory.mktemp("manual")
    for number in range(20):
        for food, colour in FOODS.items():
            photo(root / "photos" / food / f"{number}.png", colour)
            photo(root / "fresh-photos" / food / f"new{number}.png", colour)
        photo(root / "rooms" / f"{number}.png")
        photo(root / "other-food" / f"{number}.png")
        photo(root / "other-scenes" / f"{number}.png")
        photo(root / "fresh-rooms" / f"{number}.png")
        photo(root / "empty_scenes" / f"{number}.png")
    for number in range(30):
        photo(root / "boxes" / f"{number}.png", size=(64, 64), patches=[("green", (16, 16, 32, 32))])
    (root / "classes.txt").write_text(LABELS, "utf-8")
    (root / "labels.txt").write_text(LABELS, "utf-8")
    (root / "anchors.txt").write_text("1,1," * 5, "utf-8")
    (root / "yolov2.kmodel").write_bytes(colour_detector())
    colour_classifier_onnx(root / "model.onnx", offset=1.0)
    yolo_export_onnx(root / "yolo11n.onnx")
    torch.manual_seed(0)
    teacher = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=56)
    Dinov2Model(teacher).save_pretrained(root / "tiny-teacher")
    return root


def earlier_steps(host, page):
    """What a page takes the reader to have made already."""
    if page == "worse-on-board.md":
        Path("mine.kmodel").write_bytes(colour_classifier())
        Path("main.py").write_text(f"labels = {list(FOODS)}\n", "utf-8")
        line = "V3_FORWARD n=3 elapsed_ms=5 top5=[('banana', 9.0), ('plum', 1.0), ('apple', 0.0)]\n"
        Path("putty.log").write_text(line * 30, "utf-8")
    if page == "checking.md":
        twin_bundle(host, Path("food"), colour_classifier(), None, labels=LABELS)
        host("flash", "food", "--port", BOARD)
        for name in ("putty.log", "old.log", "new.log"):
            Log().see("banana", 30).save(name)
    if page == "detectors.md":
        for number in range(12):
            voc_photo(Path("fruit", f"{number}.png"), [("green", (4 + number, 8, 40 + number, 44))])
        for food in ("banana", "orange"):
            write_scenes(Path("foods", food), food, 6)
    if page == "own-model.md":
        twin_bundle(host, Path("fruit"), colour_classifier(), colour_classifier_onnx(Path("twin.onnx")), labels=LABELS)
    if page in ("commands.md", "board.md"):
        host("bundle", "yolov2.kmodel", "--labels", "classes.txt", "--anchors", "anchors.txt", "-o", "fruit")


def as_tested(words, page):
    """The same command with a virtual board that has something to see, and with work cut down to seconds."""
    command = words[0]
    words = [BOARD if word == "COM9" else word for word in words]
    on_board = "--port" in words and "--camera" not in words
    if command == "train":
        small = () if "yolo11n" in words else SMALL
        return [*words, *small, "--batch-size", 8, "--epochs", 1]
    if page.startswith("README") and command in ("learn", "accept"):
        frames = ("--frames", 8, "--interval", 0) if command == "learn" else ()
        return [*words, *frames, "--camera", write_scenes(Path("bananas"), "banana", 8)]
    if "--web" in words:
        words[words.index("--web") + 1] = "127.0.0.1:0"
    if command == "teach":
        return [*words, "--model", "tiny-teacher"]
    if command == "gate":
        return [*words, "--empty-camera", "fresh-rooms", "--board-photos", 5]
    if command == "watch" and not on_board:
        return [*words, "--frames", 3]
    if on_board and command in ("accept", "watch", "capture", "crosscheck"):
        scene = next((word for word in words if word in (*FOODS, "empty", "unknown")), "banana")
        cameras = {"empty": "rooms", "unknown": "other-scenes"}
        camera = "boxes" if command == "crosscheck" else cameras.get(scene, f"fresh-photos/{scene}")
        return [*words, "--camera", camera, *(("--frames", 4) if command in ("watch", "capture") else ())]
    return words


def expected_status(words):
    if "--release" in words:
        return 2  # A virtual board's pass must not release anything.
    return 1 if "--overfit" in words else 0  # One epoch overfits nothing.


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page)], ids=name_of)
def test_the_commands_shown_work(host, readers_files, page):
    shutil.copytree(readers_files, ".", dirs_exist_ok=True)
    earlier_steps(host, page.name)
    for words in commands_in(page):
        host(*as_tested(words, page.name), status=expected_status(words))


def test_the_commands_page_lists_every_command():
    table = (ROOT / "docs/commands.md").read_text("utf-8")
    assert [name for name in COMMANDS if not re.search(rf"`{name}[ `]", table)] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_users_pages_stay_short():
    assert sum(len(page.read_text("utf-8").split()) for page in USER_PAGES) <= 15_000
