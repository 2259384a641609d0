"""The textbook's sample of 100 genotypes: its allele frequency by every route, and a test of equilibrium."""

import likebayes_pm as lb

genotypes = {"AA": 81, "Aa": 18, "aa": 1}
model = lb.hardy_weinberg(genotypes)

fit = lb.fit_ml(model)
print(lb.summary(fit))
print("Profile interval:", fit.interval("allele_freq").sel(allele="A").values)
print(lb.summary(lb.sample(model, random_seed=1, progressbar=False)))

comparison = lb.compare({"equilibrium": model, "free": lb.multinomial(genotypes)})
print(comparison.table)
print(f"Bayes factor for equilibrium: {comparison.bayes_factor('equilibrium', 'free'):.4f}")

lb.plot_de_finetti(genotypes).savefig("de_finetti.png")
lb.plot_simplex(genotypes, prior=10).savefig("simplex.png")
