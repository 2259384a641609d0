"""Calibrations: what fossils or other evidence say about the age of a clade."""

import datetime
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.continuous import PositiveContinuous
from pymc.distributions.dist_math import check_parameters
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.supports import is_random, prior_bounds
from likebayes_pm.core.graphs import interpret
from likebayes_pm.inference.model.simulation import draws_of
from likebayes_pm.io.tables.columns import find_column
from likebayes_pm.io.tables.reading import read_table
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.phylo.dating.dates import CALENDAR_YEARS, date_range

TAIL = 0.025
_DRAWS = 1000
_MCMCTREE_LABEL = re.compile(r"\s*(?:[<>@]\s*[\d.]|(?:[BLUG]|SN|ST|S2N)\s*[({])")
_MINIMUM_OFFSET, _MINIMUM_SCALE = 0.1, 1.0  # of the Cauchy above a lone minimum, as shares of that minimum
_MINIMUM_MASS = 0.5 + np.arctan(_MINIMUM_OFFSET / _MINIMUM_SCALE) / np.pi


class SoftBoundsRV(SimulatedRV):
    name = "soft_bounds"
    parameter_names = "lower upper tail"
    signature = "(),(),()->()"
    dtype = "float64"
    _print_name = ("SoftBounds", "\\operatorname{SoftBounds}")

    def simulate(self, rng: np.random.Generator, lower: NDArray, upper: NDArray, tail: NDArray) -> Any:
        return _quantile(rng.random(), lower, upper, tail)

    def log_density(self, value: Variable, lower: Variable, upper: Variable, tail: Variable) -> Variable:
        _, height = _left_tail_and_height(pt, lower, upper, tail)
        is_open, unit = pt.isinf(upper), pt.where(lower > 0, lower, 1.0)
        under = (height * lower / tail - 1) * pt.log(pt.where(value < lower, value / unit, 1.0))
        over = -height / tail * pt.where(value > upper, value - upper, 0.0)
        distance = (value / unit - 1 - _MINIMUM_OFFSET) / _MINIMUM_SCALE
        cauchy = np.log1p((_MINIMUM_OFFSET / _MINIMUM_SCALE) ** 2) - pt.log1p(distance**2)
        density = pt.log(height) + under + pt.where(is_open & (value > lower), cauchy, over)
        valid = (lower >= 0) & (upper > lower) & (tail > 0) & (tail < 0.5) & (height > 0)
        return check_parameters(
            pt.where(value >= 0, density, -np.inf), valid, msg="0 <= lower < upper, 0 < tail < 0.5"
        )

    def typical_value(self, rv: Variable, lower: Variable, upper: Variable, tail: Variable) -> Variable:
        return pt.full(rv.shape, pt.where(pt.isinf(upper), 2 * lower, (lower + upper) / 2))


def _left_tail_and_height(xp: Any, lower: Any, upper: Any, tail: Any) -> tuple[Any, Any]:
    """The mass below ``lower`` and the density at it. ``xp`` is NumPy or PyTensor."""
    below = xp.where(lower > 0, tail, 0.0)
    cauchy_width = _MINIMUM_MASS * np.pi * _MINIMUM_SCALE * (1 + (_MINIMUM_OFFSET / _MINIMUM_SCALE) ** 2)
    width = xp.where(xp.isinf(upper), cauchy_width * lower, upper - lower)
    return below, (1 - below - xp.where(xp.isinf(upper), 0.0, tail)) / width


def _quantile(share: float, lower: Any, upper: Any, tail: Any) -> float:
    below, height = _left_tail_and_height(np, lower, upper, tail)
    if share < below:
        return lower * (share / tail) ** (tail / (height * lower))
    if upper == np.inf:
        angle = np.pi * (0.5 - _MINIMUM_MASS * (1 - share) / (1 - tail))
        return lower * (1 + _MINIMUM_OFFSET + _MINIMUM_SCALE * np.tan(angle))
    if share > 1 - tail:
        return upper - tail / height * np.log((1 - share) / tail)
    return lower + (share - below) / height


