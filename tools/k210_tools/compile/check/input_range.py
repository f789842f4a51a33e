"""Catches a wrong --mean or --std, which compiles without a murmur and gives a model that guesses."""

from collections.abc import Sequence

import numpy as np
import onnx

from k210_host.base.cores import map_on_cores
from k210_host.base.errors import InputError
from k210_host.bundle.manifest import Manifest
from k210_host.inference.model import detect_with
from k210_host.kmodel.layout import Bytes
from k210_host.readers.onnx_file import OnnxSession, graph_inputs, picture_shape
from k210_host.vision.preprocess import RAW_PIXELS, USUAL_RANGES, InputRange, normalise
from k210_tools.compile.activations import Floats
from k210_tools.compile.calibration import Calibration
from k210_tools.compile.ops import Op, Picture

_NEAR_CHANCE = 0.15
"""As a share of the way from chance to perfect."""
_CLEAR_GAIN = 0.2
_LEAST_PHOTOS = 6
_NO_RANGE = 0.05
_WAY_ON = "; --skip-range-check compiles it as it is, such as an untrained network for a trial of speed"


def taking_rgb(model: onnx.ModelProto) -> onnx.ModelProto:
    """A network that was trained on blue, green, red, behind a swap of the channels. The model is changed in place."""
    if picture_shape(model)[0] != 3:
        raise InputError("--bgr is for a network that takes colour, and this one takes grey")
    picture = graph_inputs(model)[0]
    bgr, picture.name = picture.name, f"{picture.name}/rgb"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, 1, 0], np.int64), f"{bgr}/order"))
    model.graph.node.insert(0, onnx.helper.make_node("Gather", [picture.name, f"{bgr}/order"], [bgr], axis=1))
    return model


def refuse_scaling_twice(first: Op, given: InputRange) -> None:
    """A graph that divides by 255 itself shows as a picture with almost no range left. This needs no labels."""
    assert isinstance(first, Picture)
    inner_width = 255 * np.abs(first.gain).max()
    if inner_width < _NO_RANGE < given.ends[1] - given.ends[0]:
        raise InputError(
            f"the network scales its input down itself, so inputs of {given} would span only {inner_width:.2g} "
            f"inside it; the range that would work is {RAW_PIXELS}"
        )


def float_outputs(
    session: OnnxSession, pictures: Sequence[Bytes], input_range: InputRange, outputs: Sequence[int] = (0,)
) -> Floats:
    """For each picture, the values of the chosen outputs end to end."""
    results = map_on_cores(lambda picture: session.run(normalise(picture, *input_range)), pictures)
    return np.array([np.concatenate([result[index] for index in outputs], axis=None) for result in results])


def checked_accuracy(session: OnnxSession, calibration: Calibration, manifest: Manifest) -> float | None:
    """The float network's share of right answers on the labelled photos, or None if there are too few to tell."""
    labelled = [(x, s.class_ids) for x, s in zip(calibration.pictures, calibration.samples, strict=True) if s.class_ids]
    if len(labelled) < _LEAST_PHOTOS:
        return None
    pictures, truths = zip(*labelled, strict=True)

    def answers_with(input_range: InputRange) -> list[int | None]:
        read = manifest.outputs_read
        return [_top_class(output, manifest) for output in float_outputs(session, pictures, input_range, read)]

    def share_right(answers: list[int | None]) -> float:
        return float(np.mean([answer in truth for answer, truth in zip(answers, truths, strict=True)]))

    given = InputRange(manifest.input.mean, manifest.input.std)
    answers = answers_with(given)
    accuracy = share_right(answers)
    if accuracy > 1 - _CLEAR_GAIN:
        return accuracy
    others = {
        other: share_right(answers_with(other)) for other in USUAL_RANGES if len(other.mean) <= manifest.input.channels
    }
    best = max(others, key=others.__getitem__)
    seen = f"with inputs of {given}, the float network gets {accuracy:.0%} of {len(truths)} calibration photos right"
    if others[best] - accuracy >= max(_CLEAR_GAIN, len(truths) ** -0.5):
        raise InputError(f"{seen}; with {best} it gets {others[best]:.0%}, so compile with those{_WAY_ON}")
    chance = _chance(answers, truths, len(manifest.labels))
    if accuracy <= chance + _NEAR_CHANCE * (1 - chance):
        raise InputError(
            f"{seen}, which is near chance, and no usual range does much better; check --mean, --std, --bgr and "
            f"the order of the labels{_WAY_ON}"
        )
    return accuracy


def _chance(answers: list[int | None], truths: Sequence[list[int]], classes: int) -> float:
    """What a network scores without looking."""
    # Always giving one answer scores 1 / covered, unless the photos show only one class.
    covered = len({class_id for truth in truths for class_id in truth})
    one_answer = 1 / (covered if covered > 1 else max(2, classes))
    # A network of many classes, on photos of a few, spreads its guesses over classes that are never right.
    shuffled = float(np.mean([answer in truth for answer in answers for truth in truths]))
    return min(one_answer, shuffled)


def _top_class(output: Floats, manifest: Manifest) -> int | None:
    if manifest.detection is None:
        return int(output.argmax())
    found = detect_with(manifest, output, 0.01)
    return int(found.class_ids[found.scores.argmax()]) if len(found.scores) else None
