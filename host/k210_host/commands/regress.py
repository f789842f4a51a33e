"""host regress"""

from pathlib import Path
from typing import Any, NoReturn

import click

from k210_host.base.errors import InputError
from k210_host.base.tables import table
from k210_host.commands.options import EXISTING, EXISTING_FILE, junit_option
from k210_host.commands.output import finish, json_option
from k210_host.commands.scene_options import named_bundle
from k210_host.judging.compare import Comparison
from k210_host.judging.verdict import FAILED, NOT_JUDGED, PASSED
from k210_host.operations.regress import BASELINE_NAME, Update, check_folder, compare_logs, update_baseline
from k210_host.views.junit import Case, write_junit

_STATUS_WORDS = {PASSED: "OK", FAILED: "REGRESSED", NOT_JUDGED: "NOT COMPARED"}


def _headline(comparison: Comparison) -> str:
    sources = dict.fromkeys(
        side for check in comparison.checks if check.name == "source" for side in (check.old, check.new)
    )
    about = ", ".join([f"scene {comparison.scene}", *sources])
    why = comparison.obstacle or ", ".join(check.name for check in comparison.checks if check.worse)
    return f"{_STATUS_WORDS[comparison.status]} {comparison.name} ({about})" + (why and f": {why}")


def _checks_text(comparison: Comparison, changed_only: bool) -> str:
    rows = [
        (check.name, check.old, check.new, check.allowed, "WORSE" if check.worse else "")
        for check in comparison.checks
        if check.old != check.new or not changed_only
    ]
    return "\n" + table([("", "old", "new", "allowed", ""), *rows]) if rows else ""


def _as_json(comparison: Comparison) -> dict[str, Any]:
    checks = [check._asdict() for check in comparison.checks]
    return {**comparison._asdict(), "passed": comparison.status == PASSED, "checks": checks}


def _finish_update(update: Update, baseline: Path, junit: Path | None) -> NoReturn:
    changes, refused = update.changes, update.refused
    lines = [f"{one.name} (scene {one.scene}): {one.obstacle or 'changed'}{_checks_text(one, True)}" for one in changes]
    lines += map(_headline, refused)
    if changes or not refused:
        lines.append(f"Recorded {baseline}." if changes else f"{baseline} is up to date.")
    status, text = NOT_JUDGED if refused else PASSED, "\n".join(lines)
    write_junit(junit, "regress", [Case("update", status, lines[-1], text)])
    listed = {"comparisons": list(map(_as_json, refused)), "changes": list(map(_as_json, changes))}
    finish({"passed": not refused, **listed}, text, status)


@click.command("regress")
@click.argument("old", metavar="OLD.log|DIR", type=EXISTING)
@click.argument("new", metavar="[NEW.log]", type=EXISTING_FILE, required=False)
@click.option("--scene", metavar="LABEL", help="The logs' scene. Default: as host accept recorded it.")
@click.option("--bundle", "bundle_path", type=EXISTING, help="Try this bundle's thresholds, or its model, on the logs.")
@click.option("--update", is_flag=True, help="Record the folder's baseline, and show what changed.")
@click.option("--force", is_flag=True, help="With --update, keep no copy of the earlier baseline.")
@junit_option
@json_option(passed=False, comparisons=[])
def command(
    old: Path,
    new: Path | None,
    scene: str | None,
    bundle_path: Path | None,
    update: bool,
    force: bool,
    junit: Path | None,
) -> None:
    """Compare two runs, or a folder of logs with its baseline."""
    if old.is_dir() == bool(new) or (update and new):
        raise InputError("give two logs, or one folder; --update is for a folder")
    if scene and not (new or update):
        raise InputError(f"{old / BASELINE_NAME} holds each log's scene; --scene is for two logs, or for --update")
    bundle = named_bundle(bundle_path)
    if update:
        _finish_update(update_baseline(old, scene, bundle, force), old / BASELINE_NAME, junit)
    comparisons = [compare_logs(old, new, scene, bundle)] if new else check_folder(old, bundle)
    texts = [_headline(one) + _checks_text(one, changed_only=not new) for one in comparisons]
    cases = [Case(one.name, one.status, _headline(one), text) for one, text in zip(comparisons, texts, strict=True)]
    write_junit(junit, "regress", cases)
    status = max(one.status for one in comparisons)
    finish({"passed": status == PASSED, "comparisons": list(map(_as_json, comparisons))}, "\n".join(texts), status)
