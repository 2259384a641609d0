"""How omega varies over sites and branches in each named model (Yang 2007, and the papers that it lists)."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.factory.building import claim, dimension
from likebayes_pm.core.factory.parameters import Parameter, is_free, is_prior, parameter
from likebayes_pm.core.factory.priors import UniformOdds, probability
from likebayes_pm.core.factory.supports import NONNEGATIVE, POSITIVE, PROBABILITY, Support, is_random
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.ops import KernelOp, Kernels
from likebayes_pm.phylo.branch_lengths import in_label_order
from likebayes_pm.phylo.codon.beta_kernels import beta_medians, reverse_beta_medians

type Given = Mapping[str, Parameter]

BETA_CLASSES = 10
LOG_OMEGA_SD = 1.5
"""Of the default prior of an omega above 1, whose median is then 2.75, and whose 95% quantile is 19."""
_AT_LEAST_ONE = Support("a number that is 1 or more", 1.0)


class BetaMedians(KernelOp):
    """The medians of equally probable classes of Beta(p, q), from p, q and their number."""

    signature = "f8(),f8(),i8()->f8(n)"
    differentiable = (0, 1)
    kernels = Kernels(beta_medians, pullback=reverse_beta_medians)


class Classes(NamedTuple):
    """The site classes of a model."""

    labels: list[str]
    weights: Variable
    omegas: Variable
    """Class by group of branches. The last group is the foreground, if there is one."""


def _classes(rows: Mapping[str, tuple[Any, ...]]) -> Classes:
    """From each class's weight, followed by its omega in each group of branches."""
    table = pt.stack([pt.as_tensor(entry).astype("float64") for row in rows.values() for entry in row])
    table = table.reshape((len(rows), -1))
    return Classes(list(rows), table[:, 0], table[:, 1:])


def _ratio(name: str, given: Parameter, dims: tuple[str, ...] = ()) -> Variable:
    return parameter(name, given, default=UniformOdds.dist, support=NONNEGATIVE, dims=dims)


def _above_one(name: str, given: Parameter) -> Variable:
    def default() -> Variable:
        return pm.Truncated.dist(pm.LogNormal.dist(0.0, LOG_OMEGA_SD), lower=1.0)

    return parameter(name, given, default=default, support=_AT_LEAST_ONE)


def _three_shares(given: Given) -> tuple[Variable, Variable]:
    """Add the weights of M2a's classes. Return p2, and the share of the other sites that is conserved.

    The default priors of these two make (p0, p1, p2) flat Dirichlet, and each can reach its limits freely.
    """
    p0, p1 = (None if is_free(given[name]) else given[name] for name in ("p0", "p1"))
    if p0 is None and p1 is None:
        p2 = parameter("p2", given["p2"], default=lambda: pm.Beta.dist(1.0, 2.0), support=PROBABILITY)
        conserved = probability("conserved_share", given["conserved_share"])
        pm.Deterministic(claim("p0"), (1 - p2) * conserved)
        pm.Deterministic(claim("p1"), (1 - p2) * (1 - conserved))
        return p2, conserved
    others = [given["p2"], given["conserved_share"]]
    if any(value is None or is_prior(value) for value in (p0, p1)) or any(v is not None for v in others):
        raise InputError(
            "p0 and p1 must leave room for p2 = 1 - p0 - p1, so give both, as values or as variables of the model. "
            "Or leave both out, and give values or priors for p2= and conserved_share=, which is p0 / (p0 + p1)."
        )
    p0, p1 = probability("p0", p0), probability("p1", p1)
    if not is_random(p0 + p1) and not 0 < (total := current_values([p0 + p1])[0]) <= 1 + 1e-9:
        raise InputError(f"p0 + p1 is {total:g}. Give values whose sum is above 0 and at most 1.")
    rest = 1 - p0 - p1
    return pm.Deterministic(claim("p2"), rest if is_random(rest) else pt.maximum(rest, 0)), p0 / (p0 + p1)


