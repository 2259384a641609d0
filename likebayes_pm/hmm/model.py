"""The factory for hidden Markov models."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray

from likebayes_pm.core.checks import refuse_entries, whole_number
from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.core.factory.building import building, claim, data, dimension
from likebayes_pm.core.factory.parameters import Parameter, refuse_unused
from likebayes_pm.core.options import route
from likebayes_pm.core.times import in_days
from likebayes_pm.hmm.distribution import HiddenMarkov
from likebayes_pm.hmm.emissions.base import Emission
from likebayes_pm.hmm.emissions.by_column import prefix_of
from likebayes_pm.hmm.emissions.families import CategoricalEmission
from likebayes_pm.hmm.emissions.priors import add_emission, full_dims
from likebayes_pm.hmm.observations import read_observations
from likebayes_pm.hmm.per_step import numeric_index, read_covariates, read_path, read_per_step
from likebayes_pm.hmm.places import note_origin, read_ends
from likebayes_pm.hmm.series import Reading, Series, is_table
from likebayes_pm.hmm.state_names import check_state_names
from likebayes_pm.hmm.transitions import add_dynamics
from likebayes_pm.markov.allowed_moves import allowed_mask
from likebayes_pm.markov.sequences import plain_labels

MAX_STATES = 1000
_MAX_VARYING_STATES = 32
_MAX_ENTRIES = 10**9


@route
def hidden_markov(
    observations: Any,
    states: int | Sequence[Any] = 2,
    *,
    emission: str | Callable[..., Any] | Mapping[Any, str | Callable[..., Any]],
    ordered: bool = False,
    initial: Parameter = "free",
    transition: Parameter = None,
    allowed: Any = None,
    covariates: Any = None,
    effects: Parameter = None,
    positions: Any = None,
    switch_rates: Parameter = None,
    by_sequence: Collection[str] = (),
    path: Any = None,
    exposure: Any = None,
    trials: Any = None,
    per_step: Mapping[str, Any] | None = None,
    discrete: bool = False,
    column: Any = None,
    by: Any = None,
    index: Any = None,
    end: Any = None,
    symbols: Sequence[Any] | Mapping[Any, Sequence[Any]] | None = None,
    missing: Collection[Any] = (),
    name: str = "",
    **parameters: Parameter,
) -> pm.Model:
    r"""A hidden Markov model, with the states summed out by the forward algorithm.

    .. math:: p(y) = \sum_z \pi_{z_1} e_{z_1}(y_1) \prod_{t=2}^{T} a_{z_{t-1} z_t} e_{z_t}(y_t)

    If no prior, fixed value or forbidden move tells the states apart, they are kept in increasing order of
    the first free emission parameter. The prior is renormalised, so the evidence is unchanged.

    Parameters
    ----------
    observations
        One series, a list or mapping of series of any lengths, a table, or the path of a table. A 2-D array
        has a row for each step and a column for each variable. Symbols may also be text or a FASTA file.
        None and NaN are missing: they emit with probability 1, and the chain still takes its step.
    states
        The number of hidden states, or their names. Names need something that ties them to the states:
        priors or values that differ, ``allowed``, ``path``, or ``ordered``.
    emission
        :math:`e`, with its ``parameters``, each over the states:

        - ``"categorical"``: ``symbol_probs`` (state, symbol)
        - ``"poisson"``: ``rate``
        - ``"negative_binomial"``: ``mean`` and ``alpha``; the variance is mean + mean²/alpha
        - ``"binomial"``: ``prob``
        - ``"normal"``: ``mean`` and ``sd``
        - ``"multivariate_normal"``: ``mean``, ``sd`` (state, variable) and ``correlation``
        - ``"gamma"`` or ``pm.Gamma``: the mean ``mu`` and sd ``sigma``; and ``zero_prob`` if a value is 0
        - ``"von_mises"`` or ``pm.VonMises``, for radians: the direction ``mu`` and concentration ``kappa``
        - any other PyMC distribution, or a function that returns a ``.dist()``, or a
          log-density whose first argument is ``value``: whatever keywords it takes, which have no defaults
        - a mapping from columns to any of those, such as ``{"step": pm.Gamma, "angle": pm.VonMises}``. Each
          parameter's name then begins with its column's: ``step_mu``, ``angle_kappa``

        Several variables are independent given the state, except under a multivariate distribution.
    ordered
        That the names in ``states`` are listed in increasing order of the first free emission parameter.
    initial : (state,) parameter or "stationary"
        :math:`\pi`, the distribution of the state that emits a sequence's first observation.
    transition : (state, next_state) parameter
        :math:`a`. With covariates, the matrix at their means.
    allowed
        The possible moves, as from-to pairs or a boolean matrix. Staying put is a move like any other.
    covariates, effects
        Numbers for each step, which act on the move into it. ``effects`` (covariate, move) is the change in
        the log odds of each move against staying, or in its log rate, for a unit of each covariate.
    positions, switch_rates
        Times or distances of the steps. The chain then runs continuously, and ``switch_rates`` (move,), for
        a unit of position, replaces ``transition``. Dates and durations count in days, here as everywhere.
    by_sequence
        The parameters that differ between sequences. Each gains a first axis over them; a prior that
        depends on model variables makes this a hierarchy.
    path
        The known state of every step, for supervised estimates. The model then explains it too.
    exposure, trials
        For each step, a factor on the Poisson rate or negative binomial mean; the binomial's trials.
    per_step, discrete
        For your own emission: further keywords with a number for each step, and whether a log-density is
        one of counts.
    column, by, index
        For a table: the column or columns to model, those that say which sequence a row belongs to, and one
        of labels for the steps. Without ``by``, a column such as ``subject`` or ``chrom`` marks the sequences;
        ``by=False`` makes the rows one. Any argument with a value for each step may name a column too.
    end
        Where each step ends, for `state_segments`, if ``index`` or ``positions`` says where it begins. A column
        named "end" needs no mention.
    symbols, missing
        For a categorical emission, the symbols in order (by column, if they differ), and those that stand for no
        observation. DNA may be in either case, and its ambiguity codes are missing.
    name
        A prefix for the variables and dimensions.
    **parameters
        The emission's parameters, such as ``rate`` or ``mean``: each a fixed value, a prior or a variable.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import pandas as pd
    >>> import pymc as pm
    >>> import likebayes_pm as lb
    >>> track = pd.DataFrame({"step": [0.2, 0.1, 2.5, 3.1], "angle": [None, 2.9, 0.1, -0.2]})
    >>> model = lb.hidden_markov(track, 2, emission={"step": pm.Gamma, "angle": pm.VonMises})
    >>> [variable.name for variable in model.free_RVs]
    ['transition', 'initial', 'step_mu', 'step_sigma', 'angle_kappa', 'angle_mu']
    """
    labels = _state_labels(states)
    by_sequence = [by_sequence] if isinstance(by_sequence, str) else list(by_sequence)
    if pd.api.types.is_scalar(exposure) and not isinstance(exposure, str):
        exposure = np.asarray(in_days(exposure, "exposure", dates=False)).item()
    for_emission = {"exposure": exposure, "trials": trials} | dict(per_step or {})
    for_chain = {"positions": positions, "covariates": covariates, "path": path, "end": end}
    reusable = {key: value for key, value in (for_emission | for_chain).items() if _is_reusable(value)}
    reading = Reading(column, by, index, symbols, missing)
    if is_table(observations):
        entries = [entry for value in reusable.values() for entry in np.ravel(value).tolist()]
        named = tuple(entry for entry in entries if isinstance(entry, str))
        reading = replace(reading, used=named, positions=positions if isinstance(positions, str) else None)
    known = {key: value for key, value in for_emission.items() if value is not None}
    layout = {"states": len(labels), "known": tuple(known), "by_sequence": by_sequence}
    given = [key for key, value in parameters.items() if value is not None]
    series, family = read_observations(observations, reading, emission, given, discrete, **layout)
    chain = {"initial": initial, "transition": transition, "switch_rates": switch_rates, "effects": effects}
    used = ["initial", "transition" if positions is None else "switch_rates", *family.supports]
    accepted = used if covariates is None else [*used, "effects"]
    refuse_unused(chain | parameters, accepted, "This hidden Markov model")
    for key in by_sequence:
        choose("by_sequence", key, used[:2] if family.multivariate else used)
    if path is not None and family.by_sequence:
        raise InputError("path= cannot be combined with an emission in by_sequence. Fit each sequence apart.")
    _check_size(len(series.values), len(labels), positions is not None or covariates is not None)
    mask = np.ones((len(labels),) * 2, bool) if allowed is None else allowed_mask(allowed, labels)
    known = read_per_step(series, known, family)
    if "exposure" in known:
        family = family.for_exposure(known["exposure"])
    places = None if positions is None else read_per_step(series, {"positions": positions})["positions"]
    indexed = numeric_index(series)
    ends = read_ends(series, end, places if indexed is None else indexed)
    matrix, covariate_names = (None, None) if covariates is None else read_covariates(series, covariates)
    visited = None if path is None else read_path(series, path, labels)
    if visited is not None and places is None:
        _check_path(visited, series.starts, mask, labels)

    with building(name) as model:
        dims = _add_dimensions(series, labels, family, covariate_names)
        start, matrices, moves, symmetric = add_dynamics(
            chain, mask, series.starts, by_sequence, places, matrix
        )
        symmetric = symmetric and path is None
        own = add_emission(
            family, parameters, series.numbers(), known.get("exposure"), symmetric, series.starts
        )
        check_state_names(labels, ordered, family, parameters, own, symmetric)
        if indexed is not None:
            note_origin(data("step_index", indexed, dims[:1]), series.index)
        if places is not None:
            note_origin(model[full_dims(("positions",))[0]], series.per_step(positions, "positions"))
        if ends is not None:
            note_origin(data("step_end", ends[1], dims[:1]), ends[0])
        own |= {key: data(key, values, dims[:1]) for key, values in known.items()}
        if visited is not None:
            # The path is a chain that shows its states; given it, each step starts afresh in a known state.
            step, identity = dims[:1], np.eye(len(labels))
            shown = data("observed_path", visited, step)
            claim("path")
            exact = CategoricalEmission(len(labels), symbols=len(labels))
            HiddenMarkov(
                "path", start, matrices, exact, moves=moves, symbol_probs=identity, observed=shown, dims=step
            )
            start, matrices, moves = identity, identity, -1 - shown
        observed = data("observed_values", series.values, dims)
        observed.tag.reading, observed.tag.by = (reading, reusable), series.by
        claim("observations")
        HiddenMarkov(
            "observations", start, matrices, family, moves=moves, observed=observed, dims=dims, **own
        )
    return model


def _is_reusable(given: Any) -> bool:
    """Whether an argument for each step, a number or the names of columns, also applies to other data."""
    return np.isscalar(given) or (isinstance(given, list | tuple) and all(isinstance(n, str) for n in given))


def _state_labels(states: Any) -> list[Any]:
    if isinstance(states, str) or not np.iterable(states):
        return list(range(whole_number(states, "states", maximum=MAX_STATES)))
    labels = plain_labels(islice(states, MAX_STATES + 1))
    if not 1 <= len(labels) <= MAX_STATES:
        raise InputError(f"states lists {'too many' if labels else 'no'} names. Give 1 to {MAX_STATES:,}.")
    return labels


def _check_size(steps: int, states: int, varying: bool) -> None:
    if varying and states > _MAX_VARYING_STATES:
        raise InputError(
            f"states is {states}, but covariates and positions allow {_MAX_VARYING_STATES}. Use fewer."
        )
    if steps * states * (states if varying else 1) > _MAX_ENTRIES:
        raise InputError(
            f"{steps:,} steps of {states} states need tables of over {_MAX_ENTRIES:,} numbers. "
            "Use fewer states, or split the data."
        )


def _check_path(path: NDArray, starts: NDArray, mask: NDArray, labels: list[Any]) -> None:
    forbidden = ~mask[np.roll(path, 1), path]
    forbidden[starts] = False
    rule = "allowed= has no move there from the state before. Correct the path, or allow that move."
    refuse_entries(forbidden, np.array(labels)[path], "path", rule)


def _add_dimensions(
    series: Series, states: list[Any], family: Emission, covariates: list[Any] | None
) -> tuple[str, ...]:
    """Add every dimension, and return those of the observations."""
    if series.labels is None:  # a million labels would cost more than the likelihood
        pm.modelcontext(None).add_coord(claim("step"), length=len(series.values))
    paired = series.variables if family.multivariate else None
    for name, labels in {
        "step": series.labels,
        "sequence": series.names,
        "state": states,
        "next_state": states,
        "symbol": series.symbols,
        "variable": series.variables,
        "other_variable": paired,
        "covariate": covariates,
        **{f"{prefix_of(column)}symbol": symbols for column, symbols in series.column_symbols.items()},
    }.items():
        if labels is not None:
            dimension(name, labels)
    return full_dims(("step", "variable")[: series.values.ndim])
