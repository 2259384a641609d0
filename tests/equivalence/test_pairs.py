"""One model gives one answer, however it is written. A new model adds its pairs here."""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import likebayes_pm as lb
from benchmarks.population_genetics import simulated_study
from likebayes_pm.inference.model.data_signature import alignment_offsets, data_signature
from tests.equivalence.routes import Pair, check_bayesian_routes, check_likelihood_routes

rng = np.random.default_rng(7)
COUNTS = rng.negative_binomial(3, 0.4, 60)
HEIGHTS = rng.normal(1.7, 0.1, 30)
WAITS = rng.gamma(2.0, 3.0, 40)
SUCCESSES = rng.binomial(20, rng.beta(3, 5, 25))
SERIES = rng.poisson(np.repeat([2, 9, 2, 9, 2, 9], 15))
LEVELS = rng.normal(np.repeat([0, 3, 0, 3, 0, 3], 15))
GROUP = np.repeat(range(8), 6)
GROUPED = rng.normal(rng.normal(1, 1.2, 8)[GROUP])
ALLELES = pd.DataFrame(rng.multinomial(60, rng.dirichlet([6, 4, 2], 12)), columns=list("abc"))
GENES = pd.DataFrame(rng.normal(size=(40, 3)).cumsum(axis=1), columns=list("xyz"))
VISITS = pd.DataFrame(
    {
        "subject": np.repeat(range(40), 4),
        "time": rng.integers(5, 60, (40, 4)).cumsum(axis=1).ravel(),
        "state": np.array(["well", "ill"])[(rng.random((40, 4)) < 0.25).cumsum(axis=1).ravel() % 2],
    }
)
STUDY = simulated_study(np.random.default_rng(3), 8, 6, 25, inbreeding=0.2)
APES = lb.read_alignment(lb.example_data("primates.nex")).sequences()
APES = {taxon: APES[taxon][:400] for taxon in list(APES)[2:7]}
APE_TREE = "(({},{}),{},({},{}));".format(*APES)
HIV = lb.read_alignment(lb.example_data("hiv_env.fasta")).sequences()
HIV = dict(zip("abcd", (HIV[taxon] for taxon in ("U68496", "U68500", "U68503", "U68508")), strict=True))
TURNED_TREE = "(({1},{0}),(({4},{3}),{2}));".format(*APES)


def in_pymc(build):
    """A builder from a function that adds variables to a model."""

    def model(*arguments, **keywords):
        with pm.Model() as built:
            build(*arguments, **keywords)
        return built

    return model


@in_pymc
def genes_on_one_tree():
    tree, kappa = lb.unknown_tree(sorted(APES)), lb.UniformOdds("kappa")
    for name, sites, rate in (("x", slice(150), 1), ("y", slice(150, None), 2)):
        gene = {taxon: row[sites] for taxon, row in APES.items()}
        lb.phylogeny(gene, tree, "K80", kappa=kappa, partition_rate=rate, name=name)


def dated_dengue(redraw, unit):
    tree = "(((Philip_1964,Philip_1984),Philip_1956),(Thai_1978,Thai_1984));"
    taxa = lb.as_tree(tree).taxa
    dates = {taxon: (int(taxon[-4:]) - 1950) * unit for taxon in taxa}
    return lb.dated_phylogeny(
        lb.read_alignment(lb.example_data("dengue4.fasta")).select(taxa), redraw(tree), "JC69", dates=dates
    )


@in_pymc
def plain_poisson(link=lambda rate: rate):
    pm.Poisson("counts", link(pm.Exponential("rate", scale=COUNTS.mean())), observed=COUNTS)


@in_pymc
def count_regression(observe):
    observe(pm.math.exp(pm.Normal("intercept", 0, 3) + pm.Normal("slope") * np.linspace(-1, 1, 60)))


@in_pymc
def plain_negative_binomial():
    mean, alpha = pm.Exponential("mean", scale=COUNTS.mean()), lb.UniformOdds("alpha")
    pm.NegativeBinomial("counts", mu=mean, alpha=alpha, observed=COUNTS)


