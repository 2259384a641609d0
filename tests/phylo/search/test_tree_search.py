from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.phylo.search.hill_climbing import LENGTHS_ONLY, perturb
from likebayes_pm.phylo.search.strategy import Search
from likebayes_pm.phylo.topology.encoding import random_topology
from likebayes_pm.phylo.topology.tree_model import TreeModel


@pytest.fixture(scope="module")
def primates():
    return lb.read_alignment(lb.example_data("primates.nex"))


def as_tree(taxa, parents, lengths=None):
    lengths = None if lengths is None else [*lengths, 0.0]
    return lb.Tree.from_parents(dict(enumerate(taxa)), [*parents, -1], lengths)


def fixed_tree_log_likelihood(alignment, substitution, model, parents, lengths):
    tree, values = as_tree(model.taxa, parents, lengths), model.named(model.values)
    return lb.log_likelihood(lb.phylogeny(alignment, tree, substitution, branch_length="tree", **values))


@pytest.mark.parametrize(
    ("substitution", "letters", "taxa"),
    [
        ("JC69", "ACGT-R", 7),
        ("GTR+I+G4", "AAAACGT?", 9),
        ("HKY85+I+G4", "ACGT", 400),  # enough to need rescaling
        ("Mk+G4", "012?", 6),
        ("Mkv+G4", "00012?", 6),
        ("TIM2+I+R3", "AACGT", 8),
        pytest.param("LG+G4", "ARNDCQEGHILKMFPSTWYVX", 6, marks=pytest.mark.slow),
    ],
)
def test_kept_partials_and_newton_steps_agree_with_pruning_afresh(substitution, letters, taxa):
    rng = np.random.default_rng(taxa)
    sequences = {f"t{i}": letters[0] + "".join(rng.choice(list(letters), 20)) for i in range(taxa)}
    alignment = as_alignment(sequences)
    if substitution.startswith("Mkv"):
        alignment = alignment.select(sites=alignment.variable_sites())
    model = TreeModel(lb.phylogeny(alignment, None, substitution))
    afresh, search = partial(fixed_tree_log_likelihood, alignment, substitution, model), Search(model, rng)
    workspace = search.workspace
    search.set_tree(random_topology(rng, taxa), rng.exponential(0.1, 2 * taxa - 3))
    for local in (True, False, True):
        assert workspace.log_likelihood() == pytest.approx(afresh(*workspace.get_tree()), rel=1e-10)
        perturb(workspace.trees, workspace.parsimony, rng, search.active, 3, local)
    assert workspace.parts[0].scaled.any() == (taxa > 100)
    peak = search.climb(*workspace.get_tree(), slack=2 if taxa < 100 else LENGTHS_ONLY)
    assert peak.log_likelihood == pytest.approx(afresh(peak.parents, peak.lengths), rel=1e-7)


def test_the_search_finds_the_recorded_maximum_and_supports_it(primates):
    fit = lb.search_tree(primates, "HKY85", bootstrap=30, cores=1)
    assert fit.log_likelihood == pytest.approx(-5981.7203, abs=1e-3)  # IQ-TREE and phangorn
    assert fit.log_likelihood == pytest.approx(lb.log_likelihood(fit.model, **fit.point))
    assert fit.estimates["kappa"] == pytest.approx(4.985, abs=0.005)
    assert (fit.converged, fit.n_parameters, fit.n_units) == (True, 25, 898)
    assert set(fit.tree.splits()) == set(lb.read_tree(lb.example_data("primates.nwk")).unrooted().splits())
    assert fit.support[frozenset(["Gorilla", "Homo_sapiens", "Pan"])] > 0.9
    assert 0.4 < fit.support[frozenset(["Homo_sapiens", "Pan"])] < 0.95
    assert fit.support == lb.search_tree(primates, "HKY85", bootstrap=30, cores=1).support


def test_a_choice_of_model_takes_the_best_criterion(primates):
    fit = lb.search_tree(primates, ["JC69", "HKY85+G4", "K80"])
    assert list(fit.model_choice.index) == ["HKY85+G4", "K80", "JC69"]
    assert fit.substitution == "HKY85+G4"
    assert fit.bic == pytest.approx(fit.model_choice["bic"].iloc[0], abs=0.1)


def test_fit_ml_respects_fixed_values_and_the_range_of_a_prior(primates):
    fit = lb.fit_ml(lb.phylogeny(primates, None, "K80", kappa=pm.Uniform.dist(1, 2)))
    assert fit.point["kappa"] == pytest.approx(2)
    assert "kappa" in fit.at_boundary
    fixed = lb.fit_ml(pm.do(lb.phylogeny(primates, None, "K80"), {"kappa": 2.0}))
    assert fixed.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-4)


def test_identical_sequences_give_no_length_and_no_support():
    fit = lb.search_tree(dict.fromkeys("ABCDE", "ACGTAC"), "JC69", bootstrap=5, cores=1)
    assert fit.log_likelihood == pytest.approx(6 * np.log(0.25))
    assert not fit.tree.lengths.any()
    assert set(fit.support.values()) == {0.0}


def test_a_needless_class_of_invariant_sites_is_exactly_empty(primates):
    fit = lb.search_tree(primates, "HKY85+I+G4")
    assert (fit.point["p_invariant"], fit.at_boundary, fit.converged) == (0, ("p_invariant",), True)


