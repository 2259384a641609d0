"""An unknown tree under partitions, several alphabets, and models of the user's own."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import likebayes_pm as lb
from likebayes_pm._backend.stock.graphs import BoundDensity
from likebayes_pm.phylo.mcmc.posterior import TreePosterior
from likebayes_pm.phylo.mcmc.target import Target, evaluate_graph
from likebayes_pm.phylo.topology.encoding import canonical, random_topology
from likebayes_pm.phylo.topology.known_tree import model_on_tree
from likebayes_pm.phylo.topology.tree_model import TreeModel

QUIET = {"progressbar": False, "cores": 1, "random_seed": 1}
PRIMATES = lb.read_alignment(lb.example_data("primates.nex"))
APES = PRIMATES.select(["Homo_sapiens", "Pan", "Gorilla", "Pongo", "Hylobates"], slice(0, 90))
TRAITS = dict(zip(APES.taxa, ["0010?2", "0011?0", "011101", "12001-", "120023"], strict=True))
PROTEIN = dict(zip(APES.taxa[:4], ["MKLVFE", "MKLIFE", "MRLIFD", "LRLIYD"], strict=True))
SHORT = pm.Exponential.dist(10)
SYMMETRIC = np.array([[0, 1, 4, 1], [1, 0, 1, 5], [4, 1, 0, 2], [1, 5, 2, 0]]) / 6


def total_evidence():
    return lb.concatenate(
        {"gene": APES, "traits": TRAITS, "protein": lb.as_alignment(PROTEIN, alphabet="protein")}
    )


CASES = {
    "positions": lambda: (APES, {"substitution": "HKY85+G4", "partitions": "codon"}),
    "own models": lambda: (
        APES,
        {"substitution": {"x": "K80", "y": "GTR+I+G4", "z": "F81+R2"}, "partitions": list("xyz" * 30)},
    ),
    "Mkv": lambda: (TRAITS, {"substitution": "Mkv+G4", "partitions": list("aabbab")}),
    "three alphabets": lambda: (total_evidence(), {"substitution": {"dna": "K80+I", "standard": "Mkv"}}),
    "own matrix": lambda: (APES, {"substitution": "+G4", "rate_matrix": SYMMETRIC}),
}


def as_tree(taxa, parents, lengths):
    return lb.Tree.from_parents(dict(enumerate(taxa)), [*parents, -1], [*lengths, 0.0]).select(taxa)


@pytest.mark.parametrize("case", CASES)
def test_every_way_to_the_likelihood_agrees_on_random_trees(case):
    """The known-tree model is checked against brute force elsewhere, and shares no tree code with these."""
    (data, keywords), rng = CASES[case](), np.random.default_rng(len(case))
    model = lb.phylogeny(data, None, **keywords)
    found = TreeModel(model)
    values = found.values * rng.uniform(0.7, 1.3, len(found.values))
    for where in found.simplexes:
        values[where] /= values[where].sum()
    parents, lengths = canonical(random_topology(rng, 5))[0], rng.exponential(0.2, 7)
    tree, point = as_tree(found.taxa, parents, lengths), found.named(values)
    expected = lb.log_likelihood(lb.phylogeny(data, tree, **keywords), branch_length=tree.lengths, **point)

    workspace, on_topology = found.workspace(), found.on_topology(parents)
    workspace.set_tree(parents, lengths)
    workspace.set_processes(found.processes(values))
    total, for_lengths, for_values = on_topology(lengths, values)
    in_graph = lb.log_likelihood(model, topology=parents, branch_length=lengths, **point)
    converted = lb.log_likelihood(model_on_tree(model, tree), branch_length=tree.lengths, **point)
    assert [workspace.log_likelihood(), total, in_graph, converted] == pytest.approx(
        [expected] * 4, rel=1e-11
    )

    step, shift = 1e-6 * lengths * rng.normal(size=7), 1e-6 * values * rng.normal(size=len(values))
    up, down = (on_topology(lengths + sign * step, values + sign * shift)[0] for sign in (1, -1))
    assert (up - down) / 2 == pytest.approx(for_lengths @ step + for_values @ shift, rel=1e-5)


def test_an_alignment_may_lack_taxa_of_its_tree_and_list_them_in_any_order():
    parents, lengths = canonical(random_topology(np.random.default_rng(0), 5))[0], np.linspace(0.1, 0.3, 7)
    with pm.Model() as model:
        lb.phylogeny(APES.select(APES.taxa[:0:-1]), lb.unknown_tree(APES), "JC69", partition_rate=2.0)
    pruned = as_tree(APES.taxa, parents, 2 * lengths).select(APES.taxa[1:])
    expected = lb.log_likelihood(
        lb.phylogeny(APES.select(APES.taxa[1:]), pruned, "JC69", branch_length="tree")
    )
    assert lb.log_likelihood(model, topology=parents, branch_length=lengths) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: lb.unknown_tree(["a", "b"]), "three taxa or more"),
        (lambda: lb.unknown_tree(["a", "b", "a"]), "occur twice"),
        (lambda: lb.unknown_tree(5), "list of names"),
        (lambda: lb.unknown_tree(APES, branch_length=0.1), "cannot be fixed"),
        (
            lambda: lb.phylogeny(APES, lb.unknown_tree(APES.taxa[:4])),
            "'Hylobates', which the unknown tree lacks",
        ),
        (lambda: lb.phylogeny(APES, lb.unknown_tree(APES), clock=True), "needs a tree"),
        (lambda: lb.phylogeny(APES, rate_matrix=np.roll(np.eye(4), 1, 0) + 0.1), "not reversible"),
        (lambda: lb.phylogeny(APES, partitions="codon", shared=()), "share one set of branch lengths"),
        (lambda: lb.phylogeny(APES, None, "mixed", partitions="codon"), "without a tree or partitions"),
        (
            lambda: lb.phylogeny(APES, partitions="codon", partition_rate=1, partition_share="free"),
            "Give one",
        ),
        (lambda: lb.phylogeny(total_evidence(), partitions={"x": "1-92", "y": "93-."}), "'x' has both"),
        (lambda: lb.phylogeny(total_evidence(), None, {"genes": "K80"}), "names 'genes'"),
        (lambda: lb.phylogeny(total_evidence(), None, "JC69", kappa=2), "no parameter kappa"),
        (lambda: lb.phylogeny(total_evidence(), rate_matrix=SYMMETRIC), "one alphabet"),
        (
            lambda: lb.phylogeny(
                total_evidence(),
                None,
                dict.fromkeys(["dna", "protein", "standard"], "Mk+G4"),
                shared=["branch_length", "gamma_shape"],
            ),
            "To share it",
        ),
        (lambda: lb.phylogeny(APES, None, "JC69+ASC"), "may be constant"),
    ],
)
def test_refusals_leave_the_model_without_a_likelihood(build, message):
    with pm.Model() as model, pytest.raises(lb.InputError, match=message):
        build()
    assert not model.observed_RVs


def test_an_unknown_tree_belongs_to_one_model():
    with pytest.raises(lb.InputError, match="inside `with"):
        lb.unknown_tree(APES)
    with pm.Model():
        tree = lb.unknown_tree(APES)
    with pytest.raises(lb.InputError, match="of another model"):
        lb.phylogeny(APES, tree)


def test_new_data_takes_new_partitions_and_mkv_keeps_its_condition():
    model = lb.phylogeny(APES, None, "JC69", partitions="codon")
    with pytest.raises(lb.InputError, match="Pass partitions="):
        lb.set_data(model, APES.select(sites=slice(0, 30)))
    lb.set_data(model, APES.select(sites=slice(0, 30)), partitions="codon")
    assert [len(part.sites) for part in TreeModel(model).parts] == [10, 10, 10]
    with pytest.raises(lb.ModelError, match="variable"):
        lb.compare({name: lb.phylogeny(TRAITS, None, name) for name in ("Mk", "Mkv")}, progressbar=False)


def test_a_kernel_can_call_the_stock_backends_density_too():
    def evaluate(point):
        return np.array([point.sum(), math.sqrt(point[0]), 0.0])

    function, table, _kept = BoundDensity(evaluate).callback(2, 2)
    target = Target(
        function, table, np.array([4.0, 1.0]), 0, np.zeros(2), *np.zeros((3, 1), int), *np.zeros((2, 1))
    )
    assert evaluate_graph(target)
    assert target.outputs.tolist() == [5, 2]
    target.point[0] = -1  # an error in the graph rejects the point
    assert not evaluate_graph(target)


def blank(taxa="ABCDE"):
    return lb.as_alignment(dict.fromkeys(taxa, "NN"), alphabet="dna")


def follows(values, distribution):
    return stats.kstest(np.ravel(values[:, ::10]), distribution.cdf).pvalue > 0.001


def test_without_sequence_data_a_hierarchy_follows_its_own_likelihood():
    """Tips and internal branches have different priors, and a count informs the hyperparameter."""
    with pm.Model() as model:
        rate = pm.Gamma("rate", 4, 1)
        pm.Poisson("count", rate, observed=9)
        tree = lb.unknown_tree(
            list("ABCDE"), branch_length=pm.Exponential.dist(rate * np.repeat([1, 5], [5, 2]))
        )
        lb.phylogeny(blank(), tree, "JC69")
    assert TreePosterior(TreeModel(model)).moves_lengths
    found = lb.sample(model, 1500, heated=1, **QUIET)
    rate, lengths = (found["posterior"][name].values for name in ("rate", "branch_length"))
    assert follows(rate, stats.gamma(13, scale=1 / 2))
    assert follows(lengths[..., 0] * rate, stats.expon())
    assert follows(lengths[..., 6] * rate * 5, stats.expon())
    assert len(lb.topology_probabilities(found)) == 15
    evidence = lb.evidence(model, found, random_seed=0)
    assert evidence.log == pytest.approx(stats.nbinom(4, 1 / 2).logpmf(9), abs=4 * evidence.se + 0.01)
    with pytest.raises(lb.ModelError, match="hierarchy"):
        lb.fit_ml(model)


@pytest.mark.slow
def test_without_data_integers_and_lengths_of_any_form_keep_their_priors():
    with pm.Model() as model:
        z = pm.Normal("z", np.arange(7) / 3, shape=7)
        pm.Poisson("many", 20)
        kappa = pt.as_tensor([1.0, 2.0, 5.0])[pm.Categorical("which", [0.2, 0.3, 0.5])]
        lb.phylogeny(blank(), lb.unknown_tree(list("ABCDE"), branch_length=pt.exp(z - 3)), "K80", kappa=kappa)
    assert not TreePosterior(TreeModel(model)).moves_lengths
    found = lb.sample(model, 2500, **QUIET)
    draws = found["posterior"]
    assert follows(draws["z"].values[..., 6], stats.norm(2))
    assert np.bincount(draws["which"].values.ravel()) / 10_000 == pytest.approx([0.2, 0.3, 0.5], abs=0.03)
    assert (draws["many"].mean(), draws["many"].var()) == pytest.approx((20, 20), rel=0.12)
    assert lb.topology_probabilities(found)["probability"].to_numpy() == pytest.approx(1 / 15, abs=0.015)
    assert list(lb.summary(found).index) == ["many", "which", "tree_length"]
    assert lb.evidence(model, random_seed=0, cores=1).log == pytest.approx(0, abs=1e-9)


def two_genes(tree_of, own_lengths):
    """Morphology and DNA on four taxa, under a prior that no table of the sampler's could list."""
    taxa = APES.taxa[:4]
    with pm.Model() as model:
        tree, prior = tree_of(taxa), pm.HalfNormal.dist(0.2)
        traits = {taxon: TRAITS[taxon][:4] for taxon in taxa}
        keywords = {"branch_length": prior} if own_lengths else {"partition_rate": pm.LogNormal.dist(0, 0.5)}
        if isinstance(tree, str):
            lb.phylogeny(APES.select(taxa), tree, "K80", branch_length=pm.LogNormal.dist(-3, 1), name="dna")
            keywords = {"branch_length": model["dna::branch_length"]} | keywords
        else:
            lb.phylogeny(APES.select(taxa), tree, "K80", name="dna")
        lb.phylogeny(traits, tree, "Mkv", name="traits", **keywords)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("own_lengths", [False, True])