@in_pymc
def plain_normal():
    sd = lb.RootInverseGamma("sd", 1, HEIGHTS.var() / 2)
    pm.Normal("values", pm.Normal("mean", HEIGHTS.mean(), 10 * sd), sd, observed=HEIGHTS)


@in_pymc
def plain_beta_binomial():
    prob, concentration = pm.Beta("prob", 1, 1), lb.UniformOdds("concentration")
    shapes = concentration * prob, concentration * (1 - prob)
    pm.BetaBinomial("successes", n=20, alpha=shapes[0], beta=shapes[1], observed=SUCCESSES)


@in_pymc
def plain_hardy_weinberg():
    p = pm.Uniform("p")
    pm.Multinomial("genotypes", 100, [p**2, 2 * p * (1 - p), (1 - p) ** 2], observed=[81, 18, 1])


@in_pymc
def factory_hardy_weinberg():
    lb.hardy_weinberg([81, 18, 1], allele_freq=pm.Uniform("p"))


@in_pymc
def counts_in_two_calls():
    rate = pm.Exponential("rate", scale=COUNTS.mean())
    lb.poisson(COUNTS[:25], rate=rate, name="early")
    lb.poisson(COUNTS[25:], rate=rate, name="late")


@in_pymc
def random_intercepts(centred):
    mean, spread = pm.Normal("mean", 0, 3), pm.HalfNormal("spread", 2)
    effect = (
        pm.Normal("effect", mean, spread, shape=8) if centred else mean + spread * pm.Normal("z", shape=8)
    )
    pm.Normal("y", effect[GROUP], 1, observed=GROUPED)


@in_pymc
def rate_on_log_scale():
    rate = pm.Deterministic("rate", pm.math.exp(pm.Normal("log_rate", 1, 1)))
    pm.Poisson("counts", rate, observed=COUNTS)


@in_pymc
def one_quantity(factory, pick, *arguments, **keywords):
    """A factory's model, with one entry of a vector parameter as ``quantity``."""
    model = factory(*arguments, **keywords)
    pm.Deterministic("quantity", pick(model))


def high_rate(model):
    return model["rate"][1]


def high_mean(model):
    return model["mean"][1]


def first_rate(model):
    return model["rates"][0]


def weight_into_z(model):
    return model["weight"][model.coords["edge"].index(next(e for e in model.coords["edge"] if "z" in e))]


poisson = partial(lb.poisson, COUNTS)
table = dict(Counter(COUNTS.tolist()))
poisson_hmm = partial(one_quantity, lb.hidden_markov, high_rate, states=2, emission="poisson")
normal_hmm = partial(one_quantity, lb.hidden_markov, high_mean, states=2, emission="normal")
hmm_rng, active = np.random.default_rng(18), np.arange(1200) // 20 % 2
sizes = hmm_rng.uniform(0.5, 2, 1200)
DEPTHS = pd.DataFrame({"reads": hmm_rng.poisson(sizes * (3 + 6 * active)), "size": sizes})
TRACK = pd.DataFrame({"step": hmm_rng.gamma(3, 0.1 + active), "angle": hmm_rng.vonmises(3 - 3 * active, 2)})[
    :160
]
movement_hmm = partial(
    one_quantity,
    lb.hidden_markov,
    lambda model: model["step_mu"][1],
    emission={"step": pm.Gamma, "angle": pm.VonMises},
)
dated_visits = VISITS.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(VISITS.time, unit="D"))


@in_pymc
def nearly_neutral_by_hand():
    kappa, p0 = lb.UniformOdds("kappa"), pm.Uniform("p0")
    matrices = lb.codon_matrices(kappa, [0.1, 1], [0.25] * 4, mean_omega=0.1 * p0 + 1 - p0)
    lb.mixture_phylogeny(lb.codon_alignment(HIV), "((a,b),c,d);", matrices, class_weight=p0)


