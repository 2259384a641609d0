"""Counts, likelihood and simulation of a Markov chain of any order.

A context is the up to ``order`` symbols before a position. The contexts form a tree: 0 is the empty one, and
context c followed by symbol x is c K + 1 + x, for K states. The leaves, the full words, are the rows of the
transition matrix. The shorter contexts take their probabilities from the initial distribution of words.
"""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import inner_kernel, kernel


@kernel
def short_contexts(words: int, states: int) -> int:
    short, level = 0, 1
    while level < words and states > 1:
        short, level = short + level, level * states
    if level != words:
        raise ValueError("transition needs a row for each word: a power of the number of its columns.")
    return short


@inner_kernel(_nrt=True)
def _after(context: int, symbol: int, short: int, words: int, states: int) -> int:
    if context < short:
        return context * states + 1 + symbol
    word = (context - short) * states + symbol
    return short + (word & (words - 1) if words & (words - 1) == 0 else word % words)


@kernel
def contexts(codes: NDArray, starts: NDArray, given: int, words: int, states: int) -> NDArray:
    """The context of each position; -1 where the symbol is missing or conditioned on.

    The chain begins anew at each start and after a missing symbol.
    """
    found = np.empty(len(codes), np.int32)
    short = short_contexts(words, states)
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
            context, depth = _after(context, codes[t], short, words, states), depth + 1
    return found


@inner_kernel(_nrt=True)
def _tally(codes: NDArray, where: NDArray, weights: NDArray, words: int, states: int) -> NDArray:
    counts = np.zeros((short_contexts(words, states) + words, states))
    for t in range(len(codes)):
        if where[t] >= 0:
            counts[where[t], codes[t]] += weights[t] if len(weights) else 1.0
    return counts


@kernel
def context_counts(codes: NDArray, starts: NDArray, given: int, words: int, states: int) -> NDArray:
    """How often each symbol follows each context."""
    return _tally(codes, contexts(codes, starts, given, words, states), np.empty(0), words, states)


@kernel
def prefix_sums(initial: NDArray, states: int) -> NDArray:
    """For each context, the sum of ``initial`` over the words that begin with it."""
    short = short_contexts(len(initial), states)
    sums = np.zeros(short + len(initial))
    for word in range(len(initial)):
        sums[short + word] = initial[word]
    for context in range(len(sums) - 1, 0, -1):
        sums[(context - 1) // states] += sums[context]
    return sums


@inner_kernel(_nrt=True)
def _table(initial: NDArray, transition: NDArray) -> NDArray:
    """The probability of each symbol after each context."""
    words, states = transition.shape
    if len(initial) != words:
        raise ValueError("initial needs one probability for each row of transition.")
    sums, short = prefix_sums(initial, states), short_contexts(words, states)
    table = np.zeros((short + words, states))
    for context in range(short + words):
        for x in range(states):
            if context >= short:
                table[context, x] = transition[context - short, x]
            elif sums[context] > 0:
                table[context, x] = sums[context * states + 1 + x] / sums[context]
    return table


@inner_kernel(_nrt=True)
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
    words, states = transition.shape
    table, sums, short = (
        _table(initial, transition),
        prefix_sums(initial, states),
        short_contexts(words, states),
    )
    if counts.shape != table.shape:
        raise ValueError("transition has another shape than the model was built with. Build a new model.")
    total, for_sums, for_transition = 0.0, np.zeros(len(sums)), np.zeros((words, states))
    for context in range(len(table)):
        for x in range(states):
            if counts[context, x] != 0:
                total += counts[context, x] * _log(table[context, x])
                if context >= short:
                    for_transition[context - short, x] = counts[context, x] / table[context, x]
                else:
                    for_sums[context] -= counts[context, x]
                    for_sums[context * states + 1 + x] += counts[context, x]
    for context in range(len(sums)):
        if for_sums[context] != 0:
            for_sums[context] /= sums[context]
        if context:
            for_sums[context] += for_sums[(context - 1) // states]
    return total, for_sums[short:].copy(), for_transition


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
    words, states = transition.shape
    weighted = _tally(codes, contexts(codes, starts, given, words, states), weights, words, states)
    _, for_initial, for_transition = total_and_gradient(initial, transition, codes, starts, given, weighted)
    return for_initial, for_transition


@kernel
def leave_one_out(
    initial: NDArray, transition: NDArray, codes: NDArray, starts: NDArray, given: int
) -> NDArray:
    """The log probability of each symbol given all the others, earlier and later."""
    words, states = transition.shape
    table, short, found = _table(initial, transition), short_contexts(words, states), np.zeros(len(codes))
    where = contexts(codes, starts, given, words, states)
    for t in range(len(codes)):
        if where[t] < 0:
            continue
        every = own = 0.0
        for x in range(states):
            chance, context = table[where[t], x], _after(where[t], x, short, words, states)
            later, span = t + 1, 1
            while span < words and later < len(codes) and where[later] > 0:
                chance *= table[context, codes[later]]
                context = _after(context, codes[later], short, words, states)
                later, span = later + 1, span * states
            every += chance
            if x == codes[t]:
                own = chance
        found[t] = _log(own / every)
    return found


@kernel
def simulate(
    initial: NDArray, transition: NDArray, template: NDArray, starts: NDArray, given: int, uniforms: NDArray
) -> NDArray:
    """New symbols, with those of ``template`` kept where they are missing or conditioned on."""
    words, states = transition.shape
    table, short, codes = _table(initial, transition), short_contexts(words, states), template.copy()
    where, context = contexts(template, starts, given, words, states), 0
    for t in range(len(codes)):
        if where[t] >= 0:
            if t == 0 or where[t] == 0 or where[t - 1] < 0:
                context = where[t]
            left = uniforms[t]
            for x in range(states):
                if table[context, x] > 0 and left >= 0:
                    codes[t], left = x, left - table[context, x]
            context = _after(context, codes[t], short, words, states)
    return codes
