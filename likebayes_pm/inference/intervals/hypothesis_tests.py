"""Likelihood-ratio and score tests."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from scipy.special import chdtrc, comb

from likebayes_pm.core.checks import as_numbers, whole_number
from likebayes_pm.core.draws import labels_of
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.labels import by_label
from likebayes_pm.core.options import route
from likebayes_pm.core.parallel import parallel_map
from likebayes_pm.core.result import Result
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.inference.display import Displayed
from likebayes_pm.inference.intervals.confidence import warn_of
from likebayes_pm.inference.intervals.null_distributions import (
    SAME_LOG_LIKELIHOOD,
    PermutedGains,
    count_boundaries,
    null_simulation,
)
from likebayes_pm.inference.intervals.profile import SCORE_PRECISION, Profile
from likebayes_pm.inference.intervals.resampling import batches
from likebayes_pm.inference.model.data_signature import alignment_offsets
from likebayes_pm.inference.optimise.fit import Fit
from likebayes_pm.inference.optimise.maximum_likelihood import fit_ml

_BATCH = 10  # replicates in one task; fixed, so that results do not depend on the number of workers
_TIED_GAIN, _NO_GAIN = 1e-5, 1e-6  # log units; what the optimisers leave uncertain


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HypothesisTest(Displayed, Result):
    """The outcome of `likelihood_ratio_test` or `score_test`."""

    name: str
    statistic: float
    df: int
    p_value: float
    null_distribution: str
    """What the statistic was referred to."""
    p_value_se: float = 0.0
    """The simulation error of a bootstrap p-value."""
    replicates: NDArray | None = None
    """The statistics of a parametric bootstrap."""
    doubts: tuple[str, ...] = ()
    """The doubts about the fits behind the test, as far as they were recorded."""

    def _display(self) -> tuple[list[str], None]:
        error = f" ± {self.p_value_se:.2g}" if self.p_value_se else ""
        outcome = f"{self.name}: statistic {self.statistic:.4f}, df {self.df}, p = {self.p_value:.4g}{error}"
        notes = [f"Note: {doubt}." for doubt in self.doubts]
        return [outcome, f"Null distribution: {self.null_distribution}", *notes], None


def _ml_fit(given: Fit | pm.Model, what: str) -> Fit:
    fit = given if isinstance(given, Fit) else fit_ml(given)
    if fit.kind != "ml":
        raise InputError(f"{what} is a MAP fit. This test needs the result of fit_ml, or the model itself.")
    fit.seek_flat_directions()
    return fit


@route
def likelihood_ratio_test(
    null: Fit | pm.Model,
    alternative: Fit | pm.Model,
    *,
    method: Literal["auto", "chi2", "bootstrap", "permutation"] = "auto",
    boundary: int | None = None,
    replicates: int = 199,
    random_seed: RandomSeed = None,
    cores: int | None = None,
    client: Any = None,
) -> HypothesisTest:
    r"""Test a model against a richer one that contains it.

    .. math:: G = 2 \, (\log \hat L_\text{alternative} - \log \hat L_\text{null})

    Parameters
    ----------
    null, alternative
        The simpler and the richer model, or their fits by `fit_ml`.
    method
        ``"chi2"`` refers twice the gain in log-likelihood to a chi-square. ``"bootstrap"`` simulates its
        distribution under the null fit, and suits non-nested models too. ``"auto"`` takes the bootstrap when
        the alternative has more hidden states or components, where the chi-square is wrong.
        ``"permutation"`` shuffles the group labels, where the alternative divides the rows of a
        Dirichlet-multinomial into more groups; ``"auto"`` takes it there, or the bootstrap if the rows are few.
    boundary
        How many of the extra parameters the null puts on the edge of their range, such as a variance of 0.
        The null distribution is then Self and Liang's (1987) mixture of chi-squares, which is exact for one
        such parameter and treats several as independent. By default they are detected.
    replicates, random_seed, cores, client
        For the bootstrap or the permutations.

    Returns
    -------
    HypothesisTest
        The ``statistic``, its ``p_value``, and the null distribution that was used.

    Examples
    --------
    Are 70 heads in 100 tosses too many for a fair coin?

    >>> import likebayes_pm as lb
    >>> test = lb.likelihood_ratio_test(lb.binomial(70, 100, prob=0.5), lb.binomial(70, 100))
    >>> print(f"G = {test.statistic:.2f}, p = {test.p_value:.1g}")
    G = 16.46, p = 5e-05
    """
    count = whole_number(replicates, "replicates")
    null, alternative = _ml_fit(null, "null"), _ml_fit(alternative, "alternative")
    offsets = alignment_offsets({"null": null.data_signature, "alternative": alternative.data_signature})
    shift = offsets["alternative"] - offsets["null"]
    gain = alternative.log_likelihood - null.log_likelihood + shift
    df = alternative.n_parameters - null.n_parameters
    if method != "bootstrap":
        _require_nested(gain, df)
    doubts = (
        *(f"in the null, {doubt}" for doubt in null.doubts),
        *(f"in the alternative, {doubt}" for doubt in alternative.doubts),
    )
    warn_of(doubts, "This test")
    if (simulation := null_simulation(method, null, alternative)) is not None:
        tasks = batches(count, _BATCH, resolve_seed(random_seed))
        drawn = 2 * np.concatenate(parallel_map(simulation, tasks, cores, client))
        p_value = (1 + np.sum(drawn >= 2 * (gain - _TIED_GAIN))) / (1 + len(drawn))
        return HypothesisTest(
            name="Likelihood-ratio test",
            statistic=2 * gain,
            df=df,
            p_value=float(p_value),
            null_distribution=(
                f"{len(drawn)} permutations of the group labels"
                if isinstance(simulation, PermutedGains)
                else f"parametric bootstrap, {len(drawn)} replicates"
            ),
            p_value_se=float(np.sqrt(p_value * (1 - p_value) / (1 + len(drawn)))),
            replicates=drawn,
            doubts=doubts,
        )
    if boundary is None:
        boundary = min(df, count_boundaries(null, alternative, null.log_likelihood - shift))
    # With probability 1/2 each, the estimate of a boundary parameter falls inside and adds a degree of freedom.
    inside = np.arange(whole_number(boundary, "boundary", minimum=0, maximum=df) + 1)
    weights, freedoms = comb(boundary, inside) / 2.0**boundary, df - boundary + inside
    statistic = 2 * gain if gain > _NO_GAIN else 0.0
    tails = np.where(freedoms > 0, chdtrc(np.maximum(freedoms, 1), statistic), statistic == 0)
    mixture = " + ".join(f"{w:g} chi-square({k})" for w, k in zip(weights, freedoms, strict=True))
    return HypothesisTest(
        name="Likelihood-ratio test",
        statistic=statistic,
        df=df,
        p_value=float(weights @ tails),
        null_distribution=f"{mixture}, as the null lies on a boundary" if boundary else f"chi-square({df})",
        doubts=doubts,
    )


def _require_nested(gain: float, df: int) -> None:
    if df <= 0:
        raise InputError(
            f"The alternative has {-df} fewer parameters than the null; it must have more. Give the simpler model "
            'first, or use method="bootstrap" or compare for models that are not nested.'
        )
    if gain < -SAME_LOG_LIKELIHOOD:
        raise ModelError(
            f"The alternative fits worse than the null, by {-gain:.3g} log units. Either it does not contain the "
            "null, or its fit is a local maximum: fit it with more starts, or use compare."
        )


@route
def score_test(fit: Fit | pm.Model, /, **values: Any) -> HypothesisTest:
    """Rao's score test that some parameters or Deterministics have given values.

    It uses the gradient of the log-likelihood and the expected information at the best fit with those values.

    Parameters
    ----------
    fit
        A model in which the parameters are free, or its fit by `fit_ml`.
    **values
        The null hypothesis: a value for each parameter that is tested.

    Returns
    -------
    HypothesisTest

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> test = lb.score_test(lb.binomial(70, 100), prob=0.5)
    >>> print(f"statistic {test.statistic:.0f}, p = {test.p_value:.0e}")
    statistic 16, p = 6e-05
    """
    if not values:
        raise InputError("score_test needs the values to test, by name: score_test(model, p=0.5).")
    fit = _ml_fit(fit, "fit")
    warn_of(fit.doubts, "This test")
    with fit.summit() as surface:
        quantities = [surface.quantity(name) for name in values]
        targets = []
        for (name, value), quantity in zip(values.items(), quantities, strict=True):
            numbers = as_numbers(by_label(value, labels_of(surface.model, name), name), name)
            targets.append(np.broadcast_to(numbers, quantity.estimate.shape).ravel())
        profile = Profile(surface, lambda points: np.hstack([q.function(points) for q in quantities]))
        target = profile.compress(np.concatenate(targets))
        errors = np.nan_to_num(surface.errors(profile.function), posinf=0)
        scale = np.fmax(abs(target - profile.maximum.values), errors)
        point = profile.hold(profile.maximum, target, np.where(scale > 0, scale, 1e-6), SCORE_PRECISION)
        if point is None or not np.isfinite(point.log_likelihood):
            raise InputError(
                f"The model cannot take those values of {listing(values)}. Give values inside their range."
            )
        df = profile.count_constraints(point)
        if df == 0:
            raise ModelError(f"That value of {listing(values)} is on a boundary. Use likelihood_ratio_test.")
        statistic = profile.score(point)
    return HypothesisTest(
        name="Score test",
        statistic=statistic,
        df=df,
        p_value=float(chdtrc(df, statistic)),
        null_distribution=f"chi-square({df})",
        doubts=fit.doubts,
    )
