"""From what the user gave as ``observations`` and ``emission`` to a `Series` and its `Emission`."""

import inspect
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from likebayes_pm.core.checks import as_counts, refuse_entries
from likebayes_pm.core.errors import InputError, choose, listing
from likebayes_pm.hmm.emissions.base import Emission
from likebayes_pm.hmm.emissions.by_column import ColumnEmissions, prefix_of
from likebayes_pm.hmm.emissions.custom import custom_emission
from likebayes_pm.hmm.emissions.families import FAMILIES, CategoricalEmission
from likebayes_pm.hmm.emissions.movement import GammaEmission, VonMisesEmission
from likebayes_pm.hmm.series import Reading, Series, as_codes, read_columns, read_numbers, read_symbols

_MAX_CORRELATED = 50
_WITH_DEFAULTS: dict[Any, Emission] = {
    pm.Gamma: GammaEmission(1, zeros=True),
    pm.VonMises: VonMisesEmission(1),
}
"""The PyMC distributions that are built in too, under the same names for their parameters."""


def read_observations(
    observations: Any,
    reading: Reading,
    emission: Any,
    parameters: Collection[str],
    discrete: bool,
    **layout: Any,
) -> tuple[Series, Emission]:
    """``parameters`` names those that the user gave. ``layout`` is ``states``, ``known`` and ``by_sequence``."""
    by_sequence = layout.pop("by_sequence")
    if isinstance(emission, Mapping):
        series, family = _read_by_column(observations, reading, emission, parameters, discrete, layout)
    elif name := _family_name(emission, parameters, whole=False):
        series, family = _read_for_family(observations, reading, name, parameters, layout)
    else:
        series, family = _read_for_function(observations, reading, emission, parameters, discrete, layout)
    check_observations(series, family)
    return series, replace(family, by_sequence=tuple(key for key in family.supports if key in by_sequence))


def check_observations(series: Series, emission: Emission) -> None:
    if not isinstance(emission, ColumnEmissions):
        emission.check(series.values, "observations")
        return
    for name, part, values in zip(series.variables or (), emission.families, series.values.T, strict=True):
        if part.discrete:
            as_counts(values, str(name), missing=True)
        part.check(values, str(name))


def _family_name(given: Any, parameters: Collection[str], whole: bool) -> str | None:
    """The built-in family that ``given`` stands for, if any.

    Unless the built-in one is wanted even where the user gave the ``whole`` set of its parameters, those who do
    so get PyMC's own distribution.
    """
    if isinstance(given, str):
        return choose("emission", given, FAMILIES)
    family = _WITH_DEFAULTS.get(given) if isinstance(given, type) else None
    if family is None or not set(parameters) <= set(family.supports):
        return None
    complete = set(parameters) == set(family.supports) - {"zero_prob"}
    return family.name if whole or not complete else None


def _built_in(name: str, values: Any, parameters: Collection[str], **layout: Any) -> Emission:
    if name == "binomial" and not layout["known"]:
        raise InputError("A binomial emission needs trials=: one number, one for each step, or a column.")
    if name == "gamma":
        return GammaEmission(zeros="zero_prob" in parameters or bool((values == 0).any()), **layout)
    return FAMILIES[name](**layout)


def _refuse_symbols(reading: Reading) -> None:
    if reading.symbols is not None or len(reading.missing):
        raise InputError("symbols= and missing= are for a categorical emission. Mark missing numbers as NaN.")


def _read_for_family(
    observations: Any, reading: Reading, name: str, parameters: Collection[str], layout: dict
) -> tuple[Series, Emission]:
    bare = FAMILIES[name](layout["states"])
    if extra := [key for key in layout["known"] if key != bare.size]:
        raise InputError(f"A {name} emission takes no {extra[0]}. Leave it out, or choose another emission.")
    if bare.categorical:
        series = read_symbols(observations, reading)
        return series, CategoricalEmission(symbols=len(series.symbols or ()), **layout)
    _refuse_symbols(reading)
    series = read_numbers(observations, reading, discrete=bare.discrete, rows=bare.multivariate)
    count = len(series.variables or [0])
    if bare.multivariate and not 2 <= count <= _MAX_CORRELATED:
        raise InputError(
            f"A multivariate normal emission takes 2 to {_MAX_CORRELATED} variables, and observations has "
            f'{count}. Use emission="normal", under which variables are independent given the state.'
        )
    if count > 1 and isinstance(bare, GammaEmission | VonMisesEmission):
        raise InputError(
            f"A {name} emission takes one variable, and observations has {count}. Give each its own, "
            f"as in emission={dict.fromkeys((series.variables or [])[:2], name)}."
        )
    return series, _built_in(name, series.values, parameters, columns=count > 1, **layout)


