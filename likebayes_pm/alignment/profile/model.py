"""The profile HMM as a model of a family's sequences."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from likebayes_pm.alignment.alphabets import AlphabetName, find_alphabet
from likebayes_pm.alignment.profile.baum_welch import typical_length
from likebayes_pm.alignment.profile.columns import MultipleAlignment
from likebayes_pm.alignment.profile.distribution import (
    ProfileHMM,
    ProfileLikelihood,
    padded_for_simulation,
    unaligned_rows,
)
from likebayes_pm.alignment.profile.paths import INSERT
from likebayes_pm.alignment.profile.plan7 import MAX_POSITIONS, Profile, make_profile
from likebayes_pm.alignment.sequences import as_sequences
from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, ModelError
from likebayes_pm.core.factory import building as frame
from likebayes_pm.core.factory.parameters import Parameter, flat_dirichlet, parameter, refuse_unused
from likebayes_pm.core.factory.supports import PROBABILITY, SIMPLEX
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route

_OPEN_PRIOR, _EXTEND_PRIOR = (1.0, 19.0), (2.0, 2.0)
_FITTED_DRAWS = 2000


@route
def profile_hmm(
    alignment: Any,
    *,
    aligned: bool = True,
    gaps: bool = True,
    emission: Parameter = None,
    insert_open: Parameter = None,
    insert_extend: Parameter = None,
    delete_open: Parameter = None,
    delete_extend: Parameter = None,
    match_columns: Sequence[bool] | None = None,
    length: int | None = None,
    alphabet: AlphabetName = "auto",
    name: str = "",
) -> pm.Model:
    """A Plan 7 profile HMM, of which each sequence is an independent draw.

    Position k has a match and a delete state. Node k is the place after position k, where residues of the
    background can be inserted; node 0 is the start.

    Parameters
    ----------
    alignment
        A multiple alignment, as for `build_profile`; or with ``aligned=False``, unaligned sequences.
    aligned
        True takes each sequence's path from the alignment, and the posterior has a closed form. False sums
        over the paths.
    gaps
        False allows none, which gives a position-specific scoring matrix over all the columns.
    emission : (position, residue)
        The probabilities of each match state. The default prior is uniform.
    insert_open, insert_extend : (node,)
        The probability that an insertion follows the match or start, and that it goes on.
    delete_open : (position,)
        The probability that this position is deleted, straight after a match or the start.
    delete_extend : (inner_position,)
        The probability that a deletion of this position goes on. By default the two probabilities of
        opening are Beta(1, 19), and those of going on Beta(2, 2).
    match_columns
        For an alignment, as in `build_profile`.
    length
        For unaligned sequences, the number of positions; by default their median length.
    alphabet
        "dna", "protein" or "auto".
    name
        A prefix for the model's variables and dimensions.

    Returns
    -------
    pymc.Model
        `fitted_profile` turns a fit or a posterior of it into a `Profile` to search with.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.profile_hmm(["TATAAT", "TATGAT", "TACAAT", "GATAAT"], gaps=False)
    >>> lb.fit_ml(model).estimates["emission"].sel(position=1).to_series().round(2).to_dict()
    {'A': 0.0, 'C': 0.0, 'G': 0.25, 'T': 0.75}
    """
    given = {
        "insert_open": insert_open,
        "insert_extend": insert_extend,
        "delete_open": delete_open,
        "delete_extend": delete_extend,
    }
    if not gaps:
        refuse_unused(given, ["emission"], "A profile without gaps")
        given = dict.fromkeys(given, 0.0)
    if (length if aligned else match_columns) is not None:
        raise InputError(
            "length= goes with aligned=False, and match_columns= with an alignment. Leave one out."
        )
    mask = None
    if aligned:
        columns = MultipleAlignment.read(alignment, alphabet)
        if not gaps and match_columns is None:
            match_columns = [True] * columns.codes.shape[1]
        mask = columns.match_columns(match_columns, np.ones(len(columns.names)))
        names, letters, size, rows = columns.names, columns.alphabet, int(mask.sum()), columns.paths(mask)
    else:
        sequences = as_sequences(alignment, allow_empty=True)
        names, letters = list(sequences), find_alphabet(alphabet, sequences.values())
        size = whole_number(
            typical_length(sequences.values()) if length is None else length, "length", maximum=MAX_POSITIONS
        )
        rows = unaligned_rows(sequences, letters, size)
    for label, row in zip(names, rows, strict=True):
        if not gaps and (len(row) != size or (row >= INSERT).any()):
            raise InputError(
                f"Sequence {label!r} does not fill the {size} positions without gaps. Use gaps=True."
            )
    codes = padded_for_simulation(rows, size, gaps)
    with frame.building(name) as model:
        position, node = frame.dimension("position", range(1, size + 1)), frame.dimension("node", size + 1)
        residue = frame.dimension("residue", letters.residues)
        inner = frame.dimension("inner_position", range(1, size))
        dims = frame.dimension("sequence", names), frame.dimension("step", range(1, codes.shape[1] + 1))
        if mask is not None:
            frame.data("column", np.flatnonzero(mask) + 1, [position])
            frame.data("alignment_width", len(mask))
        uniform = partial(flat_dirichlet, residue)
        variables = [
            parameter("emission", emission, default=uniform, support=SIMPLEX, dims=(position, residue))
        ]
        for (key, value), dim in zip(given.items(), (node, node, position, inner), strict=True):
            prior = partial(pm.Beta.dist, *(_OPEN_PRIOR if key.endswith("open") else _EXTEND_PRIOR))
            if key == "delete_extend" and size == 1:
                value = 0.0  # there is no inner position
            variables.append(parameter(key, value, default=prior, support=PROBABILITY, dims=[dim]))
        frame.claim("sequences")
        ProfileHMM(
            "sequences",
            *variables,
            count=frame.length(dims[0]),
            width=frame.length(dims[1]),
            alphabet=letters.name,
            aligned=bool(aligned),
            observed=frame.data("residues", codes, dims),
            dims=dims,
        )
    return model


@route
def fitted_profile(model: pm.Model, result: Any = None, *, name: str = "profile") -> Profile:
    """The profile that a `profile_hmm` model has estimated, to search or align with.

    Parameters
    ----------
    model
        From `profile_hmm`.
    result
        A fit, or a posterior whose mean is taken. Not needed if every parameter is fixed.
    name
        The name of the new profile.

    Returns
    -------
    Profile

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> model = lb.profile_hmm(["MKVLAWGHD", "MKILAWGHE", "MRVL-WGHD"])
    >>> lb.fitted_profile(model, lb.sample(model, random_seed=1))
    Profile 'profile': 9 protein positions, 0.30 bits a position
    """
    found = likelihoods(model, ProfileLikelihood)
    if len(found) != 1:
        raise ModelError(
            f"The model holds {len(found)} profile HMMs. Give one made by a single profile_hmm call."
        )
    [likelihood] = found
    emission, moves = (draws.mean(axis=0) for draws in likelihood.probabilities(result, _FITTED_DRAWS))
    return make_profile(name, likelihood.alphabet, emission, moves, nseq=len(likelihood.value))
