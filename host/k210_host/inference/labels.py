"""Stand-in labels, for a model or a data set that gives class numbers only."""

from k210_host.bundle.manifest import Label


def numbered_labels(count: int) -> tuple[Label, ...]:
    return tuple(Label(f"class_{class_id}") for class_id in range(count))
