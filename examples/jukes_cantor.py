"""The textbook's substitution models, and the likelihood of one site by brute force and by pruning."""

import itertools

import numpy as np

import likebayes_pm as lb


def jukes_cantor(length: float) -> np.ndarray:
    """P(end | start) after ``length`` expected substitutions per site."""
    decay = np.exp(-4 * length / 3)
    return (1 - decay) / 4 + decay * np.eye(4)


def probability(column: dict[str, str], tree: str, substitution: str = "JC69", **values: float) -> float:
    return np.exp(lb.log_likelihood(lb.phylogeny(column, tree, substitution, branch_length="tree", **values)))


print(f"P(A stays A) over 0.3: {4 * probability({'x': 'A', 'y': 'A'}, '(x:0.3,y:0);'):.6f}")
print(f"By the formula:        {jukes_cantor(0.3)[0, 0]:.6f}")

ends = [4 * probability({"x": "A", "y": base}, "(x:100,y:0);", "K80", kappa=5) for base in "ACGT"]
print("Kimura's model forgets its start:", np.round(ends, 6))

A, C, G, T = range(4)
a, b, inner, c, d = map(jukes_cantor, (0.1, 0.2, 0.05, 0.3, 0.15))
pairs = itertools.product(range(4), repeat=2)
brute = sum(a[i, A] * b[i, A] * inner[i, j] * c[j, C] * d[j, T] / 4 for i, j in pairs)
pruned = probability({"a": "A", "b": "A", "c": "C", "d": "T"}, "(a:0.1,b:0.2,(c:0.3,d:0.15):0.05);")
print(f"One site, over 16 pairs of ancestors: {brute:.8f}; by pruning: {pruned:.8f}")
