"""The factory for continuous-time Markov chains seen at irregular times."""

from collections.abc import Mapping, Sequence
from itertools import batched, chain
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import as_numbers, refuse_entries
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.factory.building import building, claim, data, dimension
from likebayes_pm.core.factory.parameters import Parameter, flat_dirichlet, parameter, refuse_unused
from likebayes_pm.core.factory.scales import Rate, Spread, data_scale
from likebayes_pm.core.factory.supports import NONNEGATIVE, REAL, SIMPLEX
from likebayes_pm.core.labels import by_label
from likebayes_pm.core.options import route
from likebayes_pm.markov.allowed_moves import ARROW, allowed_mask, is_mask, move_pairs, stochastic_matrix
from likebayes_pm.markov.chain import rate_matrix
from likebayes_pm.markov.chain_analysis import reachable
from likebayes_pm.markov.ctmc.distribution import HiddenPanel, Panel, RateMatrices
from likebayes_pm.markov.ctmc.visits import VisitColumns, Visits, intervals

_RATE_PRIOR_SIGMA = 1.5


@route
def ctmc(
    table: Any,
    *,
    subject: Any = "subject",
    time: Any = "time",
    state: Any = "state",
    allowed: Any = None,
    exact: Any = (),
    censored: Mapping[Any, Sequence[Any]] | None = None,
    covariates: Any = (),
    misclassified: Any = None,
    known: Any = None,
    states: Sequence[Any] | None = None,
    rates: Parameter = "free",
    effects: Parameter = None,
    misclassification: Parameter = None,
    initial: Parameter = None,
    name: str = "",
) -> pm.Model:
    r"""A continuous-time Markov chain whose state is seen only at visits.

    .. math:: P(t) = e^{Qt}, \qquad Q_{ab} = q_{ab} \exp\big(\beta_{ab} \cdot (x - \bar x)\big)

    A visit in state b, a time t after one in state a, contributes :math:`P_{ab}(t)`. The likelihood is
    conditional on each subject's first state, unless ``initial`` is given.

    Parameters
    ----------
    table
        A path or table with a row for each visit, in any order. Rows without a state are left out.
    subject, time, state
        Its columns. ``subject`` may list several, and with None all rows belong to one subject. If the times
        are dates or durations, the unit of time is the day.
    allowed
        The moves that can happen in an instant: from-to pairs, or a boolean matrix. By default, all.
    exact
        Absorbing states, such as death, whose time is the moment of entry rather than of a visit.
    censored
        The states that each other record can stand for, such as ``{99: [1, 2, 3]}`` for "alive, state unknown".
    covariates
        Columns :math:`x` that scale the rates; the values at a visit hold until the next. A text column is
        a category, with an effect for each level but the first. Each acts on every move, unless this maps
        moves to their own columns, as in ``{"1->2": ["age", "sex"], "2->3": "age"}``.
    misclassified
        The pairs (true, recorded) that can be confused. The true states are then a hidden chain.
    known
        A column of 1 and 0 that marks the visits recorded without error.
    states
        The states, in order. By default, those in the data and in ``allowed``.
    rates : (move,) parameter
        :math:`q`, per unit of time at the covariates' means, labelled like ``"1->2"`` and in the order of
        ``allowed``; or a whole rate matrix to fix. Default prior: log-normal with sigma 1.5 around the number
        of changes seen per unit of time.
    effects : (covariate, move) parameter
        :math:`\beta`, log hazard ratios. Default prior: normal, with sd 1 per sd, or per step if binary.
        With covariates by move it is a vector over ``effect``, labelled like ``"age: 1->2"``.
    misclassification : (state, recorded_state) parameter
        Default prior: each row uniform over its allowed entries.
    initial : (state,) parameter
        The distribution of the first true state. Left out, the first recorded state is true and given.
    name
        A prefix for the variables and dimensions.

    Returns
    -------
    pymc.Model
        `fitted_chain` turns a fit or a posterior of it into a `ContinuousChain`.

    Examples
    --------
    Two deaths in ten years of follow-up:

    >>> import pandas as pd
    >>> import likebayes_pm as lb
    >>> visits = pd.DataFrame({"subject": [1, 1, 2, 2, 3, 3], "time": [0, 2, 0, 5, 0, 3]})
    >>> visits["state"] = ["alive", "dead", "alive", "alive", "alive", "dead"]
    >>> model = lb.ctmc(visits, allowed=[("alive", "dead")], exact="dead")
    >>> lb.fit_ml(model).estimates["rates"].to_series().round(2).to_dict()
    {'alive->dead': 0.2}
    """
    named = []
    if allowed is not None and not is_mask(allowed):
        named = [end for pair in move_pairs(allowed, "allowed") for end in pair]
    if not isinstance(censored, Mapping | None):
        raise InputError(f"censored is {censored!r}. Map each record to its states, as in {{99: [1, 2, 3]}}.")
    censored = {record: _listed(meant) for record, meant in (censored or {}).items()}
    by_move = covariates if isinstance(covariates, Mapping) else None
    names = _listed(covariates) if by_move is None else chain.from_iterable(map(_listed, by_move.values()))
    columns = VisitColumns(
        subject, time, state, known, initial is None, states, dict.fromkeys(names), censored=list(censored)
    )
    columns, visits = columns.read(table, named)
    labels = columns.states
    meanings = _censored_records(censored, labels)
    is_exact = allowed_mask([(s, s) for s in _listed(exact)], labels, "exact").any(axis=1)
    moves, rates = _moves(allowed, rates, labels, is_exact)
    listed = _listed_moves(moves, named, labels)
    has_errors = misclassified is not None or misclassification is not None
    errors = _errors(misclassified, labels, is_exact) if has_errors else np.eye(len(labels), dtype=bool)
    if known is not None and not has_errors:
        raise InputError("known marks visits without error, but no errors are modelled. Give misclassified=.")
    _refuse_impossible(visits, labels, moves, is_exact, errors, meanings, list(censored))
    with building(name) as model:
        state_dim = dimension("state", labels)
        dimension("subject", visits.subjects)
        matrices = _rate_matrices(rates, effects, listed, columns, visits, by_move)
        visit = claim("visit")
        model.add_coord(visit, length=len(visits.group))
        dims = (visit, dimension("field", ["state", "time"]))
        values = data("visit_records", visits.values, dims)
        values.tag.columns = columns
        design = matrices, values, data("visit_pattern", visits.group, [visit]), is_exact
        if not has_errors and not censored and initial is None:
            Panel("visits", *design, observed=values, dims=dims)
            return model
        recording = start = np.eye(len(labels))
        if has_errors:
            axes = state_dim, dimension("recorded_state", labels)
            recording = stochastic_matrix("misclassification", misclassification, axes, errors)
        if initial is not None:
            start = parameter(
                "initial",
                initial,
                default=lambda: flat_dirichlet(state_dim),
                support=SIMPLEX,
                dims=[state_dim],
            )[None]
        sure = data("visit_known", visits.known, [visit])
        HiddenPanel("visits", *design, recording, start, sure, meanings, observed=values, dims=dims)
    return model


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return [given] if np.isscalar(given) else list(given)


