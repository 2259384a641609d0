"""The `phylogeny` factory as users call it."""

import itertools

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.graphs import interpret
from likebayes_pm.core.ops import Total
from tests.phylo.oracles import log_space_terms

PRIMATES = lb.read_alignment(lb.example_data("primates.nex"))
TREE = lb.read_tree(lb.example_data("primates.nwk"))
SMALL = {"a": "ACGTAC-TGA", "b": "ACGTTCRTGA", "c": "ATGTACGTCA", "d": "GTGTACGNCC"}
QUARTET = "((a:0.1,b:0.2):0.05,(c:0.3,d:0.15):0.1);"
PI = [0.32, 0.29, 0.12, 0.27]


def log_likelihood(alignment, tree, substitution=None, **parameters):
    return lb.log_likelihood(lb.phylogeny(alignment, tree, substitution, branch_length="tree", **parameters))


def test_recorded_figures_for_the_primates():
    # From phangorn 2.11.1 and IQ-TREE 2.0.7.
    gtr = {"exchange_rates": [1.4, 6.5, 0.8, 0.6, 9, 1], "frequencies": PI, "gamma_shape": 0.8}
    assert log_likelihood(PRIMATES, TREE, "GTR+I+G4", p_invariant=0.25, **gtr) == pytest.approx(
        -5747.488898, abs=1e-5
    )
    assert log_likelihood(PRIMATES, TREE, "hky", kappa=4.5, frequencies=PI) == pytest.approx(
        -6352.984077, abs=1e-5
    )
    fit = lb.fit_ml(lb.phylogeny(PRIMATES, TREE, "JC"))
    assert (fit.log_likelihood, fit.n_parameters) == (pytest.approx(-6424.2024, abs=1e-3), 21)


def test_the_textbooks_transition_probabilities():
    for pair, expected in (("AA", 1 / 4 + 3 / 4 * np.exp(-0.4)), ("AC", 1 / 4 - 1 / 4 * np.exp(-0.4))):
        found = log_likelihood(dict(zip("xy", pair, strict=True)), "(x:0.1,y:0.2);", "JC69")
        assert found == pytest.approx(np.log(expected / 4), abs=1e-14)


def test_two_sequences_give_the_jukes_cantor_distance():
    fit = lb.fit_ml(lb.phylogeny({"x": "A" * 100, "y": "C" * 20 + "A" * 80}, "(x,y);", "JC69"))
    assert fit.n_parameters == 1
    assert fit.estimates["tree_length"].item() == pytest.approx(-0.75 * np.log(1 - 0.2 / 0.75), rel=1e-6)


def test_a_branch_without_changes_is_estimated_as_exactly_zero():
    rows = {"a": "ACGTACGTAA", "b": "ACGTACGTAA", "c": "ACGTTCGTCA", "d": "ACCTTCGTCA"}
    fit = lb.fit_ml(lb.phylogeny(rows, QUARTET, "JC69"))
    assert fit.estimates["branch_length"].sel(branch=["a", "b", "c"]).values.tolist() == [0, 0, 0]
    assert fit.at_boundary == ("branch_length",)
    assert fit.n_parameters == 5  # the two branches at the root are one


def test_tips_are_matched_by_name_and_survive_saving(tmp_path):
    names = dict(zip("abcd", ["Mus musculus", "A_b", "x/y", "d"], strict=True))
    rows = {names[taxon]: SMALL[taxon] for taxon in "dbca"}
    tree = "(('Mus musculus':0.1,A_b:0.2):0.05,(x/y:0.3,d:0.15):0.1);"
    assert log_likelihood(rows, tree, "JC69") == pytest.approx(log_likelihood(SMALL, QUARTET, "JC69"))
    lb.save(lb.fit_ml(lb.phylogeny(rows, tree, "JC69")), tmp_path / "fit.nc")
    assert set(names.values()) < set(lb.load(tmp_path / "fit.nc").estimates["branch"].values)
    with pytest.raises(lb.InputError, match=r"no sequence: 'Mus_musculus'.*no tip: 'Mus musculus'"):
        lb.phylogeny(rows, tree.replace("'Mus musculus'", "Mus_musculus"))


