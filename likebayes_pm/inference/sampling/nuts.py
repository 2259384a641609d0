"""The No-U-Turn Sampler (NUTS; Hoffman and Gelman 2014), run by nutpie on a `Target`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.parallel import usable_cores
from likebayes_pm.core.progress import other_bars
from likebayes_pm.inference.model.density import POSTERIOR, Target, Weights

_STATISTICS = (
    "diverging",
    "energy",
    "logp",
    "n_steps",
    "depth",
    "maxdepth_reached",
    "step_size",
    "mean_tree_accept",
)

type Start = Callable[[np.random.Generator], NDArray]


@dataclass(frozen=True)
class Chains:
    points: NDArray
    """Unconstrained draws, as (chain, draw, coordinate)."""
    statistics: dict[str, NDArray]
    tune: int = 0

    @property
    def flat(self) -> NDArray:
        return self.points.reshape(-1, self.points.shape[-1])

    @property
    def divergent_share(self) -> float:
        return float(self.statistics["diverging"].mean())


def among(points: Sequence[NDArray] | NDArray, jitter: float | NDArray = 0.0) -> Start:
    """Start each chain at one of ``points``, chosen at random."""

    def start(rng: np.random.Generator) -> NDArray:
        point = points[int(rng.integers(len(points)))]
        return point + rng.uniform(-jitter, jitter, len(point))

    return start


def run_nuts(
    target: Target,
    start: Start,
    *,
    draws: int,
    seed: int,
    chains: int = 4,
    tune: int | None = None,
    cores: int | None = None,
    weights: Weights = POSTERIOR,
    progressbar: bool = False,
    **settings: Any,
) -> Chains:
    """Sample the weighted density. ``settings`` go to ``nutpie.sample``."""
    import nutpie

    def first_point(chain_seed: int) -> NDArray:
        return np.array(start(np.random.default_rng(chain_seed)), dtype=float)

    size = target.layout.size
    compiled, reject_every_point = target.weighted(weights).for_nutpie(size, first_point)
    with other_bars(progressbar):
        sampler = nutpie.sample(
            compiled,
            draws=draws,
            tune=1 if tune == 0 else tune,  # nutpie cannot do without a first step size
            chains=chains,
            cores=min(chains, usable_cores(cores)),
            seed=seed,
            progress_bar=progressbar,
            return_raw_trace=True,
            blocking=False,
            **settings,
        )
        try:
            trace = sampler.wait()
        except BaseException:
            # Cancelling waits for the draws under way, each of up to a thousand evaluations.
            reject_every_point()
            with suppress(RuntimeError):  # from a chain that had yet to find its start
                sampler.cancel()
            raise
    draw_tables, statistic_tables = trace.get_arrow_trace()
    points, statistics = [], []
    for drawn, stats in zip(draw_tables, statistic_tables, strict=True):
        kept = ~_column(stats, "tuning")
        points.append(_column(drawn, "point").reshape(-1, size)[kept])
        statistics.append({name: _column(stats, name)[kept] for name in _STATISTICS})
    return Chains(
        np.stack(points),
        {name: np.stack([s[name] for s in statistics]) for name in _STATISTICS},
        tune=len(kept) - draws,
    )


def _column(table: Any, name: str) -> NDArray:
    import pyarrow

    column = pyarrow.array(table.column(name))
    return (column.flatten() if hasattr(column, "flatten") else column).to_numpy(zero_copy_only=False)
