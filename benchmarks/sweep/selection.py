"""Codon models, and mixtures of rate matrices."""

import numpy as np

import likebayes_pm as lb
from benchmarks.sweep.clock import workload
from benchmarks.sweep.inputs import build_and_fit, evolved, routes


@workload("codons of 13 taxa", 30, 300)
def codons(n, time):
    bundled = lb.read_alignment(lb.example_data("hiv_env.fasta"))
    dna = bundled.select(sites=np.arange(3 * n) % bundled.n_sites)
    time(lb.codon_alignment, dna)
    time(lb.codon_matrices, 2.0, [0.1, 1.0], [0.25] * 4, power=0)
    model, fit = build_and_fit(time, lb.codon_phylogeny, dna, lb.example_data("hiv_env.nwk"), "M2a")
    posterior = routes(time, model, fit)
    for function in (lb.site_omegas, lb.site_classes, lb.plot_site_omegas):
        time(function, model, posterior, draws=50)
    for function in (lb.omega_sensitivity, lb.plot_omega_sensitivity):
        time(function, model, posterior, power=0)


@workload("sites of 12 taxa", 300, 3000)
def site_mixture(n, time):
    matrices = np.random.default_rng(0).gamma(2, 0.2, (3, 4, 4))
    build_and_fit(time, lb.mixture_phylogeny, *evolved(12, n), matrices)
