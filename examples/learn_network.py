"""From a table to a network: the best graph, how sure its edges are, and a query with credible intervals."""

import networkx as nx

import likebayes_pm as lb

cells = lb.read_table(lb.example_data("pathway.csv"))

# The experimenter sets the ligand, so nothing causes it.
forbidden = [(node, "ligand") for node in cells.columns]
best = lb.learn_network(cells, score="bdeu", forbidden=forbidden)
print(best)

graphs = lb.graph_posterior(cells, score="bdeu", forbidden=forbidden, random_seed=1)
print(graphs)
print("Stress acts on growth:", graphs.probability(lambda g: nx.has_path(g, "stress", "growth")).to_dict())
lb.plot_network(graphs).savefig("pathway.png", dpi=150)

model = lb.bayesian_network(cells, best, prior_sample_size=1)
posterior = lb.sample(model, random_seed=1, progressbar=False)
print(
    lb.query_posterior(model, posterior, {"growth": "slow", "ligand": "present"}, nodes=["stress", "kinase"])
)
lb.write_network(lb.fitted_network(model, posterior), "pathway_fitted.bif", overwrite=True)