def _moves(allowed: Any, rates: Parameter, labels: list[Any], is_exact: NDArray) -> tuple[NDArray, Parameter]:
    """The allowed moves, and ``rates`` as `parameter` takes it."""
    apart = ~np.eye(len(labels), dtype=bool)
    moves = apart & (~is_exact[:, None] if allowed is None else allowed_mask(allowed, labels))
    if isinstance(rates, Mapping) and not any(isinstance(row, Mapping) for row in rates.values()):
        pairs = move_pairs(list(rates), "rates")
        moves = moves if allowed is not None else apart & allowed_mask(pairs, labels, "rates")
        rates = {f"{a}{ARROW}{b}": rate for (a, b), rate in zip(pairs, rates.values(), strict=True)}
    elif isinstance(rates, Mapping | pd.DataFrame) or (
        not isinstance(rates, Variable) and np.array(rates, dtype=object).shape == moves.shape
    ):
        matrix = rate_matrix(as_numbers(by_label(rates, [labels] * 2, "rates"), "rates"), [labels] * 2)
        moves = moves if allowed is not None else matrix > 0
        rule = "That move is not allowed; make it 0."
        refuse_entries((matrix > 0) & ~moves, matrix, "rates", rule, [labels] * 2)
        rates = {f"{labels[a]}{ARROW}{labels[b]}": matrix[a, b] for a, b in np.argwhere(moves)}
    if leaving := [label for label, bad in zip(labels, is_exact & moves.any(axis=1), strict=True) if bad]:
        raise InputError(f"exact has {listing(leaving)}, which can be left. Allow no moves out of it.")
    if not moves.any():
        raise InputError("No move between two states is allowed. List at least one in allowed=.")
    return moves, rates


def _listed_moves(moves: NDArray, named: list[Any], labels: list[Any]) -> NDArray:
    """(move, 2): from and to, in the order in which the user ``named`` their ends, or else row by row."""
    if not named:
        return np.argwhere(moves)
    codes = {str(label): code for code, label in enumerate(labels)}
    pairs = dict.fromkeys(batched((codes[str(end)] for end in named), 2))
    return np.array([pair for pair in pairs if moves[pair]])


def _errors(misclassified: Any, labels: list[Any], is_exact: NDArray) -> NDArray:
    """(true, recorded): whether each state can be recorded as each other, or as itself."""
    same, living = np.eye(len(labels), dtype=bool), np.outer(~is_exact, ~is_exact)
    errors = same | (
        living if misclassified is None else allowed_mask(misclassified, labels, "misclassified")
    )
    if len(bad := np.argwhere(errors & ~living & ~same)):
        pair = tuple(labels[i] for i in bad[0])
        raise InputError(
            f"misclassified has {pair}, but an exact state is recorded without error. Remove it."
        )
    return errors


