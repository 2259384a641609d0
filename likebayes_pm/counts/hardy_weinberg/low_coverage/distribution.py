"""The distribution of sequencing reads at one site, when only their genotype likelihoods are known.

Likelihoods give the probability of an individual's reads only up to a factor. The factors are chosen so that,
under each genotype, the patterns of likelihoods that occur have probabilities that sum to one. The data are then
multinomial counts of patterns, which can be simulated. The factors depend on the data alone, so they cancel
from every test and Bayes factor; and with certain genotypes they are all one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Variable

from likebayes_pm.core.checks import as_numbers, refuse_entries
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.errors import InputError, choose
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.protocols import EMStep, NewData, Point, SampleSpace
from likebayes_pm.counts import plots
from likebayes_pm.counts.closed_forms import free_simplex
from likebayes_pm.counts.hardy_weinberg.genotypes import GenotypeProbs
from likebayes_pm.counts.hardy_weinberg.locus import Cells
from likebayes_pm.counts.multinomial import CellCountsLikelihood, MultinomialDensity
from likebayes_pm.io.genotypes.calls import split_call
from likebayes_pm.io.genotypes.locus import genotype_label, sorted_alleles
from likebayes_pm.io.tables.reading import as_table

type Scale = Literal["PL", "GL", "linear"]

_EM_STEPS = 300
_MAX_PHRED = 1000.0  # a likelihood further below the best is 0


class Patterns(NamedTuple):
    alleles: list[str]
    counts: NDArray
    """The individuals with each pattern."""
    probs: NDArray
    """Pattern by genotype, in the order of `Cells`: the probability of the pattern given the genotype."""


def read_patterns(source: Any, scale: Scale, alleles: Sequence[Any] | None) -> Patterns:
    """From a row of likelihoods for each individual. Rows that are missing or flat say nothing."""
    table = as_table(source, "genotypes")
    if table.iloc[:, 0].dtype.kind not in "iuf" and table.shape[1] > 3:  # the individuals' names
        table = table.iloc[:, 1:]
    values = as_numbers(table.replace(-np.inf, -_MAX_PHRED), "genotypes", missing=True)
    names, order = _genotype_order(list(table.columns), alleles)
    absent = np.isnan(values)
    refuse_entries(
        absent & ~absent.all(axis=1, keepdims=True), values, "genotypes", "Fill in or empty its row."
    )
    rule = "PL and linear likelihoods are 0 or more, and GL 0 or less; check likelihoods=."
    refuse_entries(values > 0 if scale == "GL" else values < 0, values, "genotypes", rule)
    values = values[~absent.any(axis=1)][:, order]
    if scale != "linear":
        phred = values if scale == "PL" else -10 * values
        phred = phred - phred.min(axis=1, keepdims=True)
        values = np.where(phred < _MAX_PHRED, 10 ** (-phred / 10), 0.0)
    values = values[np.ptp(values, axis=1) > 0]
    if not len(values):
        raise InputError("No individual's likelihoods favour any genotype. Give a site that has reads.")
    # A pattern for each certain genotype takes whatever probability the observed patterns leave it.
    certain = np.eye(len(order))
    rows = np.vstack([certain, values / values.max(axis=1, keepdims=True)]).astype(np.float32)
    patterns, which = np.unique(rows, axis=0, return_inverse=True)
    counts = np.bincount(which[len(order) :], minlength=len(patterns))
    probs = _pattern_probs(patterns.astype(float), counts)
    probs[which[: len(order)]] += certain * np.maximum(1 - probs.sum(axis=0), 0)
    return Patterns(names, counts, probs)


def _pattern_probs(patterns: NDArray, counts: NDArray) -> NDArray:
    """Scale each pattern so that the best free genotype frequencies predict its count; no column exceeds one."""
    freq, shares = np.full(patterns.shape[1], 1 / patterns.shape[1]), counts / counts.sum()
    for _ in range(_EM_STEPS):
        factors = shares / np.maximum(patterns @ freq, 1e-300)
        freq = freq * (factors @ patterns)
    return patterns * factors[:, None] / (factors @ patterns).max()


def _genotype_order(columns: list[Any], alleles: Sequence[Any] | None) -> tuple[list[str], list[int]]:
    """The alleles, and the column of each genotype: by its label, or else in the order of a VCF."""
    k = int(np.sqrt(2 * len(columns)))
    if k < 2 or k * (k + 1) // 2 != len(columns) or (alleles is not None and len(set(alleles)) != k):
        raise InputError(
            f"genotypes has {len(columns)} columns of likelihoods. Give one for each genotype of the alleles: 3 "
            "for two alleles, 6 for three, and so on."
        )
    calls = [frozenset(split_call(str(name))) for name in columns]
    seen = [next(iter(call)) for call in calls if len(call) == 1]
    pairs = Cells.codominant(k).pairs[:, :2].tolist()
    if len(seen) == k and set(calls) == {frozenset((a, b)) for a in seen for b in seen}:
        names = (
            sorted_alleles(seen) if alleles is None else [choose("alleles", str(a), seen) for a in alleles]
        )
        return names, [calls.index(frozenset((names[i], names[j]))) for i, j in pairs]
    default = ["A", "a"] if k == 2 else range(k)
    return list(map(str, default if alleles is None else alleles)), [j * (j + 1) // 2 + i for i, j in pairs]


def _genotype_probs(allele_freq: Variable, inbreeding: Variable, pairs: Variable) -> Variable:
    return GenotypeProbs()(allele_freq, inbreeding, pairs, pt.zeros_like(pairs[:, 0]))


class ReadPatternsLikelihood(CellCountsLikelihood, EMStep):
    def genotype_probs(self) -> Variable:
        return _genotype_probs(self.parameters.allele_freq, self.parameters.inbreeding, self.parameters.pairs)

    def cell_probs(self) -> Variable:
        return (self.parameters.pattern_probs * self.genotype_probs()).sum(axis=1)

    @property
    def pattern_probs(self) -> NDArray:
        return current_values([self.parameters.pattern_probs])[0]

    def sample_space(self) -> SampleSpace:
        rows = np.sort(self.pattern_probs, axis=1).astype(np.float32)  # whatever the order of the alleles
        return replace(super().sample_space(), observations=rows)

    def new_data(self, data: Any, **more: Any) -> NewData:
        scale = likelihood_scale(data, more.pop("likelihoods", None))
        if scale is None or more:
            raise InputError('The model takes genotype likelihoods, with likelihoods="PL", "GL" or "linear".')
        found = read_patterns(data, scale, self.labels("allele"))
        values = {
            self.data_name(self.observed): found.counts,
            self.data_name(self.parameters.pattern_probs): found.probs,
        }
        return NewData(values, {self.named("pattern"): range(len(found.counts))})

    def starts(self, rng: np.random.Generator, count: int | None) -> list[Point]:
        free, inbreeding = (
            free_simplex(self, self.parameters.allele_freq),
            self.constant(self.parameters.inbreeding),
        )
        if free is None or inbreeding is None or inbreeding > 0:
            return []
        size = len(self.labels("allele"))  # equal frequencies allow the most negative inbreeding
        return [{free.name: np.full(size, 1 / size)}] * (count or 1)

    def em_step(self) -> Callable[[Point], tuple[float, Point]] | None:
        """Share each individual among the genotypes, then count their alleles."""
        free = free_simplex(self, self.parameters.allele_freq)
        if free is None or self.constant(self.parameters.inbreeding) != 0:
            return None
        cells, seen = Cells.codominant(len(self.labels("allele"))), self.value > 0
        given, counts, constant = self.pattern_probs[seen], self.value[seen], self.log_orderings()

        def step(point: Point) -> tuple[float, Point]:
            [genotypes] = GenotypeProbs().run(point[free.name], 0.0, *cells)
            probs = given @ genotypes
            alleles = ((counts / probs) @ given * genotypes) @ cells.copies()
            return constant + counts @ np.log(probs), {free.name: alleles / alleles.sum()}

        return step

    def statistics(self, data: NDArray) -> dict[str, float]:
        calls = self._calls().T @ data
        heterozygous = Cells.codominant(len(self.labels("allele"))).heterozygous()
        return {"called heterozygotes": float(calls @ heterozygous)}

    def _calls(self) -> NDArray:
        """Pattern by genotype: 1 for the likeliest genotype."""
        return np.eye(self.pattern_probs.shape[1], dtype=np.int64)[self.pattern_probs.argmax(axis=1)]

    def figures(self, result: Any) -> dict[str, Any]:
        [probs], alleles = self.at(result, [self.cell_probs()], max_draws=500), self.labels("allele")
        labels = [genotype_label(alleles[i], alleles[j]) for i, j, _ in Cells.codominant(len(alleles)).pairs]
        calls = self._calls()
        figure = plots.observed_and_expected(labels, self.value @ calls, self.simulated(probs @ calls))
        return {"The likeliest genotypes, and what the model predicts of them at this depth": figure}


def likelihood_scale(genotypes: Any, given: Scale | None) -> Scale | None:
    """The scale of the likelihoods, or None for calls. `read_genotype_likelihoods` marks its tables."""
    is_marked = getattr(getattr(genotypes, "columns", None), "name", None) == "likelihood"
    return "linear" if given is None and is_marked else given


class ReadPatternsRV(SimulatedRV):
    likelihood = ReadPatternsLikelihood
    name = "read_patterns"
    signature = "(k),(),(g,x),(c,g),()->(c)"
    dtype = "int64"
    _print_name = ("GenotypeLikelihoods", "\\operatorname{GenotypeLikelihoods}")

    def simulate(
        self,
        rng: np.random.Generator,
        allele_freq: NDArray,
        inbreeding: NDArray,
        pairs: NDArray,
        pattern_probs: NDArray,
        n: NDArray,
    ) -> NDArray:
        probs = pattern_probs @ GenotypeProbs().run(allele_freq, inbreeding, pairs, np.zeros(len(pairs)))[0]
        return rng.multinomial(n, probs / probs.sum())

    def log_density(
        self,
        value: Variable,
        allele_freq: Variable,
        inbreeding: Variable,
        pairs: Variable,
        pattern_probs: Variable,
        n: Variable,
    ) -> Variable:
        probs = (pattern_probs * _genotype_probs(allele_freq, inbreeding, pairs)).sum(axis=1)
        return MultinomialDensity()(value, probs, pt.zeros_like(value), n[None])


class ReadPatterns(pm.Discrete):
    """The counts of each pattern of likelihoods among ``n`` individuals; see `Patterns`."""

    rv_op = ReadPatternsRV()

    @classmethod
    def dist(
        cls, allele_freq: Any, inbreeding: Any, pairs: Any, pattern_probs: Any, n: Any, **kwargs: Any
    ) -> Variable:
        return super().dist(
            [pt.as_tensor(x) for x in (allele_freq, inbreeding, pairs, pattern_probs, n)], **kwargs
        )
