"""Deaths by horse kick in the Prussian army: did every corps run the same risk in every year?"""

import likebayes_pm as lb

kicks = lb.example_data("horse_kicks.csv")
model = lb.poisson(kicks)

fit = lb.fit_ml(model)
print(lb.summary(fit))
print("Profile interval of the rate:", fit.interval("rate").values)
print(lb.summary(lb.sample(model, random_seed=1, progressbar=False)))

rivals = {"one rate": model, "varying rates": lb.negative_binomial(kicks)}
comparison = lb.compare(rivals, random_seed=1, progressbar=False)
print(comparison.table)
print(f"Bayes factor for one rate: {comparison.bayes_factor('one rate', 'varying rates'):.3g}")
