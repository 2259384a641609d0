"""Comparisons to report on, of conjugate models so that little compiles."""

from functools import cache

import numpy as np
import pymc as pm

import likebayes_pm as lb

AWKWARD = [
    "<script>alert(1)</script>",
    "=1+1",
    "a|b *c* _d_ `e`",
    "[x](y) ![x](y)",
    r"$\bad{$ &amp;",
    "日本猿",
]


def coin(prior=(1, 1)):
    """15 heads in 20, with a Beta prior or, given None, a fair coin."""
    with pm.Model() as model:
        chance = 0.5 if prior is None else pm.Beta("p", *prior)
        pm.Bernoulli("heads", chance, observed=pm.Data("tosses", np.repeat([1, 0], [15, 5])))
    return model


def coins():
    return {"biased": coin(), "fair": coin(None)}


@cache
def coin_comparison():
    return lb.compare(coins(), random_seed=11, progressbar=False)


def branches(taxa):
    with pm.Model(coords={"branch": taxa}) as model:
        length = pm.Gamma("branch_length", 2, 0.1, dims="branch")
        pm.Poisson("changes", length, observed=5 + np.arange(len(taxa)) % 30, dims="branch")
    return model


@cache
def awkward_comparison():
    """Awkward text as the names of taxa and of models."""
    analysis = lb.analyse(branches(AWKWARD), draws=100, random_seed=1, progressbar=False)
    return lb.compare(dict.fromkeys(AWKWARD[:2], analysis))
