"""Run the named benchmarks, or all of them, and print a Markdown table of each."""

import contextlib
import os
import pkgutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOPICS = [
    module.name
    for module in pkgutil.iter_modules([str(HERE)])
    if module.name not in {"__main__", "harness", "real_photos"}
]


def rounded(figure: float) -> str:
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"


def main() -> None:
    reference = Path(os.environ.get("K210_REFERENCE_DATA", HERE.parent.parent / "shared")).resolve()
    if unknown := set(sys.argv[1:]) - set(TOPICS):
        sys.exit(f"no benchmark named {', '.join(unknown)}; there are {', '.join(TOPICS)}")
    if not reference.is_dir():
        sys.exit(f"no reference data at {reference}; set K210_REFERENCE_DATA")
    for topic in sys.argv[1:] or TOPICS:
        measure = import_module(f"benchmarks.{topic}").measure
        print(f"\n## {topic}\n\n| Case | k210-host | Peer |\n|---|---|---|")
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            os.environ["K210_HOME"] = scratch
            for row in measure(reference, Path(scratch)):
                peer = "" if row.peer is None else f"{rounded(row.peer)} {row.unit} ({row.peer_name})"
                print(f"| {row.case} | {rounded(row.ours)} {row.unit} | {peer} |", flush=True)


if __name__ == "__main__":
    main()
