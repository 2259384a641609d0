"""Run the benchmarks whose names start with any of the arguments, or all, and print a Markdown table."""

import importlib
import multiprocessing
import os
import pkgutil
import resource
import sys
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

from benchmarks.harness import BENCHMARKS, MissingPeerError, Row  # noqa: E402

COLUMNS = ("Work", "Ours", "Peer", "Theirs", "Ratio", "Target", "Peak memory", "Note")


def line(row: Row) -> str:
    theirs = "" if row.theirs is None else f"{row.theirs:.3g} {row.unit}"
    ratio = "" if row.ratio is None else f"{row.ratio:.3g}"
    target = "" if row.target is None else f"{row.target:g}"
    if row.target is not None and row.ratio is not None and row.ratio < row.target:
        target += " (missed)"
    peak = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
    cells = [row.work, f"{row.ours:.3g} {row.unit}", row.peer, theirs, ratio, target, peak, row.note]
    return f"| {' | '.join(cells)} |"


def print_rows(name: str) -> None:
    try:
        for row in BENCHMARKS[name]():
            print(line(row), flush=True)
    except (MissingPeerError, ModuleNotFoundError) as error:
        print(f"| {name} {'| ' * (len(COLUMNS) - 1)}skipped: {error} |", flush=True)


def main(prefixes: list[str]) -> int:
    modules = tuple(prefix.partition(".")[0] for prefix in prefixes)
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name.startswith(modules or "") and module.name != "__main__":
            importlib.import_module(f"benchmarks.{module.name}")
    chosen = [name for name in BENCHMARKS if name.startswith(tuple(prefixes) or "")]
    if not chosen:
        sys.exit(f"No benchmark starts with {' or '.join(prefixes)}. Use the name of a file in benchmarks/.")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    failed = False
    for name in chosen:  # a process each, so that peak memory is its own and one failure stops no other
        process = multiprocessing.get_context("fork").Process(target=print_rows, args=(name,))
        process.start()
        process.join()
        failed |= process.exitcode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
