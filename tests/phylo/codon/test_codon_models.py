"""The codon models against their definition and against codeml."""

import numpy as np
import pymc as pm
import pytest
from Bio.Seq import translate
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import likebayes_pm as lb
from likebayes_pm.core.graphs import current_values
from likebayes_pm.core.ops import Pullback
from likebayes_pm.inference.compare.standard_tests import standard_tests
from likebayes_pm.inference.intervals.null_distributions import BootstrapGains, null_simulation
from likebayes_pm.phylo.codon.likelihood import codon_likelihood
from likebayes_pm.phylo.codon.omega_models import BetaMedians

HIV = lb.example_data("hiv_env.fasta"), lb.example_data("hiv_env.nwk")
LYSOZYME = lb.example_data("lysozyme.fasta"), lb.example_data("lysozyme.nwk")
GENES, TREE = (
    {"a": "ATGAAACCCGTT", "b": "ATGGAACCAGTT", "c": "ATGAGACCGGCT", "d": "ATGAGAC-----"},
    "((a,b),c,d);",
)
LEVELS = np.arange(0.05, 1, 0.1)

# codeml 4.9j on hiv_env with CodonFreq=2 and NSsites=2: its estimates, and its table of naive empirical Bayes.
M2A = {"kappa": 2.785537, "p0": 0.377121, "p1": 0.441688, "omega0": 0.059976, "omega2": 3.625633}
M2A_TREE = (
    "(U68496:0.025590,U68497:0.088872,((U68498:0.046977,(U68499:0.026403,U68500:0.112616):0.105489):0.026711,"
    "(U68501:0.148325,(U68502:0.246059,(U68503:0.250030,((((U68504:0.020604,U68506:0.073255):0.058692,"
    "U68505:0.033953):0.038818,U68507:0.067258):0.000646,U68508:0.273575):0.071599):0.071539):0.025435):0.055481)"
    ":0.175158);"
)
M2A_SITES = {9: 0.72, 22: 0.796, 24: 0.578, 26: 0.905, 28: 0.999}


@pytest.mark.parametrize("matrix", ["GY94", "MG94"])
@pytest.mark.parametrize("code", [1, 2])
def test_a_rate_matrix_follows_its_definition(matrix, code):
    bases = np.random.default_rng(0).dirichlet([5] * 4, 3)
    codons = lb.codon_alignment(GENES | {"c": "ATGAAACCGGCT", "d": "ATG---------"}, code).states
    pi = np.array([np.prod([bases[i, "ACGT".index(b)] for i, b in enumerate(codon)]) for codon in codons])
    pi, expected = pi / pi.sum(), np.zeros((len(codons),) * 2)
    amino_acids = translate("".join(codons), code)
    for i, j in np.ndindex(expected.shape):
        if len(changed := [k for k in range(3) if codons[i][k] != codons[j][k]]) == 1:
            old, new = codons[i][changed[0]], codons[j][changed[0]]
            expected[i, j] = pi[j] if matrix == "GY94" else bases[changed[0], "ACGT".index(new)]
            expected[i, j] *= 3.0 if {old, new} in ({"A", "G"}, {"C", "T"}) else 1
            expected[i, j] *= 0.2 if amino_acids[i] != amino_acids[j] else 1
    [found] = current_values([lb.codon_matrices(3.0, 0.2, bases, matrix=matrix, code=code)])
    assert found == pytest.approx(expected / (pi @ expected.sum(axis=1)), abs=1e-14)