def _censored_records(censored: Mapping[Any, list[Any]], labels: list[Any]) -> NDArray:
    """(record, state): whether each censored record can stand for each state."""
    meanings = np.zeros((len(censored), len(labels)), bool)
    for row, (record, states) in zip(meanings, censored.items(), strict=True):
        if not states:
            raise InputError(f"censored gives {record!r} no states. List those that it can stand for.")
        row[:] = allowed_mask([(state, state) for state in states], labels, "censored").any(axis=1)
    return meanings


def _refuse_impossible(
    visits: Visits,
    labels: list[Any],
    moves: NDArray,
    is_exact: NDArray,
    errors: NDArray,
    meanings: NDArray,
    marks: list[Any],
) -> None:
    at, before, after, gaps = intervals(visits.values, visits.group)
    records = errors @ np.vstack([np.eye(len(labels), dtype=bool), meanings]).T  # (true state, record)
    timed = np.pad(is_exact, (0, len(marks)))
    possible = (records.T @ reachable(moves) @ records)[before, after]
    at_once = (records.T @ (records | (moves @ records & timed)))[before, after]
    for fine, advice in [
        (
            ~timed[before] | (after < len(labels)),
            "Nothing is unknown after an exact state. Remove that visit.",
        ),
        (possible, "No allowed moves lead there. Add to allowed= or misclassified=, or correct the data."),
        (at_once | (gaps > 0), "A change takes time. Correct one of the two rows."),
    ]:
        if not fine.all():
            others = (~fine).sum() - 1
            more = f" ({others} more like it)" if others else ""
            raise InputError(f"{visits.describe(at[fine.argmin()], [*labels, *marks])}{more}. {advice}")
    if not gaps.any():
        raise InputError("No time passes between any two visits of a subject. Check time= and subject=.")


def _rate_matrices(
    rates: Parameter,
    effects: Parameter,
    listed: NDArray,
    columns: VisitColumns,
    visits: Visits,
    by_move: Mapping[Any, Any] | None,
) -> Variable:
    """Add ``rates`` and ``effects``, and return a rate matrix for each pattern of covariates."""
    move_names = [f"{columns.states[a]}{ARROW}{columns.states[b]}" for a, b in listed]
    move = dimension("move", move_names)
    at, before, after, gaps = intervals(visits.values, visits.group)

    changed = (before != after) & (np.maximum(before, after) < len(columns.states))
    crude_rate = data_scale("changes of state", Rate(changed.sum(), gaps.sum()))

    def rate_prior() -> Variable:
        log_median = crude_rate.data("log_rate_scale", lambda changes: np.log(changes.rate))
        return pm.LogNormal.dist(log_median, _RATE_PRIOR_SIGMA)

    baseline = parameter("rates", rates, default=rate_prior, support=NONNEGATIVE, dims=[move])
    index = np.full((len(columns.states),) * 2, -1)
    index[*listed.T] = np.arange(len(listed))
    if not columns.levels:
        refuse_unused({"effects": effects}, ["rates"], "A chain without covariates")
        return RateMatrices()(baseline, np.empty((0, len(listed))), visits.patterns, index)
    covariate = dimension("covariate", columns.covariates)
    data("covariate_mean", columns.centres, [covariate])
    design = visits.patterns[visits.group[at]] + columns.centres
    scale = data_scale("covariates", Spread.of(design), tuple(columns.covariates), observed=False)

    def effect_scale() -> Variable:
        binary, steps = [len(np.unique(column)) == 2 for column in design.T], np.ptp(design, axis=0)
        return scale.data(
            "effect_scale", lambda spread: 1 / np.where(binary, steps, np.sqrt(spread.variance)), [covariate]
        )

    if by_move is None:
        log_hazard_ratios = parameter(
            "effects",
            effects,
            default=lambda: pm.Normal.dist(0, pt.expand_dims(effect_scale(), 1)),
            support=REAL,
            dims=[covariate, move],
        )
    else:
        which, where = _effects_by_move(by_move, columns, index).nonzero()
        names = [f"{columns.covariates[c]}: {move_names[m]}" for c, m in zip(which, where, strict=True)]
        own = parameter(
            "effects",
            effects,
            default=lambda: pm.Normal.dist(0, effect_scale()[which]),
            support=REAL,
            dims=[dimension("effect", names)],
        )
        log_hazard_ratios = pt.zeros((len(columns.covariates), len(listed)))[which, where].set(own)
    return RateMatrices()(baseline, log_hazard_ratios, data("covariate_patterns", visits.patterns), index)


def _effects_by_move(by_move: Mapping[Any, Any], columns: VisitColumns, index: NDArray) -> NDArray:
    """(covariate, move): whether each acts on each. ``index`` numbers the allowed moves, from and to."""
    sources = [name for name, levels in columns.levels.items() for _ in (levels[1:] if levels else [name])]
    acts = np.zeros((len(sources), index.max() + 1), bool)
    for move, names in by_move.items():
        [place] = index[allowed_mask(move_pairs([move], "covariates"), columns.states, "covariates")]
        if place < 0:
            raise InputError(f"covariates names the move {move!r}, which is not allowed. Add it to allowed=.")
        acts[:, place] |= [source in _listed(names) for source in sources]
    return acts
