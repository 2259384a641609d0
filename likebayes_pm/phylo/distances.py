"""Evolutionary distances between pairs of sequences."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.options import checked
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.phylo.substitution.names import parse_substitution
from likebayes_pm.phylo.substitution.state_sets import Blocks, has_state_sets

MAX_TAXA = 20_000
_GRID = np.geomspace(1e-8, 50, 1000)
_MAX_CELLS = 2**22

type Estimator = Callable[[NDArray], NDArray]
"""From counts of state pairs, as (pair, state, state), to distances."""


@checked
def pairwise_distances(alignment: Any, substitution: str | None = None, **parameters: Any) -> pd.DataFrame:
    """Expected substitutions per site between each two sequences, over the sites where both are unambiguous.

    A pair with no such site gets NaN, and a saturated pair ``inf``.

    Parameters
    ----------
    alignment
        In any form that `phylogeny` takes.
    substitution
        ``"p"`` is the share of sites that differ. JC69, F81, K80, TN93 and Mk have their usual formulas, with
        frequencies counted over the alignment. Any other model of `phylogeny`, or one of these with
        ``parameters``, gives the maximum-likelihood distance, as does Mk where characters differ in their
        number of states. The default is JC69, LG or Mk.
    **parameters
        Values for the model's parameters, such as ``kappa=4`` and ``gamma_shape=0.5``.

    Returns
    -------
    pandas.DataFrame
        Taxa by taxa.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> distances = lb.pairwise_distances({"a": "ACGTACGTAC", "b": "ACGTACGTTT"}, "JC69")
    >>> print(distances.loc["a", "b"].round(3))
    0.233
    """
    alignment = as_alignment(alignment)
    if len(alignment.taxa) > MAX_TAXA:
        raise InputError(f"The alignment has {len(alignment.taxa):,} taxa. Give at most {MAX_TAXA:,}.")
    if substitution is None and "rate_matrix" not in parameters:
        substitution = {"dna": "JC69", "protein": "LG"}.get(alignment.alphabet, "Mk")
    custom = "rate_matrix" in parameters
    model = None if substitution == "p" else parse_substitution(substitution, alignment, custom)
    if model and has_state_sets(alignment, model) and not alignment.site_states().all():
        blocks = Blocks.of(alignment)
        estimate = _likelihood(alignment, substitution, parameters, blocks.matrix)
        alignment = blocks.alignment
    else:
        formula = None if parameters else _formula(alignment, substitution)
        estimate = formula or _likelihood(alignment, substitution, parameters)
    table = np.zeros((len(alignment.taxa),) * 2)
    for rows, counts in _pair_counts(alignment):
        with np.errstate(divide="ignore", invalid="ignore"):
            found = np.where(counts.any(axis=(1, 2)), estimate(counts), np.nan)
        table[rows, rows.start :] = found.reshape(rows.stop - rows.start, -1)
    table = np.triu(table, 1)
    return pd.DataFrame(table + table.T, alignment.taxa, alignment.taxa)


def _pair_counts(alignment: Alignment) -> Iterator[tuple[slice, NDArray]]:
    """For some rows at a time, their counts against themselves and every later row."""
    (taxa, sites), states = alignment.codes.shape, len(alignment.states)
    n_rows, n_sites = max(1, _MAX_CELLS // (taxa * states**2)), max(1, _MAX_CELLS // (taxa * states))
    for first in range(0, taxa, n_rows):
        rows = slice(first, min(first + n_rows, taxa))
        counts = np.zeros(((rows.stop - first) * states, (taxa - first) * states))
        for site in range(0, sites, n_sites):
            codes = alignment.codes[first:, None, site : site + n_sites]
            one_hot = (codes == np.arange(states, dtype=np.uint8)[:, None]).astype(np.float32)
            one_hot = one_hot.reshape(counts.shape[1], -1)
            counts += one_hot[: len(counts)] @ one_hot.T
        by_pair = counts.reshape(-1, states, taxa - first, states).swapaxes(1, 2)
        yield rows, by_pair.reshape(-1, states, states)


def _differing(counts: NDArray) -> NDArray:
    return 1 - np.trace(counts, axis1=1, axis2=2) / counts.sum(axis=(1, 2))


def _decay(weight: Any, share: NDArray) -> NDArray:
    """``-weight * log(1 - share / weight)``: the expected changes behind an observed ``share``."""
    return np.where(share == 0, 0.0, -weight * np.log1p(-np.minimum(share / weight, 1)))


def _formula(alignment: Alignment, substitution: str | None) -> Estimator | None:
    if substitution == "p":
        return _differing
    model, states = parse_substitution(substitution, alignment), len(alignment.states)
    if model.categories > 1 or model.invariant or model.frequencies or model.variable_only:
        return None
    pi = alignment.frequencies() if model.base in ("F81", "TN93") else np.full(states, 1 / states)
    if model.base in ("JC69", "F81", "Mk"):
        return lambda counts: _decay(1 - pi @ pi, _differing(counts))

    def tamura_nei(counts: NDArray) -> NDArray:
        shares = (counts + counts.swapaxes(1, 2)) / counts.sum(axis=(1, 2), keepdims=True)
        transitions = np.array([shares[:, 0, 2], shares[:, 1, 3]])
        transversions = shares[:, [0, 0, 1, 2], [1, 3, 2, 3]].sum(axis=1)
        if model.base == "K80":
            transitions[:] = transitions.mean(axis=0)
        classes, products = (pi[:2] + pi[2:])[:, None], (pi[:2] * pi[2:])[:, None]
        within = _decay(2 * products / classes, transitions + products / classes**2 * transversions)
        within = within.sum(axis=0)
        between = _decay(2 * classes.prod(), transversions)
        return np.where(np.isinf(between), np.inf, within + (1 - (products / classes**2).sum()) * between)

    return tamura_nei if model.base in ("K80", "TN93") else None


def _likelihood(
    alignment: Alignment, substitution: str | None, parameters: dict[str, Any], matrix: NDArray | None = None
) -> Estimator:
    """Maximise over a fine grid of distances, then find the zero of the gradient between two of its points.

    ``matrix`` replaces the model's own.
    """
    # These are slow to import, and the formulas need neither.
    from scipy.linalg import expm

    from likebayes_pm.phylo.substitution.parameters import fixed_substitution

    model = parse_substitution(substitution, alignment, custom="rate_matrix" in parameters)
    if model.variable_only:
        raise InputError(
            f"substitution={substitution!r} conditions on whole columns, not on pairs. Drop +ASC."
        )
    own, rates, weights = fixed_substitution(alignment, model, parameters)
    matrix = own if matrix is None else matrix
    steps = expm(matrix * np.multiply.outer(_GRID, rates)[..., None, None])
    chances = np.maximum(np.einsum("c,tcij->tij", weights, steps), 1e-300).reshape(len(_GRID), -1)
    derivatives = np.einsum("t,c,tcij->tij", _GRID, weights * rates, steps @ matrix)
    gradients = derivatives.reshape(len(_GRID), -1) / chances
    logs = np.log(chances)

    def block(counts: NDArray) -> NDArray:
        log_likelihoods = counts @ logs.T
        best = np.clip(log_likelihoods.argmax(axis=1), 1, len(_GRID) - 2)
        low = best - ((counts * gradients[best]).sum(axis=1) < 0)
        rising, falling = ((counts * gradients[point]).sum(axis=1) for point in (low, low + 1))
        found = _GRID[low] + (_GRID[low + 1] - _GRID[low]) * rising / (rising - falling)
        return np.select(
            [log_likelihoods.max(axis=1) - log_likelihoods[:, -1] < 1e-9, rising < 0], [np.inf, 0.0], found
        )

    def estimate(counts: NDArray) -> NDArray:
        flat, step = counts.reshape(len(counts), -1), _MAX_CELLS // len(_GRID)
        return np.concatenate([block(flat[start : start + step]) for start in range(0, len(flat), step)])

    return estimate
