"""The textbook's Markov processes, then three analyses: rainfall, disease progression and selection."""

import numpy as np

import likebayes_pm as lb

# Example 17 and Exercise 19: health and disease.
disease = lb.Chain([[0.4, 0.6], [0.9, 0.1]], initial=[0.7, 0.3], states="HD")
for path in ("DDHHD", "HDHHDH"):
    print(f"P({path}) = {float(disease.path_probability(path)):.6f}")
print("Stationary:", disease.stationary().values)

# Example 18: a neutral allele with 3 of 20 copies fixes with probability 3/20.
print("Fixation:", float(lb.wright_fisher_chain(10).absorption_probabilities().sel(state=3, into=20)))

# Example 20 and Exercise 23: the Jukes-Cantor and Kimura models.
print(lb.ContinuousChain(0.1 * (1 - np.eye(4)), states="ACGT").transition(2).to_pandas())
kimura = lb.ContinuousChain([[0, 1, 4, 1], [1, 0, 1, 4], [4, 1, 0, 1], [1, 4, 1, 0]], states="ACGT")
print("Kimura's stationary distribution:", kimura.stationary().values)

# Examples 21 and 22: mutations at 2.5 per unit of time.
mutations = lb.PoissonProcess(2.5)
print(f"P(3 in 2 units) = {float(mutations.count_probability(3, time=2)):.6f}")
print(f"P(wait over 1 unit) = {float(mutations.waiting_probability(1)):.6f}")

# How many days does the rain remember, and how long is a dry spell?
orders = lb.catalogue("markov_order")
print(lb.compare(orders, random_seed=1).table)
rain = lb.fitted_chain(orders["order 1"], lb.sample(orders["order 1"], random_seed=1, progressbar=False))
print(lb.summary(rain.sojourn_times()))
lb.plot_transitions(rain, title="Daily rain on Alofi (mm)").savefig("rain.png")

# Vasculopathy after a heart transplant: the expected years of life in each grade.
model = lb.catalogue("disease_progression")["recovery"]
progression = lb.fitted_chain(model, lb.sample(model, random_seed=1, progressbar=False))
print(lb.summary(progression.absorption_times().sel(state=[1, 2, 3])))
lb.plot_occupancy(progression, 20, start=1).savefig("progression.png")

# Selection against drift.
samples = lb.example_data("allele_series.csv")
model = lb.wright_fisher(samples, population_size=2000)
drift = lb.wright_fisher(samples, population_size=2000, selection=0)
comparison = lb.compare({"selection": model, "drift": drift}, random_seed=1)
print(f"Bayes factor for selection: {comparison.bayes_factor('selection', 'drift'):.3g}")
lb.plot_allele_frequencies(model, lb.fit_ml(model)).savefig("allele.png")
