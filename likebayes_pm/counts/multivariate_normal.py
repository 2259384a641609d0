"""The multivariate normal, in terms of means, standard deviations and correlations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable
from scipy import stats

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.conjugate import Conjugate, fixed_prior
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.factory.building import building, data, dimension
from likebayes_pm.core.factory.parameters import FREE, Parameter, is_free, is_prior, parameter
from likebayes_pm.core.factory.priors import mean_and_sd
from likebayes_pm.core.factory.scales import Spread, data_scale
from likebayes_pm.core.factory.supports import is_random, prior_bounds
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.labels import by_label, positions
from likebayes_pm.core.options import route
from likebayes_pm.core.protocols import ClosedForms, Figures, NewData, Point, Resampling, SampleSpace
from likebayes_pm.counts import plots
from likebayes_pm.counts.lkj import CORRELATION, Correlations, as_matrix, size_of
from likebayes_pm.counts.tables import load_counts, plain_labels, with_row_names
from likebayes_pm.io.tables.columns import is_default_index
from likebayes_pm.io.tables.reading import as_table

MAX_VARIABLES = 100
_SINGULAR = 1e-12  # an eigenvalue of a correlation matrix that is 0 but for rounding


def covariance(sd: NDArray, correlation: NDArray) -> NDArray:
    matrix = np.eye(len(sd))
    rows, columns = np.tril_indices(len(sd), -1)
    matrix[rows, columns] = matrix[columns, rows] = correlation
    return matrix * np.outer(sd, sd)


class CorrelatedNormalLikelihood(ClosedForms, Resampling, Figures):
    unit = "row"

    @property
    def _moments(self) -> list[Variable]:
        return [self.parameters.mean, self.parameters.sd, self.parameters.correlation]

    def sample_space(self) -> SampleSpace:
        return SampleSpace(
            self.value, discrete=False, ordered=False, columns=labels_of(self.model, self.rv.name)[1]
        )

    def new_data(self, data: Any, **more: Any) -> NewData:
        values, rows, _ = _read(data, labels_of(self.model, self.rv.name)[1])
        return NewData({self.data_name(self.observed): values}, {self.pointwise_dims(1)[0]: rows})

    def with_multiplicities(self, counts: NDArray) -> NDArray:
        return np.stack([np.repeat(self.value, row, axis=0) for row in counts])

    def closed_form_ml(self, data: NDArray) -> Point | None:
        mean, sd, correlation = map(self.free, self._moments)
        if mean is None or sd is None or correlation is None or mean.ndim + sd.ndim + correlation.ndim != 3:
            return None
        whole = isinstance(correlation.owner.op, Correlations) or (
            data.shape[-1] == 2 and prior_bounds(correlation) == (-1, 1)
        )
        if not whole or prior_bounds(mean) != (-np.inf, np.inf) or prior_bounds(sd) != (0, np.inf):
            return None
        if len(data) == 1:
            self._refuse_collinear(data[0])
        centre, spread = data.mean(axis=1), data.std(axis=1)
        standard = (data - centre[:, None]) / spread[:, None]
        pairs = (standard.mT @ standard)[:, *np.tril_indices(data.shape[-1], -1)] / data.shape[1]
        return {mean.name: centre, sd.name: spread, correlation.name: pairs}

    def _refuse_collinear(self, values: NDArray) -> None:
        involved = np.ptp(values, axis=0) == 0
        if not involved.any():
            variances, directions = np.linalg.eigh(np.corrcoef(values.T))
            involved = (abs(directions[:, variances < _SINGULAR]) > np.sqrt(_SINGULAR)).any(axis=1)
        if involved.any():
            names = np.array(labels_of(self.model, self.rv.name)[1] or range(len(involved)), dtype=object)
            raise ModelError(
                f"The likelihood has no maximum, because in these {len(values):,} rows the columns "
                f"{listing(names[involved])} are constant or collinear. Drop a column, or add rows."
            )

    def conjugate(self) -> Conjugate | None:
        prior = fixed_prior(self.model, self.parameters.mean, pm.Normal)
        sd, correlation = self.constant(self.parameters.sd), self.constant(self.parameters.correlation)
        if prior is None or sd is None or correlation is None:
            return None
        # In units of sd, so that variables on very different scales leave the matrices well conditioned.
        name, (centre, width) = prior[0], (value / sd for value in prior[1])
        values, matrix = self.value / sd, covariance(np.ones(len(sd)), correlation)
        precision = len(values) * np.linalg.inv(matrix)
        spread = np.linalg.inv(precision + np.diag(width**-2))
        mean = spread @ (precision @ values.mean(axis=0) + centre / width**2)
        joint = (
            stats.multivariate_normal.logpdf(values, mean, matrix).sum()
            + stats.norm.logpdf(mean, centre, width).sum()
        )
        log_evidence = joint + 0.5 * np.linalg.slogdet(2 * np.pi * spread)[1] - len(values) * np.log(sd).sum()
        return Conjugate(
            (name,), float(log_evidence), lambda rng, n: {name: sd * rng.multivariate_normal(mean, spread, n)}
        )

    def statistics(self, data: NDArray) -> dict[str, float]:
        standard = (data - data.mean(axis=0)) / data.std(axis=0)
        return {
            "strongest correlation": abs(np.tril(standard.T @ standard, -1)).max() / len(data),
            "mean skewness": np.mean(standard**3),
            "mean kurtosis": np.mean(standard**4),
        }

    def figures(self, result: Any) -> dict[str, Any]:
        mean, sd, correlation = (
            draws.mean(axis=0) for draws in self.at(result, self._moments, max_draws=500)
        )
        names = labels_of(self.model, self.rv.name)[1] or range(len(mean))
        figure = plots.ellipses(names, self.value, mean, covariance(sd, correlation))
        return {"The data and the fitted 50% and 95% ellipses": figure}


class CorrelatedNormalRV(SimulatedRV):
    likelihood = CorrelatedNormalLikelihood
    name = "correlated_normal"
    signature = "(d),(d),(p),(t)->(t,d)"
    dtype = "float64"
    _print_name = ("CorrelatedNormal", "\\operatorname{CorrelatedNormal}")

    def simulate(
        self, rng: np.random.Generator, mean: NDArray, sd: NDArray, correlation: NDArray, rows: NDArray
    ) -> NDArray:
        matrix = covariance(np.ones(len(sd)), correlation)
        return mean + sd * rng.multivariate_normal(np.zeros(len(sd)), matrix, len(rows))

    def log_density(
        self, value: Variable, mean: Variable, sd: Variable, correlation: Variable, rows: Variable
    ) -> Variable:
        size = size_of(correlation.type.shape[-1])
        factor = pt.linalg.cholesky(as_matrix(correlation, size))
        standard = pt.linalg.solve_triangular(factor, ((value - mean) / sd).T, lower=True)
        terms = -0.5 * (standard**2).sum(axis=0) - pt.log(np.sqrt(2 * np.pi) * sd * pt.diagonal(factor)).sum()
        return pt.switch(pt.isnan(terms), -np.inf, terms)


class CorrelatedNormal(pm.Continuous):
    """``n`` independent multivariate normal rows. ``correlation`` is by pair, and of a known length."""

    rv_op = CorrelatedNormalRV()

    @classmethod
    def dist(cls, mean: Any, sd: Any, correlation: Any, n: Any, **kwargs: Any) -> Variable:
        return super().dist([*map(pt.as_tensor, (mean, sd, correlation)), pt.zeros(n)], **kwargs)


@route
def multivariate_normal(
    table: Any, *, mean: Parameter = FREE, sd: Parameter = FREE, correlation: Parameter = FREE, name: str = ""
) -> pm.Model:
    r"""Independent rows of correlated normal measurements.

    .. math:: x_i \sim \mathcal{N}(\mu, \Sigma), \qquad \Sigma_{jk} = \sigma_j \sigma_k \rho_{jk}

    Parameters
    ----------
    table
        A file, DataFrame or array with a column for each variable, and no missing values.
    mean, sd
        One for each variable, with the default priors of `normal`.
    correlation
        One for each pair of variables; by default the matrix is uniform. Fix it with a matrix or a number
        (0 for independence). A prior is ``pm.LKJCorr.dist``, or for two variables any prior on (-1, 1).
    name
        A prefix for the variables, to use the factory twice in one model.

    Returns
    -------
    pymc.Model

    Examples
    --------
    The longer a geyser erupts, the longer the wait for its next eruption:

    >>> import likebayes_pm as lb
    >>> fit = lb.fit_ml(lb.multivariate_normal(lb.example_data("faithful.csv")))
    >>> print(fit.point["correlation"].round(2))
    [0.9]
    """
    values, rows, names = _read(table)
    with building(name) as model:
        dims = dimension("observation", rows), dimension("measure", names)
        spread = data_scale("measurements", Spread.of(values), tuple(names))
        location, scale = mean_and_sd(mean, sd, spread, dims[1:])
        pairs = _correlation(correlation, names)
        observed = data("observed_values", values, dims)
        CorrelatedNormal("values", location, scale, pairs, observed.shape[0], observed=observed, dims=dims)
    return model


def _read(table: Any, names: Sequence[Any] | None = None) -> tuple[NDArray, list[Any], list[Any]]:
    frame = with_row_names(as_table(load_counts(table)))
    rows = plain_labels(frame.index if frame.index.is_unique else range(len(frame)))
    columns = plain_labels(frame.columns)
    if not 2 <= len(columns) <= MAX_VARIABLES:
        raise InputError(
            f"table has the columns {listing(columns)}. Give from 2 to {MAX_VARIABLES} variables."
        )
    values = as_numbers(frame, "table", labels=[rows, columns])
    if names is not None and not (is_default_index(frame.columns) and len(names) == len(columns)):
        values = values[:, positions(columns, names, "table")]
    return values, rows, columns


def _correlation(given: Parameter, names: list[Any]) -> Variable:
    size, lower = len(names), np.tril_indices(len(names), -1)
    pair = dimension("pair", [f"{names[j]} ~ {names[i]}" for i, j in zip(*lower, strict=True)])
    if is_prior(given):
        if isinstance(given.owner.op, pm.LKJCorr):
            n, eta = given.owner.inputs[-2:]
            given = Correlations.dist(int(current_values([n])[0]), eta)
        elif size > 2 and not isinstance(given.owner.op, Correlations):
            raise InputError(
                f"Separate priors on the correlations of {size} variables would give weight to impossible "
                f"matrices. Use pm.LKJCorr.dist(n={size}, eta=...)."
            )
    elif not isinstance(given, Variable) and not is_free(given) and np.ndim(given) == 2:
        matrix = as_numbers(by_label(given, [names, names], "correlation"), "correlation")
        if matrix.shape != (size, size) or not np.allclose(matrix, covariance(np.ones(size), matrix[lower])):
            raise InputError(
                f"correlation must be a symmetric {size} by {size} matrix with ones on its diagonal."
            )
        given = matrix[lower]
    pairs = parameter(
        "correlation",
        given,
        default=lambda: pm.Uniform.dist(-1.0, 1.0) if size == 2 else Correlations.dist(size),
        support=CORRELATION,
        dims=[pair],
    )
    if not is_random(pairs):
        fixed = covariance(np.ones(size), current_values([pairs])[0])
        if np.linalg.eigvalsh(fixed)[0] < _SINGULAR:
            raise InputError(
                "correlation is not positive definite, so no data has a density under it. Weaken it."
            )
    return pt.specify_shape(pairs, len(lower[0]))