def test_two_likelihoods_on_one_tree_match_the_three_known_tree_evidences(own_lengths):
    a, b, c, d = APES.taxa[:4]
    trees = [f"(({a},{x}),{y},{z});" for x, y, z in ((b, c, d), (c, b, d), (d, b, c))]
    logs = [lb.evidence(two_genes(lambda _, t=t: t, own_lengths), random_seed=0, cores=1).log for t in trees]
    model = two_genes(lambda taxa: lb.unknown_tree(taxa, branch_length=pm.LogNormal.dist(-3, 1)), own_lengths)
    posterior = lb.sample(model, 3000, **QUIET)
    splits = lb.split_probabilities(posterior).to_dict()
    sampled = [splits.get(lb.as_tree(tree).splits()[-1], 0) for tree in trees]
    assert np.sort(softmax(logs))[-2] > 0.02  # the case has real doubt
    np.testing.assert_allclose(sampled, softmax(logs), atol=0.02)
    found = lb.evidence(model, posterior, random_seed=0, cores=1)
    assert found.log == pytest.approx(logsumexp(logs) - math.log(3), abs=4 * found.se + 0.05)


@pytest.mark.slow
def test_plain_pymc_and_two_unknown_trees():
    with pm.Model() as model:
        kappa = pm.LogNormal("kappa", 2, 1)
        for name, sites in (("left", slice(0, 45)), ("right", slice(45, 90))):
            gene = APES.select(sites=sites)
            lb.phylogeny(gene, None, "K80", kappa=kappa, branch_length=SHORT, partitions="codon", name=name)
    found = lb.sample(model, 100, tune=100, chains=2, compute_convergence_checks=False, **QUIET)
    assert lb.consensus_tree(found, name="right").taxa == APES.taxa
    assert found["posterior"]["kappa"].mean() > 3
    with pytest.raises(lb.ModelError, match="one unknown tree"):
        lb.evidence(model, found)


