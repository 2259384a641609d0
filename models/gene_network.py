"""The textbook's network of five genes, against simpler graphs (Exercise 31)."""

from pathlib import Path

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
