"""The distribution of the genotype counts of many loci in many populations."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, listing
from likebayes_pm.core.graphs import current_values, random_parents, shape_of
from likebayes_pm.core.ops import KernelOp, Kernels, LikelihoodOp
from likebayes_pm.core.protocols import Figures, NewData, Point, SampleSpace, StartingValues
from likebayes_pm.counts.dirichlet_multinomial import draw_row_probs
from likebayes_pm.counts.hardy_weinberg.loci import kernels, plots
from likebayes_pm.counts.hardy_weinberg.loci.f_statistics import from_components, variance_components
from likebayes_pm.io.genotypes.reading import read_genotypes
from likebayes_pm.io.genotypes.study import Study, count_study

_START_RANGE = (0.01, 0.9)


class SampleSummaries(KernelOp):
    signature = "i8(s,g),i8(g,x),i8(m),i8(l,s)->i8(a,s),i8(a,s),f8(l,s)"
    kernels = Kernels(kernels.sample_summaries)


class SampleTerms(LikelihoodOp):
    signature = "i8(a,s),i8(a,s),f8(l,s),i8(m),f8(a),f8(l,s),f8(l,s)->f8(l,s)"
    differentiable = (4, 5, 6)
    kernels = Kernels(
        kernels.sample_terms, pullback=kernels.sample_pullback, gradient=kernels.sample_gradient
    )


class ManyLociLikelihood(StartingValues, Figures):
    unit = "locus-population pair"

    @cached_property
    def study(self) -> Study:
        [first] = current_values([self.parameters.first])
        loci, labels = self.labels("locus"), self.labels("allele")
        alleles = [
            [label.removeprefix(f"{locus} ") for label in labels[start:end]]
            for locus, start, end in zip(loci, first, first[1:], strict=False)
        ]
        study = Study(loci, self.labels("population"), alleles, self.value, np.zeros(0))
        return replace(study, individuals=study.sizes.max(axis=0))

    def pointwise_dims(self, ndim: int) -> tuple[str, ...]:
        return self.named("locus"), self.named("population")

    def multiplicities(self) -> NDArray:
        return (self.study.sizes > 0).astype(np.int64)

    def sample_space(self) -> SampleSpace:
        # Each sample's counts, in a form that does not depend on the names or the order of the alleles.
        study = self.study
        homozygous = study.pairs[:, 0] == study.pairs[:, 1]
        parts = [self.value**power * kind for kind in (homozygous, ~homozygous) for power in (1, 2, 3)]
        sums = np.add.reduceat(np.stack(parts, axis=-1), study.first_genotype, axis=1).swapaxes(0, 1)
        return SampleSpace(sums[study.sizes > 0], discrete=True, ordered=False)

    def new_data(self, data: Any, **more: Any) -> NewData:
        genotypes, own = read_genotypes(data, loci=self.study.loci, **more), self.study
        new = count_study(genotypes, own.alleles)
        if unknown := [name for name in new.populations if name not in own.populations]:
            raise InputError(f"The model lacks the populations {listing(unknown)}. Build a new model.")
        counts = np.zeros_like(self.value)
        counts[[own.populations.index(name) for name in new.populations]] = new.counts
        return NewData({self.data_name(self.observed): counts})

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        study, given, point = self.study, self.parameters, {}
        if (freq := self.free(given.allele_freq)) is not None:
            copies = 1 + study.copies
            point[freq.name] = copies / np.bincount(study.locus_of_allele, copies)[study.locus_of_allele]
        moments = from_components(np.nansum(variance_components(study), axis=0))
        values = {"inbreeding": moments["fis"], "fst": moments["fst"], "null_freq": moments["fis"] / 2}
        free = {rv.name: rv for rv in random_parents(self.model, [given.inbreeding, given.fst])}
        for name, value in values.items():
            if (rv := free.get(self.named(name))) is not None and isinstance(rv.owner.op, pm.Beta):
                point[rv.name] = np.full(shape_of(rv), np.clip(np.nan_to_num(value), *_START_RANGE))
        return [point] * (count or 1)

    def statistics(self, data: NDArray) -> dict[str, float]:
        components = variance_components(replace(self.study, counts=data))
        overall, by_locus = from_components(np.nansum(components, axis=0)), from_components(components)
        found = {"F_IS": overall["fis"], "sd of F_IS between loci": np.std(np.nan_to_num(by_locus["fis"]))}
        if len(data) > 1:
            found["F_ST"] = overall["fst"]
        return {name: float(np.nan_to_num(value)) for name, value in found.items()}

    def figures(self, result: Any) -> dict[str, Any]:
        inbreeding, fst = self.parameters.inbreeding, self.parameters.fst
        means = [inbreeding.mean(axis=1), inbreeding.mean(axis=0), fst.mean(axis=1)]
        by_locus, by_population, fst_by_locus = self.at(result, means, max_draws=500)
        caption = "The deficit of heterozygotes by locus and population"
        figures = {caption: plots.deficits(self.study, by_locus, by_population)}
        if len(self.value) > 1:
            figures["Differentiation by locus"] = plots.differentiation(self.study, fst_by_locus)
        return figures


class ManyLociRV(SimulatedRV):
    likelihood = ManyLociLikelihood
    name = "many_loci"
    signature = "(a),(l,s),(l,s),(g,x),(m),(l,s)->(s,g)"
    dtype = "int64"
    _print_name = ("ManyLoci", "\\operatorname{ManyLoci}")

    def simulate(
        self,
        rng: np.random.Generator,
        allele_freq: NDArray,
        inbreeding: NDArray,
        fst: NDArray,
        pairs: NDArray,
        first: NDArray,
        sizes: NDArray,
    ) -> NDArray:
        populations, alleles = sizes.shape[1], np.diff(first)
        counts, first_genotype = (
            np.zeros((len(pairs), populations), np.int64),
            np.searchsorted(pairs[:, 0], first),
        )
        for k in np.unique(alleles):
            loci, (i, j) = np.flatnonzero(alleles == k), np.triu_indices(k)
            shared = np.repeat(allele_freq[first[loci, None] + np.arange(k)], populations, axis=0)
            drift, f = fst[loci].ravel(), inbreeding[loci].reshape(-1, 1)
            own = draw_row_probs(rng, shared, drift / (1 - drift + 1e-100))
            probs = own[:, i] * np.where(i == j, f + (1 - f) * own[:, j], 2 * (1 - f) * own[:, j])
            drawn = rng.multinomial(sizes[loci].ravel(), probs / probs.sum(axis=1, keepdims=True))
            genotypes = first_genotype[loci, None] + np.arange(len(i))
            counts[genotypes] = drawn.reshape(len(loci), populations, -1).swapaxes(1, 2)
        return counts.T

    def log_density(
        self,
        value: Variable,
        allele_freq: Variable,
        inbreeding: Variable,
        fst: Variable,
        pairs: Variable,
        first: Variable,
        sizes: Variable,
    ) -> Variable:
        return SampleTerms()(
            *SampleSummaries()(value, pairs, first, sizes), first, allele_freq, inbreeding, fst
        )


class ManyLoci(pm.Discrete):
    """Population by genotype. ``inbreeding``, ``fst`` and ``sizes`` are locus by population; see `Study`."""

    rv_op = ManyLociRV()

    @classmethod
    def dist(
        cls, allele_freq: Any, inbreeding: Any, fst: Any, pairs: Any, first: Any, sizes: Any, **kwargs: Any
    ) -> Variable:
        inputs = allele_freq, inbreeding, fst, pairs, first, sizes
        return super().dist([pt.as_tensor(x) for x in inputs], **kwargs)