QUICK = {
    "Poisson: factory and PyMC": Pair(poisson, plain_poisson, "rate"),
    "Poisson: closed form and general route": Pair(
        poisson, lambda: plain_poisson(lambda r: 2 * r - r), "rate"
    ),
    "Poisson regression: factory and PyMC": Pair(
        lambda: count_regression(lambda rate: lb.poisson(COUNTS, rate=rate)),
        lambda: count_regression(lambda rate: pm.Poisson("counts", rate, observed=COUNTS)),
        "slope",
    ),
    "Poisson: list and table": Pair(poisson, lambda: lb.poisson(table), "rate"),
    "normal: other unit and offset": Pair(
        lambda: lb.normal(HEIGHTS),
        lambda: lb.normal(1e9 + 1000 * HEIGHTS),
        "mean",
        scale=1000,
        offset=1e9,
        log_jacobian=-len(HEIGHTS) * np.log(1000),
        same_data=False,
    ),
}
SLOW = {
    "Hardy-Weinberg: calls and certain likelihoods": Pair(
        lambda: lb.hardy_weinberg([50, 30, 20], inbreeding="free"),
        lambda: lb.hardy_weinberg(np.eye(3).repeat([50, 30, 20], 0), likelihoods="linear", inbreeding="free"),
        "inbreeding",
        same_data=False,
    ),
    "Many loci: other names and orders": Pair(
        lambda: lb.hardy_weinberg(STUDY, inbreeding="free"),
        lambda: lb.hardy_weinberg(
            STUDY.iloc[::-1, ::-1].replace("101", "999", regex=True), inbreeding="free"
        ),
        "fst",
    ),
    "Poisson: one call and two": Pair(poisson, counts_in_two_calls, "rate"),
    "Poisson: rate and its log": Pair(
        lambda: lb.poisson(COUNTS, rate=pm.LogNormal.dist(1, 1)), rate_on_log_scale, "rate"
    ),
    "Poisson: exposure in days and as durations": Pair(
        lambda: lb.poisson(COUNTS, exposure=np.full(60, 1.5)),
        lambda: lb.poisson(COUNTS, exposure=np.full(60, np.timedelta64(36, "h"))),
        "rate",
    ),
    "Poisson: factory and one hidden state": Pair(
        poisson, lambda: lb.hidden_markov(COUNTS, 1, emission="poisson"), "rate"
    ),
    "negative binomial: factory and PyMC": Pair(
        lambda: lb.negative_binomial(COUNTS), plain_negative_binomial, "alpha", null=(poisson, plain_poisson)
    ),
    "negative binomial: list and table": Pair(
        lambda: lb.negative_binomial(COUNTS),
        lambda: lb.negative_binomial(table),
        "alpha",
        null=(poisson, lambda: lb.poisson(table)),
    ),
    "normal: factory and PyMC": Pair(lambda: lb.normal(HEIGHTS), plain_normal, "sd"),
    "normal: factory and one hidden state": Pair(
        lambda: lb.normal(HEIGHTS), lambda: lb.hidden_markov(HEIGHTS, 1, emission="normal"), "mean"
    ),
    "gamma: days and seconds": Pair(
        lambda: lb.gamma(WAITS),
        lambda: lb.gamma(WAITS * 86400),
        "rate",
        scale=1 / 86400,
        log_jacobian=-len(WAITS) * np.log(86400),
        same_data=False,
        null=(lambda: lb.exponential(WAITS), lambda: lb.exponential(WAITS * 86400)),
    ),
    "beta-binomial: factory and PyMC": Pair(
        lambda: lb.beta_binomial(SUCCESSES, 20), plain_beta_binomial, "prob"
    ),
    "Hardy-Weinberg: factory and PyMC": Pair(factory_hardy_weinberg, plain_hardy_weinberg, "p"),
    "Hardy-Weinberg: labels in another order": Pair(
        lambda: lb.hardy_weinberg({"AA": 50, "Aa": 30, "aa": 20}, inbreeding="free"),
        lambda: lb.hardy_weinberg({"aa": 20, "AA": 50, "aA": 30}, inbreeding="free"),
        "inbreeding",
    ),
    "Dirichlet-multinomial: rows and columns permuted": Pair(
        lambda: lb.dirichlet_multinomial(ALLELES),
        lambda: lb.dirichlet_multinomial(ALLELES.iloc[::-1, ::-1]),
        "overdispersion",
    ),
    "random intercepts: centred and non-centred": Pair(
        lambda: random_intercepts(True), lambda: random_intercepts(False), "spread"
    ),
    "Poisson HMM: sequences in another order": Pair(
        lambda: poisson_hmm([SERIES[:50], SERIES[50:]]),
        lambda: poisson_hmm([SERIES[50:], SERIES[:50]]),
        "quantity",
        same_data=False,
    ),
    "Poisson HMM: exposures inside the sweep, and in an emission by column": Pair(
        lambda: poisson_hmm(DEPTHS, column="reads", exposure="size"),
        lambda: one_quantity(
            lb.hidden_markov,
            lambda model: model["reads_rate"][1],
            DEPTHS,
            emission={"reads": "poisson"},
            exposure="size",
        ),
        "quantity",
        same_data=False,
    ),
    "movement HMM: kilometres and metres, with the turns rotated": Pair(
        lambda: movement_hmm(TRACK),
        lambda: movement_hmm(TRACK.assign(step=1000 * TRACK["step"], angle=TRACK["angle"] + 2)),
        "quantity",
        scale=1000,
        log_jacobian=-len(TRACK) * np.log(1000),
        same_data=False,
    ),
    "normal HMM: other unit and offset": Pair(
        lambda: normal_hmm(LEVELS),
        lambda: normal_hmm(5e4 + 0.01 * LEVELS),
        "quantity",
        scale=0.01,
        offset=5e4,
        log_jacobian=-len(LEVELS) * np.log(0.01),
        same_data=False,
    ),
    "continuous-time chain: days and dates": Pair(
        lambda: one_quantity(lb.ctmc, first_rate, VISITS),
        lambda: one_quantity(lb.ctmc, first_rate, dated_visits),
        "quantity",
        same_data=False,
    ),
    "continuous-time chain: days and years": Pair(
        lambda: one_quantity(lb.ctmc, first_rate, VISITS),
        lambda: one_quantity(lb.ctmc, first_rate, VISITS.assign(time=VISITS.time / 365)),
        "quantity",
        scale=365,
        same_data=False,
    ),
    "codons: taxa permuted, and the foreground marked on a rooted tree": Pair(
        lambda: lb.codon_phylogeny(HIV, "((a,b),c,d);", "two_ratio", foreground=["c", "d"]),
        lambda: lb.codon_phylogeny(dict(reversed(HIV.items())), "((b,a) #1,(d,c));", "two_ratio"),
        "omega",
        null=(
            lambda: lb.codon_phylogeny(HIV, "((a,b),c,d);"),
            lambda: lb.codon_phylogeny(HIV, "(a,b,(d,c));"),
        ),
    ),
    "codons: M1a by name and from its matrices": Pair(
        lambda: lb.codon_phylogeny(HIV, "((a,b),c,d);", "M1a", frequencies="equal", omega0=0.1),
        nearly_neutral_by_hand,
        "kappa",
    ),
    "unknown tree: partitions, and a call for each gene": Pair(
        lambda: lb.phylogeny(
            APES,
            None,
            "K80",
            partitions={"x": "1-150", "y": "151-."},
            shared=["branch_length", "kappa"],
            partition_rate=[1, 2],
        ),
        genes_on_one_tree,
        "kappa",
        same_data=False,
    ),
    "phylogeny: taxa permuted and tree redrawn": Pair(
        lambda: lb.phylogeny(APES, APE_TREE, "HKY85"),
        lambda: lb.phylogeny(dict(reversed(APES.items())), TURNED_TREE, "HKY85"),
        "kappa",
        null=(lambda: lb.phylogeny(APES, APE_TREE, "F81"), lambda: lb.phylogeny(APES, TURNED_TREE, "F81")),
    ),
    "dated phylogeny: tree redrawn, and days in place of years": Pair(
        lambda: dated_dengue(str, 1.0),
        lambda: dated_dengue(lambda tree: lb.as_tree(tree).select(sorted(lb.as_tree(tree).taxa)), 365.0),
        "root_age",
        scale=365.0,
    ),
    "phylogeny: one FreeRate category of rate 0 is +I": Pair(
        lambda: lb.phylogeny(APES, APE_TREE, "K80+R2", category_weights=[0.4, 0.6], category_steps=[0, 1]),
        lambda: lb.phylogeny(APES, APE_TREE, "K80+I", p_invariant=0.4),
        "kappa",
    ),
    "Gaussian network: rows and columns permuted": Pair(
        lambda: one_quantity(lb.bayesian_network, weight_into_z, GENES, "x -> y -> z"),
        lambda: one_quantity(lb.bayesian_network, weight_into_z, GENES.iloc[::-1, ::-1], "y -> z, x -> y"),
        "quantity",
    ),
}
every_pair = pytest.mark.parametrize(
    "pair",
    [pytest.param(pair, id=name) for name, pair in QUICK.items()]
    + [pytest.param(pair, id=name, marks=pytest.mark.slow) for name, pair in SLOW.items()],
)