def _read_for_function(
    observations: Any,
    reading: Reading,
    function: Any,
    parameters: Collection[str],
    discrete: bool,
    layout: dict,
) -> tuple[Series, Emission]:
    _refuse_symbols(reading)
    series = read_numbers(observations, reading, discrete=False)
    family = custom_emission(function, tuple(parameters), discrete, columns=series.values.ndim == 2, **layout)
    if family.columns:
        gaps = np.isnan(series.values)
        rule = (
            "One emission of your own needs all of a step's variables or none. Blank the row, or give each "
            "column its own, as in emission={column: distribution}."
        )
        refuse_entries(gaps & ~gaps.all(axis=1, keepdims=True), series.values, "observations", rule)
    if family.discrete:
        series.values = as_codes(series.values, [series.labels, series.variables])
    return series, family


def _read_by_column(
    observations: Any,
    reading: Reading,
    given: Mapping,
    parameters: Collection[str],
    discrete: bool,
    layout: dict,
) -> tuple[Series, Emission]:
    prefixes = tuple(map(prefix_of, given))
    if not prefixes or len(set(prefixes)) < len(prefixes):
        raise InputError(
            f"emission has the columns {listing(given)}. Give at least one, with names that differ in a letter "
            "or digit, since they name the parameters."
        )
    if reading.column is not None and set(np.atleast_1d(reading.column).tolist()) != set(given):
        raise InputError(
            f"column is {reading.column!r}, but emission names {listing(given)}. Leave column= out."
        )
    if discrete:
        raise InputError("discrete= is for one log-density. For a column of counts, return a distribution.")
    own = _parameters_by_prefix(parameters, prefixes)
    names = [
        _family_name(each, own[prefix], whole=True)
        for prefix, each in zip(prefixes, given.values(), strict=True)
    ]
    categorical = [column for column, name in zip(given, names, strict=True) if name == "categorical"]
    series = read_columns(observations, reading, list(given), _symbols_by_column(reading, categorical))
    families = []
    for (column, function), prefix, name, values in zip(
        given.items(), prefixes, names, series.values.T, strict=True
    ):
        if name is None:
            families.append(_own_emission(column, function, own[prefix], layout))
        elif name == "categorical":
            families.append(CategoricalEmission(layout["states"], symbols=len(series.column_symbols[column])))
        elif FAMILIES[name].multivariate:
            raise InputError(
                f'The emission of {column!r} is {name}, which takes several columns. Use "normal".'
            )
        else:
            known = tuple(key for key in layout["known"] if key == FAMILIES[name].size)
            families.append(_built_in(name, values, own[prefix], states=layout["states"], known=known))
    if unused := [key for key in layout["known"] if not any(key in part.known for part in families)]:
        raise InputError(f"No column's emission takes {unused[0]}. Leave it out, or choose one that does.")
    return series, ColumnEmissions(prefixes=prefixes, families=tuple(families), **layout)


def _parameters_by_prefix(parameters: Collection[str], prefixes: tuple[str, ...]) -> dict[str, list[str]]:
    """The names that follow each prefix. A name goes to the longest prefix that it has."""
    found: dict[str, list[str]] = {prefix: [] for prefix in prefixes}
    for name in parameters:
        prefix = max((each for each in prefixes if name.startswith(each)), key=len, default=None)
        if prefix is None:
            raise InputError(
                f"{name} belongs to no column. With an emission for each column, a parameter's name begins "
                f"with one of {listing(prefixes)}, as in {prefixes[0]}{name}=."
            )
        found[prefix].append(name.removeprefix(prefix))
    return found


def _symbols_by_column(reading: Reading, categorical: list[Any]) -> dict[Any, Any]:
    """What ``symbols=`` says of each categorical column: one list for them all, or a list by column."""
    if not categorical:
        _refuse_symbols(reading)
    if not isinstance(reading.symbols, Mapping):
        return dict.fromkeys(categorical, reading.symbols)
    for column in reading.symbols:
        choose("A column of symbols", column, categorical)
    return {column: reading.symbols.get(column) for column in categorical}


def _own_emission(column: Any, given: Any, names: list[str], layout: dict) -> Emission:
    """One column's distribution or function. It takes those values for each step that it has arguments for."""
    function = getattr(given, "dist", given)
    if not callable(function) or not names:
        raise InputError(
            f"The emission of {column!r} is {given!r}, which has no default priors. Give each of its parameters "
            f"a prior or a value, as in {prefix_of(column)}NAME=, or choose among {listing(FAMILIES, 20)}."
        )
    known = tuple(key for key in layout["known"] if key in inspect.signature(function).parameters)
    return custom_emission(given, tuple(names), False, states=layout["states"], known=known)
