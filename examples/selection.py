"""Did lysozyme evolve faster in the monkeys that ferment leaves? dN/dS as a regression on a trait of the branches.

codeml can give a group of branches one omega, or each branch its own. Here each branch has its own, drawn around
a line: log omega = baseline + effect * (share of the branch's descendants that eat leaves) + scatter.
"""

import numpy as np
import pymc as pm

import likebayes_pm as lb

alignment = lb.example_data("lysozyme.fasta")
tree = lb.read_tree(lb.example_data("lysozyme.nwk")).unrooted()
colobines = {"colobus_Cgu_Can", "langur_Sen_Sve", "langur_Tob_Tfr", "Douc_langur_Pne", "probiscis_Nla"}
leaf_eating = np.array([len(clade & colobines) / len(clade) for clade in tree.clades()[:-1]])

with pm.Model(coords={"lineage": tree.node_names()[:-1]}) as model:
    baseline, effect = pm.Normal("baseline", -1, 1.5), pm.Normal("effect", 0, 1.5)
    scatter = pm.HalfNormal("scatter", 0.7)
    log_omega = baseline + effect * leaf_eating + scatter * pm.Normal("deviation", dims="lineage")
    omega = pm.Deterministic("omega", pm.math.exp(log_omega), dims="lineage")
    lb.codon_phylogeny(alignment, tree, "free_ratio", omega=omega)

# A short run, to show the way. For a paper, leave draws, tune and chains at their defaults.
posterior = lb.sample(model, 150, tune=100, chains=1, random_seed=1, progressbar=False, log_likelihood=False)
print(lb.summary(posterior, ["baseline", "effect", "scatter", "kappa"]))
print("P(effect > 0) =", float((posterior.posterior["effect"] > 0).mean()))
print(posterior.posterior["omega"].median(["chain", "draw"]).to_series().nlargest(3))
