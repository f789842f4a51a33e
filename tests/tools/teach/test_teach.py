import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import Dinov2Config, Dinov2Model

from k210_host.base.errors import InputError
from k210_host.bundle.describe import describe_model
from k210_host.bundle.manifest import Label
from k210_host.bundle.store import write_bundle
from k210_host.vision.preprocess import IMAGENET, normalise, preprocess
from k210_tools.data.dataset import Dataset, Sample
from k210_tools.data.prepare import prepare
from k210_tools.teach.cache import with_teacher
from k210_tools.teach.doubt import doubtful_labels
from k210_tools.teach.features import FeatureExtractor
from k210_tools.teach.rows import read_teacher_rows
from k210_tools.train.data import training_data
from k210_tools.train.recipe import Recipe
from support.models import colour_detector
from support.photos import class_folders, photo
from support.training import colour_photos


@pytest.fixture(scope="module")
def taught(host, tmp_path_factory):
    root = tmp_path_factory.mktemp("taught")
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=56)
    Dinov2Model(config).save_pretrained(root / "model")
    result = host("teach", colour_photos(root / "photos"), "--model", root / "model", "-o", root / "teacher", "--json")
    return root, result.json


def row(logits, valid=True, mask=None):
    path = Path(f"{len(list(Path().iterdir()))}.npy")
    np.save(path, logits)
    return Sample(Path(), 0, teacher_valid=valid, teacher_logits_file=path, teacher_class_mask=mask)


def test_the_teacher_is_fitted_on_train_and_measured_on_dev(taught):
    root, result = taught
    assert (result["rows"], result["valid"], result["dev_top1"]) == (24, 24, 1)
    samples = with_teacher(prepare([root / "photos"]), root / "teacher").samples
    known = [sample for sample in samples if sample.split == "train" and not sample.negative]
    assert read_teacher_rows(known, 3).logits.argmax(1).tolist() == [sample.class_id for sample in known]
    assert not any(sample.teacher_logits_file for sample in samples if sample.split == "dev")


def test_features_are_worked_out_once(taught):
    root, _ = taught
    sample = prepare([root / "photos"]).samples[0]
    extractor = FeatureExtractor(str(root / "model"), root / "teacher" / "features")
    assert extractor.features({sample.sha256: Path("gone.png")}, print)[sample.sha256].shape == (32,)


def test_an_earlier_cache_and_a_missing_model_are_refused(taught, host):
    root, _ = taught
    assert "--force" in host("teach", root / "photos", "-o", root / "teacher", status=2).stderr
    Path("empty").mkdir()
    assert "cannot load the teacher" in host("teach", root / "photos", "--model", "empty", "-o", "t", status=2).stderr


def test_a_teacher_of_other_classes_or_of_dev_photos_is_refused(taught):
    root, _ = taught
    with pytest.raises(InputError, match="another class order"):
        with_teacher(prepare([root / "photos"], labels=[Label("red"), Label("green"), Label("blue")]), root / "teacher")
    shutil.copytree(root / "photos", "moved")
    Path("moved/train/red/0.png").rename("moved/dev/red/leaked.png")
    with pytest.raises(InputError, match="holds out"):
        with_teacher(prepare([Path("moved")]), root / "teacher")


def test_a_version_1_cache_opens():
    dataset = Dataset((Label("apple"), Label("banana")), (Sample(Path(), 1, split="train", sha256="ab" * 32),))
    samples = with_teacher(dataset, Path(__file__).parents[2] / "formats" / "teacher-v1").samples
    assert read_teacher_rows(samples, 2).logits.tolist() == [[-1.5, 2.0]]


