"""Slow definitions that share no code with the kernels."""

import itertools

import numpy as np
from scipy.linalg import expm
from scipy.special import logsumexp

import likebayes_pm as lb


def random_tree(rng, taxa):
    """A tree whose nodes have two to four children."""
    parents, roots = [-1] * taxa, list(range(taxa))
    while len(roots) > 1:
        for _ in range(min(len(roots), rng.choice([2, 2, 2, 3, 4]))):
            parents[roots.pop(rng.integers(len(roots)))] = len(parents)
        roots.append(len(parents))
        parents.append(-1)
    lengths = rng.exponential(0.3, len(parents))
    return lb.Tree.from_parents({i: f"t{i}" for i in range(taxa)}, parents, lengths)


def generator(rates):
    return rates - np.diag(rates.sum(axis=1))


def joint_table(tips, parents, matrix, root, lengths):
    """The probability of one column jointly with every assignment of states to the inner nodes."""
    taxa, states = tips.shape
    steps = [expm(generator(matrix) * length) for length in lengths]
    table = np.zeros((states,) * (len(parents) + 1 - taxa))
    for inner in itertools.product(range(states), repeat=table.ndim):
        table[inner] = root[inner[-1]]
        for node, parent in enumerate(parents):
            row = steps[node][inner[parent - taxa]]
            table[inner] *= row @ tips[node] if node < taxa else row[inner[node - taxa]]
    return table


def log_space_terms(tips, parents, matrix, root, lengths, rates=(1.0,), weights=(1.0,)):
    """Each site's log-likelihood by pruning in logs. ``tips`` is site by taxon by state."""
    with np.errstate(divide="ignore"):
        below = np.zeros((len(parents) + 1, len(rates), len(tips), tips.shape[2]))
        below[: tips.shape[1]] = np.log(tips.astype(float)).swapaxes(0, 1)[:, None]
        steps = np.log(np.maximum(expm(generator(matrix) * np.outer(lengths, rates)[..., None, None]), 0))
        for node, parent in enumerate(parents):
            below[parent] += np.logaddexp.reduce(steps[node][:, None] + below[node][:, :, None], axis=-1)
        return logsumexp(below[-1] + np.log(root) + np.log(weights)[:, None, None], axis=(0, 2))


def finite_difference(function, arrays, index, direction, step=1e-6):
    """The central difference of ``function(*arrays)`` along ``direction`` in one argument."""
    ends = [
        [a + sign * step * direction if i == index else a for i, a in enumerate(arrays)] for sign in (1, -1)
    ]
    return (function(*ends[0]) - function(*ends[1])) / (2 * step)
