"""Allowed moves between states, and matrices of probabilities with structural zeros at the others."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Constant, Variable
from pytensor.tensor.basic import Join
from pytensor.tensor.subtensor import AdvancedSubtensor

from likebayes_pm.core.checks import refuse_entries
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import claim, dimension
from likebayes_pm.core.factory.parameters import Parameter, fixed_value, is_free, is_prior, parameter
from likebayes_pm.core.factory.supports import SIMPLEX, is_random
from likebayes_pm.core.graphs import current_values, unwrap
from likebayes_pm.core.labels import by_label

ARROW = "->"


def move_pairs(allowed: Any, what: str) -> list[tuple[Any, Any]]:
    """From-to pairs out of pairs, strings such as ``"A->B"``, or a mapping from a state to its targets."""
    if isinstance(allowed, Mapping):
        lists = {start: [ends] if np.isscalar(ends) else ends for start, ends in allowed.items()}
        return [(start, end) for start, ends in lists.items() for end in ends]
    pairs = []
    for move in [allowed] if np.isscalar(allowed) else allowed:
        pair: Any = [end.strip() for end in move.split(ARROW)] if isinstance(move, str) else move
        if np.ndim(pair) != 1 or len(pair) != 2:
            raise InputError(f"{what} has {move!r}. Give from-to pairs such as ('A', 'B') or 'A{ARROW}B'.")
        pairs.append((pair[0], pair[1]))
    return pairs


def is_mask(allowed: Any) -> bool:
    """Whether ``allowed`` is a matrix rather than a list of pairs; two pairs of 0 and 1 count as pairs."""
    if isinstance(allowed, Mapping | str):
        return False
    entries = np.array(allowed, dtype=object)
    if entries.ndim != 2:
        return False
    return entries.shape[1] != 2 or all(isinstance(entry, bool | np.bool_) for entry in entries.flat)


def allowed_mask(
    allowed: Any, labels: Sequence[Any], what: str = "allowed", columns: Sequence[Any] | None = None
) -> NDArray:
    """A boolean matrix, ``labels`` by ``columns`` (by default the same), from a mask or from-to pairs."""
    axes = [labels, labels if columns is None else columns]
    shape = (len(axes[0]), len(axes[1]))
    if is_mask(allowed):
        matrix = np.asarray(by_label(allowed, axes, what))
        if matrix.shape != shape or not np.isin(matrix, (0, 1)).all():
            raise InputError(f"{what} is not a {shape} matrix of True and False. Give one, or from-to pairs.")
        return matrix.astype(bool)
    indexes = [{str(label): i for i, label in enumerate(axis)} for axis in axes]
    mask = np.zeros(shape, bool)
    for pair in move_pairs(allowed, what):
        for end, index, axis in zip(pair, indexes, axes, strict=True):
            if str(end) not in index:
                raise InputError(f"{what} names {listing([end])}. Use the states {listing(axis, 20)}.")
        mask[indexes[0][str(pair[0])], indexes[1][str(pair[1])]] = True
    return mask


def stochastic_matrix(
    name: str, given: Parameter, dims: Sequence[str], mask: NDArray | None = None, concentration: Any = 1.0
) -> Variable:
    """Add a parameter whose rows sum to one and are zero outside ``mask``. The default is a Dirichlet.

    With zeros, each row that has a choice is a variable of its own, as in ``transition_from_A``, and the
    whole matrix is a deterministic. A Dirichlet prior keeps the concentrations of the allowed entries.
    """
    model = pm.modelcontext(None)
    labels = [model.coords[dim] for dim in dims]
    free = given is None or is_free(given)

    def default() -> Variable:
        return pm.Dirichlet.dist(pt.ones(model.dim_lengths[dims[-1]]) * concentration)

    if mask is None or mask.all():
        return parameter(name, given, default=default, support=SIMPLEX, dims=dims)
    if stuck := [label for label, row in zip(labels[0], mask, strict=True) if not row.any()]:
        raise InputError(f"{name} allows nothing after {listing(stuck)}. Allow a move, if only to stay.")
    if not (free or isinstance(given, Variable)):
        values = fixed_value(name, given, SIMPLEX, dims)
        refuse_entries((values > 0) & ~mask, values, name, "That is not allowed; make it 0.", labels)
        return parameter(name, values, default=default, support=SIMPLEX, dims=dims)
    if not free:
        concentration = _concentration(name, given, mask.shape)
    # The matrix is gathered from one vector: a 0, a 1, and then the rows that have a choice.
    pieces, index = [pt.constant([0.0, 1.0], dtype="float64")], mask.astype(np.int64)
    for row in np.flatnonzero(mask.sum(axis=1) > 1):
        columns = np.flatnonzero(mask[row])
        index[row, columns] = index.max() + 1 + np.arange(len(columns))
        label = str(labels[0][row]).replace("/", "|").replace(":", ";")  # PyMC refuses these in names
        dim = dimension(f"{name}_from_{label}_to", [labels[1][column] for column in columns])
        prior = pm.Dirichlet.dist(np.broadcast_to(concentration, mask.shape)[row, columns])
        pieces.append(model.register_rv(prior, claim(f"{name}_from_{label}"), dims=(dim,)))
    return pm.Deterministic(claim(name), pt.concatenate(pieces)[index], dims=tuple(dims))


def _concentration(name: str, given: Variable, shape: tuple[int, ...]) -> NDArray:
    if is_prior(given) and isinstance(given.owner.op, pm.Dirichlet):
        [concentration] = given.owner.op.dist_params(given.owner)
        if not is_random(concentration):
            [values] = current_values([concentration])
            if values.shape in (shape, shape[1:], (1, shape[1])):
                return values
    raise InputError(
        f"With only some entries allowed, {name} takes fixed values or pm.Dirichlet.dist with {shape[1]} or "
        f"{shape} fixed concentrations. For anything else, build the zeros into your own variable."
    )


class Block(NamedTuple):
    """A free variable on the simplex, and the entries of a matrix that it fills: ``matrix[index]``."""

    variable: Variable
    index: Any


def free_blocks(model: pm.Model, matrix: Variable) -> tuple[list[Block], NDArray | None] | None:
    """Read a `stochastic_matrix` off the graph; None if it is not made of free variables and constants.

    Returns its blocks and, if it has structural zeros, the matrix with ones in place of the blocks.
    """
    matrix = unwrap(matrix)
    if matrix in model.free_RVs:
        return [Block(matrix, ...)], None
    if not (isinstance(matrix.owner_op, AdvancedSubtensor) and len(matrix.owner.inputs) == 2):
        return None
    joined, index = matrix.owner.inputs
    if not (isinstance(joined.owner_op, Join) and isinstance(index, Constant) and index.ndim == 2):
        return None
    ends, *rows = [piece for piece in joined.owner.inputs if piece.ndim == 1]
    if not (isinstance(ends, Constant) and ends.data.tolist() == [0, 1]):
        return None
    choices = np.flatnonzero((index.data > 1).any(axis=1))
    if len(choices) != len(set(rows)) or any(row not in model.free_RVs for row in rows):
        return None
    blocks = [Block(v, (i, np.flatnonzero(index.data[i]))) for v, i in zip(rows, choices, strict=True)]
    return blocks, np.minimum(index.data, 1.0)
