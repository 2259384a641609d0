"""Kernels for the latent class model. An answer is a level's number, or -1 if it is missing."""

import math

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel
from likebayes_pm.core.simd import element, exp, lane_max, lane_sum, load, maximum, select, store

_LANES = 4
_UNDERFLOW = -600.0  # a class this far below the likeliest, in log probability, gets no members


@kernel
def expectations(patterns: NDArray, counts: NDArray, weights: NDArray, probs: NDArray) -> tuple:
    """The E step: each pattern's log probability and memberships, and the expected members and answers.

    ``probs`` and the expected answers are class by item by level.
    """
    classes, items, levels = probs.shape
    if patterns.shape[1] != items or len(weights) != classes:
        raise ValueError("The answers, the weights and the item probabilities differ in shape.")
    # Classes fill whole vectors. A missing answer uses the spare first row of its item, whose log is 0.
    width = (classes + _LANES - 1) // _LANES * _LANES
    logs, answer_counts = np.zeros((items, levels + 1, width)), np.zeros((items, levels + 1, width))
    log_weights, members = np.full(width, -math.inf), np.zeros(width)
    for k in range(classes):
        log_weights[k] = math.log(weights[k])
        for item in range(items):
            for level in range(levels):
                logs[item, level + 1, k] = math.log(probs[k, item, level])
    terms, memberships = np.empty(len(patterns)), np.empty((len(patterns), width))
    for u in range(len(patterns)):  # the log joint probability of the pattern and each class
        largest = -math.inf
        for k in range(0, width, _LANES):
            joint = load(log_weights, k, _LANES)
            for item in range(items):
                answer = element(patterns, u * items + item)
                if not -1 <= answer < levels:
                    raise ValueError("An answer is not one of the levels.")
                joint += load(logs, (item * (levels + 1) + answer + 1) * width + k, _LANES)
            store(memberships, u * width + k, joint)
            largest = max(largest, lane_max(joint))
        terms[u] = largest
    for u in range(len(patterns)):  # normalise over the classes
        total = 0.0
        for k in range(0, width, _LANES):
            gap = load(memberships, u * width + k, _LANES) - terms[u]
            weight = select(gap > _UNDERFLOW, exp(maximum(gap, _UNDERFLOW)), 0.0)
            store(memberships, u * width + k, weight)
            total += lane_sum(weight)
        terms[u] = terms[u] + math.log(total) if total > 0 else -math.inf
        for k in range(0, width, _LANES):
            store(memberships, u * width + k, load(memberships, u * width + k, _LANES) / max(total, 1.0))
    for u in range(len(patterns)):  # add up the expected counts
        for k in range(0, width, _LANES):
            expected = load(memberships, u * width + k, _LANES) * counts[u]
            store(members, k, load(members, k, _LANES) + expected)
            for item in range(items):
                place = (item * (levels + 1) + element(patterns, u * items + item) + 1) * width + k
                store(answer_counts, place, load(answer_counts, place, _LANES) + expected)
    answers = np.empty(probs.shape)
    for k in range(classes):
        for item in range(items):
            for level in range(levels):
                answers[k, item, level] = answer_counts[item, level + 1, k]
    return terms, memberships[:, :classes], members[:classes].copy(), answers


@kernel
def _total(terms: NDArray, counts: NDArray) -> float:
    total = 0.0
    for u in range(len(terms)):
        total += terms[u] * counts[u] if counts[u] != 0 else 0.0
    return total


@kernel
def _divide(expected: NDArray, probs: NDArray) -> None:
    """Turn expected counts into the gradient, in place."""
    for i in range(len(probs)):
        expected[i] = expected[i] / probs[i] if probs[i] > 0 else 0.0


@kernel
def class_gradient(
    patterns: NDArray, counts: NDArray, index: NDArray, repeats: NDArray, weights: NDArray, probs: NDArray
) -> tuple:
    terms, _, members, answers = expectations(patterns, counts, weights, probs)
    _divide(members, weights)
    _divide(answers.reshape(-1), probs.reshape(-1))
    return _total(terms, counts), members, answers


@kernel
def class_total(
    patterns: NDArray, counts: NDArray, index: NDArray, repeats: NDArray, weights: NDArray, probs: NDArray
) -> float:
    return _total(expectations(patterns, counts, weights, probs)[0], counts)


@kernel
def class_terms(
    patterns: NDArray, counts: NDArray, index: NDArray, repeats: NDArray, weights: NDArray, probs: NDArray
) -> NDArray:
    terms, result = expectations(patterns, counts, weights, probs)[0], np.empty(len(index))
    for row in range(len(index)):
        result[row] = terms[index[row]] * repeats[row] if repeats[row] != 0 else 0.0
    return result


@kernel
def class_pullback(
    patterns: NDArray,
    counts: NDArray,
    index: NDArray,
    repeats: NDArray,
    weights: NDArray,
    probs: NDArray,
    cotangent: NDArray,
) -> tuple:
    summed = np.zeros(len(counts))
    for row in range(len(index)):
        summed[index[row]] += cotangent[row] * repeats[row]
    _, d_weights, d_probs = class_gradient(patterns, summed, index, repeats, weights, probs)
    return d_weights, d_probs


@kernel
def em_update(patterns: NDArray, counts: NDArray, weights: NDArray, probs: NDArray, steps: int) -> tuple:
    """The log-likelihood now, and the weights and item probabilities after so many ``steps``."""
    first = math.nan
    for step in range(steps):
        terms, _, weights, answers = expectations(patterns, counts, weights, probs)
        first = _total(terms, counts) if step == 0 else first
        subjects = weights.sum()
        for k in range(len(weights)):
            weights[k] /= subjects
            for item in range(probs.shape[1]):
                asked = 0.0
                for level in range(probs.shape[2]):
                    asked += answers[k, item, level]
                for level in range(probs.shape[2]):
                    answers[k, item, level] = (
                        answers[k, item, level] / asked if asked > 0 else probs[k, item, level]
                    )
        probs = answers
    return first, weights, probs
