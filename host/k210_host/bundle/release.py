"""A gate's pass holds for one model, one set of settings and one firmware. Any change voids it."""

import hashlib
from collections.abc import Mapping
from datetime import date
from typing import Literal

import msgspec

from k210_host.bundle.gate_pass import LEAST_OTHER_FOOD, GatePass, loosened
from k210_host.bundle.settings import app_source, firmware_files
from k210_host.bundle.store import KMODEL_NAME, Bundle


def gate_pass(
    bundle: Bundle,
    source: Literal["hardware", "virtual"],
    data_sha256: str,
    counts: Mapping[str, int] = {},
    limits: Mapping[str, float] = {},
) -> GatePass:
    """The record of a pass by the bundle as it is now. Its own facts are hashed too, so that editing one voids it."""
    # As the manifest will give them back, since 20 and 20.0 hash differently.
    manifest, limits = bundle.manifest, {name: float(value) for name, value in limits.items()}
    settings = msgspec.structs.replace(manifest, format=0, gate=None, origin={})
    return GatePass(
        source=source,
        date=date.today().isoformat(),
        model_sha256=manifest.sha256[KMODEL_NAME],
        firmware_sha256=_hash(firmware_files()),
        settings_sha256=_hash([settings, app_source(bundle), source, data_sha256, counts, limits]),
        data_sha256=data_sha256,
        counts=dict(counts),
        limits=limits,
    )


def why_research_only(bundle: Bundle) -> str | None:
    """None for a bundle that may be released."""
    recorded = bundle.manifest.gate
    if recorded is None:
        return "it has not passed `host gate`"
    current = gate_pass(bundle, recorded.source, recorded.data_sha256, recorded.counts, recorded.limits)
    for part in ("model", "firmware", "settings"):
        if getattr(current, f"{part}_sha256") != getattr(recorded, f"{part}_sha256"):
            return f"its gate pass is void: the {part} changed since {recorded.date}"
    if looser := loosened(recorded.limits):
        return f"it passed `host gate` only at limits that are looser than the defaults: {', '.join(looser)}"
    if recorded.counts.get("other_food", LEAST_OTHER_FOOD) < LEAST_OTHER_FOOD:
        return f"its gate pass rests on fewer than {LEAST_OTHER_FOOD} photos of other food"
    return None if recorded.source == "hardware" else "it passed `host gate` on a virtual board, not on hardware"


def _hash(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()
