"""The 203 ways to tie the six exchange rates of GTR together (Huelsenbeck, Larget and Alfaro 2004)."""

from itertools import product

import numpy as np

LEADERS = np.array(
    [row for row in product(*map(range, range(1, 7))) if all(row[leader] == leader for leader in row)]
)
"""For each grouping and each of AC, AG, AT, CG, CT and GT, the first pair of its group."""

NAMES = ["".join(str(1 + sorted(set(row)).index(leader)) for leader in row) for row in LEADERS.tolist()]
"""Each grouping as in MrBayes: 111111 is F81, 121121 is HKY85 and 123456 is GTR."""
