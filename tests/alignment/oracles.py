"""Pair and profile HMMs from their definitions, by listing every path. No code is shared with the package."""

import itertools
import math

import numpy as np


def pair_paths(x, y, joint, opens, extends, stop, local):
    """Yield (matched index pairs, probability) for every state path that emits the code lists x and y."""
    single = joint.sum(axis=1)

    def walk(i, j, state, pairs, weight):
        if not local and (i, j) == (len(x), len(y)):
            yield pairs, weight * stop
        if local and state == "M":
            yield pairs, weight * stop * flank(x[i:]) * flank(y[j:])
        go = 1 - stop if state == "M" or not local else 1.0
        if state == "M":
            choices = [("M", 1 - 2 * sum(opens))] + [((s, c), d) for s in "XY" for c, d in enumerate(opens)]
        else:
            choices = [("M", 1 - extends[state[1]]), (state, extends[state[1]])]
        for following, chance in choices:
            step = weight * go * chance
            if following == "M" and i < len(x) and j < len(y):
                yield from walk(i + 1, j + 1, "M", (*pairs, (i, j)), step * joint[x[i], y[j]])
            elif following[0] == "X" and i < len(x):
                yield from walk(i + 1, j, following, pairs, step * single[x[i]])
            elif following[0] == "Y" and j < len(y):
                yield from walk(i, j + 1, following, pairs, step * single[y[j]])

    def flank(residues):
        return stop * math.prod((1 - stop) * single[r] for r in residues)

    if not local:
        yield from walk(0, 0, "M", (), 1.0)
    for i, j in itertools.product(range(len(x)), range(len(y))) if local else ():
        yield from walk(i + 1, j + 1, "M", ((i, j),), flank(x[:i]) * flank(y[:j]) * joint[x[i], y[j]])


def profile_paths(x, emission, moves, background):
    """Yield (matched (residue, position) pairs, probability) for every global path that emits x."""
    size = len(emission)
    index = {move: k for k, move in enumerate(["MM", "MI", "MD", "IM", "II", "DM", "DD"])}

    def walk(i, node, state, pairs, weight):
        def chance(to):
            return weight * moves[node, index[state + to]] if state + to in index else 0.0

        if node == size and i == len(x):
            yield pairs, chance("M")
        if node < size and i < len(x):
            yield from walk(i + 1, node + 1, "M", (*pairs, (i, node)), chance("M") * emission[node, x[i]])
        if i < len(x) and state != "D":
            yield from walk(i + 1, node, "I", pairs, chance("I") * background[x[i]])
        if node < size and state != "I":
            yield from walk(i, node + 1, "D", pairs, chance("D"))

    yield from walk(0, 0, "M", (), 1.0)


def marginals(paths, shape):
    """The total probability of listed paths, and the posterior probability of each matched pair."""
    total, found = math.fsum(p for _, p in paths), np.zeros(shape)
    for pairs, probability in paths:
        for pair in pairs:
            found[pair] += probability / total
    return total, found


def multihit_bits(x, emission, moves, background, best):
    """HMMER3's local multi-hit score, state by state on the log scale, as its authors define it."""
    size, length, join = len(emission), len(x), np.maximum if best else np.logaddexp
    occupancy = [moves[0, 0] + moves[0, 1]]
    for k in range(1, size):
        occupancy.append(occupancy[-1] * (moves[k, 0] + moves[k, 1]) + (1 - occupancy[-1]) * moves[k, 5])
    with np.errstate(divide="ignore"):
        enter = np.log(occupancy / sum(o * (size - k) for k, o in enumerate(occupancy)))
        mm, mi, md, im, ii, dm, dd = np.log(moves[1:].T)
    loop, move = math.log(length / (length + 3)), math.log(3 / (length + 3))
    match, insert, delete = np.full((3, size), -np.inf)
    before, between = 0.0, -np.inf
    for residue in x:
        onward = np.r_[-np.inf, join(join(match + mm, insert + im), delete + dm)[:-1]]
        insert = join(match + mi, insert + ii)
        match = join(onward, join(before, between) + move + enter) + np.log(
            emission[:, residue] / background[residue]
        )
        delete = np.full(size, -np.inf)
        for k in range(1, size):
            delete[k] = join(match[k - 1] + md[k - 1], delete[k - 1] + dd[k - 1])
        before, between = (
            before + loop,
            join(between + loop, join.reduce(np.r_[match, delete]) + math.log(0.5)),
        )
    return (between + move - length * math.log(length / (length + 1)) + math.log(length + 1)) / math.log(2)


def random_profile(rng, size, residues=4, sharpness=1.0):
    """Emissions and moves, with every allowed move likely enough to matter."""
    moves = np.hstack([rng.dirichlet(a, size + 1) for a in ([4, 1, 1], [2, 2], [1, 3])])
    moves[-1, :3] = moves[-1, 0] + moves[-1, 2], moves[-1, 1], 0
    moves[[0, -1], 5:] = 1, 0
    return rng.dirichlet(np.full(residues, sharpness), size) * 0.99 + 0.01 / residues, moves


def random_sequence(rng, length, letters="ACGT"):
    return "".join(rng.choice(list(letters), length))


def matched_pairs(rows, ranges=((1,), (1,))):
    """The index pairs, from 0, that two gapped rows align."""
    present = np.array([[symbol not in "-." for symbol in row] for row in rows])
    places = present.cumsum(axis=1) - 2 + np.array([[r[0]] for r in ranges])
    return tuple(map(tuple, places[:, present.all(axis=0)].T.tolist()))