@given(st.floats(-6, 9), st.floats(-6, 9))
def test_beta_medians_and_their_gradients_match_scipy(log_p, log_q):
    p, q, op = np.exp(log_p), np.exp(log_q), BetaMedians()
    assert op.run(p, q, 10)[0] == pytest.approx(stats.beta.ppf(LEVELS, p, q), rel=1e-7, abs=1e-29)
    weights, up = np.arange(1.0, 11), np.exp(1e-5)
    for_p, for_q = Pullback(op).run(p, q, 10, weights)
    ends = weights @ stats.beta.ppf(LEVELS[:, None], [p * up, p / up, p, p], [q, q, q * up, q / up])
    assert [p * for_p, q * for_q] == pytest.approx((ends[::2] - ends[1::2]) / 2e-5, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize(("p", "q"), [(1e7, 3e7), (2, 1e9), (1e-12, 1e-12), (1e-300, 1), (1e300, 1e-300)])
def test_beta_medians_reach_their_limits(p, q):
    expected = stats.beta.ppf(LEVELS, p, q) if p > 1 < q else 1.0 * (q / (p + q) < LEVELS)
    assert BetaMedians().run(p, q, 10)[0] == pytest.approx(expected, rel=1e-3, abs=1e-20)


def test_two_infinite_shapes_have_no_medians():
    """`fit_ml` then reports the omegas at the finite shapes where it stopped, whose ratio is the estimate."""
    assert np.isnan(BetaMedians().run(np.inf, np.inf, 10)[0]).all()


def test_m2a_and_its_sites_match_codeml_at_its_estimates():
    model = lb.codon_phylogeny(HIV[0], M2A_TREE, "M2a", branch_length="tree", **M2A)
    assert lb.site_log_likelihoods(model).sum() == pytest.approx(-1106.445004, abs=1e-4)
    sites = lb.site_omegas(model)
    assert sites["p_positive"][list(M2A_SITES)].to_dict() == pytest.approx(M2A_SITES, abs=1e-3)
    assert sites["omega"].mean() == pytest.approx(
        0.377121 * 0.059976 + 0.441688 + 0.181191 * 3.625633, abs=1e-3
    )


CASES = [f"hiv_env.M0.{kind}" for kind in ("F1x4", "F3x4", "F61", "MG94")]
CASES += [f"hiv_env.{model}" for model in ("M1a", "M2a", "M7", "M8")]
CASES += [f"lysozyme.{model}" for model in ("M0", "two_ratio", "branch_site_A", "branch_site_A_null")]
CASES += [f"lysin.{model}" for model in ("M0", "M1a", "M2a", "M8")] + ["ape_mito.M0"]


def from_case(case, shared, tree, **fixed):
    options = {
        key: value
        for key, value in case["given"].items()
        if key in ("matrix", "frequencies", "code", "foreground")
    }
    return lb.codon_phylogeny(
        shared / case["data"]["alignment"], tree, case["given"]["model"], **options, **fixed
    )


@pytest.mark.parametrize("name", CASES)
def test_the_likelihood_at_codemls_estimates_is_codemls(name, reference, shared):
    case = reference("codon", f"ml.{name}")
    expect = case["expect"]
    model = from_case(case, shared, expect["newick"], branch_length="tree", **expect["parameters"])
    assert lb.site_log_likelihoods(model).sum() == pytest.approx(expect["log_likelihood"], abs=0.002)
    for codon, probability in expect.get("sites_NEB", {}).items() if "hiv" in name else ():
        assert lb.site_omegas(model)["p_positive"][int(codon)] == pytest.approx(probability, abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_default_starts_find_codemls_maximum(name, reference, shared):
    case = reference("codon", f"ml.{name}")
    model = from_case(case, shared, case["given"]["topology"])
    fit = lb.fit_ml(model)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(case["expect"]["log_likelihood"], abs=0.002)
    for parameter, value in case["expect"]["parameters"].items():
        assert fit.estimates[parameter].item() == pytest.approx(value, rel=0.03, abs=0.005)
    if expected := case["expect"].get("sites_NEB"):
        found = lb.site_omegas(model, fit)["p_positive"]
        assert {str(codon): p for codon, p in found[found > 0.5].items()} == pytest.approx(
            expected, abs=0.005
        )


def test_the_branch_model_has_codemls_maximum():
    """codeml 4.9j with model=2 gives -1041.695861."""
    fit = lb.fit_ml(lb.codon_phylogeny(*LYSOZYME, "two_ratio"))
    assert fit.log_likelihood == pytest.approx(-1041.695861, abs=1e-3)
    assert fit.estimates["omega_foreground"].item() == pytest.approx(3.383479, rel=0.01)
    assert fit.n_parameters == 33 + 3 + 9  # branches; kappa and two omegas; counted frequencies


@pytest.mark.slow
def test_each_standard_test_has_its_null_distribution():
    names = ("M0", "M1a", "M2a", "M7", "M8a", "M8", "two_ratio", "branch_site_A_null", "branch_site_A")
    fits = {name: lb.fit_ml(lb.codon_phylogeny(*LYSOZYME, name)) for name in names}
    tests = standard_tests(fits)
    half = "0.5 chi-square(0) + 0.5 chi-square(1), as the null lies on a boundary"
    assert {pair: test.null_distribution for pair, test in tests.items()} == {
        ("M2a", "M1a"): "chi-square(2)",
        ("M8", "M7"): "chi-square(2)",
        ("M8", "M8a"): half,
        ("two_ratio", "M0"): "chi-square(1)",
        ("branch_site_A", "branch_site_A_null"): half,
    }
    for (alternative, null), test in tests.items():
        assert lb.likelihood_ratio_test(fits[null], fits[alternative]).p_value == test.p_value
    expected = stats.chi2.sf(2 * (1036.267437 - 1035.530508), 1) / 2
    assert tests["branch_site_A", "branch_site_A_null"].p_value == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("other", [{"matrix": "MG94"}, {"frequencies": "F1x4"}, {"kappa": 2.0}, {"p2": 0.1}])
def test_models_that_are_not_nested_have_no_standard_test(other):
    null = codon_likelihood(lb.codon_phylogeny(GENES, TREE, "M1a"), None)
    plain, changed = (
        codon_likelihood(lb.codon_phylogeny(GENES, TREE, "M2a", **o), None) for o in ({}, other)
    )
    assert (plain.null_boundaries(null), changed.null_boundaries(null)) == (0, None)


def test_free_ratios_go_to_their_branches_by_name():
    fixed = {"kappa": 2.0, "branch_length": "tree"}
    tree = "((d:0.1,c:0.2):0.1,(b:0.3,a:0.4):0.2);"
    two = lb.codon_phylogeny(
        GENES, tree, "two_ratio", foreground=[["b"], ["a", "b"]], omega=0.3, omega_foreground=4, **fixed
    )
    omegas = {
        branch: 4 if branch == "b" or "mrca" in branch else 0.3 for branch in sorted(two.coords["branch"])
    }
    free = lb.codon_phylogeny(GENES, tree, "free_ratio", omega=omegas, **fixed)
    assert lb.site_log_likelihoods(free).values == pytest.approx(
        lb.site_log_likelihoods(two).values, abs=1e-12
    )
    with pytest.raises(lb.ModelError, match="between branches"):
        lb.site_omegas(free)


def test_the_change_of_evidence_under_another_prior_is_the_integral():
    """With a log-normal 'likelihood' in omega, draws and evidences are those of truncated normal distributions."""
    model, (mean, sd) = lb.codon_phylogeny(GENES, TREE, "M2a"), (1.0, 0.4)

    def posterior_and_evidence(sigma):
        precision = sd**-2 + sigma**-2
        centre, width = mean / sd**2 / precision, precision**-0.5
        evidence = 2 * stats.norm.pdf(mean, 0, np.hypot(sd, sigma)) * stats.norm.sf(0, centre, width)
        return stats.truncnorm(-centre / width, np.inf, centre, width), np.log(evidence)

    posterior, own = posterior_and_evidence(1.5)
    draws = pm.to_inference_data(
        prior={"omega2": np.exp(posterior.rvs(4000, random_state=1))}, model=model
    ).prior
    table = lb.omega_sensitivity(model, draws, [0.02, 0.5, 3.0])
    assert table["reliable"].tolist() == [False, True, True]
    for sigma, row in table[1:].iterrows():
        assert row["change"] == pytest.approx(
            posterior_and_evidence(sigma)[1] - own, abs=4 * row["change_se"]
        )


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("M3", {}, "Choose one of 'M0'"),
        ("M0", {"omega2": 2}, "M0 has no parameter omega2"),
        ("M2a", {"omega2": 0.5}, "1 or more"),
        ("M2a", {"omega2": pm.Exponential.dist(1)}, "pm.Truncated"),
        ("M2a", {"p0": 0.5}, "give both"),
        ("M2a", {"p0": 0.7, "p1": 0.6}, r"p0 \+ p1 is 1.3"),
        ("M2a", {"foreground": ["a"]}, "has no foreground"),
        ("two_ratio", {}, "needs a foreground"),
        ("two_ratio", {"foreground": ["a", "c"]}, "no branch separates"),
        ("two_ratio", {"foreground": []}, "list of taxa"),
        ("two_ratio", {"foreground": ["a", "b", "c", "d"]}, "no branch separates"),
        ("branch_site_A_null", {"foreground": "a", "omega2": 2}, "no parameter omega2"),
        ("M0", {"matrix": "MG94", "frequencies": "F61"}, "MG94 needs"),
        ("M0", {"frequencies": "F4"}, "'F3x4'"),
        ("M0", {"frequencies": [0.5, 0.5]}, "shape"),
    ],
)
def test_options_that_do_not_fit_are_refused(model, options, message):
    with pytest.raises(lb.InputError, match=message):
        lb.codon_phylogeny(GENES, TREE, model, **options)


