"""The probabilities of matched residue pairs as variables of a PyMC model."""

from collections.abc import Mapping, Sequence
from functools import partial

import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.alignment.alphabets import Alphabet
from likebayes_pm.alignment.pair.emissions import (
    adjusted_joints,
    matrix_joint,
    parse_model,
    refuse_others,
    residue_order,
)
from likebayes_pm.alignment.score_matrices import SCORE_MATRICES, matrix_probabilities
from likebayes_pm.core.factory.building import data
from likebayes_pm.core.factory.parameters import Parameter, parameter
from likebayes_pm.core.factory.supports import NONNEGATIVE
from likebayes_pm.markov.matrices.ops import MatrixExponential, transition_matrices
from likebayes_pm.phylo.substitution.names import Substitution
from likebayes_pm.phylo.substitution.parameters import add_substitution_model

# DNA saturates near 1.5 substitutions a site. With much weight beyond that, the related model would explain
# unrelated pairs too, and win whenever their lengths happened to be alike.
_DISTANCE_PRIORS = {"DNA": partial(pm.HalfNormal.dist, 0.4), "protein": partial(pm.Exponential.dist, 1.0)}

COMPOSITION, ADJUSTED_MATRIX = "composition", "adjusted_pair_probabilities"
"""The names of the data that follow the composition of the pairs."""


def joint_variable(
    name: str,
    alphabet: Alphabet,
    given: Mapping[str, Parameter],
    distance_dims: tuple[str, ...] | None,
    sequences: Sequence[str],
    compositions: NDArray | None,
) -> Variable:
    """Add the parameters of a substitution model, and return the ``joint`` of `PairHMM`.

    ``distance_dims`` is None for unrelated sequences, which keep only the model's frequencies. Any
    ``compositions``, one for all pairs or one each, take the place of those frequencies.
    """
    if name in SCORE_MATRICES and compositions is not None:
        refuse_others(given, [], name)
        return data(ADJUSTED_MATRIX, adjusted_joints(matrix_probabilities(name), compositions))
    if name in SCORE_MATRICES:
        return data("pair_probabilities", matrix_joint(name, sequences, given)[None])
    model, pooled = parse_model(name, alphabet, "".join(sequences))
    order, given = residue_order(alphabet), dict(given)
    own = None if compositions is None else data(COMPOSITION, compositions)[:, order.argsort()]
    if distance_dims is None:
        refuse_others(given, {"frequencies"} & set(model.parameters), f"The unrelated {name} model")
        base = model.base
        if model.exchange is not None:
            base = "F81" if "frequencies" in model.parameters else "JC69"
        unrelated = Substitution(name, base, frequencies=model.frequencies)
        roots = add_substitution_model(pooled, unrelated, given, roots=own).roots
        return roots[:, order, None] * roots[:, None, order]
    distance = parameter(
        "distance",
        given.pop("distance"),
        default=_DISTANCE_PRIORS[alphabet.name],
        support=NONNEGATIVE,
        dims=distance_dims,
    )
    evolution, times = add_substitution_model(pooled, model, given, roots=own), pt.atleast_1d(distance)
    roots = evolution.roots
    if own is not None:  # either it or the distance may have one row for all pairs
        rows = pt.arange(pt.maximum(own.shape[0], times.shape[0]))
        which = rows % own.shape[0]
        changes = MatrixExponential()(evolution.matrices, which, times[rows % times.shape[0]])
        roots = own[which]
    elif model.categories > 1 or model.invariant:
        by_rate = transition_matrices(evolution.matrices[0], times[:, None] * evolution.rates)
        changes = (by_rate * evolution.weights[:, :, None, None]).sum(axis=1)
    else:
        changes = transition_matrices(evolution.matrices[0], times)
    joint = roots[:, :, None] * changes
    return joint if (order[:-1] < order[1:]).all() else joint[:, order][:, :, order]