@pytest.mark.filterwarnings("error")
def test_two_thousand_saturated_tips():
    tips = [f"t{i}" for i in range(2000)]
    tree = "(" * 1999 + "t0:50" + "".join(f",{tip}:50):50" for tip in tips[1:]) + ";"
    rows = {tip: "ACGT"[i % 4] + "N" for i, tip in enumerate(tips)}
    terms = lb.site_log_likelihoods(lb.phylogeny(rows, tree, "JC69", branch_length="tree")).values
    assert terms.tolist() == [pytest.approx(-2772.589, abs=5e-4), 0]


def test_loo_runs_with_a_blank_column():
    model = lb.phylogeny({taxon: row * 3 + "N" for taxon, row in SMALL.items()}, QUARTET, "JC69")
    posterior = lb.sample(model, 300, random_seed=1, progressbar=False, cores=1)
    assert az.loo(posterior).elpd == pytest.approx(lb.loo(model, posterior).elpd)


def test_an_impossible_column_is_named():
    rows, tree = {"a": "AAA", "b": "ACA", "c": "AAG"}, "(a:0,b:0,c:0.1);"
    model = lb.phylogeny(rows, tree, "K80", branch_length="tree")
    assert lb.log_likelihood(model, kappa=2) == -np.inf
    for route in (lb.fit_ml, lb.sample):
        with pytest.raises(lb.ModelError, match=r"site alignment\[2\]"):
            route(model)


def test_polytomies_and_rna():
    resolved = log_likelihood(SMALL, "((a:0.1,b:0.2):0,c:0.3,d:0.15);", "JC69")
    rna = {taxon: row.lower().replace("t", "u") for taxon, row in SMALL.items()}
    assert log_likelihood(rna, "(a:0.1,b:0.2,c:0.3,d:0.15);", "JC69") == pytest.approx(resolved, abs=1e-12)


def test_spellings_and_frequencies():
    counted = lb.as_alignment(SMALL).frequencies()
    expected = log_likelihood(SMALL, QUARTET, "HKY85+G4", kappa=3, gamma_shape=0.5, frequencies=counted)
    assert log_likelihood(SMALL, QUARTET, "hky+F+G", kappa=3, gamma_shape=0.5) == pytest.approx(expected)
    assert log_likelihood(SMALL, QUARTET, "K2P", kappa=3) == pytest.approx(
        log_likelihood(SMALL, QUARTET, "HKY+FQ", kappa=3)
    )
    protein = {taxon: row.replace("R", "L") + "E" for taxon, row in SMALL.items()}
    assert [rv.name for rv in lb.phylogeny(protein, QUARTET, "JTT").free_RVs] == ["branch_length"]
    assert "frequencies" in [rv.name for rv in lb.phylogeny(protein, QUARTET, "JTT+FO").free_RVs]


def test_a_users_non_reversible_matrix_keeps_the_root():
    alignment, tree, cycle = lb.as_alignment(SMALL), lb.as_tree(QUARTET), np.roll(np.eye(4), 1, axis=1)
    with pm.Model() as model:
        lb.phylogeny(alignment, tree, rate_matrix=0.2 + pm.HalfNormal("drift") * cycle)
    tips = alignment.meanings[alignment.codes.T]
    expected = log_space_terms(tips, tree.parents, 0.2 + 1.5 * cycle, np.full(4, 0.25), tree.lengths).sum()
    assert lb.log_likelihood(model, drift=1.5, branch_length=tree.lengths) == pytest.approx(
        expected, abs=1e-10
    )
    with pm.Model() as model:
        lb.phylogeny(alignment, tree, rate_matrix=0.2 + pm.HalfNormal("drift") * (cycle + cycle.T))
    assert len(model.coords["branch"]) == 5


def test_variable_characters_have_probabilities_that_sum_to_one():
    columns = [column for column in itertools.product("012", repeat=4) if len(set(column)) > 1]
    rows = dict(zip("abcd", map("".join, zip(*columns, strict=True)), strict=True))
    rows = lb.as_alignment(rows, alphabet=[0, 1, 2])
    model = lb.phylogeny(rows, QUARTET, "Mkv+G4", branch_length="tree", gamma_shape=0.7)
    assert np.exp(lb.site_log_likelihoods(model)).sum() == pytest.approx(1, abs=1e-12)


