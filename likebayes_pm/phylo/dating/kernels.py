"""Kernels of the tree priors and of the relaxed clocks."""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel


@kernel
def pair_changes(tip_ages: NDArray, node_ages: NDArray) -> NDArray:
    """How many fewer pairs of lineages there are just above each node than just below it; tips first."""
    ages = np.concatenate((tip_ages, node_ages))
    changes, lineages = np.empty(len(ages)), 0
    for node in np.argsort(ages, kind="mergesort"):  # on a tie, a child comes before its parent
        if node < len(tip_ages):
            changes[node] = -lineages
            lineages += 1
        else:
            lineages -= 1
            changes[node] = lineages
    return changes


@kernel
def order_by_age(ages: NDArray) -> NDArray:
    return np.argsort(ages, kind="mergesort")


@kernel
def coalesce_on_topology(
    tip_times: NDArray, parents: NDArray, rng: np.random.Generator, attempts: int
) -> NDArray:
    """Coalescence times in a population of size 1, by rejecting other topologies; empty if none was accepted."""
    tips, order = len(tip_times), np.argsort(tip_times, kind="mergesort")
    times, waiting, ready = np.empty(tips - 1), np.empty(tips - 1), np.empty(tips, np.int64)
    for _ in range(attempts):
        waiting[:] = 2  # children that have yet to appear; a node with none is ready to coalesce
        now, sampled, lineages, count = tip_times[order[0]], 0, 0, 0
        while True:
            pairs = lineages * (lineages - 1) // 2
            now += rng.exponential(1.0) / pairs if pairs else np.inf
            if sampled < tips and now >= tip_times[order[sampled]]:
                node = order[sampled]
                now, sampled, lineages = tip_times[node], sampled + 1, lineages + 1
            else:
                pair = int(rng.random() * pairs)
                if pair >= count:
                    break
                node, count, lineages = ready[pair], count - 1, lineages - 1
                times[node - tips], ready[pair] = now, ready[count]
                if node == len(parents):
                    return times
            waiting[parents[node] - tips] -= 1
            if waiting[parents[node] - tips] == 0:
                ready[count] = parents[node]
                count += 1
    return times[:0].copy()


# A Gaussian random walk on a tree. Entry i is Normal(entry previous[i], variances[i]), or Normal(0, variances[i])
# if previous[i] is -1; previous[i] > i. Each also has a pseudo-observation ``targets[i]`` of ``precisions[i]``.
# Arrays have a row for each independent walk.


@kernel
def gather_information(
    variances: NDArray, targets: NDArray, precisions: NDArray, previous: NDArray
) -> tuple[NDArray, NDArray]:
    """The precision, and precision times mean, that each entry gets from itself and all that follow it."""
    if not (variances.shape == targets.shape == precisions.shape and targets.shape[1] == len(previous)):
        raise ValueError("A random walk needs a variance, a target and a precision for each entry.")
    total, pull = precisions.copy(), precisions * targets
    for row in range(len(targets)):
        for i, before in enumerate(previous):
            if before >= 0:
                kept = 1 / (1 + variances[row, i] * total[row, i])
                total[row, before] += kept * total[row, i]
                pull[row, before] += kept * pull[row, i]
    return total, pull


@kernel
def walk_from_normals(
    normals: NDArray, variances: NDArray, targets: NDArray, precisions: NDArray, previous: NDArray
) -> tuple[NDArray, NDArray]:
    """The walk given its pseudo-observations, from standard normals; and each entry's conditional variance."""
    if normals.shape != targets.shape:
        raise ValueError("A random walk needs one coordinate for each entry.")
    total, pull = gather_information(variances, targets, precisions, previous)
    walk, spreads = np.empty(normals.shape), np.empty(normals.shape)
    for row in range(len(walk)):
        for i in range(len(previous) - 1, -1, -1):
            kept = 1 / (1 + variances[row, i] * total[row, i])
            spreads[row, i] = spread = kept * variances[row, i]
            start = walk[row, previous[i]] if previous[i] >= 0 else 0.0
            walk[row, i] = kept * start + spread * pull[row, i] + np.sqrt(spread) * normals[row, i]
    return walk, spreads


@kernel
def reverse_walk(
    normals: NDArray,
    variances: NDArray,
    targets: NDArray,
    precisions: NDArray,
    previous: NDArray,
    walk_weights: NDArray,
    spread_weights: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    total, pull = gather_information(variances, targets, precisions, previous)
    walk, spreads = walk_from_normals(normals, variances, targets, precisions, previous)
    for_walk, for_normals, for_variances = walk_weights.copy(), np.empty(walk.shape), np.empty(walk.shape)
    for_pull, for_total, for_kept = np.empty(walk.shape), np.empty(len(previous)), np.empty(len(previous))
    for row in range(len(walk)):
        for i, before in enumerate(previous):
            weight, sd = for_walk[row, i], np.sqrt(spreads[row, i])
            kept = 1 / (1 + variances[row, i] * total[row, i])
            for_spread = spread_weights[row, i] + weight * pull[row, i]
            if sd > 0:
                for_spread += weight * normals[row, i] / (2 * sd)
            for_normals[row, i], for_pull[row, i] = weight * sd, weight * spreads[row, i]
            for_variances[row, i], for_kept[i] = for_spread * kept, for_spread * variances[row, i]
            if before >= 0:
                for_walk[row, before] += weight * kept
                for_kept[i] += weight * walk[row, before]
        for i in range(len(previous) - 1, -1, -1):
            kept, before = 1 / (1 + variances[row, i] * total[row, i]), previous[i]
            for_total[i] = 0.0
            if before >= 0:
                for_kept[i] += for_total[before] * total[row, i] + for_pull[row, before] * pull[row, i]
                for_total[i] = for_total[before] * kept
                for_pull[row, i] += for_pull[row, before] * kept
            for_total[i] -= for_kept[i] * kept**2 * variances[row, i]
            for_variances[row, i] -= for_kept[i] * kept**2 * total[row, i]
    return for_normals, for_variances, for_pull * precisions