def test_only_sound_rows_are_used():
    Path("junk.npy").write_bytes(b"junk")
    samples = [
        row([[1.0, 2, 3]]),
        row([1.0, 2, 3], mask=(True, False, True)),
        row([1.0, 2, 3], valid=False),
        row([1.0, 2]),
        row([1.0, np.inf, 3]),
        row([1.0, 1e300, 3]),
        row([1.0, 2, 3], mask=(True, True)),
        row([1.0, 2, 3], mask=(True, False, False)),
        row(np.array([1, 2, None])),
        Sample(Path(), 0, teacher_valid=True, teacher_logits_file=Path("junk.npy")),
        Sample(Path(), 0, teacher_valid=True, teacher_logits_file=Path("missing.npy")),
        Sample(Path(), 0),
        Sample(Path(), negative=True),
    ]
    rows = read_teacher_rows(samples, 3)
    assert (rows.used, rows.logits[:2].tolist()) == (2, [[1, 2, 3], [1, 0, 3]])
    assert rows.skipped == {
        "not marked valid": 1,
        "wrong shape": 1,
        "not finite": 2,
        "mask of the wrong shape": 1,
        "mask of fewer than two classes": 1,
        "unreadable file": 3,
        "no logits": 1,
    }


def test_a_manifests_own_teacher_is_used_unless_turned_off():
    np.save("logits.npy", [1.0, 2.0])

    def data(valid, distil=True):
        teacher = {"teacher_valid": valid, "teacher_logits_path": "logits.npy"}
        for split in ("train", "dev"):
            rows = [{"image": str(photo(f"{split}{n}.png")), "target_id": n, **teacher} for n in range(2)]
            Path(f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return training_data(prepare([Path()]), Recipe(network="classifier"), None, distil)

    assert data(True).teacher.used == 2
    assert data(True, distil=False).teacher is None
    with pytest.raises(InputError, match="not marked valid: 2"):
        data("yes")


@pytest.mark.parametrize("command", ["prelabel", "teach"])
def test_a_detector_pre_labels_photos(host, command):
    kmodel, labels = colour_detector(), [Label("red"), Label("green"), Label("blue")]
    write_bundle(Path("detector"), describe_model(kmodel, labels, anchors=[(1, 1)] * 5), kmodel)
    photo("new/a.png", size=(64, 64), patches=[("green", (16, 16, 32, 32))])
    assert host(command, "new", "--model", "detector", "-o", "new.jsonl", "--json").json["boxes"] == 1
    (box,) = json.loads(Path("new.jsonl").read_text())["boxes"]
    assert (box["label"], box["model_labelled"]) == ("green", True)


def test_planted_wrong_labels_are_found_and_not_taught(taught, host):
    class_folders("d/train", 12)
    class_folders("d/dev", 1)
    planted = {
        photo(f"d/train/{label}/planted.png", colour).absolute(): colour
        for label, colour in [("red", "blue"), ("blue", "green")]
    }
    result = host("teach", "d", "--model", taught[0] / "model", "-o", "teacher", "--json").json
    assert {Path(entry["image"]): entry["looks_like"] for entry in result["doubtful_labels"]} == planted
    samples = with_teacher(prepare([Path("d")]), Path("teacher")).split("train").samples
    assert {sample.image for sample in samples if not sample.teacher_valid} == set(planted)


def test_a_label_that_a_wide_head_could_memorise_is_still_doubted():
    rng, class_ids = np.random.default_rng(0), np.arange(90) % 3
    features = rng.normal(size=(3, 400))[class_ids] + rng.normal(size=(90, 400))
    class_ids[:5] = (class_ids[:5] + 1) % 3
    samples = [Sample(Path(str(row)), int(class_id), sha256=str(row)) for row, class_id in enumerate(class_ids)]
    samples[-1] = Sample(Path("the only one of its class"), 3, sha256="x")
    assert sorted(entry["image"] for entry in doubtful_labels(samples, features, "abcd")) == list("01234")


@pytest.mark.parametrize("kind", ["dinov2", "another"])
def test_a_teachers_features_are_those_of_the_transformers_library(kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 28, "image_size": 140}
    model = Dinov2Model(Dinov2Config(**sizes, layerscale_value=0.7, use_swiglu_ffn=kind == "another")).eval()
    model.save_pretrained("model")
    ours = FeatureExtractor("model", Path("cache")).features({"a": photo("a.png")}, print)["a"]
    pixels = normalise(preprocess("a.png", 224, 224), *IMAGENET)
    theirs = model(torch.from_numpy(pixels[None])).last_hidden_state[0].detach().numpy()
    assert ours == pytest.approx(np.concatenate([theirs[0], theirs[1:].mean(0)]), abs=1e-5)
