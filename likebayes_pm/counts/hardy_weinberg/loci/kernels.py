r"""Kernels for the genotypes of many loci, with each population's own allele frequencies summed out exactly.

Given those frequencies q, a sample of n diploids with n_i copies and h_i homozygotes of allele i has a
probability proportional to

.. math:: (1 - f)^n \prod_i q_i^{n_i - h_i} (q_i + s)^{h_i}, \qquad s = f / (1 - f)

Expanding the last factor gives a sum over k_i, the homozygotes whose two copies are identical by descent. Each
term is a Dirichlet moment. The alleles are tied only through the total of the k_i, so the sum is a chain of
convolutions, as in the forward algorithm. Only the terms near the largest matter, and only those are added.

In the code s is ``odds``, the total of the k_i is ``identical``, and F_ST / (1 - F_ST) is ``dispersion``. An
allele's *window* is the run of k_i whose terms are not negligible.

Alleles are numbered through all the loci; those of locus l run from ``first[l]`` to ``first[l + 1]``.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import FAST, inner_kernel, kernel
from likebayes_pm.core.rising import log_rising
from likebayes_pm.core.simd import fma, load, splat, store

_NEGLIGIBLE = 1e-13  # of the largest term
_MIN_INBREEDING, _MAX_BELOW_ONE = 1e-60, 1 - 1e-15  # keep the odds, and with them the gradients, finite
_MIN_FREQUENCY = 1e-200
_MAX_ROUNDS = 50
_LANES = 16  # the arrays that `_correlate` uses have this much room to spare
_MAX_UNSCALED_ALLELES = 20  # the product of more alleles' sums could overflow
_WEIGHT, _BY_FREQ, _BY_DISPERSION = range(3)  # the rows of a window: its terms, and their logs' derivatives
_LOW, _MODE, _LENGTH, _START, _CHAIN = range(5)  # the columns of an allele's place in the windows


@kernel
def sample_summaries(
    counts: NDArray, pairs: NDArray, first: NDArray, sizes: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Allele by population, the copies and the homozygotes; and the log number of lists behind each sample."""
    loci, populations = sizes.shape
    if counts.shape != (populations, len(pairs)) or len(first) != loci + 1 or pairs.max() >= first[-1]:
        raise ValueError("The genotype counts do not match the loci and populations.")
    copies = np.zeros((first[-1], populations), np.int64)
    homozygotes, constant, left = np.zeros_like(copies), np.zeros(sizes.shape), sizes.copy()
    for population in range(populations):
        locus = 0
        for genotype in range(len(pairs)):
            i, j, count = pairs[genotype, 0], pairs[genotype, 1], counts[population, genotype]
            while i >= first[locus + 1]:
                locus += 1
            if count < 0:
                constant[locus, population] = -math.inf
            elif count > 0:
                copies[i, population] += count
                copies[j, population] += count
                homozygotes[i, population] += count if i == j else 0
                log_orders = 0.0 if i == j else count * math.log(2)
                constant[locus, population] += log_orders - math.lgamma(count + 1.0)
                left[locus, population] -= count
        for locus in range(loci):
            size = sizes[locus, population]
            constant[locus, population] += (
                math.lgamma(size + 1.0) if left[locus, population] == 0 else -math.inf
            )
    return copies, homozygotes, constant


@inner_kernel(fastmath=FAST, inline="always")
def _allele_window(
    freq: float,
    dispersion: float,
    odds: float,
    copies: int,
    homozygotes: int,
    mode: int,
    window: NDArray,
    at: int,
) -> tuple[int, int]:
    """Write one allele's terms, relative to that of k = ``mode``, from ``at``. Returns the first k and how many."""
    weight, by_freq, by_dispersion, k = 1.0, 0.0, 0.0, mode
    while k > 0 and weight > _NEGLIGIBLE:
        factor = freq + (copies - k) * dispersion
        weight *= k * factor / ((homozygotes - k + 1) * odds)
        by_freq += 1 / factor
        by_dispersion += (copies - k) * (1 / factor)
        k -= 1
    low = k
    while True:
        place = at + k - low
        window[_WEIGHT, place], window[_BY_FREQ, place] = weight, by_freq
        window[_BY_DISPERSION, place] = by_dispersion
        if k == homozygotes or (k > mode and weight < _NEGLIGIBLE):
            return low, k - low + 1
        k += 1
        inverse = 1 / (k * (freq + (copies - k) * dispersion))
        weight *= (homozygotes - k + 1) * odds * inverse
        by_freq -= k * inverse
        by_dispersion -= (copies - k) * k * inverse


