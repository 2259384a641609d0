"""Partitions, and the files that define them."""

import numpy as np
import pytest

import likebayes_pm as lb
from likebayes_pm.core.likelihoods import likelihoods

ROWS = {"a": "ACGTACGTAAAA", "b": "ACGTACGACCCC", "c": "ACGTACCTGGGG", "d": "ACGAACGTTTTT"}
QUARTET = lb.as_tree("((d:0.1,b:0.2):0.05,(c:0.3,a:0.15):0.12);")
CODONS = r"charset p1 = 1-12\3; charset p2 = 2-12\3; charset p3 = 3-12\3;"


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
        (CODONS + "charpartition mine = UNREST:p1 p2, JC:p3;", r"'p1\+p2' the model UNREST"),
        (CODONS + "charpartition mine = GTR+H4:p1 p2, JC:p3;", r"the model GTR\+H4"),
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
        (CODONS + "charpartition mine = TIM2+I+G:p1, TVM:p2, TPM2u:p3;", 9),
        (CODONS + "charpartition mine = TIM2e:p1, K3P:p2, K3Pu:p3;", 3),
        (CODONS + "charpartition mine = HKY+FO:p1 p2, SYM:p3;", 0),
        ("HKY, a = 1-6\nGTR+G, b = 7-12", 0),  # RAxML-NG
    ],
)
def test_frequencies_are_counted_where_the_files_program_counts_them(tmp_path, text, counted):
    assert likelihoods(partitioned(tmp_path, text))[0].counted_parameters() == counted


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


@pytest.mark.slow
def test_partitions_with_different_models_reach_the_sum_of_their_maxima():
    primates, tree = (lb.example_data(f"primates.{suffix}") for suffix in ("nex", "nwk"))
    sites, models = {"x": "1-450", "y": "451-."}, {"x": "HKY", "y": "K80+G"}
    fit = lb.fit_ml(lb.phylogeny(primates, tree, models, partitions=sites, shared=()))
    pieces = {name: lb.read_alignment(primates).select(sites=ranges) for name, ranges in sites.items()}
    alone = [lb.fit_ml(lb.phylogeny(pieces[name], tree, models[name])) for name in sites]
    assert fit.n_parameters == sum(piece.n_parameters for piece in alone)
    assert fit.log_likelihood == pytest.approx(sum(piece.log_likelihood for piece in alone), abs=1e-3)
