r"""The best length of one branch, by Newton's method.

In the eigenbasis of Q a pattern's likelihood is :math:`L(0) + \sum_k \theta_k (e^{\lambda_k t} - 1)`, over
categories and eigenvalues. Taking :math:`L(0)` apart keeps short branches and slow categories accurate.
The parts of the data share the branch, so their derivatives add up.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel
from likebayes_pm.core.simd import element, fma, lane_sum, load, log, maximum, splat, store
from likebayes_pm.phylo.pruning.scaling import MAX_SHIFT
from likebayes_pm.phylo.topology.half_edges import (
    MIN_VARIABLE,
    LinkedTree,
    propagate,
    spare_branch,
    spare_slot,
)
from likebayes_pm.phylo.topology.partitioned_tree import PartitionedTree, part
from likebayes_pm.phylo.topology.parts import PartProcess
from likebayes_pm.phylo.topology.workspace import TreeWorkspace

SHORTEST, LONGEST = 1e-8, 100.0

_EIGENBASIS = 4  # the spare branch whose matrices are replaced by the eigenvectors
_MAX_STEPS = 20
_MIN_GAIN, _NEGLIGIBLE_LOSS = 1e-3, 1e-6  # in log-likelihood
_MAX_FACTOR = 4  # by which a length changes where the curvature is no guide
_STEEP_GRADIENT, _ESCAPE_LENGTH = 1e4, 1e-5  # to leave a length near 0 in one step


class Curves(NamedTuple):
    """Each pattern's likelihood as a function of one branch's length, for one part after another."""

    coefficients: NDArray
    """Theta, in blocks of eight patterns. L(0) takes the place of the zero eigenvalue's."""
    spectra: NDArray
    """The exponents lambda, and then the weight of each one's category."""
    scales: NDArray
    """The log of a factor that each pattern's coefficients lack."""
    terms: NDArray
    """Each pattern's log-likelihood at the last length that was tried."""
    starts: NDArray
    """Where each part begins: in the coefficients, in the spectra, and in the other two."""


def make_curves(parts: Sequence[LinkedTree]) -> Curves:
    sizes = [(len(tree.counts) * tree.stride, 2 * tree.stride, len(tree.counts)) for tree in parts]
    bounds = np.cumsum([(0, 0, 0), *sizes], axis=0)
    coefficients, spectra, patterns = bounds[-1]
    return Curves(np.zeros(coefficients), np.zeros(spectra), np.zeros(patterns), np.zeros(patterns), bounds)


def set_spectra(workspace: TreeWorkspace, curves: Curves, processes: Sequence[PartProcess]) -> None:
    """Put each part's eigenvectors and eigenvalues where `best_length` reads them."""
    for k, (matrix, frequencies, rates, weights) in enumerate(processes):
        symmetric = np.sqrt(matrix * matrix.T)
        np.fill_diagonal(symmetric, matrix.diagonal() - matrix.sum(axis=1))
        decays, vectors = np.linalg.eigh(-symmetric)
        basis, states = vectors * np.sqrt(frequencies)[:, None], len(matrix)
        workspace.spare_matrices[k][_EIGENBASIS, :states, :, :states] = basis[:, None]
        spectrum = curves.spectra[slice(*curves.starts[k : k + 2, 1])].reshape(2, len(rates), -1)
        spectrum[0, :, 1:states], spectrum[1] = -np.outer(rates, decays[1:].clip(0)), weights[:, None]


@inner_kernel
def _from_part(curves: Curves, k: int) -> Curves:
    coefficients, spectra, scales, terms, starts = curves
    first = starts[k, 2]
    return Curves(
        coefficients[starts[k, 0] :], spectra[starts[k, 1] :], scales[first:], terms[first:], starts
    )


@inner_kernel
def _common_scale(tree: LinkedTree, a: int, b: int, factors: NDArray) -> float:
    """Fill in each category's factor for rows ``a`` and ``b``; return the log of the scale that they share."""
    categories, largest = len(tree.rates), -math.inf
    for c in range(categories):
        factors[c] = tree.exponents[a * categories + c] + tree.exponents[b * categories + c]
        overlap = 0.0
        for i in range(c * tree.size, (c + 1) * tree.size):
            overlap += abs(tree.rows[a * tree.stride + i] * tree.rows[b * tree.stride + i])
        if overlap > 0 and tree.rates[c] > 0:
            largest = max(largest, factors[c] + math.frexp(overlap)[1])
    largest = largest if largest > -math.inf else 0.0
    for c in range(categories):
        factors[c] = math.ldexp(1.0, int(min(factors[c] - largest, MAX_SHIFT)))
    return largest * math.log(2)


