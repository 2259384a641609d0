"""The textbook's Bayesian networks: Figure 11, a Markov chain, a tree, and the five genes of Exercise 31."""

import numpy as np

import likebayes_pm as lb

# Figure 11
figure_11 = "U -> V -> W, Y -> V, U -> X"
separated = lb.d_separated(figure_11, "W", ["U", "X"], given="V")
print("W is independent of U and X given V:", separated)
print("Markov blanket of U:", sorted(lb.markov_blanket(figure_11, "U")))

# Example 27: the patient of Exercise 19, healthy (H) or diseased (D), as a chain of five nodes
days = [f"day{day}" for day in range(1, 6)]
transition = {"H": {"H": 0.4, "D": 0.6}, "D": {"H": 0.9, "D": 0.1}}
chain = lb.discrete_network(
    " -> ".join(days), dict.fromkeys(days, transition) | {"day1": {"H": 0.7, "D": 0.3}}
)
path_probability = np.exp(chain.query(dict(zip(days, "DDHHD", strict=True))).log_evidence)
print(f"P(DDHHD) = {path_probability:.5f}, from {lb.parameter_count(chain)} free parameters")

# Example 28: one alignment column on the tree of Figure 12, with Jukes-Cantor branches of length 0.1
tree = lb.network_graph("Z4 -> X1, Z4 -> Z3 -> Z1 -> X2, Z1 -> X3, Z3 -> Z2 -> X4, Z2 -> X5")
branch = 0.25 + (np.eye(4) - 0.25) * np.exp(-0.4 / 3)
phylogeny = lb.discrete_network(
    tree, dict.fromkeys(tree, branch) | {"Z4": [0.25] * 4}, dict.fromkeys(tree, tuple("ACGT"))
)
column = phylogeny.query({"X1": "A", "X2": "C", "X3": "C", "X4": "A", "X5": "G"})
print(f"Log probability of the column: {column.log_evidence:.4f}; the root: {column.marginals['Z4']}")

# Exercise 31. The graph is assumed; the exercise says only that A and E are upstream of C.
graph = "A -> B, A -> C, E -> C, C -> D"
model = lb.bayesian_network(lb.example_data("five_genes.csv"), graph)
genes = lb.fitted_network(model, lb.fit_ml(model))
print(lb.adjacency_matrix(graph), *genes.tables.values(), sep="\n\n")
joint = genes.joint(["A", "B", "C", "D", "E"]).to_series()
print(joint[joint > 0])
active = genes.query({"C": 1})
trigger = genes.most_probable({"C": 1}, nodes=["A", "E"])
print(active, trigger, sep="\n")

# Nine rows cannot make anything certain, as the posterior shows.
posterior = lb.sample(model, random_seed=1, progressbar=False)
print(lb.query_posterior(model, posterior, {"C": 1}, nodes=["A", "E"]))
lb.plot_network(graph, lb.edge_probabilities(lb.example_data("five_genes.csv"))).savefig("five_genes.png")
