"""Which Bayesian network best explains the columns of a table?

Each column depends only on its parents in a directed acyclic graph:

    P(x[1], ..., x[L]) = Π_i P(x[i] | parents of i)

A search finds the graph with the highest score. Its rivals are the best graph with at most one parent for
each node, and the graph without edges.

Priors: for labels, BDeu, under which each cell of a node's table has the Dirichlet concentration s / (cells
in the table), for a prior sample size s. For measurements, the normal-Wishart prior of the BGe score.

In the textbook: learning a network's structure, in section 7.
"""

from pathlib import Path
from typing import Literal

import pymc as pm

import likebayes_pm as lb


def build(
    table: Path | None = None,
    score: str = "auto",
    max_parents: int | None = None,
    kind: Literal["auto", "discrete", "gaussian"] = "auto",
    search_seed: int = 1,
) -> dict[str, pm.Model]:
    """The best graph, the best with at most one parent a node, and independent columns.

    The first two are chosen on the same rows that then judge them, which flatters them a little.
    A graph that is equivalent to an earlier one is left out.

    Parameters
    ----------
    table
        A file with a column for each node: all labels, or all measurements. Rows with missing cells are left
        out of the search but stay in the models. The default is a simulated signalling pathway.
    score
        What the search maximises: bic, bdeu, k2, bge or bge_scaled. By default bdeu or bge_scaled.
    max_parents
        The most parents that a node may have.
    kind
        discrete or gaussian, where the columns leave a doubt.
    search_seed
        The seed of the search, which is random beyond 13 columns.
    """
    data = lb.read_table(table or lb.example_data("pathway.csv"))
    models: dict[str, pm.Model] = {}
    graphs: list[lb.LearnedNetwork] = []
    for name, most in {"best graph": max_parents, "best forest": 1, "independent": 0}.items():
        found = lb.learn_network(
            data.dropna(), score=score, max_parents=most, kind=kind, random_seed=search_seed
        )
        if not any(lb.markov_equivalent(found, earlier) for earlier in graphs):
            graphs.append(found)
            models[name] = lb.bayesian_network(
                data, found, kind=kind, prior_sample_size=found.prior_sample_size
            )
    return models
