"""A tree whose tips are in another order than the alignment: its lengths, and results that 0.2.0 saved on it."""

from functools import cache
from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.core.flat_graphs import flatten
from likebayes_pm.inference.model.provenance import provenance
from likebayes_pm.inference.optimise.starts import given_values
from likebayes_pm.phylo.distribution import known_tree

SAVED = Path(__file__).parent / "saved"
TAXA = ("Homo_sapiens", "Pan", "Gorilla", "Pongo", "Hylobates")
APES = lb.read_alignment(lb.example_data("primates.nex")).select(TAXA, sites="1-200")
TREE = lb.as_tree(
    "((Pongo:0.09,Hylobates:0.12):0.02,(Gorilla:0.06,(Pan:0.05,Homo_sapiens:0.04):0.025):0.03);"
)
RIVAL = lb.as_tree("(Hylobates:0.12,Pongo:0.09,(Pan:0.06,(Gorilla:0.05,Homo_sapiens:0.04):0.025):0.03);")
LENGTHS = TREE.unrooted().lengths


@cache
def as_written():
    return lb.log_likelihood(lb.phylogeny(APES, TREE.select(TAXA), "JC69", branch_length="tree"))


def model_named(name):
    """The model of each saved result. 0.2.0 wrote them with fit_ml, standard_errors, bootstrap and sample."""
    with pm.Model() as model:
        if name == "hmm":
            lb.phylo_hmm(APES, [TREE, RIVAL], "K80", branch_length="tree")
        elif name == "own":
            lb.phylogeny(APES, TREE, "K80", branch_length=pm.Exponential("t", 10, shape=7))
        else:
            lb.phylogeny(APES, TREE, "K80", branch_length="tree" if name == "fixed" else None)
    return model


@pytest.mark.parametrize("name", ["free", "fixed", "own", "hmm"])
def test_a_saved_fit_loads_with_its_model(name):
    model = model_named(name)
    fit = lb.load(SAVED / f"{name}.nc", model)
    assert lb.log_likelihood(model, **fit.point) == pytest.approx(fit.log_likelihood, abs=1e-8)
    assert lb.log_likelihood(model, **fit.estimates[list(fit.point)]) == pytest.approx(fit.log_likelihood)


def test_what_was_saved_with_a_fit_stays_with_its_branch():
    alone, joined = lb.load(SAVED / "bootstrap.nc"), lb.load(SAVED / "bootstrap.nc", model_named("free"))
    pan = {"branch": "Pan"}
    assert joined.fit.estimates["branch"].values.tolist() == TREE.unrooted().node_names()[:-1]
    assert joined.interval("branch_length").sel(pan).equals(alone.interval("branch_length").sel(pan))
    wald = [result.fit.interval("branch_length", "wald").sel(pan) for result in (alone, joined)]
    assert wald[0].equals(wald[1])


@pytest.mark.slow
def test_saved_results_give_what_they_gave_when_written():
    model = model_named("free")
    fit, posterior = lb.load(SAVED / "free.nc", model), lb.load(SAVED / "posterior.nc")
    interval = fit.interval("branch_length", sel={"branch": "Pan"})
    assert interval.values == pytest.approx([0.01676983, 0.08819928], rel=1e-4)
    assert lb.loo(model, posterior).elpd == pytest.approx(-585.10326, abs=1e-4)
    means = [0.0378, 0.0453, 0.0581, 0.0714, 0.1254, 0.0409, 0.0215]
    assert lb.fitted_tree(model, posterior).select(TAXA).lengths == pytest.approx(means, abs=5e-5)


def test_checksums_do_not_depend_on_the_order_of_the_tips():
    first, second = (
        provenance(lb.phylogeny(APES, tree, "JC69", branch_length="tree"), None)
        for tree in (TREE, TREE.select(reversed(TAXA)))
    )
    assert (first.data_checksum, first.input_checksums) == (second.data_checksum, second.input_checksums)


def test_a_free_model_takes_and_gives_lengths_in_the_order_of_the_tree():
    model = lb.phylogeny(APES, TREE, "JC69")
    assert model.coords["taxon"] == TAXA
    assert lb.log_likelihood(model, branch_length=LENGTHS) == pytest.approx(as_written())
    point = given_values(model, {"branch_length": LENGTHS}, "starts")
    assert lb.fitted_tree(model, point).newick() == TREE.unrooted().newick()
    starts = []
    for each in (model, lb.phylogeny(APES, TREE.select(TAXA), "JC69")):
        [start] = known_tree(each).starts(None, None)
        starts.append(dict(zip(each.coords["branch"], start["branch_length"], strict=True)))
    assert starts[0] == starts[1]


@pytest.mark.parametrize("source", [TREE, TREE.unrooted(), TREE.select(TAXA), TREE.select(TAXA).unrooted()])
def test_a_trees_own_lengths_land_on_their_branches(source):
    fixed = lb.phylogeny(APES, TREE, "JC69", branch_length=list(source.lengths))
    assert lb.log_likelihood(fixed) == pytest.approx(as_written())
    with pm.Model() as scaled:
        lb.phylogeny(APES, TREE, "JC69", branch_length=pm.HalfNormal("scale") * (source.lengths / 4))
    assert lb.log_likelihood(scaled, scale=4.0) == pytest.approx(as_written())
    chain = {"transition": [0.5, 0.5], "relative_rate": 1.0}
    hmm = lb.phylo_hmm(APES, TREE, "JC69", branch_length=source.lengths, **chain)
    assert lb.log_likelihood(hmm) == pytest.approx(as_written())


def test_a_variable_made_from_the_lengths_follows_the_tree():
    with pm.Model() as model:
        lb.phylogeny(APES, TREE, "JC69", branch_length=pm.LogNormal("t", np.log(LENGTHS), 0.1))
    assert lb.log_likelihood(model, t=LENGTHS) == pytest.approx(as_written())


def test_a_tree_without_lengths_follows_the_alignment():
    bare = TREE.with_lengths(np.nan)
    model = lb.phylogeny(APES, bare, "JC69", branch_length=[0.04, 0.05, 0.06, 0.09, 0.12, 0.05, 0.025])
    assert model.coords["branch"][:5] == TAXA
    assert lb.log_likelihood(model) == pytest.approx(as_written())


def test_simulation_takes_the_trees_own_lengths():
    first, second = (
        lb.simulate_alignment(TREE, 50, branch_length=given, random_seed=1)
        for given in ("tree", TREE.lengths)
    )
    assert first.sequences() == second.sequences()


def test_trees_with_their_tips_in_other_orders_share_one_compiled_graph():
    rows = {"a": "ACGT", "b": "ACGA", "c": "ACTA", "d": "GCTA", "e": "GGTA"}
    graphs = []
    for tree in ("((b:1,a:1):1,c:1,(d:1,e:1):1);", "((e:1,a:1):1,d:1,(c:1,b:1):1);"):
        model = lb.phylogeny(rows, tree, "JC69")
        graphs.append(flatten(model.value_vars, [model.logp()])[0])
    assert graphs[0] == graphs[1]
