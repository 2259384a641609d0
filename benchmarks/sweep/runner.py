"""Running workloads in fresh processes, and their table."""

import contextlib
import importlib
import math
import os
import tempfile
import warnings
from collections.abc import Iterator

from benchmarks.harness import in_new_process, print_cells, print_header
from benchmarks.sweep.clock import Clock, Timing, Workload

FAMILIES = (
    "io",
    "inference",
    "counts",
    "markov",
    "hmm",
    "phylo",
    "trees",
    "dating",
    "selection",
    "alignment",
    "networks",
    "cli",
)
COLUMNS = ("Call", "Small, cold", "Warm", "Large, cold", "Warm", "Growth", "Expected", "Peak memory", "Note")

SLACK = 2.5
"""Growth is marked when it is this many times what is expected, in a call long enough to time."""

type Timings = dict[str, Timing]


def workloads() -> Iterator[tuple[str, Workload]]:
    for family in FAMILIES:
        for name, value in vars(importlib.import_module(f"benchmarks.sweep.{family}")).items():
            if isinstance(value, Workload):
                yield f"sweep.{family}.{name}", value


def run(prefixes: tuple[str, ...], small_only: bool, empty_caches: bool) -> list[bool]:
    """Print the table of the workloads whose names start so, and say of each whether all its calls ran."""
    if not any("sweep".startswith(prefix.partition(".")[0]) for prefix in prefixes):
        return []
    outcomes: list[bool] = []
    for name, work in workloads():
        if name.startswith(prefixes):
            if not outcomes:
                print_header(COLUMNS)
            outcomes.append(_print_workload(name, work, small_only, empty_caches))
    return outcomes


def _print_workload(name: str, work: Workload, small_only: bool, empty_caches: bool) -> bool:
    processes = [[work.small]] if small_only else [[work.small, work.usual], [work.large]]
    sizes = " and ".join(f"{sizes[0]:,}" for sizes in processes)
    results = [in_new_process(_measure, work, sizes, empty_caches) for sizes in processes]
    note = "failed" if None in results else ""
    print_cells([f"**{name}**: {sizes} {work.unit}", *[""] * (len(COLUMNS) - 2), note])
    if note:
        return False
    measured = [timings for result in results for timings in result or ()]
    small, usual, large = [*measured, {}, {}][:3]
    for call, timing in (small | usual | large).items():
        print_cells([call, *cells(*(at.get(call, Timing(timing.power)) for at in (small, usual, large)))])
    return not any(timing.error for timings in measured for timing in timings.values())


def _measure(work: Workload, sizes: list[int], empty_caches: bool) -> list[Timings]:
    """Run a script at each size in turn. Only at the first is the process cold."""
    clocks = [Clock() for _ in sizes]
    with tempfile.TemporaryDirectory() as caches, warnings.catch_warnings(action="ignore"):
        if empty_caches:
            os.environ |= {"LIKEBAYES_CACHE_DIR": caches, "PYTENSOR_FLAGS": f"base_compiledir={caches}"}
        for size, clock in zip(sizes, clocks, strict=True):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                try:
                    work.script(size, clock)
                except Exception as error:  # usually for want of a failed call's result
                    clock.timings["(stopped)"] = Timing(1, error=f"{type(error).__name__}: {error}")
    return [clock.timings for clock in clocks]


def cells(small: Timing, usual: Timing, large: Timing) -> list[str]:
    """The row of one call, after its name."""
    growth, expected = _least(large) / max(_least(usual), 1e-6), 10**small.power
    note = " ".join((small.error or usual.error or large.error).split())[:200]
    if not note and growth > SLACK * expected and _least(large) > 0.1:
        note = "grows too fast"
    peak = small.megabytes if math.isnan(large.megabytes) else large.megabytes
    return [
        *map(_duration, (small.cold, small.warm, large.cold, large.warm)),
        "" if math.isnan(growth) else f"{growth:.1f}",
        f"{expected:.0f}",
        "" if math.isnan(peak) else f"{peak:.0f} MB",
        note,
    ]


def _least(timing: Timing) -> float:
    return timing.cold if math.isnan(timing.warm) else min(timing.cold, timing.warm)


def _duration(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{float(f'{1000 * seconds:.2g}'):g} ms"
