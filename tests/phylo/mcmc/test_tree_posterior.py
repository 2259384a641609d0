import json
import math
import subprocess
import sys
import time
import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

import likebayes_pm as lb
from benchmarks.trees import ds4_splits
from likebayes_pm.phylo.mcmc import chain as chains
from likebayes_pm.phylo.mcmc import sampling
from likebayes_pm.phylo.mcmc.posterior import TreePosterior
from likebayes_pm.phylo.mcmc.tree_moves import move_tree
from likebayes_pm.phylo.substitution.rate_groupings import LEADERS
from likebayes_pm.phylo.topology.encoding import random_topology
from likebayes_pm.phylo.topology.tree_model import TreeModel

QUIET = {"progressbar": False, "cores": 1, "random_seed": 1}
pytestmark = pytest.mark.filterwarnings("ignore:The chains disagree")
APES = ["Homo_sapiens", "Pan", "Gorilla", "Pongo", "Hylobates"]


@pytest.fixture(scope="module")
def apes():
    return lb.read_alignment(lb.example_data("primates.nex")).select(APES, slice(0, 100))


@pytest.fixture(scope="module")
def model(apes):
    return lb.phylogeny(apes, None, "K80", branch_length=pm.Exponential.dist(10))


@pytest.fixture(scope="module")
def posterior(model):
    return lb.sample(model, 2000, **QUIET)


def blank(taxa):
    return lb.as_alignment(dict.fromkeys("ABCDEFGHIJKLMN"[:taxa], "NN"), alphabet="dna")


def by_splits(table):
    splits = (frozenset(lb.as_tree(text).splits()) for text in table["newick"])
    return dict(zip(splits, table["probability"], strict=True))


def fifteen_trees():
    for middle in APES:
        first, *rest = (taxon for taxon in APES if taxon != middle)
        for partner in rest:
            others = ",".join(taxon for taxon in rest if taxon != partner)
            yield lb.as_tree(f"(({first},{partner}),{middle},({others}));")


@pytest.mark.parametrize(
    ("prior", "total", "concentration"),
    [
        (lambda: None, stats.gamma(1, scale=10), 1),
        pytest.param(lambda: pm.Gamma.dist(2, 10), stats.gamma(18, scale=0.1), 2, marks=pytest.mark.slow),
    ],
)
def test_without_data_the_sampler_returns_the_prior(prior, total, concentration):
    found = lb.sample(
        lb.phylogeny(blank(6), None, "JC69", branch_length=prior()), 1500, thin=6, heated=1, **QUIET
    )
    counts = lb.topology_probabilities(found)["probability"] * 6000
    assert len(counts) == 105
    assert stats.chisquare(counts).pvalue > 0.001
    lengths = found["posterior"]["branch_length"].values[:, ::5].reshape(-1, 9)
    assert stats.kstest(lengths.sum(axis=1), total.cdf).pvalue > 0.001
    share = stats.beta(concentration, 8 * concentration)
    for branch in (0, 8):
        assert stats.kstest(lengths[:, branch] / lengths.sum(axis=1), share.cdf).pvalue > 0.001


def test_guided_moves_leave_the_prior_alone_when_the_likelihood_has_no_weight(apes):
    sequences = apes.sequences() | {"other": apes.sequences()["Pan"][::-1]}
    model = TreeModel(lb.phylogeny(sequences, None, "JC69", branch_length=pm.Exponential.dist(10)))
    posterior, workspace, rng, trees = TreePosterior(model), model.workspace(), np.random.default_rng(0), []
    prior = posterior.length_prior(posterior.target())
    workspace.parts[0].counts[:] = 0  # parsimony still sees the sites
    workspace.set_tree(random_topology(rng, 6), 0.1)
    workspace.set_processes(model.processes(model.values))
    for _ in range(3000):
        move_tree(workspace.trees, workspace.parsimony, rng, prior, 1.0, 100)
        trees.append(workspace.get_tree()[0])
    counts = np.unique(trees, axis=0, return_counts=True)[1]
    assert len(counts) == 105
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.slow
def test_without_data_parameters_keep_their_priors_and_the_evidence_is_one():
    priors = {
        "kappa": pm.LogNormal.dist(1, 0.5),
        "frequencies": pm.Dirichlet.dist([2, 3, 4, 5]),
        "p_invariant": pm.Beta.dist(2, 5),
        "gamma_shape": pm.Uniform.dist(1, 3),
    }
    model = lb.phylogeny(blank(5), None, "TN93+I+G4", **priors)
    found = lb.sample(model, 1500, thin=4, **QUIET)
    draws = found["posterior"].dataset.isel(draw=slice(None, None, 5))
    for values, distribution in [
        (draws["kappa"][..., 1], stats.lognorm(0.5, scale=math.e)),
        (draws["frequencies"][..., 0], stats.beta(2, 12)),
        (draws["p_invariant"], stats.beta(2, 5)),
        (draws["gamma_shape"], stats.uniform(1, 2)),
    ]:
        assert stats.kstest(values.values.ravel(), distribution.cdf).pvalue > 0.001
    assert lb.evidence(model, found, random_seed=0).log == pytest.approx(0, abs=0.05)


