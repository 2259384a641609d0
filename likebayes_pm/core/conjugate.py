"""Conjugate priors: recognising them in a model, and their closed-form posteriors and evidences.

A ``*_posterior`` function takes one of a likelihood's parameters with its sufficient statistics, and returns
None unless that parameter is a free variable with the conjugate prior. A ``*_update`` function is the
arithmetic alone.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike, NDArray
from pytensor.graph import Variable
from scipy.special import gammaln

from likebayes_pm.core.graphs import current_values, random_parents, shape_of, unwrap

_MIN_SAFE_CONCENTRATION = 0.1  # with one this large, the weights of a draw never all underflow


@dataclass(frozen=True)
class Conjugate:
    """The exact posterior of some free variables, and the exact evidence of the data that they explain."""

    names: tuple[str, ...]
    log_evidence: float
    draw: Callable[[np.random.Generator, int], dict[str, NDArray]]
    """From a generator and a count to that many independent draws of each variable, by name."""


def combine(parts: Iterable[Conjugate | None], log_constant: float = 0.0) -> Conjugate | None:
    """The posterior of independent ``parts``, or None if one is None.

    ``log_constant`` is the log of a factor of the likelihood that no parameter enters.
    """
    found = []
    for part in parts:
        if part is None:
            return None
        found.append(part)
    return Conjugate(
        tuple(name for part in found for name in part.names),
        float(sum(part.log_evidence for part in found) + log_constant),
        lambda rng, count: {name: v for part in found for name, v in part.draw(rng, count).items()},
    )


def log_multinomial_coefficient(counts: ArrayLike) -> float:
    """The log number of orderings of ``counts`` along its last axis, summed over the other axes."""
    counts = np.asarray(counts, dtype=float)
    return float(gammaln(counts.sum(axis=-1) + 1).sum() - gammaln(counts + 1).sum())


def log_beta(concentration: NDArray) -> NDArray:
    """The log of the multivariate beta function along the last axis."""
    return gammaln(concentration).sum(axis=-1) - gammaln(concentration.sum(axis=-1))


def draw_dirichlet(rng: np.random.Generator, concentration: NDArray, count: int) -> NDArray:
    """Draws for any batch of concentrations. Small ones are drawn on the log scale, so as not to give 0/0."""
    shape = (count, *concentration.shape)
    # A Gamma(a) variable is a Gamma(a + 1) variable times exp(-E / a), where E is exponential.
    gammas, logs = rng.standard_gamma(concentration + 1, shape), rng.standard_exponential(shape)
    logs /= -concentration
    if (concentration.max(axis=-1) < _MIN_SAFE_CONCENTRATION).any():
        logs -= logs.max(axis=-1, keepdims=True)
    gammas *= np.exp(logs, out=logs)
    gammas /= gammas.sum(axis=-1, keepdims=True)
    return gammas


def dirichlet_update(name: str, concentration: ArrayLike, counts: ArrayLike) -> Conjugate:
    r"""A Dirichlet prior on the last axis, under the likelihood :math:`\prod_k p_k^{n_k}`."""
    posterior = np.asarray(concentration, dtype=float) + counts
    prior = np.broadcast_to(np.asarray(concentration, dtype=float), posterior.shape)
    log_evidence = float((log_beta(posterior) - log_beta(prior)).sum())
    return Conjugate((name,), log_evidence, lambda rng, n: {name: draw_dirichlet(rng, posterior, n)})


def beta_update(
    name: str, alpha: ArrayLike, beta: ArrayLike, successes: ArrayLike, failures: ArrayLike
) -> Conjugate:
    r"""A Beta prior under the likelihood :math:`p^s (1 - p)^f`."""
    a, b, s, f = np.broadcast_arrays(alpha, beta, successes, failures)
    pair = dirichlet_update(name, np.stack([a, b], axis=-1), np.stack([s, f], axis=-1))
    return Conjugate((name,), pair.log_evidence, lambda rng, n: {name: pair.draw(rng, n)[name][..., 0]})


def gamma_update(
    name: str, shape: ArrayLike, rate: ArrayLike, events: ArrayLike, exposure: ArrayLike
) -> Conjugate:
    r"""A Gamma prior under the likelihood :math:`\lambda^n e^{-\lambda t}`: n events in exposure t."""
    a, b, n, t = (array.astype(float) for array in np.broadcast_arrays(shape, rate, events, exposure))
    log_evidence = float((a * np.log(b) - gammaln(a) + gammaln(a + n) - (a + n) * np.log(b + t)).sum())
    return Conjugate(
        (name,), log_evidence, lambda rng, count: {name: rng.gamma(a + n, 1 / (b + t), (count, *a.shape))}
    )


def fixed_prior(model: pm.Model, variable: Variable, family: Any) -> tuple[str, list[NDArray]] | None:
    """The name and parameters of ``variable``, if it is free with a fixed prior such as ``pm.Gamma``.

    The parameters are PyTensor's: a Gamma has a shape and a scale, an Exponential a scale.
    """
    rv = unwrap(variable)
    if rv not in model.free_RVs or not isinstance(rv.owner.op, family):
        return None
    parameters = rv.owner.op.dist_params(rv.owner)
    return None if random_parents(model, parameters) else (rv.name, current_values(parameters))


def beta_posterior(
    model: pm.Model, probability: Variable, successes: ArrayLike, failures: ArrayLike
) -> Conjugate | None:
    """The `beta_update` of a ``probability`` with a fixed Beta or Uniform(0, 1) prior."""
    if prior := fixed_prior(model, probability, pm.Beta):
        name, (alpha, beta) = prior
    elif prior := fixed_prior(model, probability, pm.Uniform):
        name, (lower, upper) = prior
        if np.any(lower != 0) or np.any(upper != 1):
            return None
        alpha = beta = np.ones(())
    else:
        return None
    shape = shape_of(model[name])
    return beta_update(name, alpha, beta, sum_to_shape(successes, shape), sum_to_shape(failures, shape))


def gamma_posterior(
    model: pm.Model, rate: Variable, events: ArrayLike, exposure: ArrayLike
) -> Conjugate | None:
    """The `gamma_update` of a ``rate`` with a fixed Gamma or Exponential prior."""
    if prior := fixed_prior(model, rate, pm.Gamma):
        name, (alpha, scale) = prior
    elif prior := fixed_prior(model, rate, pm.Exponential):
        name, [scale] = prior
        alpha = np.ones(())
    else:
        return None
    shape = shape_of(model[name])
    return gamma_update(name, alpha, 1 / scale, sum_to_shape(events, shape), sum_to_shape(exposure, shape))


def dirichlet_posterior(model: pm.Model, probabilities: Variable, counts: ArrayLike) -> Conjugate | None:
    """The `dirichlet_update` of ``probabilities`` with a fixed Dirichlet prior."""
    if (prior := fixed_prior(model, probabilities, pm.Dirichlet)) is None:
        return None
    name, [concentration] = prior
    return dirichlet_update(name, concentration, sum_to_shape(counts, shape_of(model[name])))


def sum_to_shape(values: ArrayLike, shape: Sequence[int]) -> NDArray:
    """Add up ``values`` over the axes along which a parameter of this shape was broadcast."""
    array = np.array(values, ndmin=len(shape), copy=None)
    array = array.sum(axis=tuple(range(array.ndim - len(shape))))
    return array.sum(axis=tuple(axis for axis, n in enumerate(shape) if n == 1), keepdims=True)
