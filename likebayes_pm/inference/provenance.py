"""What a result was computed from: priors, fixed values, data checksum, seed and versions."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import TensorType

from likebayes_pm.core.errors import InputError
from likebayes_pm.core.graphs import current_values, interpret, random_parents, unwrap
from likebayes_pm.core.result import Result
from likebayes_pm.inference.workspace import workspace

type RandomSeed = int | np.random.Generator | None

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


@dataclass(frozen=True, kw_only=True, eq=False)
class Provenance(Result):
    """The record that a methods section needs."""

    priors: dict[str, str]
    """Each free variable's prior, as text."""
    fixed: dict[str, str]
    """The short ``pm.Data`` values that are not observations: fixed parameters and prior settings."""
    data_checksum: str
    """SHA-256 of the observed values."""
    random_seed: int | None
    versions: dict[str, str]


def resolve_seed(random_seed: RandomSeed) -> int:
    """A seed that can be recorded. None draws a fresh one."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**31))
    if not isinstance(random_seed, int | np.integer) or not 0 <= random_seed < 2**63:
        raise InputError(f"random_seed is {random_seed!r}. Give a whole number from 0, or a NumPy Generator.")
    return int(random_seed)


def checksum(arrays: Iterable[NDArray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def data_checksum(model: pm.Model) -> str:
    return checksum(current_values([model.rvs_to_values[rv] for rv in model.observed_RVs]))


@cache
def versions() -> dict[str, str]:
    packages = {
        name: import_module(name).__version__
        for name in ("likebayes_pm", "pymc", "pytensor", "numba", "numpy")
    }
    return packages | {name: version(name) for name in ("arviz", "nutpie")}


def provenance(model: pm.Model, random_seed: int | None) -> Provenance:
    describe = workspace(model).keep("priors", lambda: _PriorText(model))
    observed = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
    settings = [v for v in model.data_vars if v not in observed and v.dtype.startswith("float")]
    pairs = zip(settings, current_values(settings), strict=True)
    return Provenance(
        priors=describe(),
        fixed={variable.name: _numbers(value) for variable, value in pairs if 0 < value.size <= 20},
        data_checksum=data_checksum(model),
        random_seed=random_seed,
        versions=versions(),
    )


def _numbers(values: NDArray) -> str:
    if values.size and np.all(values == values.flat[0]):
        return f"{values.flat[0]:.6g}"
    text = np.array2string(values.squeeze(), separator=", ", threshold=20, formatter={"all": "{:.6g}".format})
    return " ".join(text.split())


class _PriorText:
    """Templates for the priors, filled in with the numbers that the model holds when called."""

    def __init__(self, model: pm.Model) -> None:
        self._model = model
        self._numbers: list[Variable] = []
        self._templates = {rv.name: self._distribution(rv) for rv in model.free_RVs}
        self._evaluate = interpret([], self._numbers) if self._numbers else list

    def __call__(self) -> dict[str, str]:
        numbers = [_numbers(value) for value in self._evaluate()]
        return {name: template.format(*numbers) for name, template in self._templates.items()}

    def _distribution(self, rv: Variable) -> str:
        op = rv.owner.op
        family = getattr(op, "_print_name", (getattr(op, "name", "Custom"),))[0]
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
        self._numbers.append(value)
        return f"{label}{{{len(self._numbers) - 1}}}"


def _escape(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
