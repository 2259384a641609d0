"""A model as text: its priors as a user would write them, and the lines that the model prints as."""

from collections.abc import Iterable
from types import MethodType
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.abstract import MeasurableOp
from pymc.printing import str_for_model
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import DenseTensorType, TensorType

from likebayes_pm.core.graphs import current_values, interpret, random_parents, unwrap

MAX_SHOWN = 20  # entries of a fixed value or a prior's parameter
_MAX_VALUE_LENGTH = 60  # characters of a fixed value in a printed model

# PyTensor's parameters as PyMC users spell them; "1/" marks a scale that PyMC takes as a rate.
_SPELLINGS = {
    "Beta": "alpha beta",
    "Cauchy": "alpha beta",
    "Dirichlet": "a",
    "Exponential": "1/lam",
    "Gamma": "alpha 1/beta",
    "HalfCauchy": "beta",
    "HalfNormal": "- sigma",
    "InverseGamma": "alpha beta",
    "LogNormal": "mu sigma",
    "Normal": "mu sigma",
    "StudentT": "nu mu sigma",
    "TruncatedNormal": "mu sigma lower upper",
    "Uniform": "lower upper",
}


def print_readably(model: pm.Model) -> None:
    """Have ``model.str_repr()`` and a notebook show `model_text`.

    PyMC would list the arrays that a likelihood's kernel takes, and a prior's numbers as ``<constant>``.
    """
    model.str_repr = MethodType(model_text, model)
    vars(model).pop("_repr_latex_", None)  # which a notebook would prefer


def model_text(model: pm.Model, formatting: str = "plain", include_params: bool = True) -> str:
    """A line for each fixed value, prior, derived quantity and likelihood. Other formats are PyMC's."""
    if formatting != "plain" or not include_params:
        return str_for_model(model, formatting, include_params)
    fixed = _fixed_values(model)
    named = [*fixed, *model.free_RVs, *model.deterministics, *model.observed_RVs]

    def parents(variable: Variable) -> str:
        found = set(ancestors(variable.owner.inputs if variable.owner else [], blockers=named))
        return ", ".join(parent.name for parent in named if parent in found)

    ours = [rv for rv in model.basic_RVs if _has_kernel_inputs(rv)]
    texts = DistributionText(model, [rv for rv in model.basic_RVs if rv not in ours])()
    texts |= {rv.name: f"{_family(rv)}({parents(rv)})" for rv in ours}
    lines = [
        *((v, f"= {_briefly(value)}") for v, value in fixed.items()),
        *((rv, f"~ {texts[rv.name]}") for rv in model.free_RVs),
        *((v, f"= f({parents(v)})") for v in model.deterministics),
        *((rv, f"~ {texts[rv.name]}, observed") for rv in model.observed_RVs),
        *((v, f"~ Potential({parents(v)})") for v in model.potentials),
    ]
    width = max((len(v.name) for v, _ in lines), default=0)
    return "\n".join(f"{v.name:>{width}} {text}{_dimensions(model, v)}" for v, text in lines)


def _has_kernel_inputs(rv: Variable) -> bool:
    """Whether this is one of our distributions, and does not name its parameters as its users do."""
    return hasattr(rv.owner.op, "log_density") and not hasattr(rv.owner.op, "parameter_names")


def _fixed_values(model: pm.Model) -> dict[Variable, NDArray]:
    """The data that the likelihoods take as given. Arrays of whole numbers are indices, and are left out."""
    inputs = [v for rv in model.observed_RVs for v in rv.owner.inputs]
    used = set(ancestors(inputs, blockers=model.basic_RVs))
    used -= set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
    shown = [
        v
        for v in model.data_vars
        if v in used and isinstance(v.type, DenseTensorType) and (v.ndim == 0 or v.dtype.startswith("float"))
    ]
    return dict(zip(shown, current_values(shown), strict=True))


def _briefly(value: NDArray) -> str:
    text = numbers_text(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else "Data"


def _dimensions(model: pm.Model, variable: Variable) -> str:
    dims = [dim for dim in model.named_vars_to_dims.get(variable.name) or () if model.coords.get(dim)]
    return f"  [{', '.join(f'{dim}: {len(model.coords[dim])}' for dim in dims)}]" if dims else ""


def _family(rv: Variable) -> str:
    op = rv.owner.op
    return getattr(op, "_print_name", (getattr(op, "name", "Custom"),))[0]


def numbers_text(values: NDArray) -> str:
    if values.size and np.all(values == values.flat[0]):
        return f"{values.flat[0]:.6g}"
    text = np.array2string(
        values.squeeze(), separator=", ", threshold=MAX_SHOWN, formatter={"all": "{:.6g}".format}
    )
    return " ".join(text.split())


class DistributionText:
    """Templates for the distributions of ``rvs``, filled in with the numbers that the model holds when called."""

    def __init__(self, model: pm.Model, rvs: Iterable[Variable]) -> None:
        self._model = model
        self._numbers: list[Variable] = []
        self._templates = {rv.name: self._distribution(rv) for rv in rvs}
        self._evaluate = interpret([], self._numbers) if self._numbers else list

    def __call__(self) -> dict[str, str]:
        numbers = [numbers_text(value) for value in self._evaluate()]
        return {name: template.format(*numbers) for name, template in self._templates.items()}

    def _distribution(self, rv: Variable) -> str:
        op, family = rv.owner.op, _family(rv)
        if getattr(op, "signature", None) is None:
            inputs = [v for v in rv.owner.inputs if isinstance(v.type, TensorType)]
        else:
            inputs = op.dist_params(rv.owner)
        names = getattr(op, "parameter_names", _SPELLINGS.get(family, "")).split()
        if len(names) != len(inputs):
            names = [""] * len(inputs)
        arguments = [
            self._argument(name, value) for name, value in zip(names, inputs, strict=True) if name != "-"
        ]
        return f"{_escape(family)}({', '.join(arguments)})"

    def _argument(self, name: str, value: Any) -> str:
        value = unwrap(value)
        if name.startswith("1/"):
            name = name[2:]
            value = unwrap(value.owner.inputs[0]) if value.owner_op == pt.reciprocal else 1 / value
        label = f"{name}=" if name else ""
        if value in self._model.basic_RVs:
            return label + _escape(value.name)
        if isinstance(value.owner_op, MeasurableOp):
            return label + self._distribution(value)
        if parents := random_parents(self._model, [value]):
            return label + _escape(f"f({', '.join(parent.name for parent in parents)})")
        if not isinstance(value.type, DenseTensorType):
            return f"{label}a sparse matrix"
        self._numbers.append(value)
        return f"{label}{{{len(self._numbers) - 1}}}"


def _escape(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
