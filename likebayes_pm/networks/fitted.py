"""From a model and its fit or posterior to a network, or to answers with credible intervals."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import logsumexp, softmax

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.errors import InputError
from likebayes_pm.core.likelihoods import find_likelihood
from likebayes_pm.core.options import route
from likebayes_pm.networks.discrete.network import Evidence, Network
from likebayes_pm.networks.gaussian.network import GaussianNetwork
from likebayes_pm.networks.graphs import known_nodes
from likebayes_pm.networks.junction_tree.layout import impossible_evidence
from likebayes_pm.networks.likelihood import RowLikelihood


@route
def fitted_network(
    model: pm.Model, result: Any = None, *, name: str | None = None
) -> Network | GaussianNetwork:
    """The network of a `bayesian_network` model at a fit, or at the mean of a posterior.

    No result is needed if every parameter is fixed. ``name`` picks one network of several in a model.
    """
    return find_likelihood(model, RowLikelihood, name, "Bayesian network").network(result)


@route
def query_posterior(
    model: pm.Model,
    posterior: Any,
    evidence: Evidence = None,
    *,
    nodes: Any = None,
    prob: float = 0.95,
    draws: int = 4000,
    name: str | None = None,
) -> pd.DataFrame:
    """A query of a `bayesian_network` model, with the uncertainty that its parameters leave.

    The exact query is repeated at up to ``draws`` draws of the posterior.

    Returns
    -------
    DataFrame
        A row for each state of each unobserved node, or of ``nodes``; for a Gaussian node, one for its
        conditional ``"mean"`` and one for its ``"sd"``. The columns are the posterior ``mean`` and ``sd`` of
        that answer and its equal-tailed interval, ``eti95_lb`` to ``eti95_ub``. ``predictive`` is the answer
        for a new row, whose evidence also counts towards the parameters. ``attrs["log_evidence"]`` is the log
        predictive probability of the evidence.
    """
    tail, network = (
        (1 - interval_probability(prob)) / 2,
        find_likelihood(model, RowLikelihood, name, "Bayesian network"),
    )
    wanted = network.nodes if nodes is None else known_nodes(nodes, network.nodes, "nodes")
    cells, values, logs = network.answers(posterior, evidence, whole_number(draws, "draws"))
    if len(logs) == 1 and model.free_RVs:
        raise InputError(
            "One point has no interval. Give a posterior, or use fitted_network(...).query(...)."
        )
    if (logs == -np.inf).all():
        raise impossible_evidence(evidence)
    values, weights = values[logs > -np.inf], softmax(logs[logs > -np.inf])
    lower, upper = np.quantile(values, [tail, 1 - tail], axis=0)
    table = pd.DataFrame(
        {
            "mean": values.mean(axis=0),
            "sd": values.std(axis=0),
            f"eti{100 * prob:g}_lb": lower,
            f"eti{100 * prob:g}_ub": upper,
            "predictive": network.predictive(values, weights),
        },
        pd.MultiIndex.from_tuples(cells, names=["node", "state"]),
    )
    rank = {node: place for place, node in enumerate(wanted)}
    kept = [i for i, (node, _) in enumerate(cells) if node in rank]
    table = table.iloc[sorted(kept, key=lambda i: rank[cells[i][0]])]
    table.attrs = {"log_evidence": float(logsumexp(logs) - np.log(len(logs)))}
    return table
