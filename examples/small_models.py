"""The textbook's short examples: coverage, a diagnostic test, a binomial, a normal mean, and colonies."""

import numpy as np
import pymc as pm

import likebayes_pm as lb

human = {"read_length": 100, "genome_size": 3e9}
print(lb.shotgun_coverage(1e8, **human))
print(f"Reads to cover 99% ten times: {lb.reads_needed(0.99, min_depth=10, **human):,}")

print(lb.predictive_values(prevalence=0.005, sensitivity=0.9, specificity=0.95))
# The same test, if its accuracy rests on small studies and the prevalence is only roughly known.
test = lb.diagnostic_test(diseased=(45, 50), healthy=(10, 200), prevalence=pm.Beta.dist(5, 995))
print(lb.summary(lb.sample(test, random_seed=1, progressbar=False)))

print("7 successes in 10:", lb.fit_ml(lb.binomial(7, 10)).estimates["prob"].item())

heights = np.random.default_rng(1).normal(170, 8, size=25)
print(lb.summary(lb.sample(lb.normal(heights, sd=8), random_seed=1, progressbar=False)))

print(f"Three colonies at a mean of five: {np.exp(lb.log_likelihood(lb.poisson(3, rate=5))):.6f}")
