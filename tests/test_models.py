"""The plain PyMC in ``models/`` is the same model as the factories make."""

import runpy
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytest

import likebayes_pm as lb

FILES = sorted((Path(__file__).parents[1] / "models").glob("*.py"))
WITH_PLAIN_PYMC = [path for path in FILES if "def in_plain_pymc" in path.read_text(encoding="utf-8")]


def log_prior(model, point):
    return sum(pm.logp(rv, point[rv.name]).sum().eval(mode="FAST_COMPILE") for rv in model.free_RVs)


def log_jacobian(plain, ours, point):
    """Plain PyMC may derive one of the factory's parameters, such as alpha from a uniform share."""
    derived = [plain[rv.name] for rv in ours.free_RVs if plain[rv.name] not in plain.free_RVs]
    sources = [rv for rv in plain.free_RVs if rv.name not in [own.name for own in ours.free_RVs]]
    slopes = [
        pytensor.grad(parameter, source).eval({source: point[source.name]}, mode="FAST_COMPILE")
        for parameter, source in zip(derived, sources, strict=True)
    ]
    return np.log(np.abs(slopes)).sum()


def log_likelihood(model, point):
    return lb.log_likelihood(model, **{rv.name: point[rv.name] for rv in model.free_RVs})


@pytest.mark.manual
@pytest.mark.parametrize("path", WITH_PLAIN_PYMC, ids=lambda path: path.stem)
def test_plain_pymc_has_the_likelihood_and_the_priors_of_the_factories(path):
    entry = runpy.run_path(str(path))
    built = entry["build"]()
    for key, plain in entry["in_plain_pymc"]().items():
        ours, variables = built[key], [*plain.free_RVs, *plain.deterministics]
        for values in zip(*pm.draw(variables, 3, random_seed=1, mode="FAST_COMPILE"), strict=True):
            point = {variable.name: value for variable, value in zip(variables, values, strict=True)}
            expected = (
                log_likelihood(plain, point),
                log_prior(plain, point) - log_jacobian(plain, ours, point),
            )
            assert np.isfinite(expected).all()
            found = log_likelihood(ours, point), log_prior(ours, point)
            assert found == pytest.approx(expected, rel=1e-9, abs=1e-9), key  # both are exact up to rounding
