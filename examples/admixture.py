r"""A model family of your own, on the public names of likebayes_pm.extend: one individual's ancestry.

An individual draws a share q[k] of its genome from source population k, in which the allele counted at locus l
has the known frequency f[l, k]. Its genotype is the number of copies that it carries:

    g[l] ~ Binomial(2, p[l]),    p[l] = sum_k q[k] f[l, k]

This is the supervised admixture model, with the EM step of Tang, Peng, Wang and Risch (2005).
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from matplotlib.figure import Figure

import likebayes_pm as lb
from likebayes_pm import extend

# 1. Kernels: the log probability of each locus, and the gradient of a weighted sum of those terms.


@extend.kernel
def allele_probabilities(genotypes, ancestry, frequencies):
    if frequencies.shape != (len(genotypes), len(ancestry)):
        raise ValueError("The frequencies need a row for each locus and a column for each population.")
    return (frequencies * ancestry).sum(axis=1)


@extend.kernel
def locus_terms(genotypes, ancestry, frequencies):
    p = allele_probabilities(genotypes, ancestry, frequencies)
    return genotypes * np.log(p) + (2 - genotypes) * np.log1p(-p) + np.log(2) * (genotypes == 1)


@extend.kernel
def ancestry_gradient(genotypes, ancestry, frequencies, weights):
    p = allele_probabilities(genotypes, ancestry, frequencies)
    by_p = weights * (genotypes / p - (2 - genotypes) / (1 - p))
    return (frequencies.T * by_p).sum(axis=1)


# 2. The Op, which puts the kernels in PyTensor's graphs.


class LocusTerms(extend.KernelOp):
    signature = "i8(l),f8(k),f8(l,k)->f8(l)"
    differentiable = (1,)
    kernels = extend.Kernels(locus_terms, pullback=ancestry_gradient)


# 3. What the routes should know: the unit, an EM step and a figure.


class AdmixtureLikelihood(extend.EMStep, extend.Figures):
    unit = "locus"

    def em_step(self):
        variable = self.free(self.parameters.ancestry)
        frequencies = self.constant(self.parameters.frequencies)
        if variable is None or frequencies is None:
            return None  # under a hierarchy, say; the routes then use the gradient
        genotypes = self.value

        def step(point):
            ancestry = point[variable.name]
            p = frequencies @ ancestry
            copies = (genotypes / p) @ frequencies + ((2 - genotypes) / (1 - p)) @ (1 - frequencies)
            expected = ancestry * copies  # the expected number of gene copies from each population
            log_likelihood = locus_terms(genotypes, ancestry, frequencies).sum()
            return log_likelihood, {variable.name: expected / expected.sum()}

        return step

    def figures(self, result):
        [ancestry] = self.at(result, [self.parameters.ancestry])
        figure = Figure(figsize=(5, 2), layout="constrained")
        ax = figure.subplots()
        ax.barh(self.labels("population"), ancestry.mean(axis=0), xerr=ancestry.std(axis=0))
        ax.set(xlim=(0, 1), xlabel="Share of the genome")
        return {"Ancestry, with its standard deviation": figure}


# 4. The distribution: a simulator and a density.


class AdmixtureRV(extend.SimulatedRV):
    name = "admixture"
    signature = "(k),(l,k)->(l)"
    dtype = "int64"
    likelihood = AdmixtureLikelihood

    def simulate(self, rng, ancestry, frequencies):
        return rng.binomial(2, frequencies @ ancestry)

    def log_density(self, genotypes, ancestry, frequencies):
        return LocusTerms()(genotypes, ancestry, frequencies)


class Admixture(pm.Discrete):
    rv_op = AdmixtureRV()

    @classmethod
    def dist(cls, ancestry, frequencies, **kwargs):
        return super().dist([pt.as_tensor(ancestry), pt.as_tensor(frequencies)], **kwargs)


# 5. The factory, which checks the data and builds the model.


@extend.route
def admixture(genotypes, frequencies, *, ancestry=extend.FREE, name=""):
    """One individual's ancestry, from its genotypes and a DataFrame of frequencies by locus and population."""
    counts = extend.as_counts(genotypes, "genotypes")
    known = extend.as_numbers(frequencies, "frequencies")
    if counts.shape != known.shape[:1] or counts.max() > 2:
        raise lb.InputError(f"Give a genotype of 0, 1 or 2 for each of the {len(known)} loci.")
    if known.min() <= 0 or known.max() >= 1:
        raise lb.InputError("Give frequencies above 0 and below 1. Add a pseudocount to unseen alleles.")
    with extend.building(name) as model:
        locus = extend.dimension("locus", frequencies.index)
        population = extend.dimension("population", frequencies.columns)
        shares = extend.parameter(
            "ancestry",
            ancestry,
            default=lambda: extend.flat_dirichlet(population),
            support=extend.SIMPLEX,
            dims=[population],
        )
        Admixture(
            "genotypes",
            shares,
            extend.data("frequencies", known, [locus, population]),
            observed=extend.data("genotype_data", counts, [locus]),
            dims=locus,
        )
    return model


def simulated_study(loci=500, seed=1):
    """The genotypes of an individual with ancestry (0.6, 0.3, 0.1), and the three sources' frequencies."""
    rng = np.random.default_rng(seed)
    frequencies = pd.DataFrame(rng.uniform(0.05, 0.95, (loci, 3)), columns=["north", "south", "island"])
    return rng.binomial(2, frequencies @ [0.6, 0.3, 0.1]), frequencies


if __name__ == "__main__":
    genotypes, frequencies = simulated_study()
    mixed = admixture(genotypes, frequencies)
    northern = admixture(genotypes, frequencies, ancestry={"north": 1, "south": 0, "island": 0})

    print(lb.fit_ml(mixed, method="em").summary())
    comparison = lb.compare({"mixed": mixed, "northern": northern}, random_seed=1)
    print(comparison)
    comparison.report("admixture.html", overwrite=True)
