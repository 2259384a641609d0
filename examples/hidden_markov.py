"""Quiet and active periods in a century of earthquakes: how many, when, and what comes next."""

import likebayes_pm as lb

models = lb.catalogue("hidden_markov")
comparison = lb.compare(models, random_seed=1, progressbar=False)
print(comparison.table)

model = models["3 states"]
print(lb.summary(lb.fit_ml(model, random_seed=1)))
posterior = lb.sample(model, random_seed=1, progressbar=False)
print(lb.summary(posterior))

path = lb.viterbi(model, posterior)
print("Years in the most active state:", path.step[path == 2].values)
print(lb.forecast(model, posterior, 5, random_seed=1)[["mean", "lower", "upper"]].to_dataframe())

lb.plot_states(model, posterior).savefig("earthquake_states.png")
lb.plot_transitions(lb.fitted_chain(model, posterior)).savefig("earthquake_transitions.png")
