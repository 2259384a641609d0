"""A small model of each family, with proper priors. Its data only gives the simulated sets their size."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import likebayes_pm as lb

TREE = "((a:0.1,b:0.1):0.1,(c:0.1,d:0.1):0.1,e:0.1);"
TIP_DATES = {"a": 2010.0, "b": 2008.0, "c": 2009.0, "d": 2004.0, "e": 2005.0}
SHORT = pm.Exponential.dist(8)
RATE = pm.Gamma.dist(3, 0.5)


def rng():
    return np.random.default_rng(0)


def letters(length, generator, alphabet="ACGT"):
    return "".join(generator.choice(list(alphabet), length))


def alignment(sites=150):
    generator = rng()
    return {taxon: letters(sites, generator) for taxon in "abcde"}


def dated(sites=300, **options):
    rate = pm.LogNormal.dist(-4.5, 0.5)
    return lb.dated_phylogeny(alignment(sites), "(((a,b),(c,d)),e);", "JC69", clock_rate=rate, **options)


def coding_alignment(codons=40):
    generator = rng()  # without T there is no stop codon
    return {taxon: letters(3 * codons, generator, "ACG") for taxon in "abcde"}


def morphology_with_dna():
    """Two likelihoods on one unknown tree, whose lengths have a hierarchical prior."""
    traits = dict(zip("abcde", ["0" * 20, "1" * 20, "0" * 20, "0" * 20, "0" * 10 + "2" * 10], strict=True))
    with pm.Model() as model:
        tree = lb.unknown_tree(
            list("abcde"), branch_length=pm.LogNormal.dist(pm.Normal("typical", -2, 0.4), 0.7)
        )
        lb.phylogeny(alignment(60), tree, "K80", name="dna")
        lb.phylogeny(traits, tree, "Mkv", partition_rate=pm.Gamma.dist(4, 4), name="traits")
    return model


def answers(rows=60, columns="wxyz"):
    return pd.DataFrame(rng().choice(["no", "yes"], (rows, len(columns))), columns=list(columns))


def measurements(rows=25, columns="xyz"):
    return pd.DataFrame(rng().normal(3, 2, (rows, len(columns))), columns=list(columns))


def with_gaps(table):
    return table.mask(rng().random(table.shape) < 0.15)


def counts(size=40):
    return rng().poisson(6, size)


def genotypes():
    calls = rng().choice(["1/1", "1/2", "2/3"], (30, 3))
    return pd.DataFrame(calls, columns=list("uvw")).assign(population=list("abc") * 10)


def count_regression():
    with pm.Model() as model:
        predictor = pm.Normal("intercept", 1.5, 0.5) + pm.Normal("slope", 0, 0.5) * np.linspace(-1, 1, 40)
        lb.negative_binomial(counts(), mean=pm.math.exp(predictor), alpha=RATE)
    return model


def panel():
    visits = pd.DataFrame({"subject": np.repeat(range(20), 4), "state": rng().choice(["well", "ill"], 80)})
    return visits.assign(time=rng().exponential(1, (20, 4)).cumsum(axis=1).ravel())


def allele_series():
    return pd.DataFrame({"time": [0, 5, 10, 20], "count": [10, 12, 15, 14], "size": 30})


def pairs():
    generator = rng()  # long, so that the simulator has room for any pair that it is likely to draw
    return [(letters(200, generator), letters(200, generator)) for _ in range(4)]


def profile_rows():
    return {f"s{i}": "AC" + ("g" * 40 if i == 0 else "-" * 40) + "GT" for i in range(12)}


def mixed_model(groups=12):
    group = np.repeat(np.arange(groups), 4)
    with pm.Model() as model:
        effect = pm.HalfNormal("sd", 0.7) * pm.Normal("z", shape=groups)
        rate = pm.math.exp(pm.Normal("intercept", 1.5, 0.5) + effect[group])
        pm.Poisson("y", rate, observed=pm.Data("counts", counts(len(group))))
    return model


FAMILIES = {
    "mixed model": mixed_model,
    "hardy_weinberg": lambda: lb.hardy_weinberg([30, 15, 5]),
    "hardy_weinberg, inbred": lambda: lb.hardy_weinberg([30, 15, 5], inbreeding="free"),
    "hardy_weinberg, X-linked": lambda: lb.hardy_weinberg([20, 10, 5], males=[20, 10], inbreeding="free"),
    "hardy_weinberg, ABO": lambda: lb.hardy_weinberg([20, 10, 5, 25], phenotypes="ABO"),
    "hardy_weinberg, populations": lambda: lb.hardy_weinberg(dict.fromkeys("abcd", (15, 10, 5))),
    "hardy_weinberg, low coverage": lambda: lb.hardy_weinberg(
        stats.binom.pmf(np.arange(60)[:, None] % 3, 2, [0.01, 0.5, 0.99]),
        likelihoods="linear",
        inbreeding="free",
    ),
    "hardy_weinberg, many loci": lambda: lb.hardy_weinberg(genotypes(), inbreeding="free"),
    "hardy_weinberg, null alleles": lambda: lb.hardy_weinberg(
        genotypes(), null_freq="free", fst_by="population"
    ),
    "multinomial": lambda: lb.multinomial([5, 10, 15]),
    "dirichlet_multinomial": lambda: lb.dirichlet_multinomial(
        rng().poisson(8, (10, 3)) + 1, concentration=RATE
    ),
    "binomial": lambda: lb.binomial(counts(5), 20),
    "beta_binomial": lambda: lb.beta_binomial(counts(20), 20, concentration=RATE),
    "poisson": lambda: lb.poisson(counts()),
    "poisson, inflated and truncated": lambda: lb.poisson(
        counts(), rate=RATE, zero_inflation="free", truncate=(0, 8)
    ),
    "read_depth": lambda: lb.read_depth({1: 20, 60: 20}, depth=RATE, alpha=RATE, truncate=(1, None)),
    "negative_binomial": lambda: lb.negative_binomial(counts(), alpha=RATE),
    "poisson_mixture": lambda: lb.poisson_mixture(counts(), components=2),
    "normal": lambda: lb.normal(rng().normal(size=15)),
    "multivariate_normal": lambda: lb.multivariate_normal(rng().normal(size=(15, 2))),
    "multivariate_normal, three": lambda: lb.multivariate_normal(measurements()),
    "exponential": lambda: lb.exponential(rng().exponential(size=15)),
    "gamma": lambda: lb.gamma(rng().gamma(2, size=25), shape=RATE),
    "latent_class": lambda: lb.latent_class(answers(), classes=2),
    "latent_class, table": lambda: lb.latent_class(answers(20).assign(frequency=4), classes=2),
    "tag_survival": lambda: lb.tag_survival([80, 60, 45], released=100, tag_loss=0.1),
    "diagnostic_test": lambda: lb.diagnostic_test((10, 60), diseased=(15, 20), healthy=(3, 30)),
    "hidden_markov, poisson": lambda: lb.hidden_markov(counts(60), 2, emission="poisson"),
    "hidden_markov, normal": lambda: lb.hidden_markov(rng().normal(size=60), 2, emission="normal"),
    "hidden_markov, categorical": lambda: lb.hidden_markov(letters(80, rng()), 2, emission="categorical"),
    "hidden_markov, steps and turns": lambda: lb.hidden_markov(
        {"step": rng().gamma(2, 1, 60), "angle": rng().vonmises(0, 1, 60)},
        2,
        emission={"step": pm.Gamma, "angle": pm.VonMises},
        step_mu=pm.LogNormal.dist(0, 0.7),  # the defaults can simulate steps that underflow
        step_sigma=pm.LogNormal.dist(-1, 0.4),
    ),
    "hidden_markov, exposure at each step": lambda: lb.hidden_markov(
        counts(1000),
        2,
        emission="negative_binomial",
        exposure=rng().lognormal(0, 0.5, 1000),
        transition=[[0.95, 0.05], [0.05, 0.95]],
        initial=[0.5, 0.5],
        alpha=pm.Gamma.dist(4, 0.5),
    ),
    "hidden_markov, uneven positions": lambda: lb.hidden_markov(
        counts(1000),
        2,
        emission="poisson",
        positions=rng().uniform(0.5, 2, 1000).cumsum(),
        rate=[3, 9],
        switch_rates=pm.Gamma.dist(2, 10),
    ),
    "markov_chain": lambda: lb.markov_chain(letters(80, rng()), 1),
    "ctmc, censored, with a covariate of one move": lambda: lb.ctmc(
        panel().assign(
            age=np.repeat(rng().normal(size=20), 4), state=lambda t: t["state"].mask(t.index % 4 == 2, "?")
        ),
        rates=pm.Gamma.dist(2, 3),
        censored={"?": ["ill", "well"]},
        covariates={"well->ill": "age"},
    ),
    "negative binomial regression": count_regression,
    "ctmc": lambda: lb.ctmc(panel(), rates=pm.Gamma.dist(2, 3)),
    "wright_fisher": lambda: lb.wright_fisher(
        allele_series(), population_size=20, selection=pm.Uniform.dist(-0.3, 0.3)
    ),
    "phylogeny": lambda: lb.phylogeny(
        alignment(), TREE, "HKY85+G4", branch_length=SHORT, gamma_shape=pm.Gamma.dist(3, 3)
    ),
    "phylogeny, FreeRate": lambda: lb.phylogeny(alignment(), TREE, "TIM2e+R2", branch_length=SHORT),
    "phylogeny, unknown tree": lambda: lb.phylogeny(
        dict.fromkeys("abcdefgh", letters(40, rng())), None, "K80", branch_length=SHORT
    ),
    "phylogeny, unknown tree and model": lambda: lb.phylogeny(
        alignment(60), None, "mixed", branch_length=SHORT
    ),
    "phylogeny, unknown tree with partitions": lambda: lb.phylogeny(
        alignment(90), None, "K80", branch_length=SHORT, partitions="codon"
    ),
    "phylogeny, unknown tree with morphology and DNA": morphology_with_dna,
    "dated_phylogeny, strict": lambda: dated(dates=TIP_DATES, population_size=5),
    "dated_phylogeny, lognormal": lambda: dated(dates=TIP_DATES, population_size=5, clock="lognormal"),
    "dated_phylogeny, far from a clock": lambda: dated(
        2000, dates=TIP_DATES, population_size=5, clock="lognormal", clock_sigma=pm.Gamma.dist(16, 16)
    ),
    "dated_phylogeny, autocorrelated": lambda: dated(
        tree_prior="yule",
        birth_rate=pm.Gamma.dist(10, 40),
        clock="autocorrelated",
        clock_sigma=pm.Gamma.dist(4, 5),
    ),
    "codon_phylogeny, M0": lambda: lb.codon_phylogeny(
        coding_alignment(), TREE, "M0", frequencies="equal", branch_length=pm.Exponential.dist(4)
    ),
    "codon_phylogeny, M2a": lambda: lb.codon_phylogeny(
        coding_alignment(), TREE, "M2a", frequencies="equal", branch_length=pm.Exponential.dist(4)
    ),
    "phylo_hmm": lambda: lb.phylo_hmm(alignment(), TREE, "JC69", branch_length=SHORT),
    "pair_hmm": lambda: lb.pair_hmm(
        pairs(), substitution="JC69", mean_length=20, distance=pm.Gamma.dist(3, 10)
    ),
    "profile_hmm": lambda: lb.profile_hmm(profile_rows(), alphabet="dna", insert_extend=0.4),
    "profile_hmm, no gaps": lambda: lb.profile_hmm(["ACG"] * 12, alphabet="dna", gaps=False),
    "bayesian_network": lambda: lb.bayesian_network(answers(), {"x": ["w"], "y": ["w"], "z": ["x", "y"]}),
    "bayesian_network, hidden": lambda: lb.bayesian_network(
        answers(), dict.fromkeys("wxyz", "h"), hidden={"h": 2}
    ),
    "bayesian_network, gaps": lambda: lb.bayesian_network(with_gaps(answers(40, "xyz")), "x -> y -> z"),
    "bayesian_network, Gaussian": lambda: lb.bayesian_network(measurements(), "x -> y -> z, x -> z"),
    "bayesian_network, Gaussian with gaps": lambda: lb.bayesian_network(
        with_gaps(measurements()), "x -> y -> z, x -> z"
    ),
    "bayesian_network, Gaussian hidden": lambda: lb.bayesian_network(
        measurements(), dict.fromkeys("xyz", "h"), hidden=["h"]
    ),
}
