"""The factory: its likelihood, its refusals, its outputs, and its posteriors against BEAST and MCMCTree."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy.special import logsumexp

import likebayes_pm as lb
from benchmarks import dating as cases
from benchmarks.harness import SHARED
from likebayes_pm.core.graphs import current_values
from likebayes_pm.inference.evidence.widening import widened
from likebayes_pm.inference.model.pointwise import total_log_likelihood

TREE = "(((a,b),c),d);"
SMALL = lb.simulate_alignment("(((a:0.03,b:0.02):0.02,c:0.03):0.04,d:0.05);", 150, random_seed=1)
DATES = {"a": 2010.0, "b": 2009.0, "c": 2008.0, "d": 2006.0}
QUIET = {"cores": 1, "random_seed": 1, "progressbar": False}
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the folder of reference values is absent")


def at(model, point):
    return total_log_likelihood(model, {name: np.array([value], float) for name, value in point.items()})[0]


def small(tree=TREE, **options):
    return lb.dated_phylogeny(SMALL, tree, "JC69", **options)


def test_branch_lengths_are_rates_times_durations():
    rates = np.arange(1, 7) / 100
    model = small(dates=DATES | {"c": 2007}, branch_rate=rates, population_size=1)
    lengths = rates * [3, 2, 2.5, 5, 2, 4]
    expected = lb.log_likelihood(
        lb.phylogeny(SMALL, lb.as_tree(TREE).with_lengths(lengths), "JC69", branch_length="tree")
    )
    assert at(model, {"node_age": [3, 5, 9], "tip_date": [2007.5]}) == pytest.approx(expected)


def test_a_vague_date_does_not_move_age_zero():
    model = small(dates=DATES | {"a": (1990.0, 2030.0)}, population_size=1)
    assert model["latest_date"].get_value() == 2009
    assert model["time_scale"].get_value() == 3


@pytest.mark.slow
@pytest.mark.parametrize("tree_prior", ["coalescent", "skygrid"])
def test_a_clade_of_vague_tips_can_be_younger_than_age_zero(tree_prior):
    """The prior's draws against the coalescent simulated forwards from uniform dates, keeping this topology."""
    grid = {"grid": [1.0], "skygrid_sigma": 1e-3} if tree_prior == "skygrid" else {}
    dates = {"a": (-1.0, 3.0), "b": (-1.0, 3.0), "c": 0.0}
    options = {"dates": dates, "clock_rate": 0.01, "population_size": 1, "tree_prior": tree_prior}
    model = lb.dated_phylogeny(SMALL.select(list("abc")), "((a,b),c);", "JC69", **options, **grid)
    ours = lb.sample_time_prior(model, **QUIET)["posterior"]["node_age"].values[..., 0]
    rng, count = np.random.default_rng(0), 10**5
    a, b = rng.uniform(-3, 1, (2, count))
    ab, ac, bc = (np.maximum(x, y) + rng.exponential(size=count) for x, y in ((a, b), (a, 0), (b, 0)))
    expected = ab[ab < np.minimum(ac, bc)]
    assert (ours < 0).mean() == pytest.approx((expected < 0).mean(), abs=0.05)  # about 4 standard errors
    assert ours.mean() == pytest.approx(expected.mean(), abs=0.1)


