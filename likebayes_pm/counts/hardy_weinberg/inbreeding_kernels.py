r"""Kernels for the Bayes factor of equilibrium against inbreeding, at loci with three or more alleles.

The priors are those of ``hardy_weinberg(..., inbreeding="free")``. With the odds :math:`s = f / (1 - f)`, the
likelihood of :math:`n` diploids is proportional to

.. math:: (1 + s)^{-n} \prod_i p_i^{c_i} (p_i + s)^{h_i}

where :math:`c_i` individuals carry allele :math:`i` and :math:`h_i` of them are homozygous for it. The allele
frequencies are integrated by Laplace's method with Stirling's correction, which is exact at :math:`f = 0`, and
then :math:`f` by Gauss-Legendre quadrature on each side of 0.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import check_signals, inner_kernel, kernel

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_NEGLIGIBLE_DROP = 12.0  # in log density, from the highest node
_MIN_USEFUL_NODES = 8
_MAX_REFINEMENTS = 40


@inner_kernel
def _log_integral(plain: NDArray, shifted: NDArray, shift: float, total: float) -> tuple[float, float]:
    """The log integral of the product of ``x**plain * (x + shift)**shifted`` over all x that sum to ``total``,
    and the least x at the integrand's peak in log x. A Lagrange multiplier finds that peak."""
    multiplier = 0.0
    for i in range(len(plain)):
        multiplier += (plain[i] + 1) / total
    for _ in range(100):
        reached, derivative = 0.0, 0.0
        for i in range(len(plain)):
            x, curvature = _peak(plain[i] + 1, shifted[i], shift, multiplier)
            reached, derivative = reached + x, derivative + x * x / curvature
        # Newton's step on 1 / reached, which is nearly linear in the multiplier.
        step = (reached - total) * reached / (total * derivative)
        multiplier = max(multiplier + step, multiplier / 2)
        if abs(step) * total < 1e-2 * math.sqrt(multiplier * total):
            break
    least, value, spread = total, multiplier * total, 0.0
    for i in range(len(plain)):
        x, curvature = _peak(plain[i] + 1, shifted[i], shift, multiplier)
        value += (plain[i] + 1) * math.log(x) + shifted[i] * math.log(x + shift) - multiplier * x
        value += 1 / (12 * curvature) - math.log(curvature) / 2
        least, spread = min(least, x), spread + x * x / curvature
    return value - math.log(spread) / 2 - spread / (12 * total * total), least


@inner_kernel
def _peak(plain: float, shifted: float, shift: float, multiplier: float) -> tuple[float, float]:
    """Where ``plain log x + shifted log(x + shift) - multiplier x`` is highest, and its curvature in log x."""
    half = (plain + shifted - multiplier * shift) / 2
    root = math.sqrt(half * half + multiplier * plain * shift)
    x = (half + root) / multiplier if half > 0 else plain * shift / (root - half)
    return x, plain + shifted * (x / (x + shift)) ** 2


@inner_kernel
def _log_density(f: float, carriers: NDArray, homozygotes: NDArray, diploids: float) -> float:
    """The log of the prior density of ``f`` times its likelihood, up to a constant."""
    odds = f / (1 - f)
    if f >= 0:
        value, rarest = _log_integral(carriers, homozygotes, odds, 1.0)
    else:  # every frequency must exceed -odds, so integrate over what each has to spare
        value, spare = _log_integral(homozygotes, carriers, -odds, 1 + len(carriers) * odds)
        rarest = spare - odds
    return value + diploids * math.log1p(-f) + math.log1p(-rarest)


@inner_kernel(allocates=True)
def _log_mass(
    low: float, high: float, carriers: NDArray, homozygotes: NDArray, diploids: float, logs: NDArray
) -> float:
    """Integrate `_log_density` from ``low`` to ``high``, narrowing the range until its one peak fills it."""
    centre, radius = (low + high) / 2, (high - low) / 2
    for _ in range(_MAX_REFINEMENTS):
        centre, radius = (low + high) / 2, (high - low) / 2
        for node in range(len(logs)):
            logs[node] = _log_density(centre + radius * _NODES[node], carriers, homozygotes, diploids)
        least, first, last = logs.max() - _NEGLIGIBLE_DROP, 0, len(logs) - 1
        while first < last and logs[first] < least:
            first += 1
        while last > first and logs[last] < least:
            last -= 1
        if last - first + 1 >= _MIN_USEFUL_NODES:
            break
        low = centre + radius * _NODES[first - 1] if first > 0 else low
        high = centre + radius * _NODES[last + 1] if last < len(logs) - 1 else high
    largest, mass = logs.max(), 0.0
    for node in range(len(logs)):
        mass += _WEIGHTS[node] * math.exp(logs[node] - largest)
    return largest + math.log(mass * radius)


@kernel
def log_factors_against_inbreeding(
    carriers: NDArray, homozygotes: NDArray, diploids: NDArray, alleles: NDArray
) -> NDArray:
    """Each row is a locus, of which the first ``alleles`` columns count. Hemizygous males are carriers too."""
    factors, logs = np.empty(len(diploids)), np.empty(len(_NODES))
    for v in range(len(diploids)):
        check_signals()
        carrying, homozygous, n = carriers[v, : alleles[v]], homozygotes[v, : alleles[v]], diploids[v]
        excess = _log_mass(1 / (1 - alleles[v]), 0.0, carrying, homozygous, n, logs)
        deficit = _log_mass(0.0, 1.0, carrying, homozygous, n, logs)
        factors[v] = _log_integral(carrying, homozygous, 0.0, 1.0)[0] - np.logaddexp(excess, deficit)
    return factors
