"""Primate mitochondrial DNA on a known tree: choose a substitution model, then look at what it says."""

import likebayes_pm as lb

alignment = lb.read_alignment(lb.example_data("primates.nex"))
tree = lb.read_tree(lb.example_data("primates.nwk"))
models = {name: lb.phylogeny(alignment, tree, name) for name in ("HKY85", "HKY85+G4")}
print(lb.compare(models, random_seed=1, progressbar=False).table)

model = models["HKY85+G4"]
print("Profile interval of kappa:", lb.fit_ml(model).interval("kappa").values)
posterior = lb.sample(model, random_seed=1, progressbar=False)
print(lb.summary(posterior).loc[["kappa", "gamma_shape", "tree_length"]])

ancestor = lb.ancestral_states(model, posterior).sel(node=tree.mrca("Homo_sapiens", "Pan"))
print("The ancestor of humans and chimpanzees begins", "".join(ancestor.idxmax("character").values[:60]))

lb.plot_tree(model, posterior).savefig("primates_tree.png")
lb.plot_site_rates(model, posterior).savefig("primates_rates.png")
lb.write_fitted_tree(model, posterior, "primates.tree", overwrite=True)
