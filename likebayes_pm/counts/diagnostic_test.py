"""What a diagnostic test's result means, when the test and the disease are themselves uncertain."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from likebayes_pm.core.checks import as_numbers
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building
from likebayes_pm.core.factory.parameters import FREE, Parameter
from likebayes_pm.core.factory.priors import probability
from likebayes_pm.core.factory.supports import PROBABILITY
from likebayes_pm.core.options import route
from likebayes_pm.counts.binomial import observe_successes
from likebayes_pm.counts.univariate.reading import Observed, read_observations


def predictive_values(*, prevalence: float, sensitivity: float, specificity: float) -> pd.Series:
    """What a test's result says about a person, by Bayes' rule, when the test's error rates are known.

    Parameters
    ----------
    prevalence, sensitivity, specificity
        P(disease), P(positive given disease) and P(negative given none). If they are uncertain, use
        `diagnostic_test`.

    Returns
    -------
    pandas.Series
        ``positive_predictive_value``, P(disease given a positive result); ``negative_predictive_value``, P(no
        disease given a negative one); and ``positive_rate``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> values = lb.predictive_values(prevalence=0.005, sensitivity=0.9, specificity=0.95)
    >>> print(values["positive_predictive_value"].round(3))
    0.083
    """
    given = {"prevalence": prevalence, "sensitivity": sensitivity, "specificity": specificity}
    numbers = [PROBABILITY.check(as_numbers(value, key), key) for key, value in given.items()]
    with np.errstate(invalid="ignore"):  # a result that never occurs has no predictive value
        return pd.Series(_by_bayes_rule(*numbers))


def _by_bayes_rule(prevalence: Any, sensitivity: Any, specificity: Any) -> dict[str, Any]:
    positive = prevalence * sensitivity + (1 - prevalence) * (1 - specificity)
    return {
        "positive_rate": positive,
        "positive_predictive_value": prevalence * sensitivity / positive,
        "negative_predictive_value": (1 - prevalence) * specificity / (1 - positive),
    }


@route
def diagnostic_test(
    survey: tuple[int, int] | None = None,
    *,
    diseased: tuple[int, int] | None = None,
    healthy: tuple[int, int] | None = None,
    prevalence: Parameter = FREE,
    sensitivity: Parameter = FREE,
    specificity: Parameter = FREE,
    name: str = "",
) -> pm.Model:
    """A test that errs both ways. Each of the three studies is a pair (positive results, people tested).

    The model reports ``positive_predictive_value``, P(disease given a positive result);
    ``negative_predictive_value``, P(no disease given a negative one); and ``positive_rate``.

    Parameters
    ----------
    survey
        People drawn at random from the population.
    diseased, healthy
        People known to have the disease, and known not to.
    prevalence, sensitivity, specificity
        P(disease), P(positive given disease) and P(negative given none). Each is uniform by default, so it
        needs its study, a number or a prior.
    name
        A prefix for the variables, to use the factory twice in one model.

    Returns
    -------
    pymc.Model

    Examples
    --------
    15% of a survey test positive, but some of those are false:

    >>> import likebayes_pm as lb
    >>> model = lb.diagnostic_test((30, 200), diseased=(45, 50), healthy=(4, 100))
    >>> print(lb.fit_ml(model).point["prevalence"].round(3))
    0.128
    """
    given = {"survey": survey, "diseased": diseased, "healthy": healthy}
    studies = {key: _study(key, value) for key, value in given.items() if value is not None}
    with building(name) as model:
        share = probability("prevalence", prevalence)
        true_positive, true_negative = (
            probability("sensitivity", sensitivity),
            probability("specificity", specificity),
        )
        derived = {
            key: pm.Deterministic(key, value)
            for key, value in _by_bayes_rule(share, true_positive, true_negative).items()
        }
        rates = {"survey": derived["positive_rate"], "diseased": true_positive, "healthy": 1 - true_negative}
        for key, observed in studies.items():
            with building(key):
                observe_successes("positives", observed, rates[key])
    return model


def _study(what: str, pair: Any) -> Observed:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(
            f"{what} is {pair!r}. Give the positive results and the people tested, as in (9, 10)."
        )
    return read_observations(pair[0], what, discrete=True, trials=pair[1])
