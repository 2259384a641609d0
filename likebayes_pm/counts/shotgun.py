"""The depth at which shotgun reads cover a genome."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from likebayes_pm.core.checks import as_numbers, refuse_entries, whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building
from likebayes_pm.core.factory.parameters import FREE, Parameter, parameter
from likebayes_pm.core.factory.priors import UniformOdds
from likebayes_pm.core.factory.supports import POSITIVE
from likebayes_pm.core.options import route
from likebayes_pm.counts.poisson import POISSON, Range, rate_parameter, read_events
from likebayes_pm.counts.tables import load_counts
from likebayes_pm.counts.univariate.distributions import observe

_DEPTH = re.compile(r"depth|coverage|multiplicity|^(dp|cov)$", re.IGNORECASE)
_SITES = re.compile(r"sites|bases|positions|k-?mers|freq|count|number", re.IGNORECASE)


def shotgun_coverage(
    reads: float, *, read_length: float, genome_size: float, min_depth: int = 1
) -> pd.Series:
    """What reads placed uniformly at random would cover. The depth at a base is then Poisson.

    Parameters
    ----------
    reads
        The number of reads.
    read_length, genome_size
        In bases.
    min_depth
        How many reads a base needs to count as covered.

    Returns
    -------
    pandas.Series
        The expected ``depth``, the ``unsequenced`` share of the genome, and the share ``covered``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.shotgun_coverage(1e8, read_length=100, genome_size=3e9).round(4).to_dict()
    {'depth': 3.3333, 'unsequenced': 0.0357, 'covered': 0.9643}
    """
    depth = _positive(reads, "reads") * _hit_probability(read_length, genome_size)
    covered = special.gammainc(whole_number(min_depth, "min_depth"), depth)
    return pd.Series({"depth": depth, "unsequenced": math.exp(-depth), "covered": covered})


def reads_needed(covered: float, *, read_length: float, genome_size: float, min_depth: int = 1) -> int:
    """The fewest random reads that are expected to cover a given share of a genome.

    Parameters
    ----------
    covered
        The share, below 1.
    read_length, genome_size, min_depth
        As for `shotgun_coverage`.

    Returns
    -------
    int

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> lb.reads_needed(0.99, read_length=100, genome_size=5e6)
    230259
    """
    if not _positive(covered, "covered") < 1:
        raise InputError(f"covered is {covered!r}. Give a share below 1, such as 0.99.")
    depth = special.gammaincinv(whole_number(min_depth, "min_depth"), covered)
    return math.ceil(depth / _hit_probability(read_length, genome_size))


def _positive(value: Any, what: str) -> float:
    number = as_numbers(value, what)
    if number.ndim:
        raise InputError(f"{what} has shape {number.shape}. Give one number.")
    refuse_entries(number <= 0, number, what, "Give a number above 0.")
    return float(number)


def _hit_probability(read_length: float, genome_size: float) -> float:
    share = _positive(read_length, "read_length") / _positive(genome_size, "genome_size")
    if share > 1:
        raise InputError(
            f"read_length is {read_length:g}, more than genome_size={genome_size:g}. Give both in bases."
        )
    return share


@route
def read_depth(
    histogram: Any,
    *,
    depth: Parameter = FREE,
    alpha: Parameter = None,
    truncate: Range = None,
    name: str = "",
) -> pm.Model:
    """Fit the mean ``depth`` to a histogram, and report the ``unsequenced`` share that it implies.

    Parameters
    ----------
    histogram
        A mapping from depth to the number of sites, or a table or file of those two columns, with or
        without a header.
    depth
        The mean, with the default prior of `poisson`'s rate.
    alpha
        Left out, the depth is Poisson. Real coverage is less even: ``"free"`` makes it `negative_binomial`.
    truncate
        The depths to fit, such as ``(1, None)`` if uncovered sites are not listed.
    name
        A prefix for the variables, to use the factory twice in one model.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.read_depth({0: 5, 1: 15, 2: 22, 3: 22, 4: 17, 5: 10, 6: 9}))
    >>> print(fit.point["depth"].round(2), fit.estimates["unsequenced"].values.round(3))
    2.97 0.051
    """
    table, frequencies = _depths_and_sites(load_counts(histogram))
    observed, bounds = read_events(table, None, truncate, None, frequencies)
    if observed.frequencies is None:
        raise InputError(
            "histogram has one column. Give each depth and its number of sites, or call poisson."
        )
    with building(name) as model:
        mean = rate_parameter("depth", depth, observed)
        if alpha is None:
            dispersion, log_unsequenced = 0.0, -mean
        else:
            shape = parameter("alpha", alpha, default=UniformOdds.dist, support=POSITIVE)
            dispersion, log_unsequenced = 1 / shape, -shape * pt.log1p(mean / shape)
        pm.Deterministic("unsequenced", pt.exp(log_unsequenced))
        observe("depths", POISSON, observed, np.ones(1), pt.atleast_1d(mean), dispersion, bounds)
    return model


def _depths_and_sites(table: Any) -> tuple[Any, Any]:
    """Split a histogram's two columns, by their names if those tell and else in that order."""
    if isinstance(table, pd.Series):
        return table.to_dict(), None
    if isinstance(table, pd.DataFrame):
        sites = [name for name in table if _SITES.search(str(name))]
        depths = [name for name in table if _DEPTH.search(str(name)) and name not in sites]
        if len(table.columns) == 2 and depths == [table.columns[1]]:
            table = table.iloc[:, ::-1]
        elif len(depths) == len(sites) == 1:
            table = table[depths + sites]
    if np.ndim(table) == 2 and np.shape(table)[1] == 2:
        return tuple(np.asarray(table).T)
    return table, None
