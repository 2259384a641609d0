"""Which terms of a model are its prior and which its likelihood."""

from collections.abc import Collection, Iterable

import pymc as pm
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.factory.supports import default_transform
from likebayes_pm.core.graphs import random_parents, require_model
from likebayes_pm.core.options import route


@route
def declare(
    model: pm.Model, *, likelihood: Iterable[str] | str = (), prior: Iterable[str] | str = ()
) -> pm.Model:
    """Say whether each named term of your own model belongs to the likelihood or to the prior.

    A ``pm.Potential`` may be either, and has to be declared. A free variable needs no declaration: `fit_ml`
    integrates out imputed values and the middle levels of a hierarchy, and estimates the rest. Declaring a free
    variable changes neither the posterior nor the evidence.

    Parameters
    ----------
    model
        The model. The declaration stays with it, through ``pm.do`` too.
    likelihood
        Names of Potentials that belong to the likelihood, and of latent variables, which maximum likelihood
        integrates out by Laplace's method.
    prior
        Names of Potentials that belong to the prior, which is then normalised before any evidence is reported;
        and of variables that maximum likelihood is to estimate freely, dropping their distributions.

    Returns
    -------
    pymc.Model
        The same model.

    Examples
    --------
    >>> import pymc as pm
    >>> import likebayes_pm as lb
    >>> with pm.Model() as model:
    ...     p = pm.Beta("p", 1, 1)
    ...     tosses = pm.Potential("tosses", 7 * pm.math.log(p) + 3 * pm.math.log(1 - p))
    >>> model = lb.declare(model, likelihood="tosses")
    >>> print(lb.fit_ml(model).point["p"].round(2))
    0.7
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
    """The free variables that every route takes as latent. `find_latent` adds those that only ML does."""
    return [rv for rv in model.free_RVs if role(model, rv) == "likelihood"]


def require_split(model: pm.Model) -> None:
    """Refuse a model whose likelihood is absent or ambiguous."""
    require_model(model)
    if names := [term.name for term in model.potentials if role(model, term) is None]:
        raise ModelError(
            f"The Potential {listing(names)} could be part of the likelihood or of the prior. Say which first: "
            f"lb.declare(model, likelihood={names}) or lb.declare(model, prior={names})."
        )
    if not model.observed_RVs and not likelihood_potentials(model):
        raise ModelError("The model has no likelihood. Give one of its variables data with observed=.")


def likelihood_parameters(model: pm.Model, latent: Collection[str] = ()) -> list[Variable]:
    """The free variables that the likelihood depends on, if it also integrates out those named in ``latent``."""
    hidden = [*latent_variables(model), *(model[name] for name in latent)]
    inputs = [
        *likelihood_potentials(model),
        *(v for rv in (*model.observed_RVs, *hidden) for v in rv.owner.inputs),
    ]
    found = [*random_parents(model, inputs), *hidden]
    return [rv for rv in model.free_RVs if rv in found]


def is_imputed(model: pm.Model, rv: Variable) -> bool:
    """Whether PyMC made this free variable for the missing entries of an observed one."""
    stem = rv.name.removesuffix("_unobserved")
    return stem != rv.name and any(other.name == f"{stem}_observed" for other in model.observed_RVs)


def is_censored(model: pm.Model, rv: Variable) -> bool:
    """Whether a free variable stands for censored data: only its ``Interval`` transform says what was seen."""
    confined = isinstance(model.rvs_to_transforms[rv], IntervalTransform)
    if not confined or isinstance(default_transform(rv), IntervalTransform):
        return False
    return rv not in _informed(model) and bool(random_parents(model, rv.owner.inputs))


def _informed(model: pm.Model) -> set[Variable]:
    return set(ancestors([*model.observed_RVs, *model.potentials, *imputed_jointly(model)]))


def predictions(model: pm.Model) -> list[Variable]:
    """Missing responses and forecasts: free variables that no data depend on, and which integrate to one."""
    informed = _informed(model)
    return [
        rv
        for rv in model.free_RVs
        if rv not in informed
        and (is_imputed(model, rv) or random_parents(model, rv.owner.inputs))
        and not is_censored(model, rv)
    ]
