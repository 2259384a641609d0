"""From a model and its fit or posterior to a network, or to answers with credible intervals."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import logsumexp, softmax

from likebayes_pm.core.checks import interval_probability, whole_number
from likebayes_pm.core.errors import InputError, ModelError, listing
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.options import route
from likebayes_pm.networks.discrete.network import Evidence, Network
from likebayes_pm.networks.gaussian.network import GaussianNetwork
from likebayes_pm.networks.graphs import known_nodes
from likebayes_pm.networks.junction_tree.layout import impossible_evidence
from likebayes_pm.networks.likelihood import RowLikelihood


def _network_of(model: pm.Model, name: str | None) -> RowLikelihood:
    if not isinstance(model, pm.Model):
        raise InputError(f"The model is a {type(model).__name__}. Give one made by bayesian_network.")
    found = {s.prefix.removesuffix("::"): s for s in likelihoods(model) if isinstance(s, RowLikelihood)}
    if not found:
        raise ModelError("The model holds no Bayesian network. Give one made by bayesian_network.")
    if name not in found and (name is not None or len(found) > 1):
        raise InputError(
            f"name is {name!r}, and the model's networks are {listing(found)}. Give one as name=."
        )
    return next(iter(found.values())) if name is None else found[name]


@route
def fitted_network(
    model: pm.Model, result: Any = None, *, name: str | None = None
) -> Network | GaussianNetwork:
    """The network of a `bayesian_network` model at a fit, or at the mean of a posterior.

    No result is needed if every parameter is fixed. ``name`` picks one network of several in a model.
    """
    return _network_of(model, name).network(result)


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
    tail, network = (1 - interval_probability(prob)) / 2, _network_of(model, name)
    wanted = network.nodes if nodes is None else known_nodes(nodes, network.nodes, "nodes")
    cells, values, logs = network.answers(posterior, evidence, whole_number(draws, "draws"))
    if len(logs) == 1 and model.free_RVs:
        raise InputError(
            "One point has no interval. Give a posterior, or use fitted_network(...).query(...)."
        )
    if (logs == -np.inf).all():
        raise impossible_evidence(evidence)
    values, weights = values[logs > -np.inf], softmax(logs[logs > -np.inf])
    predictive = weights @ values
    if not np.issubdtype(network.value.dtype, np.integer):  # the sd of a mixture of normals
        variances = values[:, 1::2] ** 2 + (values[:, ::2] - predictive[::2]) ** 2
        predictive[1::2] = np.sqrt(weights @ variances)
    lower, upper = np.quantile(values, [tail, 1 - tail], axis=0)
    table = pd.DataFrame(
        {
            "mean": values.mean(axis=0),
            "sd": values.std(axis=0),
            f"eti{100 * prob:g}_lb": lower,
            f"eti{100 * prob:g}_ub": upper,
            "predictive": predictive,
        },
        pd.MultiIndex.from_tuples(cells, names=["node", "state"]),
    )
    rank = {node: place for place, node in enumerate(wanted)}
    table = table.iloc[
        sorted((i for i, cell in enumerate(cells) if cell[0] in rank), key=lambda i: rank[cells[i][0]])
    ]
    table.attrs = {"log_evidence": float(logsumexp(logs) - np.log(len(logs)))}
    return table
