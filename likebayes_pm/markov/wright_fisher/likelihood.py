"""What can be asked of a Wright-Fisher model, including the population's frequency over time."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy.special import logit

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.draws import dims_of
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.graphs import current_values, unwrap
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Figures, NewData, Point, SampleSpace, StartingValues
from likebayes_pm.core.times import shown_time
from likebayes_pm.markov.wright_fisher import kernels
from likebayes_pm.markov.wright_fisher.distribution import AlleleCountLeaveOneOut
from likebayes_pm.markov.wright_fisher.generation_kernels import frequencies
from likebayes_pm.markov.wright_fisher.kernels import COPIES, ORIGIN
from likebayes_pm.markov.wright_fisher.samples import SampleColumns, spread_entries

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PLOTTED_TIMES = 80
_PLOTTED_DRAWS = 40
_TIME_ROUNDING = 1e-6  # generations
_WHAT = "Wright-Fisher population"


def _summarise(samples: list[NDArray], drawn: NDArray, grid: int, prob: float) -> NDArray:
    """The mean and the interval's ends of the frequency at each sample, over draws of the parameters."""
    finest, weights = frequencies(drawn[0, COPIES], abs(grid)), np.ones(len(samples[0]))
    mean, below = np.zeros(len(weights)), np.zeros((len(weights), len(finest)))
    for parameters in np.array(drawn):
        intervals = kernels.grid_at(grid, parameters, samples[1])[0]
        terms, _, _, shares = kernels.forward_backward(*samples, parameters, intervals, weights, False)
        if not np.isfinite(terms.sum()):
            raise ModelError("The counts have probability zero at these values, or the times span too long.")
        nodes = frequencies(parameters[COPIES], intervals)
        mean += shares @ nodes / len(drawn)
        below += shares.cumsum(axis=1)[:, np.searchsorted((nodes[1:] + nodes[:-1]) / 2, finest)] / len(drawn)
    return np.array([mean, *(finest[(below >= p).argmax(axis=1)] for p in ((1 - prob) / 2, (1 + prob) / 2))])


