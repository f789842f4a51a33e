"""How many planted faults the tests catch: `python tests/mutation.py judging 150`. It needs cosmic-ray.

Cosmic Ray makes the mutants, and a seeded sample of them is tried on a copy of the source.
"""

import argparse
import ast
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Iterator
from difflib import unified_diff
from pathlib import Path
from tempfile import TemporaryDirectory

from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.plugins import get_operator, operator_names

ROOT = Path(__file__).parent.parent
PACKAGES = {
    "k210_boards": "boards",
    "k210_host": "host/k210_host",
    "k210_tools": "tools/k210_tools",
    "k210_firmware": "firmware",
}
JUDGING_TESTS = [f"tests/host/judging/test_{name}.py" for name in ("judge", "replay", "regress", "tune")]
TARGETS = {
    "judging": ("k210_host/judging", JUDGING_TESTS),
    "gate": ("k210_tools/gate", ["tests/tools/gate"]),
}
TIMEOUT_S = 300


def sites(source: str) -> Iterator[tuple[str, int]]:
    """Each operator and occurrence, less those in annotations, which change nothing that runs."""
    hints = [
        ((hint.lineno, hint.col_offset), (hint.end_lineno, hint.end_col_offset))
        for node in ast.walk(ast.parse(source))
        if (hint := getattr(node, "annotation", None) or getattr(node, "returns", None))
    ]
    nodes = list(ast_nodes(get_ast(source)))
    for name in operator_names():
        if not (operator := get_operator(name)).arguments():
            starts = (start for node in nodes for start, _ in operator().mutation_positions(node))
            yield from ((name, at) for at, start in enumerate(starts) if not any(a <= start <= b for a, b in hints))


def survives(copy: Path, file: Path, tests: list[str], python: str) -> bool:
    own = "tune" if file.stem in ("tuning", "sweep") else "regress" if file.stem in ("compare", "summary") else ""
    words = [python, "-m", "pytest", "-qx", "-k", "not real_photos", *sorted(tests, key=lambda test: own not in test)]
    environment = {**os.environ, "PYTHONPATH": str(copy)}
    try:
        run = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, timeout=TIMEOUT_S, check=False)
    except subprocess.TimeoutExpired:
        print(f"the tests timed out, with {file.name}", flush=True)
        return False
    return run.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--python", default=sys.executable, help="The one that runs the tests.")
    parser.add_argument("--only", type=int, nargs="+", help="The numbers of the mutants to try again.")
    options = parser.parse_args()
    folder, tests = TARGETS[options.target]
    with TemporaryDirectory() as name:
        copy = Path(name)
        for package, place in PACKAGES.items():
            shutil.copytree(ROOT / place, copy / package)
        files = sorted(file for file in (copy / folder).glob("*.py") if not file.name.startswith("crosscheck"))
        if not survives(copy, files[0], tests, options.python):
            sys.exit("The tests fail without any mutant.")
        every = [(file, *site) for file in files for site in sorted(sites(file.read_text("utf-8")))]
        sample, caught = random.Random(options.seed).sample(every, options.count), 0
        for number in (numbers := options.only or range(options.count)):
            file, operator, at = sample[number]
            source = file.read_text("utf-8")
            mutant = mutate_code(source, get_operator(operator)(), at)
            file.write_text(mutant, "utf-8")
            if survives(copy, file, tests, options.python):
                change = list(unified_diff(source.splitlines(), mutant.splitlines(), n=0, lineterm=""))[2:]
                print(f"mutant {number} survives in {file.name}", *change, sep="\n  ", flush=True)
            else:
                caught += 1
            file.write_text(source, "utf-8")
        print(f"{options.target}: {caught} of {len(numbers)} caught, sampled from {len(every):,} mutants")


if __name__ == "__main__":
    main()
