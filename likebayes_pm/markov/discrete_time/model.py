"""The factory for Markov chains in discrete time."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import building, claim, data, dimension
from likebayes_pm.core.factory.parameters import Parameter, flat_dirichlet, parameter, refuse_unused
from likebayes_pm.core.factory.supports import SIMPLEX
from likebayes_pm.core.options import route
from likebayes_pm.markov.allowed_moves import allowed_mask, stochastic_matrix
from likebayes_pm.markov.discrete_time.distribution import MarkovSequence, kmer_moves
from likebayes_pm.markov.matrices.ops import stationary_distribution
from likebayes_pm.markov.sequences import Sequences, read_sequences

MAX_PROBABILITIES = 2**22
MAX_STATIONARY_KMERS = 1024

_MAX_ORDER = 21  # at which two states reach MAX_PROBABILITIES


@route
def markov_chain(
    sequences: Any,
    order: int = 1,
    *,
    states: Sequence[Any] | None = None,
    allowed: Any = None,
    initial: Parameter = None,
    transition: Parameter = "free",
    given: int = 0,
    column: Any = None,
    by: Any = None,
    missing: Collection[Any] = (),
    name: str = "",
) -> pm.Model:
    r"""A Markov chain in which each symbol depends on the ``order`` symbols before it.

    .. math:: p(x) = \Pi_{x_1 \dots x_m} \prod_{t > m} T_{x_{t-m} \dots x_{t-1},\, x_t}

    Every order is a distribution of the whole data, so orders compare directly. Under Dirichlet priors the
    posterior and the evidence are exact.

    Parameters
    ----------
    sequences
        A string of one-character symbols, a list or array of labels, a list or mapping of either, a table,
        or the path of a table or FASTA file. DNA may be in either case; its ambiguity codes are missing.
    order
        :math:`m`; 0 makes the symbols independent.
    states
        The symbols, in order. By default, those in the data.
    allowed
        The possible moves, as from-to pairs or a boolean matrix. Staying put is a move like any other.
    initial : (context,) parameter or "stationary"
        :math:`\Pi`, the distribution of the first ``order`` symbols. Default prior: uniform.
    transition : (context, next_state) parameter
        :math:`T`. Default prior: each row uniform.
    given
        Condition on this many symbols at each beginning, at least ``order``, in place of ``initial``.
    column, by
        For a table, the column of symbols, and one or more that say which sequence each row belongs to. Left
        out, a column such as ``subject`` or ``replicate`` does so; ``by=False`` makes the rows one sequence.
    missing
        Symbols that stand for no observation, besides None and NaN. The chain begins anew after one.
    name
        A prefix for the variables and dimensions.

    Returns
    -------
    pymc.Model
        `fitted_chain` turns a fit or a posterior of it into a `Chain`.

    Examples
    --------
    Days of health (H) and disease (D):

    >>> import likebayes_pm as lb
    >>> model = lb.markov_chain("HHHHDDHHHDHHHHHDDDH", states=["H", "D"])
    >>> print(lb.fit_ml(model).point["transition"].round(2))
    [[0.75 0.25]
     [0.5  0.5 ]]
    """
    order = whole_number(order, "order", minimum=0, maximum=_MAX_ORDER)
    given = whole_number(given, "given", minimum=0)
    if 0 < given < order:
        raise InputError(f"given is {given}, below the order {order}. Give 0, or at least {order}.")
    read = read_sequences(sequences, states, column=column, by=by, missing=missing)
    k = len(read.states)
    if k ** (order + 1) > max(MAX_PROBABILITIES, k * k):
        raise InputError(
            f"order is {order}, which gives {k} states {k ** (order + 1):,} transition probabilities. "
            f"The limit is {MAX_PROBABILITIES:,}; lower the order."
        )
    mask = None if allowed is None else _context_mask(allowed, read, order)
    with building(name) as model:
        if order == 1:
            context = dimension("state", read.states)
        else:
            context = dimension("context", _kmer_labels(read.states, order))
        dims = context, dimension("next_state", read.states)
        matrix = stochastic_matrix("transition", transition, dims, mask)
        if order == 0 or given:
            chain = "A chain of order 0" if order == 0 else "A chain whose first symbols are given"
            refuse_unused({"initial": initial}, ["transition"], chain)
            start = pt.full((k**order,), 1 / k**order, dtype="float64")
        elif isinstance(initial, str) and initial == "stationary":
            start = _stationary_kmers(matrix, k**order, k)
        else:
            start = parameter(
                "initial", initial, default=lambda: flat_dirichlet(context), support=SIMPLEX, dims=[context]
            )
        position = claim("position")
        model.add_coord(position, length=len(read.codes))
        codes, starts = data("symbols", read.codes, [position]), data("sequence_starts", read.starts)
        shape = np.array([k**order, k])
        MarkovSequence(
            "sequence", start, matrix, codes, starts, given, matrix_shape=shape, observed=codes, dims=position
        )
    return model


def _kmer_labels(states: Sequence[Any], order: int) -> list[str]:
    names = list(map(str, states))
    joint = "" if all(len(name) == 1 for name in names) else ","
    return [joint.join(kmer) for kmer in itertools.product(names, repeat=order)] if order else ["any"]


def _context_mask(allowed: Any, read: Sequences, order: int) -> NDArray:
    if order == 0:
        raise InputError("A chain of order 0 has no moves to allow. Leave allowed= out, or raise the order.")
    mask = allowed_mask(allowed, read.states)
    before, after = read.codes[:-1], read.codes[1:]
    forbidden = ~mask[before, after] & (before >= 0) & (after >= 0)
    forbidden[read.starts[1:] - 1] = False
    if forbidden.any():
        at = int(forbidden.argmax())
        run = int(np.searchsorted(read.starts, at, "right"))
        raise InputError(
            f"Sequence {run} goes from {read.states[before[at]]!r} to {read.states[after[at]]!r} at position "
            f"{at - read.starts[run - 1] + 1}. Add that pair to allowed=, or correct the data."
        )
    return np.tile(mask, (len(mask) ** (order - 1), 1))


def _stationary_kmers(transition: Variable, kmers: int, states: int) -> Variable:
    if kmers > MAX_STATIONARY_KMERS:
        raise InputError(
            f'initial="stationary" is limited to {MAX_STATIONARY_KMERS} contexts, and this chain has {kmers:,}. '
            "Leave initial free, or lower the order."
        )
    if kmers > states:
        transition = pt.zeros((kmers, kmers))[kmer_moves(kmers, states)].set(transition)
    return stationary_distribution(transition)
