"""The likelihood-ratio tests that a family holds to be standard among some fitted models."""

import warnings
from collections.abc import Mapping
from itertools import permutations

import pandas as pd

from likebayes_pm.core.errors import LikebayesError, ReliabilityWarning, warn
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import StandardTests
from likebayes_pm.inference.intervals.hypothesis_tests import HypothesisTest, likelihood_ratio_test
from likebayes_pm.inference.intervals.null_distributions import standard_boundaries
from likebayes_pm.inference.optimise.fit import Fit

type Tests = dict[tuple[str, str], HypothesisTest]
"""By the names of the alternative and of its null."""


def standard_tests(fits: Mapping[str, Fit | None]) -> Tests:
    """Test each ML fit against those of its usual nulls that are among ``fits``."""
    usable = {
        name: fit
        for name, fit in fits.items()
        if fit and fit.kind == "ml" and fit.model is not None and likelihoods(fit.model, StandardTests)
    }
    tests = {}
    for (name, alternative), (null_name, null) in permutations(usable.items(), 2):
        if (boundary := standard_boundaries(null, alternative)) is None:
            continue
        try:
            with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):  # the fits say it
                tests[name, null_name] = likelihood_ratio_test(
                    null, alternative, method="chi2", boundary=boundary
                )
        except LikebayesError as error:  # the rest of a long analysis still stands
            warn(f"{name} was not tested against {null_name}. {error}", ReliabilityWarning)
    return tests


def with_tests(table: pd.DataFrame, tests: Tests) -> pd.DataFrame:
    """A table by model, with the columns ``lrt_vs_NULL`` and ``p_vs_NULL`` for each null."""
    table = table.copy()
    for (name, null), test in tests.items():
        table.loc[name, [f"lrt_vs_{null}", f"p_vs_{null}"]] = test.statistic, test.p_value
    return table


def sentences(tests: Tests) -> list[str]:
    return [
        f"Likelihood-ratio test of {name} against {null}: statistic {test.statistic:.2f}, p = {test.p_value:.3g}, "
        f"from {test.null_distribution}."
        for (name, null), test in tests.items()
    ]
