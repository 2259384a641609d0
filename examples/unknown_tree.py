"""Who is our closest relative? The tree of six primates, by likelihood and by its posterior."""

import likebayes_pm as lb

taxa = ["Homo_sapiens", "Pan", "Gorilla", "Pongo", "Hylobates", "M_mulatta"]
alignment = lb.read_alignment(lb.example_data("primates.nex")).select(taxa)

fit = lb.search_tree(alignment, ["JC69", "HKY85", "HKY85+G4"], bootstrap=100)
print(fit, fit.tree.newick(), sep="\n")

model = lb.phylogeny(alignment, substitution=fit.substitution)
posterior = lb.sample(model, 500, random_seed=1)
print(lb.credible_topologies(posterior))
print(lb.clade_bayes_factor(posterior, ["Homo_sapiens", "Pan"]))
print(lb.evidence(model, posterior, random_seed=1))

lb.write_consensus_tree(posterior, "consensus.nex", overwrite=True)
lb.plot_tree(lb.consensus_tree(posterior).rooted("M_mulatta")).savefig("consensus.png")
