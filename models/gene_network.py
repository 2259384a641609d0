"""Do five genes depend on each other as a given network says?

Each gene is on or off, and depends only on its parents in the graph. For the default graph,

    P(A, B, C, D, E) = P(A) P(E) P(B | A) P(C | A, E) P(D | C)

The rivals drop one edge at a time, or all of them.

Priors: a gene's probabilities, for each state of its parents, ~ Dirichlet(1, 1).

In the textbook: Exercise 31, on the Bayesian networks of section 7.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import likebayes_pm as lb


def build(table: Path | None = None, graph: str = "A -> B, A -> C, E -> C, C -> D") -> dict[str, pm.Model]:
    """A network on a given graph, the same without each edge in turn, and independent genes.

    Parameters
    ----------
    table
        A file with a column for each gene. The default is the textbook's nine conditions.
    graph
        The edges. The default is an assumption: it puts A and E upstream of C, as the exercise says.
    """
    data = lb.read_table(table or lb.example_data("five_genes.csv"))
    edges = list(lb.network_graph(graph).edges)
    graphs = {"network": graph, "independent": []}
    graphs |= {
        f"without {a} -> {b}": [edge for edge in edges if edge != (a, b)] for a, b in edges if len(edges) > 1
    }
    return {name: lb.bayesian_network(data, own) for name, own in graphs.items()}


def in_plain_pymc() -> dict[str, pm.Model]:
    """One of the default models, written without the factories."""
    genes = pd.read_csv(lb.example_data("five_genes.csv"), index_col=0)
    parents = {"A": [], "B": ["A"], "C": ["A", "E"], "D": ["C"], "E": []}
    with pm.Model() as network:
        for gene, own in parents.items():
            table = pm.Dirichlet(f"{gene}_probs", np.ones([2] * len(own) + [2]))
            pm.Categorical(
                gene, table[tuple(genes[parent].to_numpy() for parent in own)], observed=genes[gene]
            )
    return {"network": network}