@every_pair
def test_fits_intervals_and_tests_agree(pair):
    check_likelihood_routes(pair)


@every_pair
def test_posteriors_evidences_and_loo_agree(pair):
    check_bayesian_routes(pair)


@pytest.mark.parametrize("prior", [partial(pm.Beta, alpha=1, beta=1), pm.Uniform], ids=["Beta", "Uniform"])
@pytest.mark.parametrize("method", ["auto", "gradient"])
def test_a_transform_that_cuts_the_range_binds_every_method(prior, method):
    with pm.Model() as model:
        prob = prior("p", default_transform=pm.distributions.transforms.Interval(0.2, 0.6))
        lb.binomial(9, 10, prob=prob)
    fit = lb.fit_ml(model, method=method)
    assert fit.estimates["p"].item() == pytest.approx(0.6)
    assert fit.at_boundary == ("p",)


def comparable(first, second):
    """What `compare` would add to each model's evidence. It raises if they are not of the same data."""
    return list(alignment_offsets({"a": data_signature(first), "b": data_signature(second)}).values())


ANSWERS = (GENES > 0).replace({True: "yes", False: "no"})


@pytest.mark.parametrize(
    ("factory", "rows"),
    [
        (lb.multivariate_normal, GENES),
        (lambda rows: lb.bayesian_network(rows, "x -> y -> z"), GENES),
        (lambda rows: lb.bayesian_network(rows, "x -> y -> z"), ANSWERS),
        (lb.latent_class, ANSWERS),
    ],
    ids=["multivariate normal", "Gaussian network", "discrete network", "latent class"],
)
def test_a_table_is_the_same_data_in_any_order_of_its_columns(factory, rows):
    assert comparable(factory(rows), factory(rows.iloc[::-1, ::-1])) == [0, 0]
    with pytest.raises(lb.ModelError, match="not models of the same data"):
        comparable(factory(rows), factory(rows.assign(x=rows["y"].iloc[::-1].to_numpy())))


def test_successes_are_the_same_data_in_a_factory_and_in_pymc():
    assert comparable(lb.beta_binomial(SUCCESSES, 20), plain_beta_binomial()) == [0, 0]
    assert comparable(lb.binomial(dict(Counter(SUCCESSES.tolist())), 20), plain_beta_binomial()) == [0, 0]


def test_truncated_counts_are_probabilities_whatever_type_pymc_gives_them():
    @in_pymc
    def truncated(family):
        pm.Truncated("y", family.dist(pm.Uniform("p")), lower=2, upper=6, observed=[2, 3, 5])

    assert comparable(truncated(pm.Geometric), truncated(pm.Poisson)) == [0, 0]
