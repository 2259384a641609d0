"""Simulation-based calibration (Talts et al. 2018): a prior draw ranks uniformly among draws from its posterior."""

import warnings

import numpy as np
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.core.protocols import HiddenStates
from likebayes_pm.inference.model.pointwise import total_log_likelihood
from likebayes_pm.inference.model.simulation import predictive_draws, prior_draws
from likebayes_pm.phylo.topology.encoding import canonical, clade_bits

DATA_SETS = 200
LEVEL = 0.001  # for each model, after allowing for the number of quantities


def simulate_into(model, point, rng):
    """Replace the model's data by a set simulated at ``point``, a single draw. The priors stay as they are."""
    simulated = predictive_draws(model, point, rng, 1)
    for likelihood in likelihoods(model):
        container = model[likelihood.data_name(likelihood.observed)]
        container.set_value(simulated[likelihood.rv.name][0].astype(container.dtype))
        if "rough_substitutions" in model.named_vars:  # a relaxed clock's coordinates follow the data
            lb.set_data(model, likelihood.alignment)


def steps_from_first_tip(topologies, tip):
    return np.array([sum(bits >> tip & 1 for bits in clade_bits(canonical(row)[0])) for row in topologies])


def quantities(model, draws):
    """The log-likelihood, which notices ignored data (Modrák et al. 2023), and features of each variable."""
    found = {"log-likelihood": total_log_likelihood(model, draws)}
    labels_are_arbitrary = any(
        any(likelihood.state_groups()) for likelihood in likelihoods(model, HiddenStates)
    )
    for name, values in draws.items():
        if name == "topology":  # its inner nodes are numbered at will
            found |= {f"steps to tip {tip}": steps_from_first_tip(values, tip) for tip in (1, 2, 3)}
            continue
        entries = values.reshape(len(values), -1)
        if entries.shape[1] == 1 or not labels_are_arbitrary:
            found[name] = entries[:, 0]
        if entries.shape[1] > 1:
            found |= {f"least {name}": entries.min(axis=1), f"greatest {name}": entries.max(axis=1)}
    return found


def worst_quantity(model, seed=0, data_sets=DATA_SETS):
    """The quantity whose ranks are least uniform, and its Kolmogorov-Smirnov p-value after Bonferroni."""
    rng = np.random.default_rng(seed)
    truths, ranks = prior_draws(model, data_sets, rng), {}
    for i in range(data_sets):
        truth = {name: values[i : i + 1] for name, values in truths.items()}
        simulate_into(model, truth, rng)
        with warnings.catch_warnings(action="ignore", category=lb.ReliabilityWarning):
            posterior = lb.sample(
                model, 250, chains=2, cores=1, random_seed=rng, progressbar=False, log_likelihood=False
            )
        true, drawn = (
            quantities(model, truth),
            quantities(model, parameter_draws(model, posterior, max_draws=99)),
        )
        for name, values in drawn.items():
            below, tied = np.sum(values < true[name]), np.sum(values == true[name])
            ranks.setdefault(name, []).append((below + rng.random() * (tied + 1)) / (len(values) + 1))
    p_values = {name: stats.kstest(found, "uniform").pvalue for name, found in ranks.items()}
    worst = min(p_values, key=p_values.get)
    return worst, min(1.0, p_values[worst] * len(p_values))
