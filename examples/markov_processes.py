"""Three analyses with Markov processes: rainfall, disease progression and selection."""

import likebayes_pm as lb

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
