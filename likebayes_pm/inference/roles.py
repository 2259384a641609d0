"""Which terms of a model are its prior and which its likelihood."""

from collections.abc import Iterable

import pymc as pm
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.graphs import random_parents


def declare(
    model: pm.Model, *, likelihood: Iterable[str] | str = (), prior: Iterable[str] | str = ()
) -> pm.Model:
    """Say whether each named term belongs to the likelihood or to the prior, where the model does not show it.

    Observed variables are the likelihood and free variables carry the prior, but two things are open.

    - A ``pm.Potential`` may be either. As a prior, it is normalised before any evidence is reported.
    - The middle level of a hierarchy, such as group effects drawn around a common mean. With ``prior=``,
      maximum likelihood drops their distribution and estimates each effect freely. With ``likelihood=``, it
      integrates them out by Laplace's method and estimates the level above. The posterior and the evidence
      are the same either way.

    The declaration stays with the model, through ``pm.do`` too. Returns the model.
    """
    for role, names in (("likelihood", likelihood), ("prior", prior)):
        for name in [names] if isinstance(names, str) else names:
            terms = {term.name: term for term in (*model.potentials, *model.free_RVs)}
            if name not in terms:
                raise InputError(
                    f"{role}= names {name!r}, which is no Potential or free variable of the model. "
                    f"Choose from {listing(terms)}."
                )
            terms[name].tag.role = role
    return model


def role(model: pm.Model, term: Variable) -> str | None:
    """The declared role of a term. A lone Potential in a model with no data can only be the likelihood."""
    alone = not model.observed_RVs and model.potentials == [term]
    imputed = isinstance(term.owner_op, PartialObservedRV) and term in model.free_RVs
    return getattr(term.tag, "role", "likelihood" if alone or imputed else None)


def imputed_jointly(model: pm.Model) -> list[Variable]:
    """The missing entries of multivariate observations. The likelihood integrates them out."""
    return [rv for rv in model.free_RVs if isinstance(rv.owner.op, PartialObservedRV)]


def likelihood_potentials(model: pm.Model) -> list[Variable]:
    return [term for term in model.potentials if role(model, term) == "likelihood"]


def latent_variables(model: pm.Model) -> list[Variable]:
    """The free variables that the likelihood integrates out."""
    return [rv for rv in model.free_RVs if role(model, rv) == "likelihood"]


def require_split(model: pm.Model) -> None:
    """Refuse a model whose likelihood is absent or ambiguous."""
    if names := [term.name for term in model.potentials if role(model, term) is None]:
        raise ModelError(
            f"The Potential {listing(names)} could be part of the likelihood or of the prior. Say which first: "
            f"lb.declare(model, likelihood={names}) or lb.declare(model, prior={names})."
        )
    if not model.observed_RVs and not likelihood_potentials(model):
        raise ModelError("The model has no likelihood. Give one of its variables data with observed=.")


def likelihood_parameters(model: pm.Model) -> list[Variable]:
    """The free variables that the likelihood depends on."""
    terms = [*model.observed_RVs, *latent_variables(model)]
    inputs = [*likelihood_potentials(model), *(v for rv in terms for v in rv.owner.inputs)]
    found = [*random_parents(model, inputs), *latent_variables(model)]
    return [rv for rv in model.free_RVs if rv in found]


def require_fixed_effects(model: pm.Model) -> None:
    """Refuse a hierarchy whose middle level has no declared role, since its ML estimate depends on that."""
    used = likelihood_parameters(model)
    middle = [
        rv.name
        for rv in used
        if role(model, rv) is None and any(p not in used for p in random_parents(model, rv.owner.inputs))
    ]
    if middle:
        raise ModelError(
            f"The model is a hierarchy, so the distribution of {listing(middle)} could count as likelihood "
            f"or as prior. To integrate it out and estimate the level above, call "
            f"lb.declare(model, likelihood={middle}); to estimate it freely, lb.declare(model, prior={middle})."
        )
