"""The NEXUS commands that say which sites and taxa count."""

import pytest

import likebayes_pm as lb

ROWS = {"a": "ACGTACGTAAAA", "b": "ACGTACGACCCC", "c": "ACGTACCTGGGG", "d e": "ACGAACGTTTTT"}
TRAITS = {"a": "000000000000", "b": "111111111111", "c": "200000000000", "d e": "000000000001"}


def read(folder, later="", *, inside="", options="datatype=dna", rows=ROWS, **keywords):
    matrix = "\n".join(f"'{name}' {row}" for name, row in rows.items())
    (folder / "a.nex").write_text(
        f"#NEXUS\nbegin data;\ndimensions ntax=4 nchar=12;\nformat {options};\n{inside}\nmatrix\n{matrix}\n;\n"
        f"end;\n{later and f'begin {later} end;'}\n"
    )
    return lb.read_alignment(folder / "a.nex", **keywords)


@pytest.mark.parametrize(
    "commands",
    [
        {"inside": "eliminate 9-12;"},
        {"later": "assumptions; exset * unaligned = 9-12;"},
        {"later": "assumptions; EXSET*x=9 - .;"},
        {"later": "assumptions; exset * x (vector) = 000000001111;"},
        {"later": "assumptions; exset * x = 1-3; exset * y = 9-12; exset z = 1;"},
        {"later": "assumptions; wtset * w = 1: 1-8, 0: remainder;"},
        {"later": "assumptions; wtset * w (VECTOR) = 1 1 1 1 1 1 1 1 0 0 0 0;"},
        {"later": "assumptions; exset x = 9-12; end; begin paup; assume exset=x;"},
        {"later": "mrbayes; charset bad = 7-.; excl bad; include 7 8;"},
        {"later": "mrbayes; exclude 9-12; mcmc; include all;"},
        {"later": "paup; exclude 1; include 1-8 / only;"},
        {"later": "paup; weights 0: 9-12;"},
        {"inside": "charlabels a b c d e f g h i j k l;", "later": "paup; exclude i-l;"},
        {
            "inside": "charstatelabels 9 nine / x y, 12 'the last';",
            "later": "paup; exclude nine 10 11 the_last;",
        },
    ],
)
def test_excluded_sites_are_left_out(tmp_path, commands):
    with pytest.warns(UserWarning, match="asks: 4 sites"):
        alignment = read(tmp_path, **commands)
    assert alignment.sequences() == {name: row[:8] for name, row in ROWS.items()}


@pytest.mark.parametrize(
    "later",
    [
        "mrbayes; delete D_E;",
        "mrbayes; delete 3-.; restore c;",
        "sets; taxset out = 'd e'; end; begin paup; delete out / prune;",
        "paup; undelete a-c / only;",
    ],
)
def test_deleted_taxa_are_left_out(tmp_path, later):
    with pytest.warns(UserWarning, match="the taxa 'd e'"):
        assert read(tmp_path, later).taxa == ("a", "b", "c")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "commands",
    [
        {"later": "assumptions; exset unused = 1-3; wtset unused = 5: all;"},
        {"later": "assumptions; typeset * UNTITLED = unord: 1-12; exset * UNTITLED = ; wtset * U = 1: 1-12;"},
        {"later": "mrbayes; ctype ordered: 1-12;"},  # which MrBayes does not apply to DNA
        {"later": "mesquite; exclude 1;"},
        {"options": "datatype=dna transpose=no tokens=no labels=left items=states"},
    ],
)
def test_commands_that_change_nothing(tmp_path, commands):
    assert read(tmp_path, **commands).sequences() == ROWS


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ("assumptions; wtset * counts = 100: 1-3, 1: 4-12;", "site 1 the weight 100"),
        ("paup; weights 2: 5;", "site 5 the weight 2"),
        ("paup; exclude uninf;", "lists 'uninf'"),
        ("paup; assume exset=none;", "defines none"),
        ("mrbayes; exclude all;", "all of its sites"),
        ("mrbayes; delete z;", "lists 'z'"),
        ("mrbayes; mcmc; exclude 1; mcmc;", "several analyses"),
        ("mrbayes; execute more.nex;", "the command execute"),
        ("mrbayes; ctype ordered: 1;", "character 1 the type 'ordered'"),
        ("assumptions; typeset * t = irrev: 2;", "character 2 the type 'irrev'"),
        ("assumptions; options deftype=ord;", "character 1 the type 'ord'"),
        ("assumptions; options gapmode=newstate;", "gapmode=newstate"),
    ],
)
def test_what_cannot_be_heeded_is_refused_by_name(tmp_path, later, message):
    with pytest.raises(lb.InputError, match=message):
        read(tmp_path, later, options="datatype=standard", rows=TRAITS)


def test_ordering_two_states_changes_nothing(tmp_path):
    found = read(tmp_path, "mrbayes; ctype ordered: 2-12;", options="datatype=standard", rows=TRAITS)
    assert found.sequences() == TRAITS


@pytest.mark.filterwarnings("ignore:Left out")
def test_the_remaining_sites_keep_their_numbers(tmp_path):
    alignment = read(tmp_path, "sets; charset x (VECTOR) = 111100000000; end; begin mrbayes; exclude 2 12;")
    assert alignment.site_numbers.tolist() == [1, *range(3, 12)]
    assert alignment.select(["a"], "x").sequences() == {"a": "AGT"}
    assert alignment.select(["b"], "7-12").sequences() == {"b": "GACCC"}
    lb.save(alignment, tmp_path / "a.nc")
    assert lb.load(tmp_path / "a.nc").site_numbers.tolist() == alignment.site_numbers.tolist()


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_set_applies_to_the_matrix_that_it_is_linked_to(tmp_path):
    second = "characters; title two; dimensions nchar=2; matrix\na 01\nb 01\nc 10\nd 11\n; end; begin "
    for link in ("link characters = one; exset * x = 1-4;", "exset * x (CHARACTERS = 'one') = 1-4;"):
        sizes = [
            read(tmp_path, f"{second}assumptions; {link}", inside="title one;", part=part).n_sites
            for part in ("one", "two")
        ]
        assert sizes == [8, 2]
