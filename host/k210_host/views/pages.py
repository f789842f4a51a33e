"""What the HTML pages share: templates that keep users' text as text, and photos that stand inside a page."""

import base64
import io
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import jinja2

from k210_host.base.errors import InputError
from k210_host.base.text import one_line

GENERATOR = 'name="generator" content="k210-host"'
_THUMBNAIL_PX = 256


def page_template(package: str, name: str, **filters: Callable[..., object]) -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"text": one_line, **filters}
    return environment.from_string(resources.files(package).joinpath(name).read_text("utf-8"))


def thumbnail_url(path: Path | str) -> str:
    """A small copy of a photo, to stand inside a page. Empty if it cannot be read."""
    from k210_host.vision.images import open_rgb

    try:
        photo = open_rgb(path, at_least_px=_THUMBNAIL_PX)
    except InputError:
        return ""
    photo.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
