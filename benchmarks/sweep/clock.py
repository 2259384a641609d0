"""Workloads, and the clock that times their calls."""

import io
import math
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import cpu_seconds, likebayes, memory, timed

LONGEST_CALL = 120
"""The CPU seconds after which a call and its repeat are given up."""


@dataclass
class Timing:
    power: float
    """The call should take time in proportion to the size raised to this."""
    cold: float = math.nan
    warm: float = math.nan
    megabytes: float = math.nan
    error: str = ""


@dataclass(frozen=True)
class Workload:
    script: Callable[[int, "Clock"], None]
    unit: str
    small: int
    usual: int

    @property
    def large(self) -> int:
        return 10 * self.usual


def workload(unit: str, small: int, usual: int) -> Callable[[Callable], Workload]:
    """Mark ``script(size, time)``, whose size counts ``unit``. It runs in an empty folder of its own."""
    return lambda script: Workload(script, unit, small, usual)


class Clock:
    """``time(lb.fit_ml, model)`` returns ``lb.fit_ml(model)``, and notes what it cost at first and again."""

    def __init__(self) -> None:
        self.timings: dict[str, Timing] = {}

    def __call__(self, function: Callable, /, *arguments: Any, label: str = "", power: float = 1, **options):
        """A call that fails is noted and gives None. ``label`` tells calls of one function apart."""
        timing = self._add(getattr(function, "__qualname__", ""), label, power)

        def call() -> Any:
            return _finished(function(*arguments, **options))

        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = memory("VmRSS")
        # A timer of CPU time would round the process's clock to whole ticks, so look at it now and then.
        signal.signal(signal.SIGALRM, partial(_give_up_after, cpu_seconds() + LONGEST_CALL))
        signal.setitimer(signal.ITIMER_REAL, 10, 10)
        try:
            result, timing.cold = timed(call)
            timing.megabytes = max(0.0, memory("VmHWM") - before)
            timing.warm = timed(call)[1]
            if timing.warm < 0.05 or timing.warm > 2 * timing.cold:  # too short to trust, or disturbed
                timing.warm = min(timing.warm, timed(call)[1], timed(call)[1])
            return result
        except Exception as error:
            timing.error = f"{type(error).__name__}: {error}"
            return None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def command(self, line: str, *, label: str = "", power: float = 1) -> None:
        """Time ``likebayes`` with these space-separated arguments, as a whole process."""
        timing = self._add(f"likebayes {line.split()[0]}", label, power)
        try:
            timing.cold, timing.megabytes = likebayes(*line.split())
        except RuntimeError as error:
            timing.error = str(error)

    def _add(self, name: str, label: str, power: float) -> Timing:
        name = ", ".join(filter(None, [name, label]))
        if name in self.timings:
            raise ValueError(f"{name} is timed twice. Give each call a label.")
        return self.timings.setdefault(name, Timing(power))


def _give_up_after(deadline: float, *_: Any) -> None:
    if cpu_seconds() > deadline:
        raise TimeoutError(f"over {LONGEST_CALL} s")


def _finished(result: Any) -> Any:
    """Do the work that a call leaves for later: draw a figure, or run through an iterator."""
    if isinstance(result, Iterator):
        return sum(1 for _ in result)
    if hasattr(figure := getattr(result, "figure", None), "savefig"):
        figure.savefig(io.BytesIO(), format="png")
    return result
