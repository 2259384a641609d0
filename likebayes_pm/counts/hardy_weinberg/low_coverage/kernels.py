r"""Kernels that test equilibrium at many sites from genotype likelihoods.

With L_i the likelihoods of individual i, genotype frequencies g have the log-likelihood
:math:`\sum_i \log(L_i \cdot g)`. Newton's method maximises it over the triangle of free frequencies and along
the Hardy-Weinberg parabola. The evidences, under uniform priors, come from adaptive Gauss-Hermite quadrature in
log odds. A uniform prior on that scale adds one to each count, which is the ``extra`` of these functions.

``sample`` is genotype by individual, padded to whole vectors with likelihoods of one, which change nothing.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core import simd
from likebayes_pm.core.kernels import FAST, check_signals, inner_kernel, kernel

FIELDS = (
    "n",
    "uncertainty",
    "allele",
    "freq",
    "alpha",
    "beta",
    "inbreeding",
    "statistic",
    "log_bayes_factor",
)

_WIDTH = 8
_BLOCK = 16 * _WIDTH  # a product of so many likelihoods in each lane cannot underflow where it matters
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_WEIGHTS = _WEIGHTS * np.exp(_NODES**2 / 2)
_MAX_STEPS, _MIN_STEP, _EM_STEPS = 100, 1e-12, 30
_ML_GAIN, _MODE_GAIN = 1e-7, 1e-2  # of log-likelihood, below which a search ends
_MIN_COPIES = 1e-3  # a site with fewer of its rarer allele is monomorphic


@inner_kernel
def _log_likelihood(sample: NDArray, n: int, g0: float, g1: float, g2: float) -> float:
    stride, total = sample.shape[1], simd.splat(0.0, _WIDTH)
    for start in range(0, n, _BLOCK):
        product = simd.splat(1.0, _WIDTH)
        for i in range(start, min(start + _BLOCK, n), _WIDTH):
            mixed = simd.load(sample, i, _WIDTH) * g0 + simd.load(sample, stride + i, _WIDTH) * g1
            product = product * (mixed + simd.load(sample, 2 * stride + i, _WIDTH) * g2)
        total = total + simd.log(product)
    return simd.lane_sum(total)


@inner_kernel
def _derivatives(sample: NDArray, n: int, g0: float, g1: float, g2: float) -> tuple[float, ...]:
    """The gradient and the information in the two homozygotes' frequencies; heterozygotes take the rest."""
    stride = sample.shape[1]
    a = b = aa = ab = bb = simd.splat(0.0, _WIDTH)
    for i in range(0, n, _WIDTH):
        first, mixed = simd.load(sample, i, _WIDTH), simd.load(sample, stride + i, _WIDTH)
        second = simd.load(sample, 2 * stride + i, _WIDTH)
        inverse = 1.0 / (first * g0 + mixed * g1 + second * g2)
        u, v = (first - mixed) * inverse, (second - mixed) * inverse
        a, b, aa, ab, bb = a + u, b + v, simd.fma(u, u, aa), simd.fma(u, v, ab), simd.fma(v, v, bb)
    return simd.lane_sum(a), simd.lane_sum(b), simd.lane_sum(aa), simd.lane_sum(ab), simd.lane_sum(bb)


@inner_kernel
def _at_equilibrium(sample: NDArray, n: int, p: float, extra: float) -> float:
    prior = extra * math.log(p * (1 - p)) if extra else 0.0
    return _log_likelihood(sample, n, p * p, 2 * p * (1 - p), (1 - p) ** 2) + prior


@inner_kernel
def _at_free(sample: NDArray, n: int, x: float, y: float, extra: float) -> float:
    mixed = max(1 - x - y, 0.0)
    return _log_likelihood(sample, n, x, mixed, y) + (extra * math.log(x * mixed * y) if extra else 0.0)