@pytest.mark.slow
def test_every_route_takes_data_of_several_alphabets(tmp_path):
    data = total_evidence()
    models = {name: lb.phylogeny(data, None, {"dna": name, "standard": "Mkv"}) for name in ("JC69", "K80")}
    comparison = lb.compare(models, **QUIET)
    assert comparison.log_bayes_factor("K80", "JC69")[0] > 5
    analysis = comparison.analyses["K80"]
    assert analysis.loo.n_data_points == data.n_sites
    interval = analysis.fit.interval("dna::kappa").values.ravel()
    assert interval[0] < analysis.fit.estimates["dna::kappa"].item() < interval[1]
    lb.save(comparison, tmp_path / "saved.nc")
    loaded = lb.load(tmp_path / "saved.nc").analyses["K80"]
    assert lb.consensus_tree(loaded).newick() == lb.consensus_tree(analysis).newick()
    comparison.report(tmp_path / "report.html")
    assert "consensus" in (tmp_path / "report.html").read_text()
    few = analysis.posterior.isel(draw=slice(3))
    traits = pm.sample_posterior_predictive(few, models["K80"], progressbar=False)["posterior_predictive"]
    assert (traits["standard::alignment"].std("standard::taxon") > 0).all()


@pytest.mark.slow
def test_the_partitioned_posterior_of_mrbayes(reference, shared):
    case = reference("partitions", "splits.primates.positions.HKY85+G4")
    partitions, tolerance = case["given"]["partitions"], case["tolerance"]
    model = lb.phylogeny(
        shared / case["data"]["alignment"], None, "HKY85+G4", partitions=partitions, branch_length=SHORT
    )
    found = lb.sample(model, 600, log_likelihood=False, **QUIET)
    draws = found["posterior"].dataset
    ours = {
        "log_likelihood": found["sample_stats"]["data_log_likelihood"],
        "tree_length": draws["tree_length"],
    }
    for name in partitions:
        own = draws.sel(partition=name)
        ours |= {f"rate.{name}": own["partition_rate"], f"kappa.{name}": own["kappa"]}
        ours |= {f"alpha.{name}": own["gamma_shape"]}
        ours |= {f"freq_{base}.{name}": own["frequencies"].sel(character=base) for base in "ACGT"}
    for name, theirs in case["expect"]["parameters"].items():
        values, sd = ours[name].values, theirs["sd"]
        assert values.mean() == pytest.approx(theirs["mean"], abs=tolerance["mean_in_posterior_sds"] * sd), (
            name
        )
        assert values.std() == pytest.approx(sd, rel=tolerance["sd_rel"]), name
        ends, margin = [theirs["q025"], theirs["q975"]], tolerance["quantiles_in_posterior_sds"] * sd
        assert np.quantile(values, [0.025, 0.975]) == pytest.approx(ends, abs=margin), name
    splits = lb.split_probabilities(found).to_dict()
    for key, row in case["expect"]["split_probabilities"].items():
        found_p = splits.get(frozenset(key.split(",")), 0)
        assert found_p == pytest.approx(row["p"], abs=tolerance["split_probability_abs"])