@pytest.mark.slow
def test_without_data_every_substitution_model_is_as_likely():
    found = lb.sample(lb.phylogeny(blank(3), None, "mixed"), 1500, thin=10, **QUIET)["posterior"]
    assert len(LEADERS) == 203
    assert stats.chisquare(np.bincount(found["rate_grouping"].values.ravel(), minlength=203)).pvalue > 0.001
    assert found["gamma_rates"].mean() == pytest.approx(0.5, abs=0.03)
    assert stats.kstest(found["group_rates"].values[:, ::5, 3].ravel(), stats.beta(1, 5).cdf).pvalue > 0.001


@pytest.mark.slow
def test_five_taxa_match_the_fifteen_fixed_tree_evidences(apes, model, posterior):
    trees = list(fifteen_trees())
    logs = [
        lb.evidence(
            lb.phylogeny(apes, tree, "K80", branch_length=pm.Exponential.dist(10)), random_seed=0, cores=1
        ).log
        for tree in trees
    ]
    found = by_splits(lb.topology_probabilities(posterior))
    sampled = [found.get(frozenset(tree.splits()), 0) for tree in trees]
    assert np.sort(softmax(logs))[-2] > 0.05  # the case has real doubt
    np.testing.assert_allclose(sampled, softmax(logs), atol=0.02)
    total = logsumexp(logs) - math.log(15)
    assert lb.evidence(model, posterior, random_seed=0).log == pytest.approx(total, abs=0.06)


@pytest.mark.slow
def test_bridge_and_stepping_stones_agree(model, posterior):
    bridge, stones = (lb.evidence(model, posterior, way, random_seed=0) for way in ("auto", "stepping_stone"))
    assert (bridge.method, bridge.reliable, stones.reliable) == ("bridge", True, True)
    assert abs(bridge.log - stones.log) < 4 * math.hypot(bridge.se, stones.se) < 0.6


@pytest.mark.slow
def test_jumping_frequencies_match_fixed_model_evidences(apes):
    few = {"A": "AACCGGTTACGTAA", "B": "AACCGGTTGTGTAC", "C": "AACCGGTTGCATAT", "D": "AACCGGTTATATAG"}
    prior, names = {"branch_length": pm.Exponential.dist(10)}, ["F81", "HKY85", "HKY85+G4", "GTR", "GTR+G4"]
    mixed = lb.sample(lb.phylogeny(few, None, "mixed", **prior), 12000, thin=1, **QUIET)
    found = lb.substitution_probabilities(mixed).set_index("known_as")["probability"][names].to_numpy()
    logs = []
    for name in names:
        fixed = lb.phylogeny(few, None, name, **prior)
        logs.append(lb.evidence(fixed, lb.sample(fixed, 500, **QUIET), random_seed=0).log)
    counts = 48000 * found
    expected = counts.sum() * softmax(logs)
    assert (expected > 30).sum() >= 3  # enough visits to tell
    assert (abs(counts - expected) < 4 * np.sqrt(expected)).all()


@pytest.mark.slow
def test_pymc_picks_the_tree_step_and_agrees(model, posterior):
    found = pm.sample(2000, tune=500, chains=2, model=model, compute_convergence_checks=False, **QUIET)
    assert found["sample_stats"]["topology_acceptance"].mean() > 0
    ours, theirs = lb.split_summary(posterior, least=0.1), lb.split_summary(found)
    for split, row in ours.iterrows():
        other = dict(theirs.iterrows())[split]
        assert other["probability"] == pytest.approx(row["probability"], abs=0.04)
        assert other["length_mean"] == pytest.approx(row["length_mean"], rel=0.15)
    predicted = pm.sample_posterior_predictive(posterior.isel(draw=slice(5)), model, progressbar=False)
    assert predicted["posterior_predictive"]["alignment"].shape == (4, 5, 100, 5)