def one_ratio(given: Given) -> Classes:
    return _classes({"all": (1, _ratio("omega", given["omega"]))})


def nearly_neutral(given: Given) -> Classes:
    p0, omega0 = probability("p0", given["p0"]), probability("omega0", given["omega0"])
    return _classes({"conserved": (p0, omega0), "neutral": (1 - p0, 1)})


def positive_selection(given: Given) -> Classes:
    p2, conserved = _three_shares(given)
    omega0, omega2 = probability("omega0", given["omega0"]), _above_one("omega2", given["omega2"])
    return _classes(
        {
            "conserved": ((1 - p2) * conserved, omega0),
            "neutral": ((1 - p2) * (1 - conserved), 1),
            "positive": (p2, omega2),
        }
    )


def beta(given: Given) -> Classes:
    p, q = (
        parameter(n, given[n], default=lambda: pm.LogNormal.dist(0.0, 1.0), support=POSITIVE) for n in "pq"
    )
    omegas = pt.specify_shape(BetaMedians()(p, q, BETA_CLASSES), BETA_CLASSES)
    labels = [f"beta{number + 1}" for number in range(BETA_CLASSES)]
    return Classes(labels, pt.as_tensor(np.full(BETA_CLASSES, 1 / BETA_CLASSES)), omegas[:, None])


def beta_and_omega(given: Given) -> Classes:
    labels, weights, omegas = beta(given)
    p0, omega_s = probability("p0", given["p0"]), _above_one("omega_s", given["omega_s"])
    weights = pt.concatenate([p0 * weights, (1 - p0)[None]])
    return Classes([*labels, "positive"], weights, pt.concatenate([omegas, omega_s[None, None]]))


def two_ratios(given: Given) -> Classes:
    return _classes({"all": (1, *(_ratio(name, given[name]) for name in ("omega", "omega_foreground")))})


def free_ratios(given: Given) -> Classes:
    model = pm.modelcontext(None)
    branches = list(model.coords[model.name_for("branch")])
    omega = in_label_order("omega", given["omega"], branches, "branch")
    return Classes(
        ["all"], pt.as_tensor([1.0]), _ratio("omega", omega, (dimension("branch", branches),))[None]
    )


def branch_site(given: Given) -> Classes:
    p2, conserved = _three_shares(given)
    omega0, omega2 = probability("omega0", given["omega0"]), _above_one("omega2", given["omega2"])
    return _classes(
        {
            "conserved": ((1 - p2) * conserved, omega0, omega0),
            "neutral": ((1 - p2) * (1 - conserved), 1, 1),
            "conserved, then positive": (p2 * conserved, omega0, omega2),
            "neutral, then positive": (p2 * (1 - conserved), 1, omega2),
        }
    )


class OmegaModel(NamedTuple):
    classes: Callable[[Given], Classes]
    """Adds the parameters to the current model."""
    parameters: tuple[str, ...]
    fixed: Mapping[str, float] = {}
    """What makes it the null of another model."""
    has_foreground: bool = False


_SHARES = ("p0", "p1", "p2", "conserved_share")
MODELS = {
    "M0": OmegaModel(one_ratio, ("omega",)),
    "M1a": OmegaModel(nearly_neutral, ("p0", "omega0")),
    "M2a": OmegaModel(positive_selection, (*_SHARES, "omega0", "omega2")),
    "M7": OmegaModel(beta, ("p", "q")),
    "M8": OmegaModel(beta_and_omega, ("p", "q", "p0", "omega_s")),
    "M8a": OmegaModel(beta_and_omega, ("p", "q", "p0"), {"omega_s": 1.0}),
    "two_ratio": OmegaModel(two_ratios, ("omega", "omega_foreground"), has_foreground=True),
    "free_ratio": OmegaModel(free_ratios, ("omega",)),
    "branch_site_A": OmegaModel(branch_site, (*_SHARES, "omega0", "omega2"), has_foreground=True),
    "branch_site_A_null": OmegaModel(branch_site, (*_SHARES, "omega0"), {"omega2": 1.0}, has_foreground=True),
}