class SoftBounds(PositiveContinuous):
    r"""An age that is uniform between two bounds, and has a small chance of lying beyond each.

    With :math:`c = (1 - 2p) / (U - L)` the density is :math:`c (t/L)^{cL/p - 1}` below the bounds, :math:`c`
    between them and :math:`c e^{-c (t - U) / p}` above (Yang and Rannala 2006). With :math:`L = 0` there is no
    lower tail. Without an upper bound, the density above :math:`L` is a Cauchy of location :math:`1.1 L` and
    scale :math:`L` (Inoue et al. 2010). These are MCMCTree's B, U and L.

    Parameters
    ----------
    lower, upper : float
        :math:`L` and :math:`U`.
    tail : float
        :math:`p`, the probability beyond each bound.

    Examples
    --------
    >>> import pymc as pm, likebayes_pm as lb
    >>> round(float(pm.logp(lb.SoftBounds.dist(6, 8), 7.0).eval()), 4)
    -0.7444
    """

    rv_op = SoftBoundsRV()

    @classmethod
    def dist(cls, lower: Any = 0.0, upper: Any = np.inf, tail: Any = TAIL, **kwargs: Any) -> Variable:
        return super().dist([as_floats(value) for value in (lower, upper, tail)], **kwargs)


def as_floats(value: Any) -> Variable:
    """A tensor of doubles. PyTensor by itself keeps a plain number in the smallest type that holds it."""
    return value.astype("float64") if isinstance(value, Variable) else pt.as_tensor(np.asarray(value, float))


@dataclass(frozen=True)
class Calibration:
    """The age of one node."""

    label: str
    """The clade as the user named it."""
    dist: Variable | None
    """None if the age is fixed."""
    support: tuple[float, float]
    quantiles: tuple[float, float, float]
    """The 2.5%, 50% and 97.5% points, roughly."""


def read_calibrations(given: Any, tree: Tree, latest_date: float | None = None) -> dict[str, Calibration]:
    """The calibrations by the names of their nodes in ``tree``. ``given`` is as for `dated_phylogeny`."""
    if given is None:
        given = {}
    if isinstance(given, str | os.PathLike):
        given = read_table(given)
    if not isinstance(given, Mapping | pd.DataFrame):
        raise InputError(
            f"calibrations is a {type(given).__name__}. Give a mapping such as {{('Homo', 'Pan'): (6, 8)}}, or a "
            "table with the columns clade, lower and upper."
        )
    found: dict[str, Calibration] = {}
    for clade, age in _rows(given) if isinstance(given, pd.DataFrame) else given.items():
        node = _node_named(clade, tree)
        if node in found:
            raise InputError(
                f"The calibrations of {found[node].label} and {clade!r} are both of the node {node}. Keep one."
            )
        found[node] = _calibration(repr(clade), age, latest_date)
    for node, label in zip(tree.node_names()[len(tree.taxa) :], tree.labels, strict=True):
        if node not in found and _MCMCTREE_LABEL.match(label or ""):
            raise InputError(
                f"The tree's node {node} has the label {label!r}, a calibration for MCMCTree, which is not read. "
                f"Give it as calibrations={{{node!r}: (lower, upper)}}, or take the label out of the tree."
            )
    return found


def _rows(table: pd.DataFrame) -> list[tuple[Any, Any]]:
    clades, lower, upper = (
        table[find_column(table, name, "The table of calibrations")] for name in ("clade", "lower", "upper")
    )
    return list(zip(clades, zip(lower, upper, strict=True), strict=True))


def _node_named(clade: Any, tree: Tree) -> str:
    names = tree.node_names()[len(tree.taxa) :]
    if isinstance(clade, str):
        if clade in names:
            return clade
        if tree.labels.count(clade) == 1:
            return names[tree.labels.index(clade)]
        if clade.strip().lower() == "root":
            return names[-1]
        clade = [part.strip() for part in re.split("[,;]" if re.search("[,;]", clade) else r"\s+", clade)]
    if not isinstance(clade, tuple | list | frozenset) or len(set(clade)) < 2:
        raise InputError(
            f'A calibration is of {clade!r}, which is no clade. Give two or more of its taxa, "root", or the '
            f"label of an internal node. The taxa are {listing(tree.taxa)}."
        )
    return tree.mrca(*clade)


