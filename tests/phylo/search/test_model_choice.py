"""The choice of a model, for a whole alignment and by partition."""

import numpy as np
import pytest

import likebayes_pm as lb
from likebayes_pm.io.sequences.alignment_files import as_alignment
from likebayes_pm.phylo.search.plain_model import PlainData, PlainModel
from likebayes_pm.phylo.substitution.names import DNA_MODELS, parse_substitution
from likebayes_pm.phylo.topology.encoding import canonical, random_topology
from likebayes_pm.phylo.topology.tree_model import TreeModel

PRIMATES = lb.read_alignment(lb.example_data("primates.nex"))
POSITIONS = {
    "first": "2-457\\3 660-896\\3",
    "second": "3-457\\3 661-896\\3",
    "third": "4-457\\3 662-896\\3",
    "noncoding": "1 458-659 897-898",
}


@pytest.mark.parametrize(
    "name",
    ["JC69", "JC69+FO", "HKY85+F+I", "TNe+G4", "TVM+FQ+R2", "TIM3+I+R3", "GTR+I+G4"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("mtREV+G4", "LG+F+I", "WAG+FO")],
)
def test_a_plain_model_is_the_model_of_the_graph(name):
    rng = np.random.default_rng(len(name))
    letters = "ACGT-" if name.split("+")[0] in DNA_MODELS else "ARNDCQEGHILKMFPSTWYV-"
    alignment = as_alignment({f"t{i}": "".join(rng.choice(list(letters), 40)) for i in range(5)})
    parents, lengths = canonical(random_topology(rng, 5))[0], rng.exponential(0.2, 7)
    graph = TreeModel(lb.phylogeny(alignment, None, name))
    plain = PlainModel(PlainData(alignment, parents), parse_substitution(name, alignment))
    assert (plain.n_parameters, plain.free.keys()) == (graph.n_parameters, graph.free.keys())
    ours, theirs = (model.on_topology(parents)(lengths, model.values) for model in (plain, graph))
    np.testing.assert_allclose([ours[0], *ours[1]], [theirs[0], *theirs[1]], rtol=1e-9)
    for parameter, gradient in plain.named(ours[2]).items():
        np.testing.assert_allclose(gradient, graph.named(theirs[2])[parameter], rtol=1e-7, atol=1e-9)


def test_auto_passes_over_no_better_model():
    apes = PRIMATES.select(PRIMATES.taxa[1:7])
    every = [base + suffix for base in DNA_MODELS for suffix in ("", "+I", "+G4", "+I+G4", "+R2")]
    auto, listed = (lb.search_tree(apes, asked).model_choice for asked in ("auto", every))
    assert auto["bic"].iloc[0] <= listed["bic"].iloc[0] + 0.1
    assert len(auto) < len(listed) == len(every)


def test_a_choice_heeds_fixed_parameters():
    fit = lb.search_tree(PRIMATES.select(PRIMATES.taxa[:5]), ["K80", "HKY85"], kappa=2.0)
    assert "kappa" not in fit.point
    assert fit.bic == pytest.approx(fit.model_choice["bic"].iloc[0], abs=0.1)


def test_a_partitioned_search_agrees_with_iqtree():
    """IQ-TREE 2.0.7, ``-p SETS -m HKY+FO+G4 -B 1000``, with supports averaged over three seeds."""
    fit = lb.search_tree(PRIMATES, "HKY85+G4", partitions=POSITIONS, ultrafast_bootstrap=1000)
    assert -0.01 < fit.log_likelihood + 5422.7813 < 0.2
    assert fit.log_likelihood == pytest.approx(lb.log_likelihood(fit.model, **fit.point))
    np.testing.assert_allclose(fit.partitions["rate"], [0.4625, 0.1745, 2.9135, 0.3797], rtol=0.05)
    assert fit.support[frozenset(["Homo_sapiens", "Pan"])] == pytest.approx(0.71, abs=0.1)
    assert fit.support[frozenset(["Gorilla", "Homo_sapiens", "Pan", "Pongo"])] == pytest.approx(0.91, abs=0.1)


@pytest.mark.slow
def test_each_partition_gets_the_model_that_made_it(tmp_path):
    tree = lb.read_tree(lb.example_data("primates.nwk")).with_lengths(0.1)
    made = [
        lb.simulate_alignment(tree, 500, "JC69", random_seed=1),
        lb.simulate_alignment(tree, 500, "K80+G4", kappa=8, gamma_shape=0.4, random_seed=2),
        lb.simulate_alignment(tree, 100, "JC69", random_seed=3),
    ]
    data = {taxon: "".join(gene.sequences()[taxon] for gene in made) for taxon in tree.taxa}
    file = tmp_path / "genes.nex"
    file.write_text(
        "#nexus\nbegin sets; charset a = 1-500; charset b = 501-1000; charset c = 1001-1100; end;\n"
    )
    fit = lb.search_tree(data, {"a": "auto", "b": ["JC69", "K80", "K80+G4"], "c": "F81"}, partitions=file)
    assert dict(fit.partitions["model"]) == fit.substitution == {"a": "JC69", "b": "K80+G4", "c": "F81"}
    assert list(fit.model_choice.index.unique("partition")) == ["a", "b"]
    lb.save(fit, tmp_path / "fit.lb")
    assert lb.load(tmp_path / "fit.lb").model_choice.equals(fit.model_choice)
    assert lb.load(tmp_path / "fit.lb").substitution == fit.substitution


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Left out")
def test_auto_takes_taxa_without_morphology_and_one_kind_of_mk_for_all_of_it():
    dna = PRIMATES.select(PRIMATES.taxa[:5], slice(200))
    skull = dict(zip(dna.taxa[:4], ["0110", "0111", "1001", "1000"], strict=True))  # every character varies
    teeth = dict(zip(dna.taxa[1:], ["010", "011", "001", "000"], strict=True))
    data = lb.concatenate({"dna": dna, "skull": skull, "teeth": teeth})
    fit = lb.search_tree(data, "auto", partitions="charsets")
    assert fit.tree.taxa == dna.taxa
    assert {fit.substitution[name].partition("+")[0] for name in ("skull", "teeth")} == {"Mk"}
    again = lb.search_tree(data, fit.substitution, partitions="charsets")
    assert again.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)


def test_auto_keeps_the_models_of_a_partition_file(tmp_path):
    file = tmp_path / "genes.txt"
    file.write_text("JC, a = 1-400\nDNA, b = 401-898\n")
    fit = lb.search_tree(PRIMATES.select(PRIMATES.taxa[:5]), "auto", partitions=file)
    assert fit.partitions.loc["a", "model"] == "JC"
    assert list(fit.model_choice.index.unique("partition")) == ["b"]