def test_the_higher_of_two_peaks_in_invariant_sites_and_gamma_shape_is_found(primates):
    fit = lb.search_tree(primates.select(primates.taxa[1:6], slice(60, 140)), "GTR+I+G4")
    assert fit.log_likelihood == pytest.approx(-218.999, abs=0.01)  # the other, without +I, is at -219.319


def test_fit_ml_heeds_or_refuses_its_settings(primates):
    model = lb.phylogeny(primates, None, "JC69")
    assert len(lb.fit_ml(model, starts=2).maxima) == 2
    for setting, message in [({"method": "em"}, "between topologies"), ({"starts": {"a": 1}}, "start=tree")]:
        with pytest.raises(lb.InputError, match=message):
            lb.fit_ml(model, **setting)


def test_three_taxa_have_one_tree(primates):
    fit = lb.search_tree(primates.select(primates.taxa[:3]), "JC69", bootstrap=2, cores=1)
    assert (fit.converged, fit.support, len(fit.tree.lengths)) == (True, {}, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"substitution": []}, "empty list"),
        ({"substitution": "JC69", "kappa": 2}, "no parameter kappa"),
        ({"substitution": "mixed"}, "one substitution model"),
        ({"substitution": "F81", "frequencies": [0.5, 0.5, 0, 0]}, "probability zero"),
        ({"clock": True}, "needs a tree"),
        ({"branch_length": 0.1}, "cannot be fixed"),
        ({"start": "(A,B,C,D);"}, "polytomy"),
        ({"bootstrap": -1}, "bootstrap"),
        ({"bootstrap": 5, "ultrafast_bootstrap": 5}, "Give one"),
        ({"ultrafast_bootstrap": 10**9}, "fewer replicates"),
        ({"substitution": ["JC69", "JC69+ASC"]}, "different data"),
        ({"constraint": "((A,B),C,E);"}, "without a sequence: 'E'"),
        ({"constraint": "((A,B),C);"}, "rules out no"),
        ({"constraint": "((A,B),C,D);", "start": "((A,C),B,D);"}, "start lacks"),
        ({"substitution": "auto", "partitions": list("xxyy"), "kappa": 2}, "choice of model by partition"),
        ({"substitution": {"z": "auto"}, "partitions": list("xxyy")}, "names 'z'"),
        ({"tree": "((A,B),C,D);"}, "start="),
        ({"substitution": "JC69", "branch_length": pm.Uniform.dist(0, 0.05)}, "range, 0 to 0.05"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(lb.LikebayesError, match=message):
        lb.search_tree({"A": "ACGT", "B": "ACGA", "C": "ACTA", "D": "CCTA"}, **options)


@pytest.mark.parametrize(
    "name",
    [f"primates.{model}" for model in ("JC69", "K80", "HKY85", "GTR+G4")]
    + ["DS1.JC69", pytest.param("DS4.JC69", marks=pytest.mark.slow)],
)
def test_reference_searches(name, reference, shared):
    case = reference("phylo", f"search.{name}")
    fit = lb.search_tree(shared / case["data"]["alignment"], case["given"]["model"])
    assert fit.log_likelihood > case["expect"]["log_likelihood"] - 0.05


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::likebayes_pm.ReliabilityWarning")
def test_a_saturated_branch_does_not_make_the_likelihood_unbounded():
    primates = lb.read_alignment(lb.example_data("primates.nex"))
    found = lb.search_tree(primates.select(primates.taxa[7:12], slice(420, 500)), "GTR+I+G4")
    assert found.log_likelihood - 0.05 < lb.fit_ml(found.model).log_likelihood < 0


@pytest.mark.slow
def test_the_higher_maximum_of_a_saturated_gene_is_found():
    """IQ-TREE 2.0.7 stops at -23799.61, where COI's rate is less than half of that at the higher maximum."""
    path = Path("/usr/share/doc/mrbayes/examples/cynmix.nex")
    if not path.exists():
        pytest.skip("cynmix.nex comes with MrBayes")
    genes = lb.read_alignment(path, part="dna")
    fit = lb.search_tree(genes, "GTR+G4", partitions=["COI", "EF1a", "LWRh", "28S"], starts=1, patience=0)
    assert fit.log_likelihood > -23790


@pytest.mark.slow
def test_mkv_with_gamma_rates_passes_the_false_maximum_at_a_small_shape(tmp_path):
    """From a shape of 0.6 the fit ends at 0.14, 1.44 lower. MrBayes 3.2.7a has a posterior mean of 1.46."""
    source = Path("/usr/share/doc/mrbayes/examples/hymfossil.nex")
    if not source.exists():
        pytest.skip("needs the examples of Debian's package mrbayes")
    (tmp_path / "wasps.nex").write_text(source.read_text().partition("begin mrbayes;")[0])
    taxa = (
        "Raphidioptera Xyela Macroxyela Runaria Paremphytus Tenthredo Athalia Gilpinia Cephus Sirex Orussus"
    )
    wasps = lb.read_alignment(tmp_path / "wasps.nex").select([*taxa.split(), "Coleo_Adephaga"])
    traits = wasps.blocks["standard"]
    genes = {"16S": wasps.select(sites="557-778"), "28S": wasps.select(sites="1670-2221")}
    data = lb.concatenate({"traits": traits.select(sites=traits.variable_sites()), **genes})
    fit = lb.search_tree(data, {"dna": "HKY85+G4", "standard": "Mkv+G4"}, partitions="charsets")
    assert fit.estimates["standard::gamma_shape"].item() > 1
    on_that_tree = lb.fit_ml(lb.phylogeny(data, fit.tree, fit.substitution, partitions="charsets"))
    assert on_that_tree.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)
