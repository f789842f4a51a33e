"""The steps of learning that need a board. They are apart so that learning from files does not load the link."""

from collections.abc import Callable
from pathlib import Path

from k210_host.base.errors import BoardError, InputError
from k210_host.bundle.settings import camera_window
from k210_host.bundle.store import Bundle
from k210_host.link.discovery import choose_port
from k210_host.link.session import attach
from k210_host.operations.capture import capture
from k210_host.operations.flash import would_displace
from k210_host.operations.flashing.installed import flashed_settings
from k210_host.operations.flashing.plan import FlashPlan, plan_flash


def port_to_teach(name: str | None, bundle: Bundle, is_chosen: bool) -> str:
    """A bundle that nobody named must not take the place of the user's own model."""
    plan, port = plan_flash(bundle), choose_port(name)
    if not is_chosen and _holds_another_model(port, plan):
        raise InputError(
            f"{port} holds another model, which was left alone. Name its bundle with --bundle to add to it, "
            "or pass --force to replace it"
        )
    return port


def _holds_another_model(port: str, plan: FlashPlan) -> bool:
    """One that is neither the plan's nor the demo."""
    with attach(port) as board:
        flashed = flashed_settings(board)
        is_same = flashed and flashed.model_sha256 == plan.settings.model_sha256
        return not is_same and would_displace(board, [plan.model])


def photograph(
    label: str,
    port: str | None,
    folder: Path,
    bundle: Bundle,
    frames: int,
    interval_s: float,
    camera: str | None,
    on_picture: Callable[[int, Path], None],
) -> list[Path]:
    """Through the window that the bundle will look through, whatever the board holds now."""
    size_px = camera_window(bundle.manifest.input.width, bundle.manifest.input.height)
    taken = capture(
        label,
        port,
        output=folder,
        frames=frames,
        interval_s=interval_s,
        size_px=size_px,
        centred=bundle.manifest.camera.centred,
        camera=camera,
        on_picture=on_picture,
    )
    if taken.error:
        raise BoardError(f"{taken.error}\nNothing was learnt. {len(taken.files)} photos were saved in {taken.folder}")
    return taken.files
