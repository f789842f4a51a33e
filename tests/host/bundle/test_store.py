"""Changing a bundle on disk, and its record of seen photos."""

from pathlib import Path

import pytest
from msgspec.structs import replace
from PIL import Image

from k210_host.base.errors import InputError
from k210_host.base.files import sha256_of
from k210_host.bundle.manifest import Thresholds
from k210_host.bundle.release import gate_pass
from k210_host.bundle.seen import inherited_entries, photo_entries, seen_among
from k210_host.bundle.store import load_bundle, update_manifest, write_bundle
from support.bundles import make_bundle, padded
from support.models import colour_classifier
from support.photos import photo

MANIFEST = Path("b/bundle.toml")


def edit(old, new):
    text = MANIFEST.read_text("utf-8")
    assert old in text
    MANIFEST.write_text(text.replace(old, new), "utf-8")


def test_an_update_keeps_comments_and_edits_made_since_the_bundle_was_loaded():
    stale = load_bundle(make_bundle(Path("b")))
    edit("[thresholds]\nscore = 0.5", "# 冰箱 by the window\n[thresholds]\nscore = 0.7  # raised in May")
    update_manifest(stale, gate=gate_pass(stale, "virtual", "data"))
    after = update_manifest(stale, thresholds=replace(stale.manifest.thresholds, margin=0.1))
    assert (after.manifest.thresholds, after.manifest.gate.source) == (Thresholds(0.7, 0.1), "virtual")
    assert update_manifest(after, gate=None) == load_bundle(Path("b"))
    make_bundle(Path("b"), address=0x500000)
    assert load_bundle(Path("b")).manifest.address == 0x500000
    assert all(comment in MANIFEST.read_text("utf-8") for comment in ("# 冰箱 by the window", "# raised in May"))


def test_nothing_is_written_for_a_model_that_was_replaced_meanwhile():
    stale = load_bundle(make_bundle(Path("b")))
    make_bundle(Path("b"), padded(colour_classifier(), 50_000))
    with pytest.raises(InputError, match="replaced meanwhile"):
        update_manifest(stale, thresholds=Thresholds(0.9))
    assert load_bundle(Path("b")).manifest.thresholds.score == 0.5


def test_a_stored_class_named_negatives_is_the_background():
    make_bundle(Path("b"))
    edit('"lime"', '"Negatives"')
    assert load_bundle(Path("b")).manifest.background == "Negatives"


def test_a_photo_is_known_by_its_look_and_one_of_the_first_release_by_its_bytes():
    seen, old, other = (photo(f"{name}.png", "red", (200, 150)) for name in ("seen", "old", "other"))
    Image.open(seen).resize((120, 90)).save("again.jpg", quality=70)
    shelf = photo("shelf/a.png", size=(200, 200), patches=[("red", (0, 0, 200, 60))])
    with Image.open(shelf) as picture:
        picture.paste("white", (100, 100, 120, 120))
        picture.save("small item.png")
    entries = [*photo_entries([seen, shelf]), sha256_of(old)]
    asked = [seen, Path("again.jpg"), old, other, Path("small item.png")]
    assert seen_among(entries, asked) == asked[:3]


def test_the_record_follows_a_model_into_every_bundle_made_from_it():
    bundle, entries = load_bundle(make_bundle(Path("b"))), set(photo_entries([photo("a.png")]))
    write_bundle(bundle.folder, bundle.manifest, colour_classifier(), None, entries, force=True)
    assert inherited_entries(bundle.kmodel_path, None, Path("a.png")) == inherited_entries(bundle.folder) == entries
    assert load_bundle(make_bundle(Path("b"), address=0x500000)).seen_entries() == entries
    assert not load_bundle(make_bundle(Path("b"), padded(colour_classifier(), 50_000))).seen_entries()


def test_each_seen_photos_hash_is_a_line_of_its_own_whatever_git_does_to_line_ends():
    bundle, entries = load_bundle(make_bundle(Path("b"))), {*photo_entries([photo("a.png")]), "ab" * 32}
    write_bundle(bundle.folder, bundle.manifest, colour_classifier(), None, entries, force=True)
    file = Path("b/known_images.txt")
    assert {sha256_of(Path("a.png")), "ab" * 32} < set(file.read_text().splitlines())
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert load_bundle(Path("b")).seen_entries() == entries
