"""Counts, likelihood and simulation of a Markov chain of any order.

A context is the up to ``order`` symbols before a position. The contexts form a tree: 0 is the empty one, and
context c followed by symbol x is c K + 1 + x, for K states. The leaves, the k-mers of length ``order``, are the
rows of the transition matrix. The short contexts, with which a sequence begins, take their probabilities from
the initial distribution of k-mers.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel


@kernel
def short_contexts(kmers: int, states: int) -> int:
    """How many contexts are shorter than the order."""
    short, level = 0, 1
    while level < kmers and states > 1:
        short, level = short + level, level * states
    if level != kmers:
        raise ValueError("transition needs a row for each context: a power of the number of its columns.")
    return short


@inner_kernel(allocates=True)
def _next_context(context: int, symbol: int, short: int, kmers: int, states: int) -> int:
    if context < short:
        return context * states + 1 + symbol
    kmer = (context - short) * states + symbol
    if kmers & (kmers - 1) == 0:  # for a power of two, as with DNA, a mask is faster than a division
        return short + (kmer & (kmers - 1))
    return short + kmer % kmers


@kernel
def contexts(codes: NDArray, starts: NDArray, given: int, kmers: int, states: int) -> NDArray:
    """The context of each position; -1 where the symbol is missing or conditioned on.

    The chain begins anew at each start and after a missing symbol.
    """
    found = np.empty(len(codes), np.int32)
    short = short_contexts(kmers, states)
    context = depth = run = 0
    for t in range(len(codes)):
        if codes[t] >= states:
            raise ValueError("A symbol's code is not below the number of states.")
        while run < len(starts) and starts[run] <= t:
            context = depth = 0
            run += 1
        found[t] = context if depth >= given and codes[t] >= 0 else -1
        if codes[t] < 0:
            context = depth = 0
        else:
            context, depth = _next_context(context, codes[t], short, kmers, states), depth + 1
    return found


@inner_kernel(allocates=True)
def _weighted_counts(codes: NDArray, where: NDArray, weights: NDArray, kmers: int, states: int) -> NDArray:
    counts = np.zeros((short_contexts(kmers, states) + kmers, states))
    for t in range(len(codes)):
        if where[t] >= 0:
            counts[where[t], codes[t]] += weights[t] if len(weights) else 1.0
    return counts


@kernel
def context_counts(codes: NDArray, starts: NDArray, given: int, kmers: int, states: int) -> NDArray:
    """How often each symbol follows each context."""
    return _weighted_counts(codes, contexts(codes, starts, given, kmers, states), np.empty(0), kmers, states)


@kernel
def prefix_sums(initial: NDArray, states: int) -> NDArray:
    """For each context, the sum of ``initial`` over the k-mers that begin with it."""
    short = short_contexts(len(initial), states)
    sums = np.zeros(short + len(initial))
    for kmer in range(len(initial)):
        sums[short + kmer] = initial[kmer]
    for context in range(len(sums) - 1, 0, -1):
        sums[(context - 1) // states] += sums[context]
    return sums


@inner_kernel(allocates=True)
def _table(initial: NDArray, transition: NDArray) -> NDArray:
    """The probability of each symbol after each context."""
    kmers, states = transition.shape
    if len(initial) != kmers:
        raise ValueError("initial needs one probability for each row of transition.")
    sums, short = prefix_sums(initial, states), short_contexts(kmers, states)
    table = np.zeros((short + kmers, states))
    for context in range(short + kmers):
        for x in range(states):
            if context >= short:
                table[context, x] = transition[context - short, x]
            elif sums[context] > 0:
                table[context, x] = sums[context * states + 1 + x] / sums[context]
    return table


@inner_kernel(allocates=True)
def _log(probability: float) -> float:
    return math.log(probability) if probability > 0 else -np.inf


@kernel
def terms(
    initial: NDArray, transition: NDArray, codes: NDArray, starts: NDArray, given: int, counts: NDArray
) -> NDArray:
    table, found = _table(initial, transition), np.zeros(len(codes))
    where = contexts(codes, starts, given, transition.shape[0], transition.shape[1])
    for t in range(len(codes)):
        if where[t] >= 0:
            found[t] = _log(table[where[t], codes[t]])
    return found


@kernel
def total_and_gradient(
    initial: NDArray, transition: NDArray, codes: NDArray, starts: NDArray, given: int, counts: NDArray
) -> tuple[float, NDArray, NDArray]:
    kmers, states = transition.shape
    table = _table(initial, transition)
    sums, short = prefix_sums(initial, states), short_contexts(kmers, states)
    if counts.shape != table.shape:
        raise ValueError("transition has another shape than the model was built with. Build a new model.")
    total, d_sums, d_transition = 0.0, np.zeros(len(sums)), np.zeros((kmers, states))
    for context in range(len(table)):
        for x in range(states):
            if counts[context, x] != 0:
                total += counts[context, x] * _log(table[context, x])
                if context >= short:
                    d_transition[context - short, x] = counts[context, x] / table[context, x]
                else:
                    d_sums[context] -= counts[context, x]
                    d_sums[context * states + 1 + x] += counts[context, x]
    for context in range(len(sums)):
        if d_sums[context] != 0:
            d_sums[context] /= sums[context]
        if context:
            d_sums[context] += d_sums[(context - 1) // states]
    return total, d_sums[short:].copy(), d_transition


@kernel
def total(
    initial: NDArray, transition: NDArray, codes: NDArray, starts: NDArray, given: int, counts: NDArray
) -> float:
    return total_and_gradient(initial, transition, codes, starts, given, counts)[0]


@kernel
def pullback(
    initial: NDArray,
    transition: NDArray,
    codes: NDArray,
    starts: NDArray,
    given: int,
    counts: NDArray,
    weights: NDArray,
) -> tuple[NDArray, NDArray]:
    kmers, states = transition.shape
    weighted = _weighted_counts(codes, contexts(codes, starts, given, kmers, states), weights, kmers, states)
    _, d_initial, d_transition = total_and_gradient(initial, transition, codes, starts, given, weighted)
    return d_initial, d_transition


@kernel
def leave_one_out(
    initial: NDArray, transition: NDArray, codes: NDArray, starts: NDArray, given: int
) -> NDArray:
    """The log probability of each symbol given all the others, earlier and later."""
    kmers, states = transition.shape
    table, short, found = _table(initial, transition), short_contexts(kmers, states), np.zeros(len(codes))
    where = contexts(codes, starts, given, kmers, states)
    for t in range(len(codes)):
        if where[t] < 0:
            continue
        every = own = 0.0
        for x in range(states):
            probability, context = table[where[t], x], _next_context(where[t], x, short, kmers, states)
            later, span = t + 1, 1
            while span < kmers and later < len(codes) and where[later] > 0:
                probability *= table[context, codes[later]]
                context = _next_context(context, codes[later], short, kmers, states)
                later, span = later + 1, span * states
            every += probability
            if x == codes[t]:
                own = probability
        found[t] = _log(own / every)
    return found


@kernel
def simulate(
    initial: NDArray, transition: NDArray, template: NDArray, starts: NDArray, given: int, uniforms: NDArray
) -> NDArray:
    """New symbols, with those of ``template`` kept where they are missing or conditioned on."""
    kmers, states = transition.shape
    table, short, codes = _table(initial, transition), short_contexts(kmers, states), template.copy()
    where, context = contexts(template, starts, given, kmers, states), 0
    for t in range(len(codes)):
        if where[t] >= 0:
            if t == 0 or where[t] == 0 or where[t - 1] < 0:
                context = where[t]
            left = uniforms[t]
            for x in range(states):
                if table[context, x] > 0 and left >= 0:
                    codes[t], left = x, left - table[context, x]
            context = _next_context(context, codes[t], short, kmers, states)
    return codes
