"""Hidden chains along an alignment."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.cli.app import main
from tests.phylo.oracles import log_space_terms

ROWS = {"a": "AC-TA", "b": "ACGTA", "c": "GTGNA", "d": "GCGCA"}
TREES = {
    "x": "((a:0.1,b:0.2):0.3,c:0.3,d:0.1);",
    "y": "((a:0.3,c:0.1):0.2,b:0.2,d:0.4);",
    "z": "(a:1,b:1,c:1,d:1);",
}


def test_the_likelihood_and_the_states_equal_sums_over_every_path():
    rng, alignment = np.random.default_rng(0), lb.as_alignment(ROWS)
    matrices, roots = rng.exponential(size=(3, 4, 4)), rng.dirichlet(np.ones(4), 3)
    initial, transition, rates = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3), [0.5, 2, 1]
    model = lb.phylo_hmm(
        alignment,
        TREES,
        rate_matrix=matrices,
        frequencies=roots,
        separate="frequencies",
        branch_length="tree",
        relative_rate=rates[:2],
        initial=initial,
        transition=transition,
    )
    trees, tips = (
        [lb.as_tree(text).select(ROWS) for text in TREES.values()],
        alignment.meanings[alignment.codes.T],
    )
    emission = np.exp(
        [
            log_space_terms(tips, t.parents, q, f, t.lengths * r)
            for t, q, f, r in zip(trees, matrices, roots, rates, strict=True)
        ]
    )
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    joint = (
        initial[paths[:, 0]]
        * transition[paths[:, :-1], paths[:, 1:]].prod(1)
        * emission[paths, range(5)].prod(1)
    )
    assert lb.log_likelihood(model) == pytest.approx(np.log(joint.sum()), abs=1e-11)
    marginals = np.einsum("p,pts->ts", joint / joint.sum(), np.eye(3)[paths])
    np.testing.assert_allclose(lb.state_probabilities(model), marginals, atol=1e-11)
    assert lb.viterbi(model).values.tolist() == ["xyz"[state] for state in paths[joint.argmax()]]
    track = lb.state_track(model, state="y")
    assert track["position"].tolist() == [0, 1, 2, 3]  # the reference has a gap at the third site
    np.testing.assert_allclose(track["probability"], marginals[[0, 1, 3, 4], 1], atol=1e-11)
    np.testing.assert_allclose(lb.state_trees(model)["y"].lengths, 2 * trees[1].lengths)


def test_topologies_share_the_branches_that_they_have_in_common():
    assert lb.phylo_hmm(ROWS, TREES, "JC69").coords["branch"] == (*"abcd", "mrca(a,b) in x", "mrca(a,c) in y")
    assert len(lb.phylo_hmm(ROWS, TREES, "JC69", separate="branch_length").coords["branch"]) == 14
    copies = lb.phylo_hmm(ROWS, TREES["x"], "JC69", separate="branch_length")
    assert copies.named_vars_to_dims["branch_length"] == ("state", "branch")


def test_conserved_elements_of_a_maf_file_are_in_reference_coordinates(tmp_path, monkeypatch):
    neutral = lb.read_tree_model(lb.example_data("hmrc.mod"))
    tree, model = neutral["tree"], {key: neutral[key] for key in ("rate_matrix", "frequencies")}
    lines = ["##maf version=1"]
    for seed, (start, size, rate) in enumerate(
        [(1000, 1500, 1), (2500, 300, 0.05), (2800, 900, 1), (4000, 800, 1)]
    ):
        rows = lb.simulate_alignment(tree.with_lengths(tree.lengths * rate), size, random_seed=seed, **model)
        lines += ["", "a score=0"]
        for taxon, row in rows.sequences().items():
            lines.append(
                f"s {taxon}.chr7 {start} {size} + 9999 {row[:9]}{'---' if taxon == 'human' else 'ACG'}{row[9:]}"
            )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.maf").write_text("\n".join(lines))
    command = [
        "conserved",
        "in.maf",
        "out",
        "--neutral",
        str(lb.example_data("hmrc.mod")),
        "--random-seed",
        "1",
    ]
    assert main(command) == 0
    [(chrom, start, end, *_, probability, lower, upper)] = pd.read_csv(
        "out.bed", sep="\t", header=None
    ).values
    assert (chrom, start, end) == ("chr7", pytest.approx(2500, abs=20), pytest.approx(2800, abs=20))
    assert 0.9 < lower < probability < upper <= 1
    track = lb.read_bed("out.lower.bedGraph")
    assert ((track["end"] - track["start"]).sum(), track["start"].min(), track["end"].max()) == (
        3500,
        1000,
        4800,
    )
    assert main(command) == 1  # it does not overwrite


@pytest.mark.slow
def test_breakpoints_of_an_artificial_recombinant():
    model = lb.catalogue("recombination", substitution="JC69")["recombination"]
    fit = lb.fit_ml(model)
    found = lb.breakpoints(model, fit)
    assert found["after"].tolist() == ["Homo_sapiens+M_mulatta", "Homo_sapiens+Pan"]
    assert (
        (found["lower"] <= [300, 600]) & (found["upper"] >= [300, 599]) & (found["probability"] > 0.99)
    ).all()
    assert (found["upper"] - found["lower"]).max() < 50
    assert len(lb.plot_state_track(model, fit).axes) == 3


def test_simulated_sites_follow_the_chain():
    rows = {"a": "A" * 4000, "b": "A" * 4000}
    model = lb.phylo_hmm(
        rows,
        "(a:9,b:9);",
        "JC69",
        branch_length="tree",
        relative_rate=0,
        transition=[[0.99, 0.01], [0.04, 0.96]],
    )
    drawn = pm.draw(model["alignment"], random_seed=1, mode="FAST_COMPILE")
    differs = drawn[:, 0] != drawn[:, 1]
    assert differs.mean() == pytest.approx(0.2 * 0.75, abs=0.06)
    assert differs[1:][differs[:-1]].mean() == pytest.approx(0.96 * 0.75, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tree": list(TREES.values()), "states": 2}, "3 trees for 2 states"),
        ({"tree": TREES["x"], "states": 1}, "from 2 to 32"),
        ({"tree": TREES, "states": 3}, "already name"),
        ({"tree": TREES, "separate": "kappa"}, "'kappa' is not known"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(lb.InputError, match=message):
        lb.phylo_hmm(ROWS, **arguments)


@pytest.mark.slow
def test_states_with_their_own_frequencies_are_found_and_labelled_alike():
    tree, compositions = TREES["x"], ([0.4, 0.1, 0.1, 0.4], [0.1, 0.4, 0.4, 0.1])
    halves = [
        lb.simulate_alignment(tree, 400, "F81", frequencies=f, random_seed=1).sequences()
        for f in compositions
    ]
    model = lb.phylo_hmm({t: halves[0][t] + halves[1][t] for t in ROWS}, tree, "F81", separate="frequencies")
    result = lb.sample(model, 400, random_seed=1, progressbar=False, cores=1)
    assert lb.summary(result)["r_hat"].max() < 1.03
    assert lb.breakpoints(model, result)["position"].tolist() == [pytest.approx(400, abs=10)]


def test_recorded_figures_of_phastcons():
    # PHAST 1.6: phastCons --transitions 0.02,0.01 --rho 0.3 --require-informative none
    #   --most-conserved elements.bed --lnl lnl hmrc.fasta hmrc.mod
    alignment, neutral = lb.example_data("hmrc.fasta"), lb.read_tree_model(lb.example_data("hmrc.mod"))
    model = lb.phylo_hmm(alignment, relative_rate=0.3, transition=[[0.98, 0.02], [0.01, 0.99]], **neutral)
    # The rows of the file's rounded matrix do not quite sum to zero, and phastCons uses them as they are.
    assert lb.log_likelihood(model) == pytest.approx(-32523.4110, abs=0.01)
    np.testing.assert_allclose(lb.fitted_chain(model, None).stationary(), [1 / 3, 2 / 3])
    elements = lb.state_segments(model, state=0)[["start", "end"]].values.tolist()
    assert elements == [[1292, 1469], [1509, 1666], [7396, 7590], [9783, 9873], [9959, 10197]]
    track = lb.state_track(model).set_index("position")["probability"]
    recorded = {1000: 0.006, 1500: 0.008, 2000: 0.092, 3000: 0.022, 3500: 0.200, 5000: 0.319}
    assert track[list(recorded)].tolist() == pytest.approx(
        list(recorded.values()), abs=0.001
    )  # three decimals