def test_partitions_are_the_sum_of_their_parts():
    kappas, rates, sizes = [2.0, 3.0, 9.0], np.array([0.5, 0.25, 2.3]), np.array([300, 299, 299])
    rates *= sizes.sum() / (rates @ sizes)
    model = lb.phylogeny(PRIMATES, TREE, "HKY+F", branch_length="tree", partitions="codon")
    expected = sum(
        log_likelihood(
            PRIMATES.select(sites=rf"{i + 1}-.\3"),
            TREE.with_lengths(TREE.lengths * rates[i]),
            "HKY+F",
            kappa=kappas[i],
        )
        for i in range(3)
    )
    assert lb.log_likelihood(model, kappa=kappas, partition_share=rates * sizes / 898) == pytest.approx(
        expected
    )
    everything = ["branch_length", "partition_rate", "kappa"]
    same = log_likelihood(
        PRIMATES, TREE, "K80", kappa=4.5, partitions={"x": "1-400", "y": slice(400, None)}, shared=everything
    )
    assert same == pytest.approx(log_likelihood(PRIMATES, TREE, "K80", kappa=4.5))
    assert lb.phylogeny(PRIMATES, TREE, "JC", partitions="codon", shared=())["branch_length"].ndim == 2


@pytest.mark.parametrize(
    "text",
    [
        "DNA, odd = 1-10\\2\n\nGTR+G, even = 2-6\\2, 8, 10\n",
        "#nexus\nbegin sets;\n charset odd = 1-.\\2;\n charset even = 2-10\\2;\n"
        "charpartition mine = HKY:odd, GTR+G:even;\nend;",
    ],
)
def test_partition_files(tmp_path, text):
    (tmp_path / "parts").write_text(text)
    with pytest.warns(UserWarning, match="replaces the file's models .*even: GTR"):
        model = lb.phylogeny(SMALL, QUARTET, "JC69", partitions=tmp_path / "parts")
    assert (model.coords["partition"], model["site_partition"].get_value().tolist()) == (
        ("odd", "even"),
        [0, 1] * 5,
    )


def test_partitions_and_hidden_states_can_share_gamma_rates():
    fixed = {"branch_length": "tree", "gamma_shape": 0.5}
    expected = log_likelihood(SMALL, QUARTET, "JC+G", gamma_shape=0.5)
    parts = lb.phylogeny(SMALL, QUARTET, "JC+G", partitions=list("xy" * 5), shared=list(fixed), **fixed)
    assert lb.log_likelihood(parts, partition_share=[0.5, 0.5]) == pytest.approx(expected)
    states = lb.phylo_hmm(SMALL, QUARTET, "JC+G", **fixed)
    assert lb.log_likelihood(states, relative_rate=[1], transition=np.full((2, 2), 0.5)) == pytest.approx(
        expected
    )


def test_the_branch_length_prior_is_a_gamma_times_a_dirichlet():
    value, prior = np.array([0.2, 0.5, 1.3]), lb.CompoundDirichlet.dist(3, 2.0, 0.5, 1.5)
    expected = (
        stats.gamma.logpdf(2, 2, scale=2) + stats.dirichlet.logpdf(value / 2, [1.5] * 3) - 2 * np.log(2)
    )
    assert interpret([], [pm.logp(prior, value)])()[0] == pytest.approx(expected)
    draws = pm.draw(lb.CompoundDirichlet.dist(3, size=500), random_seed=1, mode="FAST_COMPILE")
    assert stats.kstest(draws.sum(axis=1), stats.expon(scale=10).cdf).pvalue > 0.01


def test_a_compiled_density_notices_new_data():
    model = lb.phylogeny(SMALL, QUARTET, "JC69", branch_length="tree")
    density = pm.compile([], model.logp(), mode=pm.pytensorf.get_mode("NUMBA"))
    assert Total in {type(node.op) for node in density.maker.fgraph.apply_nodes}
    assert density() == pytest.approx(log_likelihood(SMALL, QUARTET, "JC69"))
    for other in (dict(zip("acbd", SMALL.values(), strict=True)), {t: row[:7] for t, row in SMALL.items()}):
        lb.set_data(model, other)
        assert density() == lb.log_likelihood(model) == pytest.approx(log_likelihood(other, QUARTET, "JC69"))


