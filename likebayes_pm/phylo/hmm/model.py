"""The `phylo_hmm` factory."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import building, claim, data, dimension, length
from likebayes_pm.core.factory.parameters import Parameter, flat_dirichlet, is_free, parameter
from likebayes_pm.core.factory.priors import UniformOdds
from likebayes_pm.core.factory.supports import NONNEGATIVE, SIMPLEX
from likebayes_pm.core.graphs import shape_of
from likebayes_pm.core.labels import positions
from likebayes_pm.core.options import route
from likebayes_pm.inference.model.provenance import record_in_order
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.io.trees.newick import as_tree
from likebayes_pm.io.trees.tree import Tree
from likebayes_pm.markov.matrices.ops import stationary_distribution
from likebayes_pm.phylo.alignment_likelihood import add_alignment
from likebayes_pm.phylo.branch_lengths import across_root, length_parameter, matched_tree, numbering_tree
from likebayes_pm.phylo.hmm.distribution import PhyloHMM
from likebayes_pm.phylo.partitions import parameter_names
from likebayes_pm.phylo.substitution.names import parse_substitution
from likebayes_pm.phylo.substitution.parameters import Groups, add_substitution_model
from likebayes_pm.phylo.substitution.state_sets import has_state_sets

MAX_STATES = 32


@route
def phylo_hmm(
    alignment: Any,
    tree: Any,
    substitution: str | None = None,
    *,
    states: int | Sequence[str] | None = None,
    transition: Parameter = None,
    initial: Parameter = "stationary",
    relative_rate: Parameter = None,
    separate: str | Collection[str] = (),
    branch_length: Parameter = None,
    kappa: Parameter = None,
    exchange_rates: Parameter = None,
    frequencies: Parameter = None,
    gamma_shape: Parameter = None,
    p_invariant: Parameter = None,
    rate_matrix: Any = None,
    name: str = "",
) -> pm.Model:
    r"""A hidden Markov model along an alignment, whose states have their own rates, models or topologies.

    .. math:: P(D) = \sum_z \pi_{z_1} P(D_1 \mid z_1) \prod_{i > 1} a_{z_{i-1} z_i} P(D_i \mid z_i)

    Here :math:`P(D_i \mid k)` is the likelihood of column i on the tree of state k, as in `phylogeny`.

    Parameters
    ----------
    alignment, substitution
        As for `phylogeny`, but the default substitution model has no +G.
    tree
        One tree for all states, a list with one for each, or a mapping from the states' names to their trees.
    states
        Their number or their names. By default there is one for each tree, or two if there is one tree.
    transition
        :math:`a`, from row to column, per site. By default each row is flat Dirichlet.
    initial
        :math:`\pi`, the distribution of the first site's state, or ``"stationary"``.
    relative_rate
        The rate of each state but the last, which has rate 1. If the states differ in nothing else, these are
        by default uniform on (0, 1) and increasing, so the first state is the most conserved. Otherwise they
        are 1 unless given; ``"free"`` then makes rate / (1 + rate) uniform.
    separate
        The parameters of which each state has its own copy, such as ``["frequencies", "kappa"]``. Unless
        ``"branch_length"`` is among them, a branch that several trees have in common has one length.
    branch_length, kappa, exchange_rates, frequencies, gamma_shape, p_invariant
        As for `phylogeny`.
    rate_matrix
        One matrix, or one for each state.
    name
        A prefix for the variables, to use the factory twice in one model.

    Returns
    -------
    pymc.Model
        It also reports each state's ``tree_length``.

    Examples
    --------
    How fast do the conserved parts of four mammals' genomes evolve, relative to the rest?

    >>> import likebayes_pm as lb
    >>> neutral = lb.read_tree_model(lb.example_data("hmrc.mod"))
    >>> model = lb.phylo_hmm(lb.example_data("hmrc.fasta"), states=["conserved", "neutral"], **neutral)
    >>> print(lb.fit_ml(model).point["relative_rate"].round(1))
    [0.5]
    """
    alignment = as_alignment(alignment)
    alignment = alignment.placed() if alignment.positions is None else alignment
    if substitution is None and rate_matrix is None:
        substitution = {"dna": "GTR", "protein": "LG"}.get(alignment.alphabet)
    parsed = parse_substitution(substitution, alignment, custom=rate_matrix is not None)
    if parsed.variable_only:
        raise InputError(
            f"substitution={substitution!r} leaves sites out, but the chain needs all. Drop +ASC."
        )
    if has_state_sets(alignment, parsed) and not alignment.site_states().all():
        raise InputError(
            "The characters differ in their number of states, and a phylo-HMM has one set for all sites. "
            f"To give every character all of them, use as_alignment(alignment, alphabet={list(alignment.states)})."
        )
    labels, trees = _states(tree, states)
    trees = [numbering_tree(as_tree(one), alignment, branch_length) for one in trees]
    own = parameter_names("separate", separate, ["branch_length", *parsed.parameters])
    given = {
        "kappa": kappa,
        "exchange_rates": exchange_rates,
        "frequencies": frequencies,
        "gamma_shape": gamma_shape,
        "p_invariant": p_invariant,
    }
    with building(name) as model:
        observed, dims = add_alignment(alignment)
        data("position", alignment.positions, dims[:1])
        dimension("chrom", [alignment.chrom])
        state, following = dimension("state", labels), dimension("next_state", labels)
        first, moves = _add_chain(initial, transition, state, following)
        groups = Groups(state, own)
        tensors = add_substitution_model(alignment, parsed, given, groups, rate_matrix)
        matched, lengths, branches = _add_branches(
            trees, alignment, labels, branch_length, groups, tensors.reversible
        )
        entries = np.arange(max(row.max() for row in branches) + 1)
        uses = np.array([np.isin(entries, row) for row in branches], float)
        rates, totals = tensors.rates, (lengths * uses).sum(axis=-1)
        one_matrix = rate_matrix is None or shape_of(tensors.matrices)[0] == 1
        alike = not own and (uses == uses[0]).all() and one_matrix
        if alike or relative_rate is not None:
            relative_rates = _add_rates(relative_rate, labels, alike)
            rates, totals = rates * relative_rates[:, None], totals * relative_rates
        pm.Deterministic(claim("tree_length"), totals, dims=(state,))
        PhyloHMM(
            claim("alignment"),
            matched,
            first,
            moves,
            tensors.matrices,
            tensors.roots,
            lengths,
            rates,
            tensors.weights,
            sites=length(dims[0]),
            meanings=alignment.meanings,
            branches=branches,
            reversible=rate_matrix is None,
            observed=observed,
            dims=dims,
        )
    return model


def _states(tree: Any, states: int | Sequence[str] | None) -> tuple[list[Any], list[Any]]:
    """The labels of the states, and one tree or one for each."""
    trees = list(tree) if isinstance(tree, list | tuple) else [tree]
    if isinstance(tree, Mapping):
        if states is not None:
            raise InputError(f"The trees already name the states {listing(tree)}. Leave states= out.")
        states, trees = list(tree), list(tree.values())
    states = max(len(trees), 2) if states is None else states
    named = isinstance(states, Collection) and not isinstance(states, str)
    count: Any = len(states) if named else states  # type: ignore[arg-type]
    count = whole_number(count, "The number of states", minimum=2, maximum=MAX_STATES)
    if len(trees) not in (1, count):
        raise InputError(f"There are {len(trees)} trees for {count} states. Give one tree, or one for each.")
    return list(states if named else range(count)), trees  # type: ignore[arg-type]


def _add_chain(
    initial: Parameter, transition: Parameter, state: str, following: str
) -> tuple[Variable, Variable]:
    """Add the hidden chain over these two dimensions; return its initial distribution and transition matrix."""
    moves = parameter(
        "transition",
        transition,
        default=lambda: flat_dirichlet(following),
        support=SIMPLEX,
        dims=(state, following),
    )
    if isinstance(initial, str) and initial == "stationary":
        return stationary_distribution(moves), moves
    first = parameter(
        "initial", initial, default=lambda: flat_dirichlet(state), support=SIMPLEX, dims=(state,)
    )
    return first, moves


def _add_branches(
    trees: list[Tree],
    alignment: Alignment,
    labels: list[Any],
    given: Parameter,
    groups: Groups,
    reversible: bool,
) -> tuple[list[Tree], Variable, list[NDArray]]:
    """Add ``branch_length``; return each state's tree, the lengths, and the entry that each branch takes."""
    if reversible and len(trees) == 1:
        given = across_root(trees[0], given)
    if reversible:
        trees = [one.unrooted() for one in trees]
    as_written = isinstance(given, str) and given == "tree"
    apart = len(trees) > 1 and ("branch_length" in groups.separate or as_written)
    # Copies of one topology get an axis over states, which shows the routes that labels can switch.
    dims = groups.dims("branch_length") if len(trees) == 1 else ()
    trees = trees * (len(labels) // len(trees))
    # The likelihood takes tips in the order of the data's columns, and the parameter in the trees' own.
    matched = [matched_tree(one, alignment) for one in trees]
    names, written, branches = _branches(matched, labels, apart, not reversible)
    recorded = names
    if len(alignment.taxa) > 2 or not reversible:  # or else a tree is one branch
        names, written, _ = _branches(trees, labels, apart, not reversible)
        entries = np.array(positions(names, recorded, "branch_length"))
        branches = [entries[row] for row in branches]
    lengths = length_parameter(names, written, given, dims)
    record_in_order("branch", recorded)
    return matched, lengths, branches


def _branches(
    trees: list[Tree], labels: list[Any], apart: bool, rooted: bool
) -> tuple[list[str], NDArray, list[NDArray]]:
    """The names and written lengths of the distinct branches, and which of them each tree has."""
    keys = [
        [(state if apart else None, side) for side in (tree.clades()[:-1] if rooted else tree.splits())]
        for state, tree in enumerate(trees)
    ]
    trees_with = Counter(key for row in keys for key in set(row))
    numbers: dict[Any, int] = {}
    names: list[str] = []
    written, branches = [], []
    for label, tree, row in zip(labels, trees, keys, strict=True):
        single = len(set(row)) < len(row)  # an unrooted pair of tips has one branch
        lengths = [tree.lengths.sum()] if single else tree.lengths
        for key, branch, size in zip(row, tree.node_names(), lengths, strict=False):
            if numbers.setdefault(key, len(names)) == len(names):
                names.append(branch if trees_with[key] == len(trees) else f"{branch} in {label}")
                written.append(size)
        branches.append(np.array([numbers[row[0]], -1] if single else [numbers[key] for key in row]))
    return names, np.array(written), branches


def _add_rates(given: Parameter, labels: list[Any], alike: bool) -> Variable:
    rates = parameter(
        "relative_rate",
        given,
        default=lambda: pm.Uniform.dist(0.0, 1.0) if alike else UniformOdds.dist(),
        support=NONNEGATIVE,
        dims=(dimension("scaled_state", labels[:-1]),),
        ordered=alike and len(labels) > 2 and (given is None or is_free(given)),
    )
    return pt.concatenate([rates, np.ones(1)])
