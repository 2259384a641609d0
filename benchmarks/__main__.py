"""Run the benchmarks whose names start with any of the arguments, or all, and print a Markdown table."""

import importlib
import os
import pkgutil
import sys
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

from benchmarks.harness import BENCHMARKS, MissingPeerError, Row  # noqa: E402


def line(row: Row) -> str:
    theirs = "" if row.theirs is None else f"{row.theirs:.3g} {row.unit}"
    ratio = "" if row.ratio is None else f"{row.ratio:.3g}"
    target = "" if row.target is None else f"{row.target:g}"
    if row.target is not None and row.ratio is not None and row.ratio < row.target:
        target += " (missed)"
    cells = [row.work, f"{row.ours:.3g} {row.unit}", row.peer, theirs, ratio, target, row.note]
    return f"| {' | '.join(cells)} |"


def main(prefixes: list[str]) -> None:
    modules = tuple(prefix.partition(".")[0] for prefix in prefixes)
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name.startswith(modules or "") and module.name != "__main__":
            importlib.import_module(f"benchmarks.{module.name}")
    chosen = {name: work for name, work in BENCHMARKS.items() if name.startswith(tuple(prefixes) or "")}
    if not chosen:
        sys.exit(f"No benchmark starts with {' or '.join(prefixes)}. Use the name of a file in benchmarks/.")
    print("| Work | Ours | Peer | Theirs | Ratio | Target | Note |\n|---|---|---|---|---|---|---|")
    for name, work in chosen.items():
        try:
            for row in work():
                print(line(row), flush=True)
        except (MissingPeerError, ModuleNotFoundError) as error:
            print(f"| {name} | | | | | | skipped: {error} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
