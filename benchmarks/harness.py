"""Timing, and the row that every benchmark reports.

A module of this package marks generator functions with `benchmark`; each yields `Row` objects.
"""

import multiprocessing
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SHARED = Path(__file__).resolve().parents[2] / "shared"
BENCHMARKS: dict[str, Callable[[], Iterator["Row"]]] = {}


class MissingPeerError(Exception):
    """A peer is not installed, so the benchmark is skipped."""


@dataclass(frozen=True)
class Row:
    """The cost of one piece of work, ours and the peer's, in the same unit. Lower is better."""

    work: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: float | None = None
    """The least acceptable ``theirs / ours``."""
    unit: str = "s"
    note: str = ""
    megabytes: float | None = None
    """Our peak memory, if the work ran in another process."""

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None else self.theirs / self.ours


def benchmark(function: Callable[[], Iterator[Row]]) -> Callable[[], Iterator[Row]]:
    """Register a benchmark as ``module.function``."""
    BENCHMARKS[f"{function.__module__.rpartition('.')[2]}.{function.__name__}"] = function
    return function


def cpu_seconds() -> float:
    """CPU time used so far by this process, its threads and its finished children."""
    return time.process_time() + _children_seconds()


def _children_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return children.ru_utime + children.ru_stime


def timed[T](work: Callable[[], T]) -> tuple[T, float]:
    """Run ``work`` once; return its result and its CPU seconds."""
    start = cpu_seconds()
    result = work()
    return result, cpu_seconds() - start


def best_time(work: Callable[[], Any], budget: float = 0.3) -> float:
    """The least CPU seconds a call, over three rounds that share ``budget`` seconds, after a warm-up."""
    work()
    once = timed(work)[1]
    if once > budget:
        return once
    calls = max(1, int(budget / 3 / max(once, 1e-6)))

    def one_round() -> None:
        for _ in range(calls):
            work()

    return min(timed(one_round)[1] for _ in range(3)) / calls


def memory(field: str, process: int | str = "self") -> float:
    """Megabytes resident now (``VmRSS``) or at most (``VmHWM``), as Linux reports; 0 once a process ends."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0.0


def in_new_process[T](work: Callable[..., T], *arguments: Any) -> T | None:
    """The result of ``work`` in a fork of this process, or None if it raised or was killed."""
    context = multiprocessing.get_context("fork")
    results, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(work(*arguments)))
    process.start()
    sender.close()
    try:
        return results.recv()
    except EOFError:
        return None
    finally:
        process.join()


def print_cells(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(columns: Sequence[str]) -> None:
    """Begin a Markdown table."""
    print()
    print_cells(columns)
    print_cells(["---"] * len(columns))


def program(*names: str) -> str:
    """The path of the first of these programs that is on PATH."""
    for name in names:
        if path := shutil.which(name):
            return path
    raise MissingPeerError(f"{names[0]} is not on PATH")


def run(command: Sequence[Any], **options: Any) -> str:
    """Run a peer and return what it printed."""
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    ).stdout


def likebayes(*arguments: Any, **options: Any) -> tuple[float, float]:
    """The CPU seconds and peak megabytes of our command, from its start to its exit. ``options`` are `Popen`'s."""
    command = [sys.executable, "-m", "likebayes_pm", *map(str, arguments)]
    before, peak = _children_seconds(), 0.0
    with tempfile.TemporaryFile("w+") as messages:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=messages, **options)
        while process.poll() is None:  # the peak that the system keeps of a child includes its parent's
            peak = max(peak, memory("VmHWM", process.pid))
            time.sleep(0.01)
        if process.returncode:
            messages.seek(0)
            raise RuntimeError(f"status {process.returncode}: {messages.read()[-150:]}")
    return _children_seconds() - before, peak


def rscript(package: str) -> str:
    """The first ``Rscript`` on PATH that has ``package``; Debian's and conda's have different ones."""
    for folder in os.get_exec_path():
        path = shutil.which("Rscript", path=folder)
        if path and subprocess.run([path, "-e", f"library({package})"], capture_output=True).returncode == 0:
            return path
    raise MissingPeerError(f"no Rscript on PATH has the package {package}")
