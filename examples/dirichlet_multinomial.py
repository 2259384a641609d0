"""The alleles of one forensic marker in six populations: do their frequencies differ, and by how much?"""

import likebayes_pm as lb

alleles = lb.example_data("str_allele_counts.csv")
model = lb.dirichlet_multinomial(alleles)

# For allele counts by population, the overdispersion is F_ST.
fit = lb.fit_ml(model)
print(f"F_ST by maximum likelihood: {fit.estimates['overdispersion'].item():.5f}")
posterior = lb.sample(model, random_seed=1, progressbar=False)
print(lb.summary(posterior).loc[["concentration", "overdispersion"]])

shared, varying = lb.evidence(lb.multinomial(alleles)), lb.evidence(model, posterior, random_seed=1)
print(f"Log Bayes factor for differences: {varying.log - shared.log:.2f} ± {varying.se:.2f}")
