"""What a NEXUS file says of its sites holds when it is written again, or used as a partition file."""

import pytest

import likebayes_pm as lb

pytestmark = pytest.mark.filterwarnings("ignore:Left out")

DNA = "a ACGTACGTA\nb ACGTTCGTA\nc ATGTACGAA"
GENES = "begin sets; charset g = 1-3; charset h = 4-6; charset k = 7-9;"


def nexus(tmp_path, rest="", form="datatype=dna", rows=DNA):
    path = tmp_path / "data.nex"
    path.write_text(
        f"#NEXUS\nbegin data; dimensions ntax=3 nchar=9; format {form}; matrix\n{rows}\n; end; {rest}"
    )
    return path


def listed(sets):
    return {name: sites.tolist() for name, sites in sets.items()}


@pytest.mark.parametrize(
    "rest",
    [
        f"{GENES} charpartition p = HKY: g k, GTR+G: h; end;",
        f"{GENES} charpartition p = 'slow one': g k, fast: h; end; begin paup; exclude 2; end;",
        f"{GENES} end; begin mrbayes; partition p = 2: g k, h; set partition=p; end;",
        "begin sets; charpartition p = K80: 1-4, JC: 5-9; end;",
        r"begin codons; codonposset * c = N: 1 2, 1: 3-.\3, 2: 4-.\3, 3: 5-.\3; end;",
        "begin mrbayes; exclude 1 5; end;",
    ],
)
def test_partitions_and_codon_positions_are_read_back(tmp_path, rest):
    first = lb.read_alignment(nexus(tmp_path, rest))
    lb.write_alignment(first, tmp_path / "again.nex")
    again = lb.read_alignment(tmp_path / "again.nex")
    assert listed(again.partitions.get("charsets", {})) == listed(first.partitions.get("charsets", {}))
    assert again.partition_models == first.partition_models
    assert listed(again.codon_positions()) == listed(first.codon_positions())


@pytest.mark.parametrize(
    ("symbols", "rows", "states"), [("A B C", "ABCABCAAC", "ABC"), ("ACGT", "ACCACCAAC", "ACGT")]
)
def test_symbols_without_a_datatype(tmp_path, symbols, rows, states):
    path = nexus(tmp_path, form=f'symbols="{symbols}"', rows="\n".join(f"{name} {rows}" for name in "xyz"))
    assert lb.read_alignment(path).states == tuple(states)


@pytest.mark.parametrize(
    ("command", "message"), [("del c", "command delete"), ("ctype ordered: 3", "'ordered'")]
)
def test_a_partition_file_skips_no_command(tmp_path, command, message):
    (tmp_path / "parts.nex").write_text(f"#NEXUS\n{GENES} end; begin mrbayes; {command}; end;")
    traits = {"a": "010101010", "b": "011101110", "c": "102001011"}
    with pytest.raises(lb.InputError, match=message):
        lb.phylogeny(traits, "(a,b,c);", partitions=tmp_path / "parts.nex")


def test_an_alignment_that_deletes_taxa_can_be_its_own_partition_file(tmp_path):
    path = nexus(tmp_path, f"{GENES} end; begin mrbayes; delete c; end;")
    assert lb.phylogeny(path, "(a,b);", "JC69", partitions=path).coords["partition"] == ("g", "h", "k")
