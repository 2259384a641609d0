"""Several steps at once, for a chain with one transition matrix and few kinds of observation.

With A the transition matrix and D(x) the diagonal matrix of a symbol's emissions, the k-mer x1 ... xn is one
move by A D(x1) A ... D(xn) A. The products form a tree: node 0 is A, and node ``n * symbols + x + 1`` extends
node ``n`` by symbol ``x``. Symbol 0 is a missing observation, and symbol ``r + 1`` is emission row ``r``.
"""

import numpy as np
from numpy.typing import NDArray

from likebayes_pm.core.kernels import kernel
from likebayes_pm.markov.forward.scaled import TRANSITION_FLOOR, floored

_MAX_FLOATS = 2**14  # the products, their transposes and their gradients should stay in the level 2 cache

_MAX_LENGTH = 8


@kernel
def choose_kmer_length(symbols: int, states: int, steps: int) -> tuple[int, int]:
    """The longest k-mer that repays the cost of the products, and the number of products."""
    length, nodes = 0, 1
    while length < _MAX_LENGTH:
        more = nodes * symbols + 1
        if more * states**2 > _MAX_FLOATS or 4 * more * states**3 > steps:
            break
        length, nodes = length + 1, more
    return length, nodes


@kernel
def kmer_products(matrix: NDArray, table: NDArray, offsets: NDArray, nodes: int) -> tuple[NDArray, NDArray]:
    """Each k-mer's matrix, and the sum of its symbols' ``offsets``."""
    states, symbols = len(matrix), len(table)
    products, sums = np.zeros((nodes, states, states)), np.zeros(nodes)
    for i in range(states):
        for j in range(states):
            products[0, i, j] = floored(matrix[i, j], TRANSITION_FLOOR)
    for node in range(1, nodes):
        parent, symbol = (node - 1) // symbols, (node - 1) % symbols
        sums[node] = sums[parent] + offsets[symbol]
        for i in range(states):
            for j in range(states):
                entry = 0.0
                for k in range(states):
                    entry += products[parent, i, k] * table[symbol, k] * products[0, k, j]
                products[node, i, j] = floored(entry, TRANSITION_FLOOR)
    return products, sums


@kernel
def shorten_chain(rows: NDArray, moves: NDArray, length: int, symbols: int, sums: NDArray) -> tuple:
    """The rows and moves of the chain that moves by k-mers, and the sum of the offsets of the symbols in those."""
    steps, one = np.uintp(len(rows)), np.uintp(1)
    starts = 0
    for move in moves:
        starts += move < 0
    capacity = min(len(rows), len(rows) // (length + 1) + 2 * starts)
    new_rows, new_moves = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    t, count, total = np.uintp(0), np.uintp(0), 0.0
    while t < steps:
        node = np.intp(moves[t])
        if node == 0:
            stop = min(t + np.uintp(length), steps - one)
            while t < stop and moves[t + one] == 0:
                node = node * symbols + (rows[t] + 2)
                t += one
            total += sums[np.uintp(node)]
        new_rows[count], new_moves[count] = rows[t], node
        t, count = t + one, count + one
    return new_rows[:count], new_moves[:count], total


@kernel
def kmer_pullback(products: NDArray, table: NDArray, d_products: NDArray, d_table: NDArray) -> NDArray:
    """Pass the products' gradient down the tree: add to ``d_table``, and return the gradient for A."""
    states, symbols = products.shape[1], len(table)
    for node in range(len(products) - 1, 0, -1):
        parent, symbol = (node - 1) // symbols, (node - 1) % symbols
        for i in range(states):
            for k in range(states):
                through, before = 0.0, products[parent, i, k] * table[symbol, k]
                for j in range(states):
                    through += d_products[node, i, j] * products[0, k, j]
                    d_products[0, k, j] += before * d_products[node, i, j]
                d_products[parent, i, k] += through * table[symbol, k]
                d_table[symbol, k] += through * products[parent, i, k]
    return d_products[:1]
