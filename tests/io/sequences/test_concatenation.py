"""Joining genes, and data of several alphabets."""

import numpy as np
import pytest

import likebayes_pm as lb

MIXED = """#NEXUS
begin data; dimensions ntax=3 nchar=8; format datatype=mixed(standard:1-2,dna:3-8) gap=- missing=?;
matrix
ant 0{01}ACGTAC
bee 12ACGTTC
fly ?0AC-TTG
; end;
begin mrbayes; charset shape = 1-2; charset coi = 3-8; %s end;
"""


def read(tmp_path, commands="", text=MIXED):
    (path := tmp_path / "mixed.nex").write_text(text % commands)
    return lb.read_alignment(path)


def lists(sets):
    return {name: sites.tolist() for name, sites in sets.items()}


@pytest.mark.parametrize("seed", range(8))
def test_each_gene_comes_back_out_of_a_concatenation_and_its_file(seed, tmp_path):
    rng, genes = np.random.default_rng(seed), {}
    for number in range(4):
        alphabet, letters = [("dna", "ACGTRN-"), ("protein", "ARNDEFILX-"), ("standard", "012?")][
            rng.integers(3)
        ]
        taxa, sites = ["a", *rng.permutation(list("bcde"))[: rng.integers(2, 5)]], rng.integers(1, 8)
        rows = {str(taxon): "".join(rng.choice(list(letters), sites)) for taxon in taxa}
        rows["a"] = letters[0] * sites
        genes[f"gene{number}"] = lb.as_alignment(rows, alphabet=alphabet)
    joined = lb.concatenate(genes)
    lb.write_alignment(joined, tmp_path / "all.nex")
    lb.save(joined, tmp_path / "all.nc")
    for data in (joined, lb.read_alignment(tmp_path / "all.nex"), lb.load(tmp_path / "all.nc")):
        for name, gene in genes.items():
            found = data.select(sites=name)
            assert found.alphabet == gene.alphabet
            assert found.sequences() == dict.fromkeys(joined.taxa, "?" * gene.n_sites) | gene.sequences()


def test_each_gene_keeps_its_reading_frame_and_files_name_the_genes(tmp_path):
    lb.write_alignment({"a": "ACGT", "b": "ACGA"}, tmp_path / "coi.v2.fasta.gz")
    lb.write_alignment({"b": "GGT", "a": "GGA"}, tmp_path / "wg.phy")
    data = lb.concatenate(sorted(tmp_path.iterdir()))
    assert lists(data.charsets) == {"coi.v2": [0, 1, 2, 3], "wg": [4, 5, 6]}
    assert lists(data.codon_positions()) == {"position1": [0, 3, 4], "position2": [1, 5], "position3": [2, 6]}


@pytest.mark.parametrize(
    ("genes", "message"),
    [
        ({}, "no genes"),
        ([{"a": "A"}], "a name for each gene"),
        (
            {"x": {"Apis m": "A", "b": "C"}, "y": {"apis_m": "A", "b": "C"}},
            "'Apis m', and gene 'y' has 'apis_m'",
        ),
        ({"x": {"a": "AC", "b": "C"}}, "Gene 'x': .* has 1 sites"),
        ({"x": {"a": "01", "b": "10"}, "y": {"a": "12", "b": "21"}}, "other numbers of states"),
    ],
)
def test_genes_that_cannot_be_joined_are_refused(genes, message):
    with pytest.raises(lb.InputError, match=message):
        lb.concatenate(genes)


def test_a_gene_that_shares_no_taxon_is_named():
    with pytest.warns(UserWarning, match="any taxon of .*x.*y"):
        lb.concatenate({"x": {"a_coi": "A", "b_coi": "C"}, "y": {"a_wg": "A", "b_wg": "C"}})


def test_a_mixed_matrix_is_read_whole_and_keeps_its_site_numbers(tmp_path):
    with pytest.warns(UserWarning, match="1 site"):
        data = read(tmp_path, "exclude 3;")
    assert data.blocks["standard"].sequences() == {"ant": "0{01}", "bee": "12", "fly": "?0"}
    assert data.blocks["dna"].site_numbers.tolist() == [4, 5, 6, 7, 8]
    assert lists(data.charsets) == {"shape": [0, 1], "coi": [2, 3, 4, 5, 6]}
    positions = {"standard": [0, 1], "position1": [4], "position2": [2, 5], "position3": [3, 6]}
    assert lists(data.codon_positions()) == positions
    fewer = data.excluding(data.site_numbers == 1).select(["fly", "ant"])
    assert fewer.site_numbers.tolist() == [2, 4, 5, 6, 7, 8]
    assert fewer.blocks["standard"].sequences() == {"fly": "0", "ant": "{01}"}
    with pytest.raises(lb.InputError, match="only one can be used here"):
        lb.as_alignment(data)


@pytest.mark.parametrize(("ranges", "message"), [("4-8", "site 3 no type"), ("2-8", "site 2 two types")])
def test_every_site_of_a_mixed_matrix_needs_one_type(ranges, message, tmp_path):
    with pytest.raises(lb.InputError, match=message):
        read(tmp_path, text=MIXED.replace("dna:3-8", f"dna:{ranges}"))
