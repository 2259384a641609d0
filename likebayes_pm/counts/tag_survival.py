"""Tagged animals that are counted again and again, and vanish by dying or by losing their tags."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import refuse_entries, whole_number
from likebayes_pm.core.conjugate import log_multinomial_coefficient
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import dims_of
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, data, dimension
from likebayes_pm.core.factory.parameters import FREE, Parameter
from likebayes_pm.core.factory.priors import probability
from likebayes_pm.core.graphs import current_values, shape_of
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import Figures, NewData, Point, Resampling, SampleSpace
from likebayes_pm.counts import plots
from likebayes_pm.counts.tables import load_counts
from likebayes_pm.counts.univariate.reading import read_observations


def draw_survivors(rng: np.random.Generator, released: Any, stay: NDArray) -> NDArray:
    """One series for each row of ``stay``."""
    counts = np.empty(stay.shape, np.int64)
    for survey in range(stay.shape[1]):
        released = counts[:, survey] = rng.binomial(released, stay[:, survey])
    return counts


def _read_surveys(counts: Any, released: int) -> NDArray:
    observed = read_observations(counts := load_counts(counts), "counts", discrete=True)
    if observed.frequencies is not None or len(observed.values) < len(counts):
        raise InputError("counts must be a list with a count for every survey, in order, and none missing.")
    before = np.append(whole_number(released, "released"), observed.values[:-1])
    rule = f"That is more than the survey before, or than released={released}; a lost tag cannot come back."
    refuse_entries(observed.values > before, observed.values, "counts", rule)
    return observed.values


class SurvivorsLikelihood(Resampling, Figures):
    """An animal's fate is the survey at which it was first missed, or that it never was."""

    unit = "animal"

    def pointwise(self) -> Variable:
        stay = self.parameters.stay
        return pt.concatenate([[0.0], pt.cumsum(pt.log(stay))]) + pt.concatenate([pt.log1p(-stay), [0.0]])

    def pointwise_dims(self, ndim: int) -> tuple[str, ...]:
        return ("fate",)

    def multiplicities(self) -> NDArray:
        return -np.diff(self.value, prepend=current_values([self.parameters.released])[0], append=0)

    def with_multiplicities(self, counts: NDArray) -> NDArray:
        return counts.sum(axis=1, keepdims=True) - np.cumsum(counts[:, :-1], axis=1)

    def sample_space(self) -> SampleSpace:
        fates = self.multiplicities()
        orderings = log_multinomial_coefficient(fates)
        return SampleSpace(np.arange(len(fates)), True, fates, ordered=False, log_orderings=orderings)

    def new_data(self, data: Any, **more: Any) -> NewData:
        released = more.get("released", int(current_values([self.parameters.released])[0]))
        found = _read_surveys(data, released)
        values = {
            self.data_name(self.observed): found,
            self.data_name(self.parameters.released): np.array(released),
        }
        return NewData(values, {dims_of(self.model, self.rv.name, 1)[0]: range(1, len(found) + 1)})

    def replicates(self, point: Point, count: int, rng: np.random.Generator) -> NDArray:
        [released], stay = self.at(point, [self.parameters.released, self.parameters.stay])
        return draw_survivors(rng, released, np.repeat(stay, count, axis=0))

    def statistics(self, data: NDArray) -> dict[str, float]:
        return {
            "first count": float(data[0]),
            "last count": float(data[-1]),
            "sum of counts": float(data.sum()),
        }

    def figures(self, result: Any) -> dict[str, Any]:
        released, stay = self.at(result, [self.parameters.released, self.parameters.stay], max_draws=1000)
        simulated = draw_survivors(np.random.default_rng(0), released[0], plots.repeat_draws(stay))
        figure = plots.observed_and_expected(
            range(1, len(self.value) + 1), self.value, simulated, "Tags found"
        )
        figure.axes[0].set_xlabel("Survey")
        return {"Tags found and the model's predictions": figure}


class SurvivorsRV(SimulatedRV):
    likelihood = SurvivorsLikelihood
    name = "survivors"
    signature = "(),(t)->(t)"
    dtype = "int64"
    _print_name = ("Survivors", "\\operatorname{Survivors}")

    def simulate(self, rng: np.random.Generator, released: NDArray, stay: NDArray) -> NDArray:
        return draw_survivors(rng, released, stay[None])[0]

    def log_density(self, value: Variable, released: Variable, stay: Variable) -> Variable:
        return pm.logp(pm.Binomial.dist(pt.concatenate([released[None], value[:-1]]), stay), value)


class Survivors(pm.Discrete):
    """How many of ``released`` remain at each survey, if each remains with the probability ``stay`` then."""

    rv_op = SurvivorsRV()

    @classmethod
    def dist(cls, released: Any, stay: Any, **kwargs: Any) -> Variable:
        return super().dist([pt.as_tensor(released), pt.as_tensor(stay)], **kwargs)


@route
def tag_survival(
    counts: Any, *, released: int, tag_loss: Parameter = 0, death: Parameter = FREE, name: str = ""
) -> pm.Model:
    r"""The death rate of tagged animals, when every living animal that still has its tag is found.

    .. math:: n_t \sim \mathrm{Binomial}\big(n_{t-1},\ (1 - d)(1 - l_t)\big)

    Parameters
    ----------
    counts
        :math:`n_1, n_2, \ldots`: the tags found at each survey after the release, as a list or a file.
    released
        :math:`n_0`.
    tag_loss
        :math:`l`, the probability of losing a tag between surveys: one value, or one for each of the first
        few intervals, the last of which goes on. If it is uncertain, give a prior such as
        ``pm.Beta.dist([10, 15], [90, 85])``; the counts cannot tell loss from death, so that prior matters.
    death
        :math:`d`, the probability of dying between surveys. Uniform by default.
    name
        A prefix for the variables, to use the factory twice in one model.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.tag_survival([812, 615, 447, 301], released=1000, tag_loss=[0.10, 0.15, 0.20, 0.25])
    >>> print(lb.fit_ml(model).point["death"].round(2))
    0.1
    """
    found = _read_surveys(counts, released)
    shape = shape_of(tag_loss) if isinstance(tag_loss, Variable) else np.shape(tag_loss)
    if len(shape) > 1 or shape == (0,):
        raise InputError(f"tag_loss has shape {shape}. Give one value, or a list with one for each interval.")
    with building(name) as model:
        survey = dimension("survey", range(1, len(found) + 1))
        observed = data("observed_counts", found, [survey])
        intervals = tuple(dimension("interval", range(1, n + 1)) for n in shape)
        loss = pt.atleast_1d(probability("tag_loss", tag_loss, intervals))
        last = max(shape, default=1) - 1
        schedule = loss[pt.minimum(pt.arange(observed.shape[0]), last)]
        stay = (1 - probability("death", death)) * (1 - schedule)
        Survivors("counts", data("released", np.int64(released)), stay, observed=observed, dims=survey)
    return model