def test_recorded_figures_of_mrbayes(posterior):
    # MrBayes 3.2.7a: lset nst=2; prset statefreqpr=fixed(equal) brlenspr=unconstrained:exp(10);
    #   mcmc ngen=400000 nchains=1 samplefreq=20; sump; sumt
    # Each tolerance is about four Monte Carlo standard errors of the difference.
    splits, means = lb.split_probabilities(posterior).to_dict(), posterior["posterior"].dataset.mean()
    assert splits[frozenset(["Homo_sapiens", "Pan"])] == pytest.approx(0.848, abs=0.025)
    assert splits[frozenset(["Pongo", "Hylobates"])] == pytest.approx(0.9975, abs=0.004)
    assert means["tree_length"].item() == pytest.approx(0.4477, abs=0.006)
    assert means["kappa"].item() == pytest.approx(9.67, abs=0.6)


def test_the_evidence_of_blank_data_is_one():
    model = lb.phylogeny(blank(5), None, "F81")
    found = lb.evidence(model, lb.sample(model, 500, **QUIET), random_seed=0)
    assert found.reliable
    assert abs(found.log) < 4 * found.se < 0.2


@pytest.mark.parametrize(
    "other",
    [{"substitution": "K80+G8"}, {"substitution": "K80+G4", "branch_length": pm.Exponential.dist(100)}],
)
def test_the_evidence_sets_aside_the_draws_of_another_model(apes, other):
    few = apes.select(APES[:3])
    model, draws = lb.phylogeny(few, None, "K80+G4"), lb.sample(lb.phylogeny(few, None, **other), 50, **QUIET)
    assert lb.evidence(model, draws, random_seed=0).log == lb.evidence(model, random_seed=0).log


def test_the_evidence_judges_the_agreement_of_the_draws_that_it_uses(model, posterior):
    """Draws from ``pm.sample`` carry no verdict of ours."""
    draws = posterior["posterior"].to_dataset().isel(chain=[0, 1], draw=slice(500)).copy(deep=True)
    for name in ("topology", "branch_length"):  # in one chain, two apes change places
        draws[name].values[1, :, [0, 4]] = draws[name].values[1, :, [4, 0]]
    with pytest.warns(lb.ReliabilityWarning, match="disagree on the tree"):
        found = lb.evidence(model, xr.DataTree.from_dict({"posterior": draws}), "bridge", tolerance=100)
    assert not found.reliable


@pytest.mark.slow
def test_the_evidence_of_a_mixed_model_follows_from_one_named_models(apes):
    named, mixed = (lb.phylogeny(apes, None, name) for name in ("HKY85+G4", "mixed"))
    draws = lb.sample(mixed, **QUIET)
    found, own = lb.evidence(mixed, draws, random_seed=0), lb.evidence(named, random_seed=0)
    share = lb.substitution_probabilities(draws)["probability"]["121121+G4"]
    assert (found.method, found.reliable) == ("bridge", True)
    error = math.hypot(found.se, own.se, 1 / math.sqrt(1000 * share))  # about one draw in four is effective
    assert abs(found.log - own.log + math.log(406 * share)) < 3 * error < 0.8


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_sample_heeds_or_refuses_its_settings(model, posterior):
    assert az.loo(posterior).elpd == pytest.approx(lb.loo(model, posterior).elpd, abs=0.2)
    assert "log_likelihood" not in lb.sample(model, 5, tune=5, log_likelihood=False, **QUIET).children
    for setting in ({"method": "smc"}, {"initvals": {"branch_length": np.full(7, 0.1)}}):
        with pytest.raises(lb.InputError, match=next(iter(setting))):
            lb.sample(model, **setting)


def test_a_bridge_over_trees_with_nothing_in_common_says_so():
    model = lb.phylogeny({f"t{i}": "AN" for i in range(20)}, None, "JC69")
    with pytest.warns(lb.ReliabilityWarning, match="too little in common"):
        found = lb.evidence(model, lb.sample(model, 30, tune=10, **QUIET), "bridge", random_seed=0)
    assert math.isnan(found.log)


def test_the_density_is_the_samplers_likelihood(model, posterior):
    draw = posterior["posterior"].dataset.isel(chain=1, draw=7)
    point = {name: draw[name].values for name in ("topology", "branch_length", "kappa")}
    expected = posterior["sample_stats"]["data_log_likelihood"][1, 7].item()
    assert lb.log_likelihood(model, **point) == pytest.approx(expected, rel=1e-10)


