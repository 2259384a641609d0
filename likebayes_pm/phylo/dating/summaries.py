"""Tables of a dated tree's node ages and population sizes, and draws from its prior."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from likebayes_pm.core.checks import as_numbers, interval_probability, refuse_entries
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.options import route
from likebayes_pm.core.seeds import RandomSeed
from likebayes_pm.inference.display import Table
from likebayes_pm.inference.model.submodels import upstream_model
from likebayes_pm.inference.sampling.sample import sample
from likebayes_pm.phylo.clock import internal_counts
from likebayes_pm.phylo.clock_times import factory_variable, stored
from likebayes_pm.phylo.dating.coalescent import CoalescentRV, size_and_intensity
from likebayes_pm.phylo.distribution import KnownTree, known_tree

_TIMES, _MAX_DRAWS = 101, 2000


def dated_tree(model: pm.Model, name: str | None) -> KnownTree:
    found = known_tree(model, name)
    if factory_variable(found, "least_tip_age") is None:
        raise ModelError("The model has no unit of time. Pass a model from dated_phylogeny.")
    return found


def has_population(found: KnownTree) -> bool:
    return isinstance(factory_variable(found, "node_age").owner_op, CoalescentRV)


@route
def sample_time_prior(
    model: pm.Model, draws: int = 1000, *, name: str | None = None, **settings: Any
) -> xr.DataTree:
    """Draw the ages that the tree prior, the dates, the calibrations and the topology imply together.

    These can differ much from the calibrations as they were written, since each node must be younger than its
    parent. The sequences play no part.

    Parameters
    ----------
    model
        From `dated_phylogeny`.
    draws, **settings
        As for `sample`.
    name
        Picks one of several alignments.

    Returns
    -------
    xarray.DataTree
        Its ``posterior`` group holds the ages and the parameters of the tree prior.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.dated_phylogeny({"a": "AC", "b": "AG"}, "(a,b);", "JC69", calibrations={"root": (6, 8)})
    >>> prior = lb.sample_time_prior(model, random_seed=1, progressbar=False)
    >>> round(float(prior.posterior["root_age"].mean()))
    7
    """
    ages = factory_variable(dated_tree(model, name), "node_age")
    settings.setdefault("log_likelihood", False)
    return sample(upstream_model(model, [ages.name]), draws, **settings)


def _interval(draws: NDArray, prob: float, prefix: str = "") -> dict[str, NDArray]:
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return {f"{prefix}lower": lower, f"{prefix}upper": upper}


@route
def node_ages(
    model: pm.Model,
    result: Any = None,
    *,
    prior: bool | xr.DataTree = True,
    prob: float = 0.95,
    random_seed: RandomSeed = 0,
    name: str | None = None,
) -> pd.DataFrame:
    """Each internal node's age under a result, beside the age that the prior alone implies.

    Parameters
    ----------
    model, result
        A model from `dated_phylogeny`, and its posterior or fit. Without a result, only the prior is shown.
    prior
        Draws from `sample_time_prior`; True to make them, or False to leave the prior out.
    prob
        The probability of the equal-tailed intervals.
    random_seed, name
        For the prior's draws; and to pick one of several alignments.

    Returns
    -------
    pandas.DataFrame
        A row for each node, the root last, named as by ``tree.mrca``. ``tips`` counts its clade. ``age`` is the
        mean, and ``lower`` and ``upper`` its interval; with dates they recur as ``date``, ``earliest`` and
        ``latest``. Then come ``prior_age``, ``prior_lower`` and ``prior_upper``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.dated_phylogeny({"a": "AC", "b": "AG"}, "(a,b);", "JC69", calibrations={"root": (6, 8)})
    >>> lb.node_ages(model, {"node_age": [7.0]}, prior=False)["age"].to_dict()
    {'mrca(a,b)': 7.0}
    """
    found, prob = dated_tree(model, name), interval_probability(prob)
    ages, latest = factory_variable(found, "node_age"), stored(found, "latest_date")
    columns: dict[str, Any] = {"tips": internal_counts(found.parents).astype(int) + 1}
    if result is not None or prior is False:
        [draws] = found.at(result, [ages])
        columns["age"] = draws.mean(axis=0)
        columns |= _interval(draws, prob) if len(draws) > 1 else {}
        if latest is not None:
            dated = {"date": "age", "earliest": "upper", "latest": "lower"}
            columns |= {date: latest - columns[age] for date, age in dated.items() if age in columns}
    if prior is True:
        prior = sample_time_prior(model, name=name, random_seed=random_seed, progressbar=False)
    if prior is not False:
        [draws] = found.at(prior, [ages])
        columns |= {"prior_age": draws.mean(axis=0), **_interval(draws, prob, "prior_")}
    return Table(columns, pd.Index(found.labels("node"), name="node"))


@route
def population_sizes(
    model: pm.Model, result: Any, ages: Any = None, *, prob: float = 0.95, name: str | None = None
) -> pd.DataFrame:
    """The coalescent's population size through time: the effective size times the generation time.

    Parameters
    ----------
    model, result
        A model from `dated_phylogeny` with a coalescent tree prior, and its posterior or MAP fit.
    ages
        By default, 101 from the latest tip to the root's median age.
    prob, name
        The probability of the equal-tailed intervals; and to pick one of several alignments.

    Returns
    -------
    pandas.DataFrame
        By age: the ``date`` if the tips have dates, and the size's ``median``, ``lower`` and ``upper``.

    Examples
    --------
    >>> import numpy as np, likebayes_pm as lb
    >>> model = lb.dated_phylogeny(
    ...     {"a": "AC", "b": "AG"}, "(a,b);", "JC69", dates={"a": 0, "b": 1}, tree_prior="exponential_growth"
    ... )
    >>> values = {"node_age": [3.0], "population_size": 8.0, "growth_rate": np.log(2)}
    >>> lb.population_sizes(model, values, [0, 1, 2])["median"].round(6).tolist()
    [8.0, 4.0, 2.0]
    """
    found, prob = dated_tree(model, name), interval_probability(prob)
    if not has_population(found):
        raise ModelError('The tree prior has no population size. Use a coalescent one, such as "skygrid".')
    nodes = factory_variable(found, "node_age")
    draws = found.by_draw(result, [nodes[-1], *nodes.owner.inputs[-3:]], _MAX_DRAWS)
    if ages is None:
        ages = np.linspace(0, np.median([draw[0] for draw in draws]), _TIMES)
    ages = np.ravel(as_numbers(ages, "ages"))
    refuse_entries(ages < 0, ages, "ages", "Ages run back from the latest tip; give 0 or more.")
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.exp([size_and_intensity(np, ages, *draw[1:])[0] for draw in draws])
    latest = stored(found, "latest_date")
    columns = {} if latest is None else {"date": latest - ages}
    columns |= {"median": np.median(sizes, axis=0), **_interval(sizes, prob)}
    return Table(columns, pd.Index(ages, name="age"))