def test_two_genes_share_one_kappa():
    genes = {"first": PRIMATES.select(sites="1-450"), "second": PRIMATES.select(sites="451-.")}
    with pm.Model() as model:
        kappa = pm.LogNormal("kappa", 1.0, 1.0)
        for name, gene in genes.items():
            lb.phylogeny(gene, TREE, "K80", kappa=kappa, branch_length="tree", name=name)
    fit, whole = lb.fit_ml(model), lb.fit_ml(lb.phylogeny(PRIMATES, TREE, "K80", branch_length="tree"))
    assert fit.estimates["kappa"].item() == pytest.approx(whole.estimates["kappa"].item(), rel=1e-5)
    assert len(lb.site_log_likelihoods(model, fit, name="second")) == 448


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"substitution": "JC69", "kappa": 2}, "JC69 has no parameter kappa"),
        ({"substitution": "HKY99"}, "is not known"),
        ({"substitution": "GTR+G1"}, r"\+G1"),
        ({"substitution": "LG"}, "read as dna"),
        ({"substitution": "JC+ASC"}, "sites 3, 4"),
        ({"substitution": "GTR", "rate_matrix": np.ones((4, 4))}, "both give a matrix"),
        ({"rate_matrix": np.ones((3, 3))}, r"shape \(3, 3\)"),
        ({"rate_matrix": -np.ones((4, 4))}, r"rate_matrix\[0, 1\]"),
        ({"rate_matrix": pt.zeros((4, 4))}, "no single stationary"),
        ({"frequencies": "empirical"}, "'counted'"),
        ({"exchange_rates": [0] * 6}, "exchange_rates.*at least one value above 0"),
        ({"tree": "(a,b,(c,d));", "branch_length": "tree"}, r"branch\['a'\] is nan"),
        ({"tree": "(a,b,(c,d));", "clock": True}, "rooted tree"),
        ({"clock": True, "branch_length": "tree"}, "no parameter branch_length"),
        ({"root_age": 1}, "clock=True"),
        ({"partitions": {"x": "1-5", "y": "5-10"}}, "Site 5 is in both"),
        ({"partitions": {"x": "1-5"}}, "the first being site 6"),
        ({"partitions": {"x": "1-11"}}, "from 1 to 10"),
        ({"partitions": "codon", "shared": ["kapa"]}, "'kapa' is not known"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(lb.InputError, match=message):
        lb.phylogeny(SMALL, **{"tree": QUARTET} | arguments)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("factory", [lb.phylogeny, lb.phylo_hmm])
def test_plain_pymc(factory):
    taxa = PRIMATES.taxa[:5]
    model = factory(PRIMATES.select(taxa, slice(300)), TREE.select(taxa), "K80+G4")
    with model:
        result = pm.sample(200, tune=200, chains=2, cores=1, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(result, progressbar=False)
        new = pm.sample_posterior_predictive(result, random_seed=1, progressbar=False)
        prior = pm.sample_prior_predictive(5, random_seed=1)
        mode = pm.find_MAP(jitter=False, return_inferencedata=True, progressbar=False)
    assert result["log_likelihood"]["alignment"].dims == ("chain", "draw", "site")
    assert prior["prior_predictive"]["alignment"].shape == (1, 5, 300, 5)
    differing = (new["posterior_predictive"]["alignment"].diff("taxon") != 0).mean()
    assert differing.item() == pytest.approx((np.diff(model["codes"].get_value()) != 0).mean(), abs=0.03)
    row = az.summary(result, var_names="kappa", round_to="none").loc["kappa"]
    assert mode["posterior"]["kappa"].item() == pytest.approx(row["mean"], abs=2.5 * row["sd"])


@pytest.mark.slow
def test_partitioned_and_clock_models_compare_with_plain_ones():
    rooted = TREE.rooted("Tarsius_syrichta", "Lemur_catta")
    options = {"plain": {}, "codon": {"partitions": "codon"}, "clock": {"clock": True}}
    models = {name: lb.phylogeny(PRIMATES, rooted, "K80", **chosen) for name, chosen in options.items()}
    table = lb.compare(models, random_seed=1, cores=1, progressbar=False).table
    assert table["log_evidence_se"].max() < 0.1
    assert (
        table.loc["codon", "log_evidence"]
        > table.loc["clock", "log_evidence"]
        > table.loc["plain", "log_evidence"]
    )
