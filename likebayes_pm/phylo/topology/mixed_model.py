"""``substitution="mixed"``: the DNA model as a variable (Huelsenbeck, Larget and Alfaro 2004)."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from likebayes_pm.core.factory.building import claim, dimension
from likebayes_pm.phylo.process import Process
from likebayes_pm.phylo.substitution.rate_groupings import LEADERS


def add_grouped_rates() -> Variable:
    """Each group takes its first pair's share of a flat Dirichlet, so the groups' rates are flat Dirichlet too."""
    pairs = (dimension("pair", ["AC", "AG", "AT", "CG", "CT", "GT"]),)
    grouping = pm.Categorical(claim("rate_grouping"), np.full(len(LEADERS), 1 / len(LEADERS)))
    rates = pm.Dirichlet(claim("group_rates"), np.ones(6), dims=pairs)[pt.as_tensor(LEADERS)[grouping]]
    return pm.Deterministic(claim("exchange_rates"), rates / rates.sum(), dims=pairs)


def with_optional_gamma(process: Process) -> Process:
    """The process with its gamma rates or, as likely, with their mean for every site."""
    mean = process.rates.mean(axis=-1, keepdims=True)
    return process._replace(rates=pt.switch(pm.Bernoulli(claim("gamma_rates"), 0.5), process.rates, mean))
