"""The distribution of a codon alignment, and what it tells the inference routes."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.graphs import current_values, random_parents
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.protocols import Likelihood, NewData, Point, StandardTests
from likebayes_pm.io.sequences.alignment import Alignment
from likebayes_pm.phylo.alignment_likelihood import constants
from likebayes_pm.phylo.codon.alignments import read_codons
from likebayes_pm.phylo.codon.frequencies import COUNTED, counted_frequencies
from likebayes_pm.phylo.mixture.distribution import MixturePhylogenetic, MixturePhylogeneticRV, SiteMixture
from likebayes_pm.phylo.process import Process
from likebayes_pm.phylo.routes import KnownTreeRoutes

_USUAL = {"kappa": 2.5, "omega": 0.4, "omega_foreground": 1.0, "omega0": 0.1, "p": 0.4, "q": 0.6}
_USUAL |= {"conserved_share": 0.6}
_POSITIVE_STARTS = ((0.1, 3.0), (0.01, 15.0), (0.4, 1.5))
"""The weight and the omega of the positive class. The first is the usual start; the others are restarts."""


class CodonPhylogeneticRV(MixturePhylogeneticRV):
    """Two more inputs tell what the matrices were made from: the omegas, and whether they are MG94's."""

    likelihood = "likebayes_pm.phylo.codon.routes:CodonRoutes"
    name = "codon_phylogenetic"
    signature = MixturePhylogeneticRV.signature.replace("->", ",(m,g),()->")
    _print_name = ("CodonPhylogenetic", "\\operatorname{CodonPhylogenetic}")

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> tuple:
        return super()._supp_shape_from_params(dist_params[:-2])

    def simulate(self, rng: np.random.Generator, *parameters: NDArray) -> NDArray:
        return super().simulate(rng, *parameters[:-2])

    def log_density(self, value: Variable, *parameters: Any) -> Variable:
        return super().log_density(value, *parameters[:-2])


class CodonPhylogenetic(pm.Discrete):
    """A reversible `MixturePhylogenetic` of codons, which knows the omega of each class and group."""

    rv_op = CodonPhylogeneticRV()

    @classmethod
    def dist(
        cls, *arguments: Any, omegas: Variable, matrix: str, sites: Any, meanings: NDArray, **kwargs: Any
    ) -> Any:
        node = MixturePhylogenetic.dist(*arguments, sites=sites, meanings=meanings, reversible=True).owner
        return super().dist(
            [*node.op.dist_params(node), omegas, pt.constant(np.int8(matrix == "MG94"))], **kwargs
        )


class CodonLikelihood(SiteMixture, StandardTests):
    """An observed `CodonPhylogenetic` variable."""

    unit = "codon"
    evidence_tolerance = 0.1  # a smaller error costs many minutes, and changes no verdict
    parameter_names = (
        *Process._fields,
        *("class_weights", "parts", "parents", "groups", "meanings", "reversible", "omegas", "is_mg94"),
    )

    @cached_property
    def alignment(self) -> Alignment:
        return replace(super().alignment, alphabet="codon")

    @property
    def has_positive_class(self) -> bool:
        return any(label.endswith("positive") for label in self.labels("site_class"))

    @property
    def tested_omega(self) -> Variable | None:
        """The free variable that the model's null fixes or lacks: the last class's omega on the foreground."""
        names = ("omega2", "omega_s", "omega_foreground")
        return next((rv for name, rv in self._free.items() if name in names), None)

    @cached_property
    def _free(self) -> dict[str, Variable]:
        """The free variables behind the likelihood, by their names without a prefix."""
        parents = random_parents(self.model, self.inputs)
        return {rv.name.rpartition("::")[2]: rv for rv in parents if rv in self.model.free_RVs}

    # Data

    def read(self, data: Any) -> Alignment:
        return read_codons(data, self.alignment.states)

    def new_data(self, data: Any, **more: Any) -> NewData:
        new, frequencies = self.read(data), self.constant(self.parameters.roots)
        if frequencies is not None:
            impossible = [code for code in np.unique(new.codes) if not new.meanings[code] @ frequencies[0]]
            if impossible:
                raise InputError(
                    f"The alignment has {listing(new.symbols[code] for code in impossible)}, whose frequency in "
                    "this model is 0. Build a new model."
                )
        return super().new_data(new, **more)

    def counted_parameters(self) -> int:
        if (stored := self.model.named_vars.get(self.named("frequencies"))) not in self.model.data_vars:
            return 0
        [values] = current_values([stored])
        for kind in COUNTED:
            counted = counted_frequencies(self.alignment, kind)
            if counted.shape == values.shape and np.allclose(counted, values, rtol=1e-9, atol=0):
                return values.size - values.size // values.shape[-1]
        return 0

    # Starts

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        """The named models keep their classes apart, so the usual start and `restarts` are enough."""
        return KnownTreeRoutes.starts(self, rng, count)

    def start(self, values: dict[str, Any]) -> Point:
        return super().start(_USUAL | self._positive_class(*_POSITIVE_STARTS[0]) | values)

    def _positive_class(self, weight: float, omega: float) -> dict[str, Any]:
        p0 = 1 - weight if self.has_positive_class else _USUAL["conserved_share"]
        return {"p0": p0, "p2": weight, "omega2": omega, "omega_s": omega}

    def restarts(self, point: Point) -> list[Point]:
        """A positive class may be rare and strong, or common and weak, and each can be a local maximum."""
        if not self.has_positive_class:
            return []
        moved = {self.named(name) for name in ("p0", "p2", "omega2", "omega_s")}
        starts = (self.start(self._positive_class(*each)) for each in _POSITIVE_STARTS[1:])
        return list(
            filter(None, ({name: v for name, v in start.items() if name in moved} for start in starts))
        )

    # Tests

    def null_boundaries(self, null: Likelihood) -> int | None:
        """Yang and dos Reis (2011) for a null at omega = 1; the plain chi-square for one without the class.

        Without the class, its weight is on a boundary and its omega has no meaning. No mixture of chi-squares
        holds then, and the plain one errs on the safe side (Anisimova et al. 2001).
        """
        if not isinstance(null, CodonLikelihood) or not self._extends(null):
            return None
        labels, null_labels = self.labels("site_class"), null.labels("site_class")
        if labels == null_labels == ["all"]:
            return 0 if self.groups.any() and not null.groups.any() else None
        if self.tested_omega is None or not np.array_equal(self.groups, null.groups):
            return None
        if labels == [*null_labels, "positive"]:
            return 0
        held = null.model.named_vars.get(null.named(self.tested_omega.name.rpartition("::")[2]))
        return 1 if labels == null_labels and held is not None and null.constant(held) == 1 else None

    def _extends(self, null: "CodonLikelihood") -> bool:
        """Whether the tree, matrix and fixed values are those of ``null``, and all that it frees is free."""
        fixed = [
            {v.name.rpartition("::")[2]: current_values([v])[0] for v in each.model.data_vars}
            for each in (self, null)
        ]
        return (
            np.array_equal(self.parents, null.parents)
            and constants(self.parameters.is_mg94) == constants(null.parameters.is_mg94)
            and all(np.array_equal(value, fixed[1].get(name, np.nan)) for name, value in fixed[0].items())
            and null._free.keys() - {"p0"} <= self._free.keys()
        )


def codon_likelihood(model: pm.Model, name: str | None) -> CodonLikelihood:
    return find_likelihood(model, CodonLikelihood, name, "alignment from codon_phylogeny")
