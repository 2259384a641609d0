"""The distribution of sequences, or of their paths, under a global profile HMM."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.alignment.lattice import DD, DM, MD
from likebayes_pm.alignment.likelihood import SequenceTerms, apply_op, draw_rows
from likebayes_pm.alignment.residues import find_alphabet, padded
from likebayes_pm.alignment.state_paths import DELETE, INSERT
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.options import checked


def profile_moves(
    insert_open: Any, insert_extend: Any, delete_open: Any, delete_extend: Any, *, xp: Any = np
) -> Any:
    """The (node, move) probabilities; see `profile_hmm` for the arguments."""
    none = xp.zeros(1)
    opens, extends = xp.concatenate([delete_open, none]), xp.concatenate([none, delete_extend, none])
    onward = 1 - insert_open
    moves = [
        onward * (1 - opens),
        insert_open,
        onward * opens,
        1 - insert_extend,
        insert_extend,
        1 - extends,
        extends,
    ]
    return xp.stack(moves, axis=1)


class ProfileHMMRV(SimulatedRV):
    likelihood = "likebayes_pm.alignment.profile_shortcuts:ProfileShortcuts"
    name = "profile_hmm"
    signature = "(m,r),(n),(n),(m),(i),(),()->(s,w)"
    dtype = "uint8"
    _print_name = ("ProfileHMM", "\\operatorname{ProfileHMM}")
    __props__ = (*SimulatedRV.__props__, "alphabet", "aligned")

    def __init__(self, alphabet: str = "protein", aligned: bool = False, **options: Any) -> None:
        self.alphabet, self.aligned = alphabet, aligned
        super().__init__(**options)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        return dist_params[-2].ravel()[0], dist_params[-1].ravel()[0]

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        emission, insert_open, insert_extend, delete_open, delete_extend, count, width = parameters
        background, size, rows = find_alphabet(self.alphabet).background, len(emission), []
        for _ in range(int(count)):
            runs = np.minimum(rng.geometric(np.maximum(1 - insert_extend, 1e-12)), width)
            runs[rng.random(size + 1) >= insert_open] = 0
            chance, deleted = rng.random(size), np.zeros(size + 1, bool)
            for k in range(size):
                if deleted[k]:
                    deleted[k + 1] = chance[k] < delete_extend[k - 1]
                else:
                    deleted[k + 1] = runs[k] == 0 and chance[k] < delete_open[k]
            runs[deleted] = 0
            steps = np.where(deleted[1:], DELETE, draw_rows(rng, emission))
            inserted = INSERT + rng.choice(len(background), runs.sum(), p=background)
            path = np.insert(steps, np.repeat(np.arange(size + 1), runs), inserted)
            rows.append(path if self.aligned else path[path != DELETE] % INSERT)
        return padded(rows, int(width))

    def log_density(self, value: Variable, *parameters: Variable) -> Variable:
        emission, *gaps = parameters[:5]
        alphabet = find_alphabet(self.alphabet)
        single = alphabet.members @ alphabet.background
        odds = (alphabet.members / single[:, None]) @ emission.T
        odds = pt.concatenate([np.ones((len(single), 1)), odds], axis=1)
        # No path takes these moves. A 0 there would make the kernel treat the model as on a boundary.
        moves = profile_moves(*gaps, xp=pt)[np.array([0, 0, -1, -1]), np.array([DM, DD, MD, DD])].set(1.0)
        if self.aligned:
            single = np.tile(np.r_[single, np.zeros(INSERT - len(single))], 2)
        return SequenceTerms("aligned" if self.aligned else "unaligned")(
            value, odds[None], moves, single[None], 0.0
        )


class ProfileHMM(pm.Discrete):
    """``count`` independent sequences from a profile HMM, as a (count, width) array of codes.

    Residues are coded from 0 in alphabetical order, and 255 fills a row after its sequence. A draw longer
    than ``width`` is cut short. If ``aligned``, a row is a path: a matched residue is its code, an inserted
    one 32 more, and a deletion 64. The parameters are those of `profile_hmm`, as arrays.
    """

    rv_type = ProfileHMMRV
    rv_op = staticmethod(apply_op)

    @classmethod
    @checked
    def dist(
        cls,
        emission: Any,
        insert_open: Any,
        insert_extend: Any,
        delete_open: Any,
        delete_extend: Any,
        *,
        count: Any,
        width: Any,
        alphabet: str = "protein",
        aligned: bool = False,
        **options: Any,
    ) -> Variable:
        parameters = emission, insert_open, insert_extend, delete_open, delete_extend, count, width
        return super().dist([ProfileHMMRV(find_alphabet(alphabet).name, aligned), *parameters], **options)
