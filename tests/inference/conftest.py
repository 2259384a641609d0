"""Hand-written models that the inference tests share, so that each is compiled once."""

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb


def genotype_model(counts, alpha=1.0):
    with pm.Model(coords={"genotype": ["AA", "Aa", "aa"]}) as model:
        data = pm.Data("counts", np.array(counts), dims="genotype")
        p = pm.Beta("p", pm.Data("alpha", alpha), 1)
        pm.Deterministic("heterozygosity", 2 * p * (1 - p))
        probabilities = pm.math.stack([p**2, 2 * p * (1 - p), (1 - p) ** 2])
        pm.Multinomial("genotypes", data.sum(), probabilities, observed=data, dims="genotype")
    return model


def line_model(x, y):
    with pm.Model(coords={"row": range(len(x))}) as model:
        x, y = pm.Data("x", np.asarray(x, float), dims="row"), pm.Data("y", np.asarray(y, float), dims="row")
        mean = pm.Normal("intercept", 0, 10) + pm.Normal("slope", 0, 10) * x
        pm.Normal("response", mean, pm.HalfNormal("sd", 5), observed=y, dims="row")
    return model


@pytest.fixture(scope="session")
def genotypes():
    """Hardy-Weinberg proportions with a Beta(alpha, 1) prior; not conjugate as written."""
    return genotype_model


@pytest.fixture(scope="session")
def line():
    return line_model


@pytest.fixture(scope="session")
def points():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 4, 30)
    return x, 1 + 0.5 * x + rng.normal(0, 0.7, 30)


@pytest.fixture(scope="session")
def line_posterior(points):
    model = line_model(*points)
    return model, lb.sample(model, random_seed=1, progressbar=False)
