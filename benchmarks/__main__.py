"""Run the benchmarks and sweep workloads whose names start with any of the arguments, or all of them."""

import argparse
import importlib
import os
import pkgutil
import sys
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

from benchmarks.harness import (  # noqa: E402
    BENCHMARKS,
    SHARED,
    MissingPeerError,
    Row,
    in_new_process,
    memory,
    print_cells,
    print_header,
)
from benchmarks.sweep import runner  # noqa: E402

COLUMNS = ("Work", "Ours", "Peer", "Theirs", "Ratio", "Target", "Peak memory", "Note")


def cells(row: Row) -> list[str]:
    theirs = "" if row.theirs is None else f"{row.theirs:.3g} {row.unit}"
    ratio = "" if row.ratio is None else f"{row.ratio:.3g}"
    target = "" if row.target is None else f"{row.target:g}"
    if row.target is not None and row.ratio is not None and row.ratio < row.target:
        target += " (missed)"
    peak = f"{row.megabytes or memory('VmHWM'):.0f} MB"
    return [row.work, f"{row.ours:.3g} {row.unit}", row.peer, theirs, ratio, target, peak, row.note]


def print_note(name: str, note: str) -> None:
    print_cells([name, *[""] * (len(COLUMNS) - 2), note])


def print_rows(name: str) -> bool:
    try:
        for row in BENCHMARKS[name]():
            print_cells(cells(row))
    except (MissingPeerError, ModuleNotFoundError) as error:
        print_note(name, f"skipped: {error}")
    except Exception as error:
        if SHARED.is_dir() or str(SHARED) not in str(error):
            raise
        print_note(name, "skipped: needs the public data in ../shared")
    return True


def run_module(module: str, prefixes: tuple[str, ...]) -> list[bool]:
    """Whether each chosen benchmark of a module ran. Each gets a process, so that its peak memory is its own."""
    importlib.import_module(f"benchmarks.{module}")
    outcomes = []
    for name in BENCHMARKS:
        if name.startswith(f"{module}.") and name.startswith(prefixes):
            outcomes.append(bool(in_new_process(print_rows, name)))
            if not outcomes[-1]:
                print_note(name, "failed")
    return outcomes


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="such as pruning, hmm.fit or sweep.io")
    parser.add_argument("--small", action="store_true", help="give the sweep its small inputs only")
    parser.add_argument("--empty-caches", action="store_true", help="start the sweep with nothing compiled")
    options = parser.parse_args(arguments)
    prefixes = tuple(options.names)
    stems = tuple(prefix.partition(".")[0] for prefix in prefixes)
    found = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = [name for name in found if name.startswith(stems) and name not in ("__main__", "sweep")]
    outcomes: list[bool] = []
    if modules:
        print_header(COLUMNS)
    for module in modules:  # imported apart, so that none is charged for another's libraries
        ran = in_new_process(run_module, module, prefixes)
        outcomes += [False] if ran is None else ran
    outcomes += runner.run(prefixes, options.small, options.empty_caches)
    if not outcomes:
        sys.exit(f"No benchmark starts with {' or '.join(prefixes)}. Use the name of a file in benchmarks/.")
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