def test_a_polytomy_is_resolved_alike_however_it_is_written():
    point = {"node_age": [3, 5, 9], "clock_rate": 0.01}
    models = [small(tree, dates=DATES, population_size=1) for tree in (TREE, "((a,b,c),d);", "(d,(c,b,a));")]
    assert np.ptp([at(model, point) for model in models]) < 1e-9
    assert models[1].coords["node"] == models[2].coords["node"] == ("mrca(a,b).1", "mrca(a,b)", "mrca(a,d)")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no dates and there is no calibration"),
        ({"dates": dict.fromkeys("abcd", 2001)}, "may all have the same date"),
        ({"dates": dict.fromkeys("abc", 2001) | {"d": "2001-05-03"}}, "may all have the same date"),
        ({"tree": "(((a,b)'B(6,8)',c),d);", "calibrations": {"root": 20}}, "calibration for MCMCTree"),
        ({"tree": "(((a,b)'>6<8',c),d);"}, "calibration for MCMCTree"),
        ({"tree": "((a,b),c,d);", "dates": DATES}, "root_to_tip"),
        ({"dates": DATES, "calibrations": {"root": (1, 3)}}, "date of 'd' makes it at least 4"),
        ({"calibrations": {"a b": (6, 8), "root": (2, 4)}}, "calibration of 'a b' makes it at least"),
        ({"calibrations": {"a d": (6, 8), "root": (6, 9)}}, "both of the node"),
        ({"calibrations": {"a x": (6, 8)}}, "no tips named 'x'"),
        ({"calibrations": {"a": (6, 8)}}, "no clade"),
        ({"calibrations": {"root": (8, 6)}}, "lesser first"),
        ({"calibrations": {"root": pm.Poisson.dist(3)}}, "continuous"),
        ({"dates": DATES, "tree_prior": "yule"}, "all live now"),
        ({"dates": DATES, "growth_rate": 1}, "no parameter growth_rate"),
        ({"dates": DATES, "clock_sigma": 1}, "no parameter clock_sigma"),
        ({"dates": DATES, "clock": "lognormal", "branch_rate": 0.1}, "no parameter clock"),
        ({"dates": DATES, "tree_prior": "skygrid", "grid": [3, 2]}, "ages that rise"),
        ({"clock_rate": -1}, "above 0"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(lb.InputError, match=message):
        small(**options)


@pytest.mark.parametrize(
    ("age", "bounds"),
    [
        (7, (7, 7)),
        ((6, None), (0, np.inf)),
        (pm.Uniform.dist(6, 8), (6, 8)),
        (66 + pm.LogNormal.dist(1, 0.5), (66, np.inf)),
        (pm.Normal.dist(7, 1), (0, np.inf)),
    ],
)
def test_a_calibration_confines_its_node(age, bounds):
    lower, upper = small(calibrations={"a,c": age})["node_age"].owner.inputs[4:6]
    assert (lower.data[1], upper.data[1]) == pytest.approx(bounds)


def test_maximum_likelihood_cannot_use_soft_calibrations():
    with pytest.raises(lb.ModelError, match="only rate times time"):
        lb.fit_ml(small(calibrations={"root": (6, 8)}))


def test_maximum_likelihood_is_refused_under_a_relaxed_clock():
    with pytest.raises(lb.ModelError, match="relaxed clock"):
        lb.fit_ml(small(dates=DATES, clock="lognormal"))


def test_branches_of_length_zero_are_polytomies():
    tree = "(((a:0.03,c:0.03):1e-6,b:0.02):0.04,d:0.05);"
    assert small(tree, dates=DATES).coords["node"] == ("mrca(a,b).1", "mrca(a,b)", "mrca(a,d)")
    assert small(tree, dates=DATES, collapse=False).coords["node"] == ("mrca(a,c)", "mrca(a,b)", "mrca(a,d)")


def test_partitions_have_their_own_clocks_unless_they_share_one():
    own, one = (small(dates=DATES, clock="lognormal", partitions="codon", shared=s) for s in ((), "clock"))
    assert own.named_vars_to_dims["branch_rate"] == ("partition", "branch")
    assert one.named_vars_to_dims["branch_rate"] == ("branch",)
    assert "partition_rate" in one.named_vars


def test_calendar_calibrations_are_text():
    model = small(dates=DATES, calibrations={"root": ("1990", "1999")})
    assert model["calibration_quantiles"].get_value()[0] == pytest.approx([10, 15, 20], abs=0.4)
    with pytest.raises(lb.InputError, match="may be calendar years or ages"):
        small(dates=DATES, calibrations={"root": (1990, 1999)})


def test_the_time_tree_and_its_file(tmp_path):
    model, point = small(dates=DATES, population_size=2), {"node_age": [3, 5, 9], "clock_rate": 0.01}
    np.testing.assert_allclose(lb.fitted_tree(model, point).lengths, [3, 2, 3, 5, 2, 4])
    assert lb.node_ages(model, point, prior=False)["date"].tolist() == [2007, 2005, 2001]
    lb.write_fitted_tree(model, point, tmp_path / "tree.nex")
    assert "d[&length_median=5.0,height_median=4.0,rate_median=0.01,date_median=2006.0]:5.0" in (
        (tmp_path / "tree.nex").read_text()
    )
    assert lb.plot_tree(model, point).axes[0].get_xlabel() == "Date"


@pytest.mark.slow
def test_a_fixed_age_only_rescales_the_clock_of_baseml():
    # PAML 4.9j, baseml with model = 0 and clock = 1 on the same rooted tree, whose root is 0.036256 high.
    tree = lb.root_to_tip(lb.example_data("dengue4.nwk"), "names", permutations=0).tree
    fit = lb.fit_ml(
        lb.dated_phylogeny(
            lb.example_data("dengue4.fasta"), tree, "JC69", calibrations={"root": 10}, collapse=False
        )
    )
    assert fit.log_likelihood == pytest.approx(-4103.472543, abs=1e-3)
    assert float(fit.estimates["clock_rate"]) == pytest.approx(0.0036256, rel=1e-3)
    assert fit.n_parameters == 16


@pytest.mark.slow
@pytest.mark.parametrize("case", ["dated tips", "calibrated"])
def test_the_evidence_is_that_of_the_normalised_prior(case):
    """Quadrature over the two ages of three taxa, with the prior written out and divided by its own sum."""
    three = SMALL.select(["a", "b", "c"])
    logs = np.linspace(-7, 5, 150)
    young, gap = (np.exp(axis.ravel()) for axis in np.meshgrid(logs, logs))
    if case == "dated tips":  # c is 2 years old, and N is integrated over its prior
        options = {"dates": {"a": 2.0, "b": 2.0, "c": 0.0}, "population_size": pm.LogNormal.dist(1, 1)}
        root, z = np.maximum(young, 2) + gap, np.linspace(-5, 5, 61)[:, None]
        exposure = np.minimum(young, 2) + 3 * np.maximum(young - 2, 0) + gap
        prior = logsumexp(-(z**2) / 2 - 2 * (1 + z) - exposure * np.exp(-1 - z), axis=0)
    else:  # the root lies above the calibrated node as the lesser of two Yule ages would
        options = {"calibrations": {"a b": pm.Gamma.dist(9, 3)}, "tree_prior": "yule", "birth_rate": 0.3}
        root, prior = young + gap, 8 * np.log(young) - 3 * young - 0.6 * gap
    model = lb.dated_phylogeny(three, "((a,b),c);", "JC69", clock_rate=0.01, **options)
    prior += np.log(young * gap)
    draws = {"node_age": np.column_stack([young, root]), "population_size": np.ones(len(root))}
    likelihood = total_log_likelihood(model, {rv.name: draws[rv.name] for rv in model.free_RVs})
    found = lb.evidence(model, random_seed=1, cores=1)
    assert found.reliable
    assert found.log == pytest.approx(logsumexp(prior + likelihood) - logsumexp(prior), abs=4 * found.se)


@pytest.mark.slow
def test_prior_sensitivity_widens_the_rate_but_not_the_dates():
    models = {"a": small(dates=DATES | {"c": 2007}), "b": small(dates=DATES, population_size=3)}
    wide = widened(models["a"], pytensor.shared(10.0))
    assert current_values(wide["tip_date"].owner.inputs[-2:]) == [2007, 2008]
    table = lb.prior_sensitivity(models, [1, 2], random_seed=1, cores=1)
    assert table.loc[(2, "a"), "log_evidence"] < table.loc[(1, "a"), "log_evidence"]  # a wider prior costs


def check(draws, expected, tolerance):
    sd = expected["sd"]
    assert abs(draws.mean() - expected["mean"]) < tolerance["mean_in_posterior_sds"] * sd
    assert draws.std() == pytest.approx(sd, rel=tolerance["sd_rel"])
    errors = np.quantile(draws, [0.025, 0.975]) - [expected["q025"], expected["q975"]]
    assert abs(errors).max() < tolerance["quantiles_in_posterior_sds"] * sd


def check_ages(result, case, key, tolerance):
    tree = lb.as_tree(case["given"]["topology"])
    for pair, expected in case["expect"][key].items():
        check(
            result["posterior"]["node_age"].sel(node=tree.mrca(*pair.split(","))).values, expected, tolerance
        )


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("clock", ["strict", "lognormal"])
def test_influenza_matches_beast(clock):
    case, result = cases.reference(f"posterior.h3n2_60.{clock}"), lb.sample(cases.influenza(clock), **QUIET)
    check_ages(result, case, "node_ages", case["tolerance"]["node_ages"])
    for name in case["source"]["main_parameters"]:
        ours = result["posterior"][{"rate": "clock_rate", "sigma": "clock_sigma"}.get(name, name)]
        check(ours.values, case["expect"]["parameters"][name], case["tolerance"]["main_parameters"])


@pytest.mark.slow
@needs_shared
def test_the_apes_match_mcmctree():
    case, model = cases.reference("posterior.ape_mito.soft_bounds"), cases.apes()
    result = lb.sample(model, **QUIET)
    check_ages(result, case, "node_ages", case["tolerance"])
    check_ages(lb.sample_time_prior(model, **QUIET), case, "prior_node_ages", case["tolerance"])
    for label, expected in case["expect"]["parameters"].items():
        name, part = label.split("_")
        check(result["posterior"][name].values[..., int(part) - 1], expected, case["tolerance"])


@pytest.mark.slow
@needs_shared
def test_the_point_estimate_of_476_sequences_is_near_treetimes():
    dates = lb.read_table(cases.DATA / "h3n2_na.dates.csv").set_index("accession")["date"]
    tree = lb.root_to_tip(cases.DATA / "h3n2_na.ml.nwk", dates).tree
    fit = lb.fit_map(lb.dated_phylogeny(cases.DATA / "h3n2_na.fasta.gz", tree, "HKY85+G4", dates=dates))
    assert float(fit.estimates["clock_rate"]) == pytest.approx(0.003114, rel=0.15)
    assert float(fit.estimates["root_date"]) == pytest.approx(1964.84, abs=2)