@inner_kernel
def _fit_equilibrium(sample: NDArray, n: int, p: float, extra: float) -> tuple[float, float, float]:
    """The best allele frequency, the objective there, and its information."""
    value, information = _at_equilibrium(sample, n, p, extra), 1.0
    for _ in range(_MAX_STEPS):
        q = 1 - p
        a, b, aa, ab, bb = _derivatives(sample, n, p * p, 2 * p * q, q * q)
        gradient, outer = 2 * (p * a - q * b), 4 * (p * p * aa - 2 * p * q * ab + q * q * bb)
        information = max(outer - 2 * (a + b), outer / 10) + 1e-9
        if extra:
            gradient, information = (
                gradient + extra * (1 / p - 1 / q),
                information + extra * (1 / p**2 + 1 / q**2),
            )
        step = min(max(p + gradient / information, 0.0), 1.0) - p
        if not step * (gradient - step * information / 2) > (_MODE_GAIN if extra else _ML_GAIN):
            break
        trial = _at_equilibrium(sample, n, p + step, extra)
        while not trial > value and abs(step) > _MIN_STEP:
            step /= 2
            trial = _at_equilibrium(sample, n, p + step, extra)
        if not trial > value:
            break
        p, value = p + step, trial
    return p, value, information


@inner_kernel
def _best_step(
    x: float, y: float, a: float, b: float, aa: float, ab: float, bb: float
) -> tuple[float, float, float]:
    """The step within the triangle that maximises a quadratic, and its gain."""
    determinant = aa * bb - ab * ab
    dx, dy = (bb * a - ab * b) / determinant, (aa * b - ab * a) / determinant
    if determinant > 1e-12 * aa * bb and x + dx >= 0 and y + dy >= 0 and x + dx + y + dy <= 1:
        return dx, dy, (a * dx + b * dy) / 2
    best = 0.0, 0.0, 0.0
    for corner, ex, ey in (
        (0.0, 1.0, 0.0),
        (0.0, 0.0, 1.0),
        (1.0, -1.0, 1.0),
    ):  # each edge's start and direction
        dx, dy = corner - x, -y
        slope = (a - aa * dx - ab * dy) * ex + (b - ab * dx - bb * dy) * ey
        along = min(max(slope / (aa * ex * ex + 2 * ab * ex * ey + bb * ey * ey + 1e-12), 0.0), 1.0)
        dx, dy = corner + along * ex - x, along * ey - y
        gain = a * dx + b * dy - (aa * dx * dx + 2 * ab * dx * dy + bb * dy * dy) / 2
        if gain > best[2]:
            best = dx, dy, gain
    return best


@inner_kernel
def _fit_free(sample: NDArray, n: int, x: float, y: float, extra: float) -> tuple[float, ...]:
    """The best frequencies of the two homozygotes, the objective there, and its information."""
    value, aa, ab, bb = _at_free(sample, n, x, y, extra), 1.0, 0.0, 1.0
    for _ in range(_MAX_STEPS):
        mixed = max(1 - x - y, 0.0)
        a, b, aa, ab, bb = _derivatives(sample, n, x, mixed, y)
        if extra:
            a, b, shared = a + extra * (1 / x - 1 / mixed), b + extra * (1 / y - 1 / mixed), extra / mixed**2
            aa, ab, bb = aa + shared + extra / x**2, ab + shared, bb + shared + extra / y**2
        dx, dy, gain = _best_step(x, y, a, b, aa, ab, bb)
        if not gain > (_MODE_GAIN if extra else _ML_GAIN):
            break
        trial = _at_free(sample, n, x + dx, y + dy, extra)
        while not trial > value and abs(dx) + abs(dy) > _MIN_STEP:
            dx, dy = dx / 2, dy / 2
            trial = _at_free(sample, n, x + dx, y + dy, extra)
        if not trial > value:
            break
        x, y, value = x + dx, y + dy, trial
    return x, y, value, aa, ab, bb


@inner_kernel
def _log_evidence_equilibrium(sample: NDArray, n: int, p: float, peak: float, information: float) -> float:
    sd, mass = 1 / (math.sqrt(information) * p * (1 - p)), 0.0
    for i in range(len(_NODES)):
        odds = p / (1 - p) * math.exp(sd * _NODES[i])
        mass += _WEIGHTS[i] * math.exp(_at_equilibrium(sample, n, odds / (1 + odds), 1.0) - peak)
    return peak + math.log(mass * sd)