def test_the_catalogue_picks_models_and_prunes_the_tree_to_the_gene(tmp_path):
    assert list(lb.catalogue("selection")) == ["M0", "M1a", "M2a"]
    dna = lb.read_alignment(LYSOZYME[0])
    lb.write_alignment(dna.select(t for t in dna.taxa if t != "probiscis_Nla"), tmp_path / "gene.fasta")
    models = lb.catalogue("selection", alignment=tmp_path / "gene.fasta", tree=LYSOZYME[1])
    found = codon_likelihood(models["branch_site_A"], None)
    [branch] = np.flatnonzero(found.groups)
    assert found.tree.splits()[branch] == {
        "Douc_langur_Pne",
        "colobus_Cgu_Can",
        "langur_Sen_Sve",
        "langur_Tob_Tfr",
    }


def test_the_catalogue_keeps_a_marked_tip_when_it_prunes_the_tree(tmp_path):
    lb.write_alignment(lb.as_alignment(GENES), tmp_path / "gene.fasta")
    (tmp_path / "species.nwk").write_text("((a#1,b),c,(d,absent));")
    models = lb.catalogue("selection", alignment=tmp_path / "gene.fasta", tree=tmp_path / "species.nwk")
    found = codon_likelihood(models["two_ratio"], None)
    assert [found.tree.node_names()[branch] for branch in np.flatnonzero(found.groups)] == ["a"]


