"""The pair HMM as a model of unaligned pairs."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.alignment.alphabets import Alphabet, AlphabetName
from likebayes_pm.alignment.pair.distribution import PairHMM, encoded_pairs
from likebayes_pm.alignment.pair.emissions import (
    ADJUSTED_MATRIX,
    COMPOSITION,
    adjusted_joints,
    choose_substitution,
    matrix_joint,
    pair_compositions,
    parse_model,
    refuse_others,
    residue_order,
)
from likebayes_pm.alignment.pair.transitions import gap_classes
from likebayes_pm.alignment.score_matrices import SCORE_MATRICES, matrix_probabilities
from likebayes_pm.alignment.sequences import as_pairs
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, claim, data, dimension, length
from likebayes_pm.core.factory.parameters import Parameter, parameter, refuse_unused
from likebayes_pm.core.factory.supports import NONNEGATIVE, PROBABILITY
from likebayes_pm.core.options import route
from likebayes_pm.markov.matrices.ops import MatrixExponential, transition_matrices
from likebayes_pm.phylo.substitution.names import Substitution
from likebayes_pm.phylo.substitution.parameters import add_substitution_model

_GAP_PRIORS = {
    "gap_open": (1.0, 9.0),
    "gap_extend": (1.0, 1.0),
    "long_gap_share": (1.0, 1.0),
    "long_gap_extend": (18.0, 2.0),
}
_LINKED_LENGTHS_PRIOR = partial(pm.Beta.dist, 0.5, 0.5)  # most data sets are near one end or the other

# DNA saturates near 1.5 substitutions a site. With much weight beyond that, the related model would explain
# unrelated pairs too, and win whenever their lengths happened to be alike.
_DISTANCE_PRIORS = {"DNA": partial(pm.HalfNormal.dist, 0.4), "protein": partial(pm.Exponential.dist, 1.0)}


def _is_zero(value: Parameter) -> bool:
    return isinstance(value, int | float) and value == 0


@route
def pair_hmm(
    pairs: Any,
    y: Any = None,
    *,
    substitution: Any = None,
    mode: Literal["global", "local", "unrelated"] = "global",
    distance: Parameter = None,
    kappa: Parameter = None,
    exchange_rates: Parameter = None,
    frequencies: Parameter = None,
    gamma_shape: Parameter = None,
    p_invariant: Parameter = None,
    gap_open: Parameter = None,
    gap_extend: Parameter = None,
    long_gap_share: Parameter = 0,
    long_gap_extend: Parameter = None,
    linked_lengths: Parameter = None,
    shared_distance: bool = True,
    mean_length: float | None = None,
    alphabet: AlphabetName = "auto",
    name: str = "",
) -> pm.Model:
    r"""A pair HMM of unaligned pairs of sequences: :math:`P(x, y) = \sum_z P(x, y, z)` over alignments z.

    Parameters
    ----------
    pairs, y
        Two sequences; a list of ``(x, y)`` or a mapping from labels to such pairs; or a FASTA file whose
        sequences are taken two at a time. Pairs are independent, so no sequence should be in two.
    substitution
        A substitution model, or a score matrix such as "BLOSUM62", which is adjusted to the composition of
        the sequences. The default is HKY85 for DNA and LG for proteins, with that composition as their
        frequencies. A pair whose composition is unlike that of the rest keeps its own.
    mode
        "global" or "local" as in `align_pair`, or "unrelated" for the rival model of independent
        residues. The rival takes ``frequencies``, and explains lengths by the gaps and ``linked_lengths``.
    distance
        Substitutions a site between the two sequences. The default prior is HalfNormal(0.4) for DNA
        and Exponential(1) for proteins.
    kappa, exchange_rates, frequencies, gamma_shape, p_invariant
        As in `phylogeny`.
    gap_open
        The probability that a gap, in either sequence, follows a match. The default prior is Beta(1, 9).
    gap_extend
        The probability that a gap goes on; uniform by default.
    long_gap_share, long_gap_extend
        The share of gaps in a second class (uniform if "free"), and its probability of going on, which is
        Beta(18, 2) by default.
    linked_lengths
        In the unrelated model, the share of pairs whose lengths follow the global model, so that lengths which
        agree are no evidence of relatedness. The default prior is Beta(1/2, 1/2). With 0, all lengths are
        independent and there are no gap parameters.
    shared_distance
        False gives each pair its own distance.
    mean_length
        The mean of the geometric distribution of lengths; by default, that of the data.
    alphabet
        "dna", "protein", or "auto" to go by ``substitution`` or else by the letters.
    name
        A prefix for the model's variables and dimensions.

    Returns
    -------
    pymc.Model

    Examples
    --------
    The log likelihood ratio of related against unrelated, summed over all alignments:

    >>> import likebayes_pm as lb
    >>> x, y = "ACGTTAGCCATGGC", "ACGTTAGATGGC"
    >>> gaps = {"gap_open": 0.05, "gap_extend": 0.5}
    >>> related = lb.pair_hmm(x, y, substitution="JC69", distance=0.1, **gaps)
    >>> unrelated = lb.pair_hmm(x, y, mode="unrelated", frequencies="equal", linked_lengths=0)
    >>> round(lb.log_likelihood(related) - lb.log_likelihood(unrelated), 1)
    13.4
    """
    pairs = as_pairs(pairs, y)
    sequences = [sequence for pair in pairs.values() for sequence in pair]
    by_default = substitution is None
    letters, substitution = choose_substitution(substitution, alphabet, sequences, protein_default="LG")
    mean_length = max(sum(map(len, sequences)) / len(sequences), 1.0) if mean_length is None else mean_length
    if not 0 < mean_length < np.inf:
        raise InputError(f"mean_length is {mean_length!r}. Give a number above 0.")
    codes = encoded_pairs(pairs, letters, mean_length)
    adapts = frequencies is None and (by_default or substitution in SCORE_MATRICES)
    compositions = pair_compositions(letters, codes) if adapts else None
    one_class = long_gap_share is None or _is_zero(long_gap_share)
    gaps = {
        "gap_open": gap_open,
        "gap_extend": gap_extend,
        "long_gap_share": None if one_class else long_gap_share,
        "long_gap_extend": long_gap_extend,
    }
    used = ["gap_open", "gap_extend"] if one_class else list(gaps)
    if _is_zero(linked_lengths):
        used = []
    if mode != "unrelated":
        refuse_unused({"linked_lengths": linked_lengths}, [], f"This {mode} pair HMM")
    refuse_unused(gaps, used, f"This {mode} pair HMM")
    given = {
        "distance": distance,
        "kappa": kappa,
        "exchange_rates": exchange_rates,
        "frequencies": frequencies,
        "gamma_shape": gamma_shape,
        "p_invariant": p_invariant,
    }
    with building(name) as model:
        pair = dimension("sequence_pair", pairs)
        dims = pair, dimension("member", "xy"), dimension("residue_number", range(1, codes.shape[2] + 1))
        distance_dims = () if shared_distance else (pair,)
        joint = _joint_variable(
            substitution,
            letters,
            given,
            None if mode == "unrelated" else distance_dims,
            sequences,
            compositions,
        )
        # A model without gap parameters gives these two stand-ins no weight.
        values = dict.fromkeys(gaps) | {"gap_open": pt.constant(0.5), "gap_extend": pt.constant(0.5)}
        for key in used:
            values[key] = parameter(
                key, gaps[key], default=partial(pm.Beta.dist, *_GAP_PRIORS[key]), support=PROBABILITY
            )
        linked: Any = 0.0
        if mode == "unrelated":
            linked = parameter(
                "linked_lengths", linked_lengths, default=_LINKED_LENGTHS_PRIOR, support=PROBABILITY
            )
        claim("sequences")
        PairHMM(
            "sequences",
            joint,
            *gap_classes(*values.values(), xp=pt),
            data("mean_length", float(mean_length)),
            count=length(pair),
            width=length(dims[2]),
            alphabet=letters.name,
            mode=mode,
            linked_lengths=linked,
            observed=data("residues", codes, dims),
            dims=dims,
        )
    return model


def _joint_variable(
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
