"""The answer does not depend on what else the process has imported, or is doing."""

import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.likelihoods import likelihood_class, likelihoods
from likebayes_pm.core.protocols import Likelihood
from tests.calibration.families import FAMILIES

DISTRIBUTIONS = [
    name
    for name in lb.__all__
    if inspect.isclass(kind := getattr(lb, name)) and issubclass(kind, pm.Distribution)
]

# Prints the Likelihood class of every random variable that importing one public distribution defines.
LIST_LIKELIHOODS = """
import sys, likebayes_pm as lb
getattr(lb, sys.argv[1])
from likebayes_pm.core.distributions import SimulatedRV
from likebayes_pm.core.likelihoods import likelihood_class

def subclasses(kind):
    return [found for child in kind.__subclasses__() for found in (child, *subclasses(child))]

for kind in subclasses(SimulatedRV):
    print(kind.__name__, likelihood_class(object.__new__(kind)).__name__)
"""

TABLE_BY_HAND = """
import likebayes_pm as lb, numpy as np, pymc as pm
with pm.Model() as model:
    rate = pm.Exponential("rate", 1.0)
    table, everything = np.array([109, 65, 22, 3, 1, 0]), np.array([0, 2**62])
    values = np.array([0, 1, 2, 3, 4, -1])
    lb.FrequencyTable("kicks", "events", 200, values, 1.0, np.ones(1), rate[None], 0.0, everything, observed=table)
print(lb.fit_ml(model).n_units)
"""


def fresh_process(script, *arguments):
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def subclasses(kind):
    return [found for child in kind.__subclasses__() for found in (child, *subclasses(child))]


def test_a_table_made_without_its_factory_counts_individuals():
    assert fresh_process(TABLE_BY_HAND).split() == ["200"]


@pytest.mark.slow
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_distribution_alone_has_its_familys_likelihood(name):
    alone = dict(line.split() for line in fresh_process(LIST_LIKELIHOODS, name).splitlines())
    with_all = {
        kind.__name__: likelihood_class(object.__new__(kind)).__name__ for kind in subclasses(SimulatedRV)
    }
    assert alone
    assert alone.items() <= with_all.items()


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_observed_variable_names_its_likelihood(family):
    for found in likelihoods(FAMILIES[family]()):
        if isinstance(found.rv.owner.op, SimulatedRV):
            assert type(found) is not Likelihood


def in_turn_and_in_threads(job, items, repeats):
    expected = [job(item) for item in items]
    with ThreadPoolExecutor(4) as pool:
        return expected * repeats, list(pool.map(job, items * repeats))


LOCI = [[50, 40, 10], [45, 10, 45], [10, 80, 10], [70, 10, 20]]


def test_fits_in_threads_equal_those_made_in_turn():
    def job(counts):
        fit = lb.fit_ml(lb.hardy_weinberg(counts, inbreeding="free"))
        return fit.log_likelihood, fit.estimates["inbreeding"].item(), fit.std_errors["inbreeding"].item()

    expected, found = in_turn_and_in_threads(job, LOCI, 10)
    assert found == expected


def test_threads_can_share_one_model_while_each_scores_its_own_data():
    model = lb.hardy_weinberg([81, 18, 1])
    fit = lb.fit_ml(model)

    def job(counts):
        return lb.score(model, fit, counts).elpd, lb.evidence(model).log

    expected, found = in_turn_and_in_threads(job, LOCI, 10)
    assert found == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["negative_binomial", "hidden_markov, poisson", "phylogeny", "bayesian_network, gaps", "ctmc"]
)
def test_analyses_in_threads_equal_those_made_in_turn(family):
    def job(seed):
        found = lb.analyse(FAMILIES[family](), draws=200, random_seed=seed, cores=1, progressbar=False)
        return found.fit.log_likelihood, found.evidence.log, found.loo.elpd, lb.summary(found).to_string()

    expected, found = in_turn_and_in_threads(job, [1, 2], 2)
    assert found == expected


@pytest.mark.slow
def test_workers_that_are_threads_of_this_process_do_not_wait_for_its_lock():
    distributed = pytest.importorskip("distributed")
    models = {"rare": lb.poisson([1, 0, 2], rate=pm.Gamma.dist(1, 2)), "any": lb.poisson([1, 0, 2])}
    with distributed.Client(
        processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as client:
        found = lb.compare(models, client=client, random_seed=1, progressbar=False)
    expected = lb.compare(models, cores=1, random_seed=1, progressbar=False)
    assert np.array_equal(found.table["elpd_loo"], expected.table["elpd_loo"])