def _calibration(label: str, age: Any, latest_date: float | None) -> Calibration:
    what = f"The calibration of {label}"
    if isinstance(age, Variable):
        return _from_distribution(label, age)
    ends = list(age) if isinstance(age, tuple | list | np.ndarray) else [age, age]
    if len(ends) != 2 or any(np.ndim(end) for end in ends):
        raise InputError(
            f"{what} is {age!r}. Give bounds (lower, upper), one age, or a prior made with .dist()."
        )
    ends = [None if pd.isna(end) else end for end in ends]
    if any(isinstance(end, str | datetime.date) for end in ends):
        if latest_date is None:
            raise InputError(
                f"{what} is {age!r}. Calendar dates need dates= for the tips; or give ages as numbers."
            )
        first, last = (None if end is None else date_range(end, what) for end in ends)
        ends = [
            None if last is None else max(latest_date - last[1], 0.0),
            None if first is None else latest_date - first[0],
        ]
    elif _may_be_years(ends, latest_date):
        raise InputError(
            f"{what} is {age!r}, which may be calendar years or ages. Write dates as text, such as '1990' or "
            "1990-01 in a file; and such ages as SoftBounds.dist(lower, upper)."
        )
    if not all(isinstance(end, Real | None) for end in ends):
        raise InputError(f"{what} is {age!r}. Give its bounds as numbers.")
    lower, upper = float(ends[0] or 0), np.inf if ends[1] is None else float(ends[1])
    if not 0 <= lower <= upper or upper == 0 or lower == np.inf or (lower, upper) == (0, np.inf):
        raise InputError(
            f"{what} is {age!r}, an age from {lower:g} to {upper:g}. Ages run back from the latest tip: give the "
            "lesser first, and at least one bound above 0."
        )
    if lower == upper:
        return Calibration(label, None, (lower, upper), (lower, lower, lower))
    low, centre, high = (_quantile(share, lower, upper, TAIL) for share in (TAIL, 0.5, 1 - TAIL))
    return Calibration(label, SoftBounds.dist(lower, upper), (0.0, np.inf), (low, centre, high))


def _may_be_years(ends: list[Any], latest_date: float | None) -> bool:
    first, last = CALENDAR_YEARS
    if latest_date is None or not first <= latest_date <= last:
        return False
    bounds = [end for end in ends if isinstance(end, Real) and end != 0]
    return bool(bounds) and all(first <= float(end) <= latest_date + 1 for end in bounds)


def _from_distribution(label: str, dist: Variable) -> Calibration:
    what = f"The calibration of {label}"
    is_named = any(v.name and v.owner and is_random(v) for v in ancestors([dist]))
    if is_named or dist.ndim or not dist.dtype.startswith("float") or not is_random(dist):
        raise InputError(
            f"{what} is no prior of one age. Give a continuous one, such as pm.Gamma.dist(70, 10)."
        )
    age = pt.dvector()
    try:
        log_density = interpret([age], [pm.logp(dist, age)], stable=True)
        draws = draws_of(dist, _DRAWS, np.random.default_rng(0))
    except (NotImplementedError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{what} has no density or no simulator ({error}). Use another distribution."
        ) from error
    low, centre, high = np.quantile(draws, [TAIL, 0.5, 1 - TAIL])
    if centre <= 0:
        raise InputError(
            f"{what} has the median {centre:g}. Ages run back from the latest tip, so are positive."
        )
    # PyMC knows the range of a plain distribution, but not of one that is shifted or mixed.
    lower, upper = prior_bounds(dist) or (-np.inf, np.inf)
    if lower == -np.inf:
        lower = _edge(log_density, centre, 0.0)
    if upper == np.inf and (edge := _edge(log_density, centre, 2 * draws.max())) < 2 * draws.max():
        upper = edge
    return Calibration(label, dist, (max(lower, 0.0), upper), (low, centre, high))


def _edge(log_density: Any, inside: float, outside: float) -> float:
    """The last point from ``inside`` towards ``outside`` at which the density is positive."""
    for _ in range(8):  # each round gains six bits
        points = np.linspace(inside, outside, 65)
        last = np.flatnonzero(log_density(points)[0] > -np.inf).max(initial=0)
        if last == len(points) - 1:
            return outside
        inside, outside = points[last : last + 2]
    return inside