def test_summaries_count_the_sampled_trees(posterior, tmp_path):
    trees = lb.sampled_trees(posterior)
    lengths = {}
    for tree in trees:
        for split, length in zip(tree.splits(), tree.lengths, strict=True):
            lengths.setdefault(split, []).append(length)
    inner = {split: len(own) / len(trees) for split, own in lengths.items() if len(split) > 1}
    assert lb.split_probabilities(posterior).to_dict() == pytest.approx(inner)
    for split, row in lb.split_summary(posterior).iterrows():
        assert row["length_mean"] == pytest.approx(np.mean(lengths[split]))
    for least in (0.5, 0.9):
        consensus = lb.consensus_tree(posterior, least)
        assert set(consensus.splits()[5:]) == {split for split, p in inner.items() if p > least}
    credible = lb.credible_topologies(posterior, 0.9)
    assert (
        credible["cumulative"].iloc[-1]
        >= 0.9
        > credible["cumulative"].iloc[-1] - credible["probability"].iloc[-1]
    )
    assert frozenset(lb.map_tree(posterior).splits()) == next(iter(by_splits(credible)))
    assert list(lb.summary(posterior).index) == ["kappa", "tree_length"]
    few = posterior.isel(draw=slice(3))
    for name in ("draws.nwk", "draws.trees"):
        lb.write_sampled_trees(few, tmp_path / name)
        back = lb.read_trees(tmp_path / name)
        assert [tree.select(APES).newick() for tree in back] == [
            tree.newick() for tree in lb.sampled_trees(few)
        ]
    lb.write_consensus_tree(posterior, tmp_path / "consensus.nex")
    assert set(lb.read_tree(tmp_path / "consensus.nex").splits()) == set(
        lb.consensus_tree(posterior).splits()
    )


@pytest.mark.parametrize("function", [lb.summary, lb.plot_chains])
def test_branches_are_never_summarised_by_position(posterior, function):
    with pytest.raises(lb.InputError, match="split_summary"):
        function(posterior, "branch_length")


def test_a_clades_bayes_factor_is_its_change_in_odds(posterior):
    split, p = next((s, p) for s, p in lb.split_probabilities(posterior).items() if 0.05 < p < 0.95)
    for side in (split, set(APES) - split):
        found = lb.clade_bayes_factor(posterior, side)
        assert found.log == pytest.approx(math.log(p / (1 - p) * 12 / 3))  # 3 of the 15 trees have it
    few = posterior.isel(draw=slice(5))
    unseen = lb.clade_bayes_factor(few, ["Pan", "Hylobates"])
    assert (unseen.bound, unseen.posterior) == ("upper", 0)
    with pytest.raises(lb.InputError, match="no taxa 'Lemur'"):
        lb.clade_bayes_factor(posterior, ["Pan", "Lemur"])


def test_map_tree_warns_unless_the_draws_single_out_a_tree(posterior):
    with warnings.catch_warnings(action="error"):
        lb.map_tree(posterior)
    with warnings.catch_warnings(action="ignore"):
        unique, level = (lb.sample(lb.phylogeny(blank(n), None, "JC69"), 50, **QUIET) for n in (14, 5))
    with pytest.warns(lb.ReliabilityWarning, match="each of the 200 has another topology"):
        lb.map_tree(unique)
    with pytest.warns(lb.ReliabilityWarning, match="two commonest topologies"):
        lb.map_tree(level)


def test_one_team_of_chains_owes_nothing_to_the_other(model):
    options = {"draws": 20, "tune": 40, "compute_convergence_checks": False} | QUIET
    three, four = (lb.sample(model, chains=n, **options)["posterior"]["branch_length"] for n in (3, 4))
    # Chain 3 joins the team of chain 1, and changes its proposal alone.
    assert [np.array_equal(three[chain], four[chain]) for chain in range(3)] == [True, False, True]


def test_the_prior_of_sampled_trees_is_stored_for_arviz(model):
    found = lb.sample(model, 20, **QUIET | {"log_likelihood": True, "compute_convergence_checks": False})
    np.testing.assert_allclose(found["log_prior"]["topology"], -np.log(15 * 6))  # 3! numberings of each tree
    [terms] = found["log_likelihood"].data_vars.values()
    np.testing.assert_allclose(terms.sum(terms.dims[2:]), found["sample_stats"]["data_log_likelihood"])


