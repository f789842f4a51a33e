"""Giving a scene's verdict its cause, from the log, the pictures that were kept, and the model if it is at hand."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from k210_host.base.errors import InputError
from k210_host.bundle.nearby import flash_sha256, nearby_bundles
from k210_host.bundle.store import Bundle, load_bundle
from k210_host.judging.diagnosis.causes import Finding, Names, conclude
from k210_host.judging.diagnosis.frames import NEED_THE_MODEL, answers_in, fault_of, from_answers, truth_of
from k210_host.judging.judge import Judge
from k210_host.judging.scene import UNKNOWN
from k210_host.judging.verdict import NOT_JUDGED, Evidence, Verdict
from k210_host.operations.pictures import pictures_of, shows_an_item

_MOST_PICTURES = 12


def explained_verdict(
    judge: Judge, log: Path, bundle: Bundle | None, port: str = "", threshold: float | None = None
) -> Verdict:
    """Call it once, after the last record. `threshold` is one at which the frames were decided again."""
    verdict, evidence = judge.verdict(), judge.worst_run
    pictures = pictures_of(log, evidence.request)
    verdict.log, verdict.pictures = str(log), list(map(str, pictures.values()))
    has_finder = evidence.start and evidence.start.settings.finder
    if verdict.passed and verdict.scene == UNKNOWN and not has_finder and shows_an_item(pictures.values()) is False:
        explanation = f"none of the {len(pictures)} pictures that were kept has an item in view"
        verdict = replace(verdict, passed=False, status=NOT_JUDGED, reason="no_item", explanation=explanation)
    if verdict.passed:
        return verdict
    if evidence.start and threshold is not None:
        evidence.start = replace(evidence.start, settings=replace(evidence.start.settings, threshold=threshold))
    bundle = bundle or _bundle_of(evidence, log)
    names = Names(log=str(log), scene=verdict.scene, port=port).of(bundle)
    diagnosis = fault_of(verdict, evidence, names) or conclude(_finding(evidence, pictures, bundle), names)
    verdict.diagnosis, verdict.remedy = diagnosis, diagnosis.explanation
    return verdict


def _bundle_of(evidence: Evidence, log: Path) -> Bundle | None:
    if evidence.start is None:
        return None
    settings = evidence.start.settings
    found = (bundle for bundle in nearby_bundles(log.parent) if tuple(bundle.manifest.names) == settings.labels)
    return next((bundle for bundle in found if flash_sha256(bundle) == settings.model_sha256), None)


def _finding(evidence: Evidence, pictures: Mapping[int, Path], bundle: Bundle | None) -> Finding:
    truth = truth_of(evidence)
    wrong = [(frame.sequence or 0, answer) for frame, answer in answers_in(evidence) if not answer.is_right(truth)]
    kept = [(pictures[number], answer) for number, answer in wrong if number in pictures]
    if not kept:
        return from_answers(evidence)
    # These bring numpy and the simulator, which a verdict without pictures has no need of.
    from k210_host.inference.loading import as_on_board, bundle_model
    from k210_host.judging.diagnosis.diagnose import diagnose_frames
    from k210_host.judging.diagnosis.experiments import Example, spread
    from k210_host.judging.diagnosis.quality import poor_pictures
    from k210_host.vision.images import open_rgb

    try:
        paths, answers = zip(*spread(kept, _MOST_PICTURES), strict=True)
        if bundle is None or evidence.start is None:
            poor = poor_pictures(list(map(open_rgb, paths))) if truth else None
            return poor or from_answers(evidence, NEED_THE_MODEL)
        settings, bundle = evidence.start.settings, load_bundle(bundle.folder)
        thresholds = replace(bundle.manifest.thresholds, score=settings.threshold, margin=settings.margin)
        bundle = bundle._replace(manifest=replace(bundle.manifest, thresholds=thresholds))
        model = as_on_board(bundle_model(bundle, ("fp32", "int8") if find_spec("onnxruntime") else ("int8",)))
        return diagnose_frames(model, [Example(path, truth) for path in paths], answers) or from_answers(evidence, ())
    except InputError as error:
        finding = from_answers(evidence)
        return finding._replace(evidence=f"{finding.evidence}; the pictures could not be tried, since {error}")
