"""Partition files, characters with their own states, and lengths in a tree's own order."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods
from likebayes_pm.phylo.substitution.state_sets import Blocks
from tests.phylo.oracles import log_space_terms

ROWS = {"a": "ACGTACGTAAAA", "b": "ACGTACGACCCC", "c": "ACGTACCTGGGG", "d": "ACGAACGTTTTT"}
QUARTET = lb.as_tree("((d:0.1,b:0.2):0.05,(c:0.3,a:0.15):0.12);")
CODONS = r"charset p1 = 1-12\3; charset p2 = 2-12\3; charset p3 = 3-12\3;"
FIVE = "((a:0.1,b:0.2):0.3,c:0.4,(d:0.5,e:0.1):0.1);"
TRAITS = {"a": "001000200", "b": "001000200", "c": "122110211", "d": "122110211", "e": "00123020?"}


def terms(model, **values):
    return lb.site_log_likelihoods(model, values or None).values


def partitioned(folder, text, substitution=None, **options):
    (folder / "parts").write_text(f"#nexus\nbegin sets;\n{text}\nend;" if ";" in text else text)
    return lb.phylogeny(ROWS, QUARTET, substitution, partitions=folder / "parts", **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CODONS + "charpartition mine = slow: p1 p2, fast: p3;", {"slow": 8, "fast": 4}),
        (CODONS + "charpartition mine = JC: p1 p2, JC: p3;", {"p1+p2": 8, "p3": 4}),
        (
            CODONS + "charset gene = 1-12; charpartition mine = JC:p1, JC:p2, JC:p3;",
            {"p1": 4, "p2": 4, "p3": 4},
        ),
        ("charpartition x = a: all; charpartition * y = b: 1-2, c: 3-.;", {"b": 2, "c": 10}),
        ("charset p1 = aln.phy: 1-5; charset p2 = aln.phy: 6-12;", {"p1": 5, "p2": 7}),
        ("charset p1 = DNA, 1-5; charset p2 = DNA, 6-12;", {"p1": 5, "p2": 7}),
        (
            CODONS + "end; begin mrbayes; partition x = 2: p1 p2, p3; set partition = x;",
            {"p1+p2": 8, "p3": 4},
        ),
    ],
)
def test_a_charpartition_picks_and_merges_charsets(tmp_path, text, expected):
    model = partitioned(tmp_path, text, "JC69")
    sizes = np.bincount(model["site_partition"].get_value())
    assert dict(zip(model.coords["partition"], sizes, strict=True)) == expected


def test_sites_that_a_charpartition_omits_are_left_out(tmp_path):
    with pytest.warns(UserWarning, match="4 sites, the first being site 3"):
        model = partitioned(tmp_path, CODONS + "charpartition mine = JC:p1, JC:p2;")
    assert (model.coords["partition"], model.coords["site"]) == (("p1", "p2"), (1, 2, 4, 5, 7, 8, 10, 11))


@pytest.mark.parametrize(
    "text",
    [
        CODONS + "charpartition mine = K2P+G:p1, F81+F:p2, K80+G4:p3;",
        "K80+G4m, p1 = 1-12\\3\nF81+FC, p2 = 2-12/3\nK80+G, p3 = 3-12\\3\n",
    ],
)
def test_each_partition_has_the_model_that_its_file_names(tmp_path, text):
    shared = ["branch_length", "partition_rate"]
    model = partitioned(tmp_path, text, branch_length="tree", gamma_shape=0.7, shared=shared)
    [kappa] = model.free_RVs
    found = terms(model, **{kappa.name: [2.0, 5.0]})
    alone = [("K80+G", {"kappa": 2.0, "gamma_shape": 0.7}), ("F81+F", {})]
    alone.append(("K80+G", {"kappa": 5.0, "gamma_shape": 0.7}))
    for start, (name, values) in enumerate(alone):
        rows = {taxon: row[start::3] for taxon, row in ROWS.items()}
        assert found[start::3] == pytest.approx(
            terms(lb.phylogeny(rows, QUARTET, name, branch_length="tree", **values))
        )
    assert likelihoods(model)[0].counted_parameters() == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CODONS + "charpartition mine = TIM2:p1 p2, JC:p3;", r"'p1\+p2' the model TIM2"),
        (CODONS + "charpartition mine = GTR+R4:p1 p2, JC:p3;", r"the model GTR\+R4"),
        (
            CODONS + "charpartition mine = HKY{2.5}+F{0.2,0.3,0.3,0.2}:p1 p2{1.5}, JC:p3;",
            "the model HKY{2.5}",
        ),
        (CODONS + "charpartition x = JC:all; charpartition y = JC:all;", "has the partitions 'x', 'y'"),
        ("charset a = one.phy: *; charset b = two.phy: *;", "'one.phy', 'two.phy'"),
        ("charset a = CODON, 1-12;", "no codon models"),
        ("DNA, a = 1-6\nAA, b = 7-12", "'b' of .* is AA"),
        ("DNA, a = 1-6\nWAG, b = 7-12", "WAG is a protein model"),
        ("ASC_DNA, a = 1-6\nDNA, b = 7-12", r"Only some partitions have \+ASC"),
    ],
)
def test_a_partition_file_that_cannot_be_heeded_is_refused(tmp_path, text, message):
    with pytest.raises(lb.InputError, match=message):
        partitioned(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "counted"),
    [
        (CODONS + "charpartition mine = HKY:p1 p2, GTR+G:p3;", 6),  # IQ-TREE
        (CODONS + "charpartition mine = HKY+FO:p1 p2, SYM:p3;", 0),
        ("HKY, a = 1-6\nGTR+G, b = 7-12", 0),  # RAxML-NG
    ],
)
def test_frequencies_are_counted_where_the_files_program_counts_them(tmp_path, text, counted):
    assert likelihoods(partitioned(tmp_path, text))[0].counted_parameters() == counted


def test_partitions_need_a_tree():
    for call in (lb.phylogeny, lb.search_tree):
        with pytest.raises(lb.InputError, match="'partitions=' needs a tree"):
            call(ROWS, partitions="codon")


@pytest.mark.filterwarnings("ignore:Left out")
def test_codon_positions_are_those_of_the_file(tmp_path):
    matrix = "\n".join(f"{name} {row}" for name, row in ROWS.items())
    for block, expected in [
        ("mrbayes; exclude 2", [0, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2]),
        (
            r"codons; codonposset * c = N: 1, 1: 2-.\3, 2: 3-.\3, 3: 4-.\3",
            [0, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2],
        ),
    ]:
        (tmp_path / "a.nex").write_text(
            f"#NEXUS\nbegin data; dimensions ntax=4 nchar=12; matrix\n{matrix}\n; end; begin {block}; end;"
        )
        model = lb.phylogeny(tmp_path / "a.nex", QUARTET, "JC69", partitions="codon")
        assert model["site_partition"].get_value().tolist() == expected


@pytest.mark.parametrize("tree", [QUARTET, QUARTET.unrooted(), QUARTET.rooted("c")])
def test_a_vector_of_lengths_is_in_the_order_of_the_tree(tree):
    expected = terms(lb.phylogeny(ROWS, tree.with_lengths(2 * tree.lengths), "JC69", branch_length="tree"))
    assert terms(lb.phylogeny(ROWS, tree, "JC69", branch_length=2 * tree.lengths)) == pytest.approx(expected)
    with pm.Model() as model:
        lb.phylogeny(ROWS, tree, "JC69", branch_length=pm.HalfNormal("scale") * tree.lengths)
    assert terms(model, scale=2.0) == pytest.approx(expected)
    free = lb.phylogeny(ROWS, tree, "JC69")
    assert terms(free, branch_length=2 * tree.unrooted().lengths) == pytest.approx(expected)
    hmms = [lb.phylo_hmm(ROWS, tree, "JC69", branch_length=given) for given in ("tree", tree.lengths)]
    assert hmms[1]["branch_length"].get_value() == pytest.approx(hmms[0]["branch_length"].get_value())
    assert hmms[1].coords["chrom"] == ("a",)


def test_the_lengths_of_two_tips_add_up():
    model = lb.phylogeny({"a": "AC", "b": "AG"}, "(b,a);", "JC69", branch_length=[0.1, 0.2])
    assert model["branch_length"].get_value() == pytest.approx([0.3])


def test_each_character_has_its_own_number_of_states():
    # MrBayes 3.2.7 on each column alone, with coding=all and this tree.
    recorded = [
        -3.604436,
        -5.291587,
        -5.291587,
        -6.252756,
        -7.553739,
        -2.088702,
        -2.640722,
        -3.604436,
        -2.637108,
    ]
    model = lb.phylogeny(TRAITS, FIVE, branch_length="tree")
    assert terms(model) == pytest.approx(recorded, abs=2e-6)  # it prints six decimals
    halves = lb.phylogeny(TRAITS, FIVE, branch_length="tree", partitions=list("xyxyxyxyx"), shared=())
    assert terms(halves) == pytest.approx(recorded, abs=2e-6)
    assert lb.fitted_tree(halves, partition="y").newick() == FIVE
    lb.set_data(model, {name: row[:2:-1] for name, row in TRAITS.items()})
    assert terms(model) == pytest.approx(recorded[:2:-1], abs=2e-6)
    common = lb.phylogeny(lb.as_alignment(TRAITS, alphabet=[0, 1, 2, 3]), FIVE, branch_length="tree")
    assert np.isclose(terms(common), recorded, atol=2e-6).tolist() == [i == 4 for i in range(9)]


def test_mkv_conditions_each_character_among_its_own_states():
    columns = [column for column in itertools.product("01", repeat=4) if len(set(column)) > 1] + ["0123"]
    rows = dict(zip("abcd", map("".join, zip(*columns, strict=True)), strict=True))
    model = lb.phylogeny(rows, QUARTET, "Mkv+G4", branch_length="tree", gamma_shape=0.7)
    assert np.exp(terms(model)[:-1]).sum() == pytest.approx(1, abs=1e-12)


def test_one_block_diagonal_matrix_gives_the_same_likelihood():
    traits, tree = lb.as_alignment({name: row + "?" for name, row in TRAITS.items()}), lb.as_tree(FIVE)
    blocks = Blocks.of(traits)
    tips = blocks.alignment.meanings[blocks.alignment.codes.T]
    found = log_space_terms(tips, tree.parents, blocks.matrix, blocks.frequencies, tree.lengths)
    assert found == pytest.approx(terms(lb.phylogeny(traits, tree, branch_length="tree")))


def test_the_distance_of_two_taxa_is_their_likeliest_branch():
    distance = lb.pairwise_distances(TRAITS).loc["a", "e"]
    states, differing = np.array([2, 3, 3, 3, 4, 2, 3, 2]), np.array([0, 0, 0, 1, 1, 0, 0, 0], bool)
    grid = np.linspace(0.01, 1, 9901)[:, None]
    decay = np.exp(-grid * states / (states - 1))
    best = grid[np.log(np.where(differing, 1 - decay, 1 + (states - 1) * decay)).sum(axis=1).argmax(), 0]
    assert distance == pytest.approx(best, abs=1e-4)


def test_ancestors_of_a_trait_have_its_labels():
    model = lb.phylogeny(pd.Series(["USA", "CHN", "GBR", "CHN"], list("abcd")), QUARTET, branch_length="tree")
    assert lb.ancestral_states(model).sel(node="mrca(b,d)").idxmax("character").item() == "CHN"


def test_a_taxon_without_data_is_left_out_of_an_unknown_tree():
    with pytest.warns(UserWarning, match="only gaps or missing data: 'empty'"):
        model = lb.phylogeny(ROWS | {"empty": "-" * 6 + "N" * 6}, None, "JC69")
    assert model.coords["taxon"] == tuple("abcd")


@pytest.mark.slow
def test_a_taxon_without_data_changes_no_support():
    primates = lb.read_alignment(lb.example_data("primates.nex"))
    six = primates.select(primates.taxa[:6]).sequences()
    with pytest.warns(UserWarning, match="'empty'"):
        found = lb.search_tree(six | {"empty": "-" * 898}, "JC69", bootstrap=20, cores=1)
    assert found.tree.newick() == lb.search_tree(six, "JC69", bootstrap=20, cores=1).tree.newick()


@pytest.mark.slow
@pytest.mark.parametrize("substitution", ["Mk", "Mk+I+G4"])
def test_the_tree_search_and_sampler_keep_each_character_to_its_states(substitution):
    fit = lb.search_tree(TRAITS, substitution, bootstrap=3, cores=1)
    known = lb.phylogeny(TRAITS, fit.tree, substitution)
    assert terms(known, **fit.point).sum() == pytest.approx(fit.log_likelihood, abs=1e-6)
    unknown = lb.phylogeny(TRAITS, None, substitution)
    posterior = lb.sample(unknown, 100, tune=100, chains=1, cores=1, random_seed=1, progressbar=False)
    draw = posterior.posterior.dataset.isel(chain=0, draw=-1)
    tree = lb.sampled_trees(posterior)[-1]
    values = {name: draw[name].item() for name in ("gamma_shape", "p_invariant") if name in draw}
    expected = terms(lb.phylogeny(TRAITS, tree, substitution, branch_length="tree", **values)).sum()
    assert posterior.sample_stats["data_log_likelihood"].values[0, -1] == pytest.approx(expected)
    assert lb.log_likelihood(
        unknown, **{rv.name: draw[rv.name].values for rv in unknown.free_RVs}
    ) == pytest.approx(expected)


@pytest.mark.slow
def test_partitions_with_different_models_reach_the_sum_of_their_maxima():
    primates, tree = (lb.example_data(f"primates.{suffix}") for suffix in ("nex", "nwk"))
    sites, models = {"x": "1-450", "y": "451-."}, {"x": "HKY", "y": "K80+G"}
    fit = lb.fit_ml(lb.phylogeny(primates, tree, models, partitions=sites, shared=()))
    pieces = {name: lb.read_alignment(primates).select(sites=ranges) for name, ranges in sites.items()}
    alone = [lb.fit_ml(lb.phylogeny(pieces[name], tree, models[name])) for name in sites]
    assert fit.n_parameters == sum(piece.n_parameters for piece in alone)
    assert fit.log_likelihood == pytest.approx(sum(piece.log_likelihood for piece in alone), abs=1e-3)
