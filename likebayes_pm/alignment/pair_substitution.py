"""The probabilities of matched residue pairs as variables of a PyMC model."""

from collections.abc import Mapping, Sequence
from functools import partial

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.alignment.pair_emissions import matrix_joint, parse_model, refuse_others, residue_order
from likebayes_pm.alignment.residues import Alphabet
from likebayes_pm.alignment.score_matrices import SCORE_MATRICES
from likebayes_pm.core.building import data
from likebayes_pm.core.parameters import Parameter, parameter
from likebayes_pm.core.supports import NONNEGATIVE
from likebayes_pm.markov.matrix_ops import transition_matrices
from likebayes_pm.phylo.evolution import add_evolution
from likebayes_pm.phylo.substitution import Substitution

# DNA saturates near 1.5 substitutions a site. With much weight beyond that, the related model would explain
# strangers too, and win whenever their lengths happened to be alike.
_DISTANCE_PRIORS = {"DNA": partial(pm.HalfNormal.dist, 0.4), "protein": partial(pm.Exponential.dist, 1.0)}


def joint_variable(
    name: str,
    alphabet: Alphabet,
    given: Mapping[str, Parameter],
    distance_dims: tuple[str, ...] | None,
    sequences: Sequence[str],
) -> Variable:
    """Add the parameters of a substitution model, and return the ``joint`` of `PairHMM`.

    ``distance_dims`` is None for unrelated sequences, which keep only the model's frequencies.
    """
    if name in SCORE_MATRICES:
        return data("pair_probabilities", matrix_joint(name, sequences, given)[None])
    model, pooled = parse_model(name, alphabet, "".join(sequences))
    order, given = residue_order(alphabet), dict(given)
    if distance_dims is None:
        refuse_others(given, {"frequencies"} & set(model.parameters), f"The unrelated {name} model")
        base = (
            model.base if model.exchange is None else "F81" if "frequencies" in model.parameters else "JC69"
        )
        roots = add_evolution(pooled, Substitution(name, base, frequencies=model.frequencies), given).roots
        return roots[:, order, None] * roots[:, None, order]
    distance = parameter(
        "distance",
        given.pop("distance"),
        default=_DISTANCE_PRIORS[alphabet.name],
        support=NONNEGATIVE,
        dims=distance_dims,
    )
    evolution, times = add_evolution(pooled, model, given), pt.atleast_1d(distance)
    if model.categories > 1 or model.invariant:
        by_rate = transition_matrices(evolution.matrices[0], times[:, None] * evolution.rates)
        changes = (by_rate * evolution.weights[:, :, None, None]).sum(axis=1)
    else:
        changes = transition_matrices(evolution.matrices[0], times)
    joint = evolution.roots[:, :, None] * changes
    return joint if (order[:-1] < order[1:]).all() else joint[:, order][:, :, order]