def test_chains_that_disagree_are_reported(posterior):
    assert "problems" not in posterior.attrs
    with pytest.warns(lb.ReliabilityWarning, match="disagree on the tree"):
        found = lb.sample(lb.phylogeny(blank(6), None, "JC69"), 3, **QUIET)
    assert found.attrs["mean_split_sd"] == lb.split_diagnostics(found)["mean_split_sd"] > 0.1


@pytest.mark.parametrize("fatal", [40, 130])  # in tuning; in the second chain
def test_a_killed_run_resumes_with_the_same_draws(model, tmp_path, monkeypatch, fatal):
    options = {"draws": 40, "tune": 60, "chains": 2, "random_seed": 3, "progressbar": False}
    whole, save, saves = lb.sample(model, cores=2, **options), chains.Chain.save, []

    def dying(*arguments):
        saves.append(save(*arguments))
        if len(saves) == fatal:
            raise MemoryError

    monkeypatch.setattr(sampling, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(chains.Chain, "save", dying)
    with pytest.raises(MemoryError):
        lb.sample(model, cores=1, checkpoint=tmp_path, **options)
    resumed = lb.sample(model, cores=1, checkpoint=tmp_path, **options)
    assert len(saves) == 200  # no draw was made twice
    assert resumed["posterior"].dataset.equals(whole["posterior"].dataset)
    for other in ({"random_seed": 4}, {"chains": 3}):
        with pytest.raises(lb.InputError, match="other data, priors, settings or seed"):
            lb.sample(model, checkpoint=tmp_path, **options | other)


@pytest.mark.slow
def test_ds4_matches_long_runs_of_mrbayes(shared):
    model = lb.phylogeny(shared / "data/phylo/DS4.fasta", None, "JC69", branch_length=pm.Exponential.dist(10))
    ours = lb.split_probabilities(lb.sample(model, **QUIET | {"cores": None})).to_dict()
    theirs = ds4_splits()
    assert max(abs(ours.get(split, 0) - theirs.get(split, 0)) for split in ours.keys() | theirs.keys()) < 0.05


KILLED = """
import sys
import likebayes_pm as lb
from likebayes_pm.phylo.mcmc import sampling
sampling.CHECKPOINT_SECONDS = 0.05
model = lb.phylogeny(lb.example_data("primates.nex"), None, "K80")
lb.sample(model, 1500, random_seed=5, checkpoint=sys.argv[1], progressbar=False)
"""


@pytest.mark.slow
def test_a_process_that_is_killed_twice_resumes_with_the_same_draws(tmp_path):
    def done():
        with np.load(tmp_path / "chain0.npz") as file:
            return json.loads(str(file["note"]))["done"]

    for rows in (20, 500):
        with subprocess.Popen([sys.executable, "-c", KILLED, tmp_path]) as process:
            while process.poll() is None and not ((tmp_path / "chain0.npz").exists() and done() > rows):
                time.sleep(0.01)
            process.kill()
        assert rows < done() < 1800
    model, options = lb.phylogeny(lb.example_data("primates.nex"), None, "K80"), {"random_seed": 5}
    resumed = lb.sample(model, 1500, checkpoint=tmp_path, **QUIET | options)
    assert resumed["posterior"].dataset.equals(lb.sample(model, 1500, **QUIET | options)["posterior"].dataset)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "draws"), [("primates.JC69", 500), ("primates.HKY85+G4", 500), ("DS1.JC69.golden", 1000)]
)
def test_reference_splits(name, draws, reference, shared):
    case = reference("phylo", f"splits.{name}")
    model = lb.phylogeny(
        shared / case["data"]["alignment"],
        None,
        case["given"]["model"],
        branch_length=pm.Exponential.dist(10),
    )
    found = lb.sample(model, draws, **QUIET | {"cores": None})
    assert "problems" not in found.attrs
    ours = lb.split_probabilities(found).to_dict()
    theirs = {
        frozenset(key.split(",")): row["p"] for key, row in case["expect"]["split_probabilities"].items()
    }
    for split in ours.keys() | theirs.keys():
        assert abs(ours.get(split, 0) - theirs.get(split, 0)) < case["tolerance"]["split_probability_abs"]
    if "golden" in name:
        assert lb.evidence(model, found, random_seed=0).log == pytest.approx(-7108.42, abs=0.5)
    else:
        expected = case["expect"]["parameters"]["tree_length"]
        assert found["posterior"]["tree_length"].mean() == pytest.approx(
            expected["mean"], abs=0.15 * expected["sd"]
        )
