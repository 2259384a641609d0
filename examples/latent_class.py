"""Seven pathologists rate 118 slides: how many kinds of slide are there, and which is which?"""

import likebayes_pm as lb

ratings = lb.read_table(lb.example_data("carcinoma.csv"))
models = {k: lb.latent_class(ratings, classes=k) for k in (2, 3, 4)}
fits = {k: lb.fit_ml(model) for k, model in models.items()}
for k, fit in fits.items():
    print(f"{k} classes: log-likelihood {fit.log_likelihood:.4f}, BIC {fit.bic:.2f}")

best = min(fits, key=lambda k: fits[k].bic)
print(fits[best].estimates["item_probs"].sel(level="2").to_pandas().round(2))

posterior = lb.sample(models[best], random_seed=1, progressbar=False)
print(lb.state_probabilities(models[best], posterior).to_pandas().round(2))