@inner_kernel
def _log_evidence_free(sample: NDArray, n: int, mode: tuple[float, ...]) -> float:
    """The coordinates are the log odds of the rarer homozygote, and of the commoner one among the rest."""
    x, y, peak, aa, ab, bb = mode
    swapped = x > y
    if swapped:
        x, y, aa, bb = y, x, bb, aa
    share = y / (1 - x)
    x_u, y_u, y_v = x * (1 - x), -x * y, y * (1 - share)  # the Jacobian
    uu, uv, vv = aa * x_u**2 + 2 * ab * x_u * y_u + bb * y_u**2, (ab * x_u + bb * y_u) * y_v, bb * y_v**2
    sd_u, sd_v, mass = 1 / math.sqrt(uu - uv * uv / vv), 1 / math.sqrt(vv), 0.0
    for i in range(len(_NODES)):
        rare = 1 / (1 + (1 - x) / x * math.exp(-sd_u * _NODES[i]))
        for j in range(len(_NODES)):
            shift = sd_v * _NODES[j] - uv / vv * sd_u * _NODES[i]
            common = (1 - rare) / (1 + (1 - share) / share * math.exp(-shift))
            first, second, mixed = (
                (common if swapped else rare),
                (rare if swapped else common),
                1 - rare - common,
            )
            relative = math.exp(_log_likelihood(sample, n, first, mixed, second) - peak)
            mass += _WEIGHTS[i] * _WEIGHTS[j] * relative * rare * mixed * common
    return peak + math.log(2 * mass * sd_u * sd_v)


@inner_kernel(fastmath=FAST)
def _scoring_estimate(sample: NDArray, n: int, p: float) -> float:
    """The inbreeding after one step of Fisher scoring from equilibrium at ``p``, which no boundary stops.

    The expected information counts each individual's mirror image too, whose reads show the other allele.
    """
    q, score, ff, fp, pp = 1 - p, 0.0, 0.0, 0.0, 0.0
    for i in range(n):
        first, mixed, second = sample[0, i], sample[1, i], sample[2, i]
        own = 1 / (p * p * first + 2 * p * q * mixed + q * q * second)
        mirror = 1 / (p * p * second + 2 * p * q * mixed + q * q * first)
        by_f, weight = p * q * (first - 2 * mixed + second), own * mirror / (own + mirror)
        own_by_p = 2 * (p * first + (q - p) * mixed - q * second)
        mirror_by_p = 2 * (p * second + (q - p) * mixed - q * first)
        score += by_f * own
        ff += weight * by_f**2 * (own + mirror)
        fp += weight * by_f * (own_by_p * own + mirror_by_p * mirror)
        pp += weight * (own_by_p**2 * own + mirror_by_p**2 * mirror)
    return score / (ff - fp * fp / pp)


@inner_kernel
def _fit_site(sample: NDArray, n: int, found: NDArray) -> None:
    """Fill ``found`` with the `FIELDS` from ``freq`` on."""
    padded = n + -n % _WIDTH
    for genotype in range(3):
        for i in range(n, padded):
            sample[genotype, i] = 1.0
    p = 0.5
    for _ in range(2):  # steps of EM, after which Newton's method is quick
        a, b, _, _, _ = _derivatives(sample, n, p * p, 2 * p * (1 - p), (1 - p) ** 2)
        p += p * (1 - p) * (p * a - (1 - p) * b) / n
        p = (2 * n * p + 1) / (2 * n + 2)
    mode, peak, information = _fit_equilibrium(sample, n, p, 1.0)
    log_evidence = _log_evidence_equilibrium(sample, n, mode, peak, information)
    p, null, _ = _fit_equilibrium(sample, n, mode, 0.0)
    free_mode = _fit_free(sample, n, (n * mode**2 + 1) / (n + 3), (n * (1 - mode) ** 2 + 1) / (n + 3), 1.0)
    x, y, best, _, _, _ = _fit_free(sample, n, free_mode[0], free_mode[1], 0.0)
    free_p = (1 + x - y) / 2
    is_polymorphic = 2 * n * min(free_p, 1 - free_p) > _MIN_COPIES
    size = information * mode * (1 - mode)  # of the Beta distribution with the posterior's mode and curvature
    found[0], found[1], found[2] = p, size * mode, size * (1 - mode)
    found[3] = 1 - max(1 - x - y, 0.0) / (2 * free_p * (1 - free_p)) if is_polymorphic else math.nan
    if is_polymorphic and n * min(x, y) < _MIN_COPIES:
        # The maximum stops where a homozygote vanishes, which at low depth would bias inbreeding upwards.
        beyond = _scoring_estimate(sample, n, p)
        found[3] = max(beyond, -1.0) if beyond < found[3] else found[3]
    found[4] = max(2 * (best - null), 0.0) if is_polymorphic else 0.0
    found[5] = log_evidence - _log_evidence_free(sample, n, free_mode)