@inner_kernel(fastmath=FAST, inline="always")
def _correlate(
    out: NDArray, out_start: int, count: int, a: NDArray, a_start: int, a_step: int, length: int, b: NDArray
) -> None:
    """Write ``count`` sums over j < ``length`` of a[a_start + j * a_step] * b[j + k]. ``out`` may be ``b``.

    The rows are too short for the compiler's own vectors. Up to `_LANES` entries after the last are spoilt.
    """
    for k in range(0, count, _LANES):
        total = splat(0.0, _LANES)
        for j in range(length):
            total = fma(a[np.uint64(a_start + j * a_step)], load(b, j + k, _LANES), total)
        store(out, out_start + k, total)


@inner_kernel(fastmath=FAST, inline="always")
def _pad(out: NDArray, zeros: int, values: NDArray, start: int, count: int) -> None:
    """Copy ``count`` of the values, with ``zeros`` on each side."""
    for k in range(0, zeros, _LANES):
        store(out, k, splat(0.0, _LANES))
    for k in range(0, count, _LANES):
        store(out, zeros + k, load(values, start + k, _LANES))
    for k in range(0, zeros, _LANES):
        store(out, zeros + count + k, splat(0.0, _LANES))


@kernel(fastmath=FAST)
def terms_and_gradient(
    copies: NDArray,
    homozygotes: NDArray,
    constant: NDArray,
    first: NDArray,
    freq: NDArray,
    inbreeding: NDArray,
    fst: NDArray,
    weights: NDArray,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Each sample's log probability, locus by population, and the gradients of their weighted sum."""
    shape = constant.shape
    if not (inbreeding.shape == shape and fst.shape == shape and weights.shape == shape):
        raise ValueError("The parameters need a row for each locus and a column for each population.")
    if len(freq) != len(copies):
        raise ValueError("There must be one frequency for each allele.")
    terms, d_inbreeding, d_fst = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    d_freq = np.zeros(len(freq))
    max_alleles, room = 1, 1
    for locus in range(shape[0]):
        max_alleles = max(max_alleles, first[locus + 1] - first[locus])
        for population in range(shape[1]):
            total = 1
            for i in range(first[locus], first[locus + 1]):
                total += homozygotes[i, population] + 1
            room = max(room, total)
    log_factorial = np.zeros(room)
    for k in range(2, room):
        log_factorial[k] = math.lgamma(k + 1.0)
    room += _LANES
    window, places = np.zeros((3, room)), np.zeros((max_alleles, 5), np.int64)
    terms_of_k, padded, rest_of_k = window[_WEIGHT], np.zeros(3 * room), np.zeros(room)
    forward, backward, earlier = np.zeros((max_alleles + 1) * room), np.zeros(room), np.zeros(room)

    for locus in range(shape[0]):
        start, alleles = first[locus], first[locus + 1] - first[locus]
        for population in range(shape[1]):
            f, theta = inbreeding[locus, population], fst[locus, population]
            weight = weights[locus, population]
            if not (0 <= f <= 1 and 0 <= theta <= 1):
                terms[locus, population] = -math.inf
                continue
            f, theta = min(max(f, _MIN_INBREEDING), _MAX_BELOW_ONE), min(theta, _MAX_BELOW_ONE)
            odds, dispersion = f / (1 - f), theta / (1 - theta)
            genes, value = 0, constant[locus, population]
            for i in range(start, start + alleles):
                genes += copies[i, population]
                places[i - start, _MODE] = 0
                if copies[i, population] > 0 and not freq[i] > 0:
                    value = -math.inf
            if genes == 0 or value == -math.inf:
                terms[locus, population] = value
                continue

            # The largest term, by iteration. Tilting every allele's terms by the same factor centres them on it.
            identical, tilt = 0, 1.0
            for _ in range(_MAX_ROUNDS):
                before, tilt, identical = identical, 1 + (genes - identical - 1) * dispersion, 0
                for a in range(alleles):
                    if homozygotes[start + a, population] > 0:
                        others = copies[start + a, population] - places[a, _MODE] - 1
                        rest = freq[start + a] + others * dispersion
                        share = odds * tilt / (odds * tilt + rest)
                        places[a, _MODE] = int(homozygotes[start + a, population] * share + 0.5)
                        identical += places[a, _MODE]
                if abs(identical - before) <= 1:
                    break
            whole, _, d_dispersion = log_rising(1.0, dispersion, float(genes - identical))
            value += genes / 2 * math.log1p(-f) + identical * math.log(odds) - whole
            d_dispersion = -d_dispersion

            # Forward: the terms of each total of k over the alleles so far.
            forward[0], chain, length, lowest, used = 1.0, 0, 1, 0, 0
            for a in range(alleles):
                n, h = copies[start + a, population], homozygotes[start + a, population]
                mode = places[a, _MODE]
                p = max(freq[start + a], _MIN_FREQUENCY)
                own, by_freq, by_dispersion = log_rising(p, dispersion, float(n - mode))
                value += own + log_factorial[h] - log_factorial[mode] - log_factorial[h - mode]
                d_freq[start + a] += weight * by_freq
                d_dispersion += by_dispersion
                if h == 0:
                    continue
                low, count = _allele_window(p, dispersion, odds * tilt, n, h, mode, window, used)
                places[a, _LOW], places[a, _LENGTH] = low, count
                places[a, _START], places[a, _CHAIN] = used, chain
                if a >= _MAX_UNSCALED_ALLELES:
                    size = terms_of_k[used : used + count].sum()
                    value += math.log(size)
                    for k in range(count):
                        terms_of_k[used + k] /= size
                end, longer = chain + length, length + count - 1
                if count < length:  # a convolution is quickest with the shorter row reversed
                    _pad(padded, count - 1, forward, chain, length)
                    _correlate(forward, end, longer, terms_of_k, used + count - 1, -1, count, padded)
                else:
                    _pad(padded, length - 1, terms_of_k, used, count)
                    _correlate(forward, end, longer, forward, end - 1, -1, length, padded)
                chain, length, lowest, used = end, longer, lowest + low, used + count

            # The Dirichlet's normaliser for each total, relative to that of the largest term.
            middle = identical - lowest
            backward[middle], earlier[middle] = 1.0, 0.0
            for k in range(middle + 1, length):
                factor = 1 + (genes - lowest - k) * dispersion
                backward[k] = backward[k - 1] * (factor * (1 / tilt))
                earlier[k] = earlier[k - 1] + (genes - lowest - k) / factor
            for k in range(middle, 0, -1):
                inverse = 1 / (1 + (genes - lowest - k) * dispersion)
                backward[k - 1] = backward[k] * (tilt * inverse)
                earlier[k - 1] = earlier[k] - (genes - lowest - k) * inverse
            mass, mean_identical, mean_derivative = 0.0, 0.0, 0.0
            for k in range(length):
                term = forward[chain + k] * backward[k]
                mass, mean_identical = mass + term, mean_identical + term * (lowest + k)
                mean_derivative += term * earlier[k]
            d_dispersion += mean_derivative / mass

            # Backward: the posterior of each allele's k gives the rest of the gradient.
            for a in range(alleles - 1, -1, -1):
                if homozygotes[start + a, population] == 0:
                    continue
                count, used, chain = places[a, _LENGTH], places[a, _START], places[a, _CHAIN]
                length -= count - 1
                by_freq, by_dispersion = 0.0, 0.0
                _correlate(rest_of_k, 0, count, forward, chain, 1, length, backward)
                for k in range(count):
                    term = terms_of_k[used + k] * rest_of_k[k]
                    by_freq += term * window[_BY_FREQ, used + k]
                    by_dispersion += term * window[_BY_DISPERSION, used + k]
                d_freq[start + a] += weight * by_freq / mass
                d_dispersion += by_dispersion / mass
                if chain > 0:
                    _correlate(backward, 0, length, terms_of_k, used, 1, count, backward)

            terms[locus, population] = value + math.log(mass)
            d_inbreeding[locus, population] = weight * (mean_identical / mass / f - genes / 2) / (1 - f)
            d_fst[locus, population] = weight * d_dispersion / (1 - theta) ** 2
    return terms, d_freq, d_inbreeding, d_fst


@kernel
def sample_terms(
    copies: NDArray,
    homozygotes: NDArray,
    constant: NDArray,
    first: NDArray,
    freq: NDArray,
    inbreeding: NDArray,
    fst: NDArray,
) -> NDArray:
    ones = np.ones(constant.shape)
    return terms_and_gradient(copies, homozygotes, constant, first, freq, inbreeding, fst, ones)[0]


@kernel
def sample_gradient(
    copies: NDArray,
    homozygotes: NDArray,
    constant: NDArray,
    first: NDArray,
    freq: NDArray,
    inbreeding: NDArray,
    fst: NDArray,
) -> tuple[float, NDArray, NDArray, NDArray]:
    ones = np.ones(constant.shape)
    found = terms_and_gradient(copies, homozygotes, constant, first, freq, inbreeding, fst, ones)
    return found[0].sum(), found[1], found[2], found[3]


@kernel
def sample_pullback(
    copies: NDArray,
    homozygotes: NDArray,
    constant: NDArray,
    first: NDArray,
    freq: NDArray,
    inbreeding: NDArray,
    fst: NDArray,
    weights: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    return terms_and_gradient(copies, homozygotes, constant, first, freq, inbreeding, fst, weights)[1:]
