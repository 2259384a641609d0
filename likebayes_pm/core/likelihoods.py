"""Finding the `Likelihood` of each observed variable of a model."""

from pkgutil import resolve_name
from typing import Any, overload

import pymc as pm

from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.graphs import require_model
from likebayes_pm.core.protocols import Likelihood
from likebayes_pm.core.pymc_likelihoods import PYMC_LIKELIHOODS


def likelihood_class(op: Any) -> type[Likelihood]:
    """The class that a random variable's Op names, or ours for one of PyMC's distributions."""
    named = getattr(op, "likelihood", None)
    if named is not None:
        return resolve_name(named) if isinstance(named, str) else named
    return next((PYMC_LIKELIHOODS[kind] for kind in type(op).__mro__ if kind in PYMC_LIKELIHOODS), Likelihood)


@overload
def likelihoods(model: pm.Model) -> list[Any]: ...
@overload
def likelihoods[L: Likelihood](model: pm.Model, protocol: type[L]) -> list[L]: ...
def likelihoods(model: pm.Model, protocol: type[Likelihood] = Likelihood) -> list[Any]:
    """The likelihoods of ``model`` as it is now; given a ``protocol``, only those that offer it."""
    require_model(model)
    classes = {rv: likelihood_class(rv.owner.op) for rv in model.observed_RVs}
    return [kind(model, rv) for rv, kind in classes.items() if issubclass(kind, protocol)]


def sole_likelihood[L: Likelihood](model: pm.Model, protocol: type[L]) -> L | None:
    """The model's likelihood, if it has just one and that offers ``protocol``."""
    found = likelihoods(model, protocol)
    return found[0] if found and len(model.observed_RVs) == 1 else None


def find_likelihood[L: Likelihood](
    model: pm.Model, protocol: type[L], name: str | None, what: str, keyword: str = "name"
) -> L:
    """The likelihood that a user's call is about, among those that offer ``protocol``; see `pick_likelihood`."""
    if not isinstance(model, pm.Model):
        raise InputError(f"model is a {type(model).__name__}. Give the model first, and then the result.")
    return pick_likelihood(likelihoods(model, protocol), name, what, keyword)


def pick_likelihood[L: Likelihood](found: list[L], name: str | None, what: str, keyword: str = "name") -> L:
    """The only one of ``found``, or the one whose factory or observed variable is called ``name``.

    For messages, ``what`` says what is sought, such as "Markov chain", and ``keyword`` is the user's argument.
    """
    if not found:
        raise ModelError(f"The model has no {what}. Pass a model that has one.")
    chosen = [each for each in found if name == each.rv.name]
    chosen = chosen or [each for each in found if name in (None, each.factory_name)]
    if len(chosen) != 1:
        names = [each.factory_name for each in found]
        if len(set(names)) < len(names):
            names = [each.rv.name for each in found]
        raise InputError(
            f"{keyword} is {name!r}. Choose the {what} by giving {keyword}= one of {listing(names)}."
        )
    return chosen[0]