@inner_kernel(allocates=True)
def _pool_alleles(sample: NDArray, n: int, k: int, allele: int) -> int:
    """Make the first three rows those of ``allele`` against the rest, which pair at random at their EM estimates.

    An ``allele`` of -1 stands for the commonest. Returns the allele.
    """
    freq, copies, mixed = np.full(k, 1 / k), np.zeros(k), np.zeros(n)
    for _ in range(_EM_STEPS):
        mixed[:] = 0.0
        for b in range(k):
            for a in range(b + 1):
                prior, row = freq[a] * freq[b] * (1 if a == b else 2), b * (b + 1) // 2 + a
                for i in range(n):
                    mixed[i] += prior * sample[row, i]
        for i in range(n):
            mixed[i] = 1 / mixed[i]
        copies[:] = 1e-6
        for b in range(k):
            for a in range(b + 1):
                expected, row = 0.0, b * (b + 1) // 2 + a
                for i in range(n):
                    expected += sample[row, i] * mixed[i]
                expected *= freq[a] * freq[b] * (1 if a == b else 2)
                copies[a] += expected
                copies[b] += expected
        change = 0.0
        for a in range(k):
            change, freq[a] = max(change, abs(copies[a] - 2 * n * freq[a])), copies[a] / (2 * n)
        if change < 0.01:
            break
    if allele < 0:
        allele = int(np.argmax(freq))
    rest = 0.0
    for a in range(k):
        rest += 0.0 if a == allele else freq[a]
    for i in range(n):
        one, none = 0.0, 0.0
        for b in range(k):
            for a in range(b + 1):
                likelihood = sample[b * (b + 1) // 2 + a, i]
                if a != allele and b != allele:
                    none += likelihood * freq[a] * freq[b] * (1 if a == b else 2) / rest**2
                elif a != b:
                    one += likelihood * freq[a + b - allele] / rest
        both = sample[allele * (allele + 3) // 2, i]
        largest = max(both, one, none)
        sample[0, i], sample[1, i], sample[2, i] = both / largest, one / largest, none / largest
    return allele


@kernel
def fit_sites(
    likelihoods: NDArray, k: int, allele: int, members: NDArray, starts: NDArray, sexes: NDArray
) -> NDArray:
    """Site by population by `FIELDS`, for ``allele`` against the other ``k`` - 1.

    ``likelihoods`` is as in `Calls`. The samples of a population are ``members[starts[population, 0]:]``, by
    sex, up to ``starts[population, s]`` for the first s sexes; ``sexes`` has that s for each site.
    ``uncertainty`` is the mean probability that the likeliest genotype is wrong, under a flat prior.
    """
    genotypes = likelihoods.shape[1]
    found = np.full((len(likelihoods), len(starts), len(FIELDS)), np.nan)
    sample = np.ones((genotypes, len(members) + _WIDTH))
    for site in range(len(likelihoods)):
        check_signals()
        own = likelihoods[site]
        for population in range(len(starts)):
            n, listed, certainty = 0, 0, 0.0
            for place in range(starts[population, 0], starts[population, sexes[site]]):
                total = 0.0
                for genotype in range(genotypes):
                    sample[genotype, n] = own[genotype, members[place]]
                    total += sample[genotype, n]
                listed += total > 0
                certainty += 1 / total if total > 0 else 0.0
                n += 0 < total < genotypes
            row = found[site, population]
            row[0], row[1], row[2] = n, 1 - certainty / listed, 0
            if n > 0:
                if k > 2:
                    row[2] = _pool_alleles(sample, n, k, allele)
                _fit_site(sample, n, row[3:])
    return found
