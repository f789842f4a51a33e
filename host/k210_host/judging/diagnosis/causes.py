"""The causes that a diagnosis can name, and the command that comes next for each."""

import os
import shlex
from collections.abc import Sequence
from subprocess import list2cmdline
from typing import NamedTuple

from k210_host.bundle.store import MANIFEST_NAME, Bundle
from k210_host.judging.explanation import Diagnosis
from k210_host.judging.scene import EMPTY, UNKNOWN

MISTAKES = ("bgr", "range", "layout", "crop", "label_order")
"""The causes that lie in how a model was exported or wired up, and in neither its weights nor its pictures."""

EXPLANATIONS = {
    "bgr": "Red and blue are swapped: the model expects BGR colours.",
    "range": "The input range is wrong: the mean and std are not those that the model was trained with.",
    "layout": "The pixel layout is wrong. Export the model again to take planes of rows (NCHW).",
    "crop": "The photos are cropped in another way than in training.",
    "label_order": "The label order is wrong: the names are not in the order of the model's outputs.",
    "anchors": "The classes are right and the boxes are not, so check the anchors and the decoder.",
    "quantisation": "Quantising to INT8 lost accuracy. Calibrate on more photos, like those that it fails on.",
    "threshold": "The threshold is in the wrong place.",
    "confusion": "Two foods are confused. The model needs more photos of both.",
    "unfamiliar": "These pictures are unlike those that the model learnt from. Teach it with pictures like these.",
    "small": "The item is too small in the picture. Bring it nearer to the camera.",
    "dark": "The pictures are too dark. Light the item.",
    "bright": "The pictures are overexposed. Shade the item, or move the lamp.",
    "blurred": "The pictures are blurred. Turn the lens to focus it, and hold the item still.",
    "upside_down": "The pictures are upside down or turned. Turn the camera, or its picture.",
    "board": "It is a fault of the board, and not of the model.",
}


class Finding(NamedTuple):
    """A cause, with what speaks for it."""

    cause: str
    evidence: str
    alternatives: tuple[str, ...] = ()
    """Other causes that fit the same evidence."""
    options: tuple[str, ...] = ()
    """Those of the next command that the evidence gives."""
    network: str = ""
    """fp32 or int8, where only that one has the fault."""
    mistake: str = ""
    """What a faulty board does to its input."""
    share: float | None = None
    """Of the pictures, those that come right once the cause is allowed for."""


class Names(NamedTuple):
    """What the user's things are called, for the next command. Capitals stand for what is not known."""

    bundle: str = "BUNDLE"
    photos: str = ""
    """Labelled photos, where the verdict was on those."""
    log: str = ""
    scene: str = ""
    port: str = ""
    model_file: str = ""
    """A bare file that was run in place of a bundle."""
    labels: str = "LABELS.txt"
    can_learn: bool = False
    onnx: str = "MODEL.onnx"
    input_range: tuple[str, ...] = ("--mean", "MEAN", "--std", "STD")

    def of(self, bundle: Bundle | None) -> "Names":
        if bundle is None:
            return self
        folder, contract = bundle.folder, bundle.manifest.input
        names = self._replace(
            bundle=str(folder), labels=str(folder / MANIFEST_NAME), can_learn=bool(bundle.lessons_path)
        )
        if bundle.onnx_path is None:
            return names
        return names._replace(onnx=str(bundle.onnx_path), input_range=range_options(contract.mean, contract.std))


def range_options(mean: tuple[float, ...], std: tuple[float, ...]) -> tuple[str, ...]:
    return "--mean", ",".join(f"{value:.8g}" for value in mean), "--std", ",".join(f"{value:.8g}" for value in std)


def command_line(words: Sequence[str]) -> str:
    """Quoted for this system's shell, so that a label or a path stays text."""
    return list2cmdline(["host", *words]) if os.name == "nt" else shlex.join(["host", *words])


def conclude(finding: Finding, names: Names) -> Diagnosis:
    evidence = finding.evidence[:1].upper() + finding.evidence[1:] + "."
    if (
        finding.alternatives
        and not names.photos
        and {finding.cause, *finding.alternatives} & {*MISTAKES, "quantisation"}
    ):
        # One scene cannot part these causes, and photos of several classes can.
        words: Sequence[str] = ["eval", names.bundle, "PHOTOS"]
    else:
        words = _next_words(finding, names)
    return Diagnosis(finding.cause, EXPLANATIONS[finding.cause], evidence, command_line(words), finding.alternatives)


def _next_words(finding: Finding, names: Names) -> list[str]:
    bundle, photos, options = names.bundle, names.photos or "PHOTOS", finding.options
    port = ["--port", names.port] if names.port else []
    model = names.model_file or bundle
    fixed = ["-o", "fixed"]
    match finding.cause:
        case "range" if finding.network == "fp32" and not names.model_file:
            return [
                "bundle",
                f"{bundle}/model.kmodel",
                "--onnx",
                names.onnx,
                "--labels",
                names.labels,
                *options,
                *fixed,
            ]
        case "range" | "quantisation" | "bgr" | "layout" | "crop":
            source = names.model_file if names.model_file.endswith((".onnx", ".tflite")) else names.onnx
            ranged = options if "--mean" in options else (*names.input_range, *options)
            return ["compile", source, "--labels", names.labels, "--calibration", photos, *ranged, *fixed]
        case "label_order":
            return ["eval", model, photos, "--labels", "REORDERED.txt"]
        case "anchors":
            return ["eval", model, photos, "--anchors", "ANCHORS.txt"]
        case "threshold" if names.log:
            # tune asks for the other scenes, so a lower threshold cannot let other food in unseen.
            needed = {names.scene: names.log} | {one: f"{one}.log" for one in (EMPTY, UNKNOWN) if one != names.scene}
            needed |= {"LABEL": "LABEL.log"} if len(needed) == 2 else {}
            return ["tune", *(f"{scene}={log}" for scene, log in needed.items()), "--bundle", bundle]
        case "threshold":
            return ["eval", model, photos, *options]
        case "confusion" | "unfamiliar" if names.can_learn:
            what = (
                ["--photos", photos] if names.photos else ["background" if names.scene == EMPTY else names.scene, *port]
            )
            return ["learn", *what, "--bundle", bundle]
        case "confusion" | "unfamiliar" if names.photos:
            return ["train", photos, "-o", "retrained"]
        case "confusion" | "unfamiliar":
            return ["capture", names.scene, *port]
        case "upside_down" if not names.photos:
            return ["flash", bundle, *options, *port]
        case "board":
            return ["selftest", *port]
    if names.photos:
        return ["capture", "LABEL", *port]
    return ["accept", "--scene", names.scene, "--preview", *port]