@inner_kernel
def _coefficients(tree: LinkedTree, curves: Curves, one: tuple[int, int], other: tuple[int, int]) -> None:
    """Fill in one part's coefficients and scales, for a branch between two pairs of slots."""
    first, second, stride, size = spare_slot(tree.taxa, 0), spare_slot(tree.taxa, 1), tree.stride, tree.size
    propagate(tree, first, one, spare_branch(tree.taxa, _EIGENBASIS), False)
    propagate(tree, second, other, spare_branch(tree.taxa, _EIGENBASIS), False)
    scaled, curve, rows = tree.scaled[first] or tree.scaled[second], curves.coefficients, tree.rows
    lookup, patterns = tree.lookup, tree.patterns
    for p in range(patterns):
        a, b = element(tree.starts, first) + p, element(tree.starts, second) + p
        store(curves.scales, p, splat(_common_scale(tree, a, b, tree.work) if scaled else 0.0, 1))
        w, x = element(lookup, one[0] * patterns + p), element(lookup, one[1] * patterns + p)
        y, z = element(lookup, other[0] * patterns + p), element(lookup, other[1] * patterns + p)
        at_zero, to = splat(0.0, 4), (p >> 3) * 8 * stride + (p & 7)
        for c in range(len(tree.rates)):
            factor = element(tree.work, c) if scaled else 1.0
            for i in range(c * size, (c + 1) * size, 4):
                left = load(rows, w * stride + i, 4) * load(rows, x * stride + i, 4) * factor
                right = load(rows, y * stride + i, 4) * load(rows, z * stride + i, 4)
                at_zero = fma(left * right, load(tree.prior, i, 4), at_zero)
                for k in range(i, i + 4):
                    theta = element(rows, a * stride + k) * factor * element(rows, b * stride + k)
                    store(curve, to + 8 * k, splat(theta, 1))
        store(curve, to, splat(lane_sum(at_zero), 1))


@inner_kernel
def _log_variable(tree: LinkedTree, curves: Curves, terms: NDArray) -> tuple[float, float, float]:
    """The log probability that a site varies, and its first two derivatives; 0 if constant sites count too."""
    value, first, second = 1.0, 0.0, 0.0
    for p in range(tree.patterns - tree.constant, tree.patterns):
        at, factor = (p >> 3) * 8 * tree.stride + (p & 7), math.exp(curves.scales[p])
        value -= factor * curves.coefficients[at]
        for k in range(1, tree.stride):
            theta = factor * curves.coefficients[at + 8 * k]
            value -= theta * terms[3 * k]
            first -= theta * terms[3 * k + 1]
            second -= theta * terms[3 * k + 2]
    value = max(value, MIN_VARIABLE)
    return math.log(value), first / value, second / value - (first / value) ** 2


@inner_kernel
def _derivatives(tree: LinkedTree, curves: Curves, t: float) -> tuple[float, float, float]:
    """One part's log-likelihood and its first two derivatives."""
    stride, terms, curve, spectrum = tree.stride, tree.work, curves.coefficients, curves.spectra
    for k in range(1, stride):
        rate, weight = spectrum[k], spectrum[stride + k]
        change = math.expm1(rate * t)
        terms[3 * k], terms[3 * k + 1] = weight * change, weight * rate * (1 + change)
        terms[3 * k + 2] = terms[3 * k + 1] * rate
    variable = _log_variable(tree, curves, terms)
    total = gradient = curvature = splat(0.0, 8)
    for p in range(0, len(tree.counts), 8):
        value, first, second = load(curve, p * stride, 8), splat(0.0, 8), splat(0.0, 8)
        for k in range(1, stride):
            theta = load(curve, p * stride + 8 * k, 8)
            value = fma(theta, element(terms, 3 * k), value)
            first = fma(theta, element(terms, 3 * k + 1), first)
            second = fma(theta, element(terms, 3 * k + 2), second)
        value, count = maximum(value, 1e-300), load(tree.counts, p, 8)
        inverse = 1.0 / value
        first, log_lik = first * inverse, log(value) + load(curves.scales, p, 8) - variable[0]
        store(curves.terms, p, log_lik)
        total, gradient = fma(count, log_lik, total), fma(count, first - variable[1], gradient)
        curvature = fma(count, second * inverse - first * first - variable[2], curvature)
    return lane_sum(total), lane_sum(gradient), lane_sum(curvature)


@inner_kernel
def _next_length(t: float, gradient: float, curvature: float) -> float:
    """Newton's step, or the maximum n / s of the curve n log t - s t that has the same two derivatives."""
    s = -curvature * t - gradient
    if gradient > 0:
        goal = _MAX_FACTOR * t
        if curvature < 0:
            goal = max(t - gradient / curvature, t * (1 + gradient / max(s, gradient / _MAX_FACTOR)))
        return max(goal, _ESCAPE_LENGTH) if gradient > _STEEP_GRADIENT else goal
    if curvature < 0:
        newton = t - gradient / curvature
        return newton if newton < -_MAX_FACTOR * t else t * (1 + gradient / s)
    return t / _MAX_FACTOR


@inner_kernel
def best_length(
    trees: PartitionedTree, curves: Curves, one: tuple[int, int], other: tuple[int, int], start: float
) -> tuple[float, float]:
    """The best length for a branch between two pairs of slots, and the log-likelihood there."""
    for k in range(trees.count):
        _coefficients(part(trees, k), _from_part(curves, k), one, other)
    t, best, best_log_lik = start, start, -math.inf
    for _ in range(_MAX_STEPS):
        log_lik = gradient = curvature = 0.0
        for k in range(trees.count):
            own = _derivatives(part(trees, k), _from_part(curves, k), t)
            log_lik, gradient, curvature = log_lik + own[0], gradient + own[1], curvature + own[2]
        if log_lik < best_log_lik:
            if best_log_lik - log_lik < _NEGLIGIBLE_LOSS:
                break
            t = (t + best) / 2
            continue
        best, best_log_lik = t, log_lik
        t = min(max(_next_length(t, gradient, curvature), SHORTEST), LONGEST)
        if abs(gradient * (t - best)) < _MIN_GAIN:
            break
    return best, best_log_lik
