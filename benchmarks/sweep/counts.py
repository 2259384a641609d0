"""Counts, measurements and genotypes."""

import numpy as np
import pandas as pd

import likebayes_pm as lb
from benchmarks.population_genetics import simulated_study
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import ONE_CORE, SEEDED, SHORT_RUN, build_and_fit, generator, routes, vcf_file


@workload("observations", 100, 10_000)
def samples(n, time):
    rng = generator()
    counts, values = rng.negative_binomial(3, 0.3, n), rng.gamma(3, size=n)
    for factory in (lb.binomial, lb.beta_binomial):
        build_and_fit(time, factory, counts, counts.max() + rng.integers(10, size=n))
    for factory in (lb.normal, lb.exponential, lb.gamma):
        build_and_fit(time, factory, values)
    build_and_fit(time, lb.poisson, counts, exposure=values)
    mixture = build_and_fit(time, lb.poisson_mixture, counts)
    time(lb.state_probabilities, *mixture)
    build_and_fit(time, lb.multivariate_normal, rng.normal(size=(n, 4)))
    model, fit = build_and_fit(time, lb.negative_binomial, counts)
    time(lb.evidence, model, routes(time, model, fit), **ONE_CORE)
    time(lb.bootstrap, fit, 50, **ONE_CORE)


@workload("individuals", 100, 100_000)
def one_locus(n, time):
    counts = generator().multinomial(n, [0.6, 0.3, 0.1]).tolist()
    calls = np.repeat(["A/A", "A/G", "G/G"], counts).tolist()
    time(lb.hardy_weinberg, calls, label="from calls")
    time(lb.hardy_weinberg_test, counts)
    time(lb.hardy_weinberg_test, counts, males={"A": n // 2, "a": n // 6}, label="X-linked", **SEEDED)
    time(lb.plot_de_finetti, counts, power=0)
    time(lb.plot_simplex, counts, power=0)
    build_and_fit(time, lb.multinomial, counts, power=0)
    routes(time, *build_and_fit(time, lb.hardy_weinberg, counts, inbreeding="free", power=0))
    build_and_fit(time, lb.diagnostic_test, (n // 5, n), diseased=(45, 50), healthy=(4, 100), power=0)
    build_and_fit(time, lb.tag_survival, [int(n * 0.8**i) for i in range(1, 5)], released=n, power=0)
    build_and_fit(time, lb.read_depth, dict(enumerate(np.bincount(generator().poisson(30, n)))), power=0)
    time(lb.predictive_values, prevalence=0.005, sensitivity=0.9, specificity=0.95, power=0)
    time(lb.shotgun_coverage, n, read_length=100, genome_size=30 * n, power=0)
    time(lb.reads_needed, 0.99, read_length=100, genome_size=30 * n, power=0)


@workload("alleles", 3, 8)
def many_alleles(n, time):
    calls = [f"{a}/{b}" for a, b in generator().integers(100, 100 + n, (1000, 2))]
    time(lb.genotype_counts, calls, power=2)
    time(lb.hardy_weinberg_test, calls, replicates=10_000, power=2, **SEEDED)
    model, fit = build_and_fit(time, lb.hardy_weinberg, calls, inbreeding="free", power=2)
    routes(time, model, fit, power=2)


@workload("populations", 5, 200)
def populations(n, time):
    rng = generator()
    table = rng.multinomial(50, rng.dirichlet([12, 6, 2], n))
    model, _ = build_and_fit(time, lb.hardy_weinberg, {f"p{i}": row for i, row in enumerate(table.tolist())})
    time(lb.population_frequencies, model, lb.sample(model, **SHORT_RUN), **SEEDED)
    routes(time, *build_and_fit(time, lb.dirichlet_multinomial, table))


@workload("loci", 10, 200)
def many_loci(n, time):
    genotypes = time(lb.read_genotypes, simulated_study(generator(), n, 5, 40))
    time(lb.has_many_loci, genotypes, power=0)
    time(lb.f_statistics, genotypes, **SEEDED)
    time(lb.hardy_weinberg_scan, genotypes, label="by locus and population", **SEEDED)
    build_and_fit(time, lb.hardy_weinberg, genotypes, inbreeding="free")
    site = time(lb.read_genotype_likelihoods, lb.example_data("low_coverage.vcf.gz"), "1:10000", power=0)
    build_and_fit(time, lb.hardy_weinberg, site, inbreeding="free", label="likelihoods", power=0)


@workload("categories", 5, 100)
def categories(n, time):
    rng = generator()
    table = pd.DataFrame(rng.multinomial(20 * n, rng.dirichlet(np.full(n, 5), 30))).add_prefix("c")
    model, _ = build_and_fit(time, lb.multinomial, table.sum())
    time(lb.evidence, model)
    time(lb.sample, model, **SHORT_RUN)
    build_and_fit(time, lb.dirichlet_multinomial, table)
    build_and_fit(
        time, lb.multivariate_normal, rng.normal(size=(500, n // 20 + 2)), label="a twentieth", power=3
    )


@workload("subjects", 100, 2000)
def classes(n, time):
    rng = generator()
    answers = (rng.random((n, 12)) < rng.choice([0.15, 0.85], (3, 12))[rng.integers(3, size=n)]).astype(int)
    model, fit = build_and_fit(time, lb.latent_class, answers, classes=3)
    time(lb.state_probabilities, model, routes(time, model, fit))


@workload("variants", 100, 5000)
def scans(n, time):
    path = vcf_file("a.vcf", n, 200)
    time(lb.hardy_weinberg_scan, generator().multinomial(500, [0.6, 0.3, 0.1], n), label="counts")
    scan = time(lb.hardy_weinberg_scan, path, label="VCF")
    time(lb.hardy_weinberg_departures, scan)
    time(lb.plot_hardy_weinberg_scan, scan)
    time(lb.iter_hardy_weinberg_scan, path, population=[f"p{i % 5}" for i in range(200)])