@pytest.mark.parametrize("name", ["primates.positions.HKY85+G4", "turtle.genes.GTR+G4"])
def test_the_likelihood_at_the_estimates_of_iq_tree(name, reference, shared):
    case = reference("partitions", f"search.{name}")
    alignment, parts = lb.read_alignment(shared / case["data"]["alignment"]), case["expect"]["partitions"]
    columns = {"partition_rate": "rate", "gamma_shape": "alpha", "exchange_rates": "exchangeabilities"}
    fixed = {ours: [part[theirs] for part in parts.values()] for ours, theirs in columns.items()}
    frequencies = np.array([part["frequencies"] for part in parts.values()])
    fixed["frequencies"] = frequencies / frequencies.sum(axis=1, keepdims=True)
    found = TreeModel(
        lb.phylogeny(alignment, None, "GTR+G4", partitions=case["given"]["partitions"], **fixed)
    )
    tree, workspace = lb.as_tree(case["expect"]["newick"]).select(alignment.taxa), found.workspace()
    workspace.set_tree(tree.parents, tree.lengths)
    workspace.set_processes(found.processes(found.values))
    margin = case["tolerance"]["log_likelihood_at_these_estimates_abs"]
    assert workspace.log_likelihood() == pytest.approx(case["expect"]["log_likelihood"], abs=margin)