class AlleleLikelihood(StartingValues, Figures):
    unit = "sample"
    independent = False

    @property
    def columns(self) -> SampleColumns:
        plain = SampleColumns("time", "count", "size", None, 1.0)
        return getattr(unwrap(self.parameters.sizes).tag, "columns", plain)

    @cached_property
    def design(self) -> list[NDArray]:
        """Each sample's size and generation, whether it is the first of its series; and the grid."""
        own = self.parameters
        return current_values([own.sizes, own.generations, own.first, own.grid])

    def _series_names(self, series: NDArray) -> NDArray:
        return np.array(self.labels("series") or range(series.max() + 1))[series]

    def pointwise(self) -> Variable:
        return AlleleCountLeaveOneOut()(self.observed, *self.inputs)

    def sequence_labels(self) -> NDArray:
        _, _, first, _ = self.design
        return self._series_names(np.cumsum(first) - 1)

    def multiplicities(self) -> NDArray:
        [sizes] = current_values([self.parameters.sizes])
        return (sizes > 0).astype(np.int64)

    def sample_space(self) -> SampleSpace:
        [sizes] = current_values([self.parameters.sizes])
        return SampleSpace(self.value[sizes > 0], discrete=True)

    def statistics(self, data: NDArray) -> dict[str, float]:
        sizes, _, first, _ = self.design
        shares, series = data[sizes > 0] / sizes[sizes > 0], np.cumsum(first)[sizes > 0]
        linked = np.diff(series) == 0
        changes, middles = np.diff(shares)[linked], (shares[1:] + shares[:-1])[linked] / 2
        # Simulated series start anywhere, and both selection and drift scale with the heterozygosity.
        heterozygosity = 2 * middles @ (1 - middles) or 1.0
        return {
            "change in frequency per heterozygosity": changes.sum() / heterozygosity,
            "squared change per heterozygosity": changes @ changes / heterozygosity,
        }

    def new_data(self, data: Any, **more: Any) -> NewData:
        if more:
            raise InputError(f"New samples are read as the first were. Leave out {', '.join(more)}.")
        samples = self.columns.read(data)
        own, (*_, grid) = self.parameters, self.design
        self.columns.refuse_long(samples, -np.inf, max(abs(int(grid)), 1))
        coords = {dims_of(self.model, self.rv.name, 1)[0]: range(len(samples.counts))}
        values = {
            self.data_name(self.observed): samples.counts,
            self.data_name(own.sizes): samples.sizes,
            self.data_name(own.generations): samples.times,
            self.data_name(own.first): samples.first,
        }
        starts = [name for name in self.model.named_vars if name.rpartition("::")[2] == "first_log_odds"]
        if starts == [self.named("first_log_odds")]:  # starts that other calls share stay as they are
            values[starts[0]] = spread_entries(samples.first_log_odds())
        return NewData(values, coords | {self.named("series"): samples.series})

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """Near neutrality, where all data is possible; strong selection can make it underflow."""
        sizes, times, first, _ = self.design
        scale, free = 0.5 / max(np.ptp(times), 10), {rv.name for rv in self.model.free_RVs}
        points = [
            {"selection": rng.normal(0, scale, ()), "relative_fitness": rng.normal(1, scale, 2)}
            for _ in range(count or 1)
        ]
        if self.named("initial_variance") in free:
            counts, sizes = self.value[first] + 0.5, sizes[first] + 1
            founders = {"initial_frequency": np.array(np.mean(counts / sizes))}
            founders["initial_variance"] = np.array(np.var(logit(counts / sizes)) / 2 + 0.05)
            points = [point | founders for point in points]
        return [{self.named(n): v for n, v in point.items() if self.named(n) in free} for point in points]

    def sampler_settings(self) -> dict[str, Any]:
        """The less the starts vary, the better their median is known. That funnel needs shorter steps."""
        return {"target_accept": 0.95} if self.named("initial_variance") in self.model.named_vars else {}

    def allele_frequencies(self, result: Any, times: Any, prob: float, draws: int) -> pd.DataFrame:
        sizes, sampled, first, grid = self.design
        [drawn] = self.at(result, [self.parameters.population], draws)
        per_unit = self.columns.generations_per_unit
        series, counts, shown = np.cumsum(first) - 1, self.value, np.ones(len(sizes), bool)
        if times is not None:
            asked = np.ravel(self.columns.as_times(times, "times")) * per_unit
            if drawn[0, ORIGIN] == -np.inf:
                if (asked < sampled[first].max() - _TIME_ROUNDING).any():
                    raise InputError(
                        f"times has {shown_time(asked.min() / per_unit, self.columns.dated)}, before a first "
                        "sample. Only a model with origin= reaches back there; leave that time out."
                    )
                asked = np.maximum(asked, sampled[first].max())
            # An empty sample stands at each time that is asked for.
            series = np.r_[series, np.arange(first.sum()).repeat(len(asked))]
            sampled = np.r_[sampled, np.tile(asked, first.sum())]
            order = np.lexsort((sampled, series))
            counts, sizes = (np.pad(x, (0, len(order) - len(x)))[order] for x in (counts, sizes))
            series, sampled, shown = series[order], sampled[order], order >= len(first)
            first = np.diff(series, prepend=-1) != 0
        arrays = [np.array(x) for x in (counts, sizes, sampled, first)]
        mean, lower, upper = _summarise(arrays, drawn, int(grid), prob)[:, shown]
        table = {
            "series": self._series_names(series)[shown],
            "time": self.columns.shown(sampled[shown] / per_unit),
        }
        return pd.DataFrame(table | {"mean": mean, "lower": lower, "upper": upper})

    def trajectory_plot(self, result: Any, ax: "Axes | None" = None) -> "Figure":
        from likebayes_pm.markov.plots import draw_trajectories

        sizes, sampled, first, _ = self.design
        [drawn] = self.at(result, [self.parameters.population], _PLOTTED_DRAWS)
        per_unit, origin = self.columns.generations_per_unit, drawn[:, ORIGIN].min()
        start = sampled[first].max() if origin == -np.inf else min(origin, sampled.min())
        between = start + np.floor(np.linspace(0, sampled.max() - start, _PLOTTED_TIMES))
        plotted = np.union1d(between, sampled[sampled >= start]) / per_unit
        paths = self.allele_frequencies(result, plotted, 0.95, _PLOTTED_DRAWS)
        names, times = self._series_names(np.cumsum(first) - 1), self.columns.shown(sampled / per_unit)
        samples = pd.DataFrame({"series": names, "time": times, "count": self.value, "size": sizes})
        return draw_trajectories(paths, samples[sizes > 0], str(self.columns.time), per_unit < 0, ax)

    def figures(self, result: Any) -> dict[str, Any]:
        return {"Allele frequency over time": self.trajectory_plot(result)}


@route
def allele_frequencies(
    model: pm.Model,
    result: Any = None,
    times: Any = None,
    *,
    prob: float = 0.95,
    draws: int = 200,
    name: str | None = None,
) -> pd.DataFrame:
    """The population's allele frequency given all the samples of a `wright_fisher` model.

    Parameters
    ----------
    model
        From `wright_fisher`.
    result, draws
        A fit, or a posterior of which ``draws`` are averaged over. Not needed if every parameter is fixed.
    times
        In the table's units, or dates if it has dates; by default those of the samples. Times
        after the last sample are forecasts.
    prob
        The level of the intervals.
    name
        The factory's ``name``, if the model has several populations.

    Returns
    -------
    DataFrame
        ``series``, ``time``, the ``mean``, and ``lower`` and ``upper``, an equal-tailed ``prob`` interval.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.wright_fisher(lb.example_data("allele_series.csv"), population_size=2000, selection=0.04)
    >>> lb.allele_frequencies(model, times=[50, 100])["mean"].round(2).tolist()
    [0.3, 0.57]
    """
    found = find_likelihood(model, AlleleLikelihood, name, _WHAT)
    return found.allele_frequencies(result, times, interval_probability(prob), whole_number(draws, "draws"))


@route
def plot_allele_frequencies(
    model: pm.Model, result: Any = None, *, name: str | None = None, ax: "Axes | None" = None
) -> "Figure":
    """Draw the samples of a `wright_fisher` model, and the population's frequency with its 95% band.

    Parameters
    ----------
    model, result, name
        As for `allele_frequencies`.
    ax
        The Matplotlib axes to draw on; by default a new figure is made.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.wright_fisher(lb.example_data("allele_series.csv"), population_size=2000, selection=0.04)
    >>> figure = lb.plot_allele_frequencies(model)
    """
    return find_likelihood(model, AlleleLikelihood, name, _WHAT).trajectory_plot(result, ax)
