"""Finding photos, and opening them as they look in a viewer."""

import glob
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from k210_host.base.errors import InputError
from k210_host.base.limits import MAX_IMAGE_PIXELS

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF")
# Phone formats that cannot be opened count as photos too, so that they are reported and not passed over.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".webp", ".tif", ".tiff"}
    | {".heic", ".heif", ".avif"}
)
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})

# Pillow warns at sizes below our own limit, and about EXIF fields that we never read.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def files_under(folder: Path) -> list[Path]:
    """Every file at any depth, in name order on every system, without hidden and system files."""

    def walk(current: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        real = current.resolve()
        if real in ancestors:
            return
        with os.scandir(current) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_dir():
                yield from walk(current / entry.name, ancestors | {real})
            else:
                yield current / entry.name

    return list(walk(folder, frozenset()))


def find_images(path_or_glob: str | Path) -> list[Path]:
    """The photos that a file name, a folder or a glob stands for, in name order."""
    path = Path(path_or_glob).expanduser()
    if path.is_file():
        return [path]
    # A folder that exists is taken as it is named, brackets and all.
    folder = next(folder for folder in (path, *path.parents, Path()) if folder.is_dir())
    matches = [folder] if folder == path else _matches(folder, path)
    files = (file for match in matches for file in (files_under(match) if match.is_dir() else [match]))
    photos = list(dict.fromkeys(filter(is_photo, files)))
    if not photos:
        raise InputError(f"{path} holds no photos" if path.is_dir() else f"no photo matches {path}")
    return photos


def _matches(folder: Path, pattern: Path) -> list[Path]:
    inside = pattern.relative_to(folder) if pattern.is_relative_to(folder) else pattern
    return [folder / name for name in sorted(glob.glob(str(inside), root_dir=folder, recursive=True))]  # noqa: PTH207


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path} is over the limit of {MAX_IMAGE_PIXELS:,} pixels; scale it down")
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not a photo in a format that can be read; save it as JPEG or PNG") from error
    except MemoryError as error:
        raise InputError(f"cannot read the photo {path}: it needs more memory than there is") from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error) as error:
        raise InputError(f"cannot read the photo {path}: {getattr(error, 'strerror', None) or error}") from error


def open_rgb(path: str | Path, *, at_least_px: int | None = None) -> Image.Image:
    """Upright 8-bit RGB, with transparency shown on white.

    `at_least_px` lets a JPEG be decoded at a fraction of its size, which is much faster where a thumbnail will do.
    """
    with _opened(Path(path)) as image:
        if at_least_px:
            image.draft(None, (at_least_px, at_least_px))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return as_rgb(image)


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255, which leaves a white picture.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def stored_geometry(path: Path) -> tuple[tuple[int, int], int]:
    """Width and height as stored, and the EXIF orientation (1 is upright)."""
    with _opened(path) as image:
        # Image's own method reads the header only, where PNG's would decode the whole file.
        return image.size, Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
