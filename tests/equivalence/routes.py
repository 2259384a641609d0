"""Running every route on two ways of writing one model, and checking that they agree."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import likebayes_pm as lb

SETTINGS = {"random_seed": 1, "cores": 1}
ERRORS = 5  # Monte Carlo standard errors; among hundreds of checks, none should fail by chance


@dataclass(frozen=True)
class Pair:
    """Two builders of one model, and a scalar quantity that both have.

    The second's quantity is ``offset + scale`` times the first's, and its log density of the data is greater
    by ``log_jacobian``. ``null`` gives a model nested in each, for the likelihood-ratio test.
    """

    first: Callable
    second: Callable
    quantity: str | tuple[str, str]
    scale: float = 1.0
    offset: float = 0.0
    log_jacobian: float = 0.0
    same_data: bool = True
    null: tuple[Callable, Callable] | None = None

    @property
    def names(self):
        return (self.quantity,) * 2 if isinstance(self.quantity, str) else self.quantity

    def to_first(self, values):
        return (np.asarray(values, float) - self.offset) / self.scale


def check_likelihood_routes(pair):
    first, second = (lb.fit_ml(build()) for build in (pair.first, pair.second))
    one, two = pair.names
    assert first.converged
    assert second.converged
    assert (second.n_parameters, second.n_units) == (first.n_parameters, first.n_units)
    assert second.log_likelihood - pair.log_jacobian == pytest.approx(first.log_likelihood, abs=1e-3)
    error = first.std_errors[one].item()
    assert second.std_errors[two].item() / pair.scale == pytest.approx(error, rel=0.01)
    estimates = first.estimates[one].item(), pair.to_first(second.estimates[two].item())
    assert estimates[1] == pytest.approx(estimates[0], abs=0.01 * error)
    for method in ("profile", "wald"):
        ends = first.interval(one, method).values.ravel(), second.interval(two, method).values.ravel()
        assert pair.to_first(ends[1]) == pytest.approx(ends[0], abs=0.03 * error)
    if pair.null:
        tests = [
            lb.likelihood_ratio_test(null(), fit)
            for null, fit in zip(pair.null, (first, second), strict=True)
        ]
        assert (tests[1].df, tests[1].null_distribution) == (tests[0].df, tests[0].null_distribution)
        assert tests[1].statistic == pytest.approx(tests[0].statistic, abs=4e-3)


def check_bayesian_routes(pair):
    first, second = (
        lb.analyse(build(), progressbar=False, **SETTINGS) for build in (pair.first, pair.second)
    )
    one, two = (
        lb.summary(analysis.posterior, [name]).iloc[0]
        for analysis, name in zip((first, second), pair.names, strict=True)
    )
    error = one["sd"] * np.sqrt(1 / one["ess_bulk"] + 1 / two["ess_bulk"])
    assert pair.to_first(two["mean"]) == pytest.approx(one["mean"], abs=ERRORS * error)
    assert two["sd"] / pair.scale == pytest.approx(one["sd"], abs=2 * ERRORS * error)

    assert first.evidence.reliable
    assert second.evidence.reliable
    tolerance = ERRORS * np.hypot(first.evidence.se, second.evidence.se) + 1e-3  # and quadrature's error
    assert second.evidence.log - pair.log_jacobian == pytest.approx(first.evidence.log, abs=tolerance)
    assert second.loo.n_data_points == first.loo.n_data_points
    # The Monte Carlo error of LOO from 4,000 draws is about 0.05 times the root of its number of parameters.
    tolerance = ERRORS * 0.05 * np.sqrt(max(first.loo.p, 1))
    assert second.loo.elpd - pair.log_jacobian == pytest.approx(first.loo.elpd, abs=tolerance)
    if pair.same_data:
        log_factor, error = lb.compare({"first": first, "second": second}).log_bayes_factor("first", "second")
        assert abs(log_factor) <= ERRORS * error + 1e-3