def conserved_gene(taxa):
    """Sequences of fourfold degenerate codons that differ at third positions only, and a ladder for a tree."""
    rng, names = np.random.default_rng(0), [f"t{number}" for number in range(taxa)]
    starts = rng.choice(["GC", "CC", "AC", "GT", "GG"], 40)
    thirds, genes = rng.choice(list("ACGT"), 40), {}
    for name in names:
        thirds = np.where(rng.random(40) < 0.15, rng.choice(list("ACGT"), 40), thirds)
        genes[name] = "".join(np.char.add(starts, thirds))
    return genes, "(" * (taxa - 1) + names[0] + "".join(f",{name})" for name in names[1:]) + ";"


@pytest.mark.slow
@pytest.mark.parametrize("taxa", [5, 18])  # below and above the size up to which every fit gets a Hessian
def test_a_batch_leaves_out_the_omega_of_an_empty_class(taxa):
    genes, tree = conserved_gene(taxa)
    table = lb.run_batch(lambda gene: lb.codon_phylogeny(gene, tree, "M2a"), {"gene": genes}, cores=1)
    assert table["p2"].item() == 0
    assert np.isnan(table["omega2"].item())


@pytest.mark.slow
def test_only_the_standard_tests_of_more_classes_use_a_chi_square():
    m0, m1a, m2a = (lb.fit_ml(lb.codon_phylogeny(*conserved_gene(4), name)) for name in ("M0", "M1a", "M2a"))
    assert null_simulation("auto", m1a, m2a) is None
    assert isinstance(null_simulation("auto", m0, m2a), BootstrapGains)


@pytest.mark.slow
def test_exchangeable_classes_reach_codemls_m3():
    """codeml 4.9j on hiv_env with NSsites=3, ncatG=2 and CodonFreq=0. Equal omegas are a saddle point."""
    with pm.Model() as model:
        weight, omegas = pm.Dirichlet("weight", [1, 1]), pm.LogNormal("omegas", shape=2)
        matrices = lb.codon_matrices(lb.UniformOdds("kappa"), omegas, [0.25] * 4, mean_omega=weight @ omegas)
        lb.mixture_phylogeny(lb.codon_alignment(HIV[0]), HIV[1], matrices, class_weight=weight)
    assert lb.fit_ml(model).log_likelihood == pytest.approx(-1151.933170, abs=1e-3)


def test_a_class_with_an_omega_of_zero_keeps_its_codon_frequencies():
    def log_likelihoods(omega):
        matrices = lb.codon_matrices(2.0, [omega, 1.0], [0.1, 0.2, 0.3, 0.4], mean_omega=0.5)
        fixed = {"class_weight": [0.5, 0.5], "branch_length": 0.2}
        return lb.site_log_likelihoods(
            lb.mixture_phylogeny(lb.codon_alignment(GENES), TREE, matrices, **fixed)
        )

    assert log_likelihoods(0.0).values == pytest.approx(log_likelihoods(1e-9).values, abs=1e-6)
