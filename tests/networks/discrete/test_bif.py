"""Reading and writing BIF: dialects, round trips, faults and fuzzing."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import likebayes_pm as lb
from likebayes_pm.io.bif import bif_text, parse_bif
from tests.networks.oracles import random_network

HEAD = "network n { }\nvariable A { type discrete [ 2 ] { a, b }; }\n"
HEAD += "variable B { type discrete [ 3 ] { x, y, z }; }\n"
ROOT = "probability ( A ) { table 0.25, 0.75; }\n"
CLEAN = HEAD + ROOT + "probability ( B | A ) {\n (a) 0.5, 0.25, 0.25;\n (b) 0.125, 0.125, 0.75;\n}\n"
TABLE = [[0.5, 0.25, 0.25], [0.125, 0.125, 0.75]]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff// made today\r\n" + CLEAN.replace("\n", " /* a; b */\r\n"),
        CLEAN.replace("0.5,", "5e-1, // half\n").replace("table", "TABLE").replace("variable", "Variable"),
        re.sub(r"\b([ABabxyzn])\b", r'"\1"', CLEAN).replace(",", "").replace("|", ""),
        CLEAN.replace("{ type", '{ property "at = (1; 2)" ; type').replace(
            "{\n", "{ property weight = None;"
        ),
        HEAD + "probability ( B | A ) { (b) .125 .125 .75; default .5 .25 .25; }" + ROOT,
        HEAD + ROOT + "probability(B|A){table 0.5 0.125 0.25 0.125 0.25 0.75;}",
    ],
)
def test_dialects_give_the_same_network(text, tmp_path):
    (tmp_path / "n.bif").write_bytes(text.encode())
    network = lb.read_network(tmp_path / "n.bif")
    assert network.states == {"A": ("a", "b"), "B": ("x", "y", "z")}
    assert network.tables["B"].to_numpy().tolist() == TABLE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[ 3 ]", "[ 4 ]", "Line 3 .* declares 4 states"),
        ("x, y", "x, x", "Line 3 .* different ones"),
        ("discrete [ 2 ]", "continuous", "Line 2 .* 'continuous'"),
        ("(b)", "(c)", "Line 7 .* one declared state"),
        ("(b)", "(a)", "Line 7 .* repeats"),
        (" (b) 0.125, 0.125, 0.75;\n", "", r"no probabilities for 'B' given \('b'\)"),
        ("0.125, 0.75", "0.125, 0.7", "Line 7 .* sum to 1"),
        ("0.125, 0.125", "-0.125, 0.375", "Line 7 .* sum to 1"),
        ("0.25, 0.75", "0,25 0,75", "Line 4 .* 4 probabilities"),
        ("0.25, 0.75", "nan, 0.75", "Line 4 .* 'nan'"),
        ("0.25, 0.75", "1e999, 0.75", "Line 4 .* sum to 1"),
        ("B | A", "B | C", "'C', which no variable"),
        ("B | A", "B | B", "twice"),
        (ROOT, "", "no probability block for 'A'"),
        (ROOT, ROOT * 2, "second table"),
        (ROOT, "probability ( A | B ) { default 0.5 0.5; }", "cycle"),
        ("0.75;\n}\n", "0.7", "ends the file"),
        ("network", "<?xml", "export the network as BIF"),
        ("{ type", '{ property "observed a"; type', "Line 2 .* 'observed'"),
        (CLEAN, "", "no variables"),
    ],
)
def test_faults_are_named(old, new, message, tmp_path):
    (tmp_path / "n.bif").write_text(CLEAN.replace(old, new))
    with pytest.raises(lb.InputError, match=message):
        lb.read_network(tmp_path / "n.bif")


@pytest.mark.parametrize("node", ["dose", "daily dose", "dose (mg/kg)"])
@pytest.mark.parametrize(
    ("low", "high"),
    [("low dose", "high dose"), ("[0.1_4.5]", "_4.5_8.9]"), ("[0.1,4.5)", "(4.5,8.9]"), ("a|b", "none (0)")],
)
def test_names_without_quotes_may_hold_spaces_and_brackets(node, low, high, tmp_path):
    (tmp_path / "n.bif").write_text(
        f"variable {node} {{ type discrete [ 2 ] {{ {low}, {high} }}; }}\n"
        "variable age { type discrete [ 1 ] { any age }; }\n"
        "variable rash { type discrete [ 2 ] { no, yes }; }\n"
        f"probability ( {node} ) {{ table 0.3, 0.7; }} probability ( age ) {{ table 1; }}\n"
        f"probability ( rash | {node}, age ) {{\n ({low}, any age) 0.9, 0.1;\n ( {high}, any age ) 0.4, 0.6; }}"
    )
    network = lb.read_network(tmp_path / "n.bif")
    assert network.query({"rash": "yes"}).marginals[node] == pytest.approx({low: 1 / 15, high: 14 / 15})
    lb.write_network(network, tmp_path / "again.bif.xz")
    assert lb.read_network(tmp_path / "again.bif.xz").states == network.states


def test_a_small_file_cannot_ask_for_a_huge_table():
    text = "".join(f"variable n{i} {{ type discrete [2] {{a b}}; }}" for i in range(26))
    text += "".join(f"probability (n{i}) {{ table .5 .5; }}" for i in range(1, 26))
    text += f"probability (n0 | {' '.join(f'n{i}' for i in range(1, 26))}) {{ default .5 .5; }}"
    with pytest.raises(lb.InputError, match="16,777,216 entries"):
        parse_bif(text)


@pytest.mark.parametrize(
    "piece", ["{", "/*", '"', " ", "1", "property ", "(", "/", ";", ",", ")", "/* ", "|"]
)
@pytest.mark.parametrize(
    "start",
    [
        "",
        "network n {",
        "variable A {type discrete [2] {",
        HEAD + "probability (",
        HEAD + "probability ( A ) { table ",
    ],
)
def test_long_runs_of_one_token_end_in_an_error(start, piece):
    with pytest.raises(lb.InputError):
        parse_bif(start + piece * 50_000)


@pytest.mark.parametrize("name", ["n.bif", "n.bif.gz"])
def test_a_round_trip_keeps_every_bit(name, tmp_path):
    network, _ = random_network(5, 7)
    lb.write_network(network, tmp_path / name)
    again = lb.read_network(tmp_path / name)
    assert again.parents == network.parents
    assert again.probabilities.tolist() == network.probabilities.tolist()
    with pytest.raises(lb.InputError, match="already exists"):
        lb.write_network(network, tmp_path / name)


def test_states_with_spaces_are_written_bare_as_bnlearn_needs():
    states, parents = {"A": ("low dose", "+"), "B": ("no effect",)}, {"A": (), "B": ("A",)}
    text = bif_text(states, parents, {"A": np.array([0.5, 0.5]), "B": np.ones((2, 1))})
    assert "{ low dose, + }" in text
    assert '"' not in text
    assert parse_bif(text)[:2] == (states, parents)


NAMES = st.text(st.sampled_from('ab /*|,;(){}<=é"'), max_size=5) | st.sampled_from(
    ["table", "property", "default"]
)


@settings(max_examples=150)
@given(st.lists(NAMES, min_size=2, max_size=2, unique=True))
def test_any_name_survives_or_is_refused(names):
    states, parents = dict.fromkeys(names, tuple(names)), {names[0]: (), names[1]: (names[0],)}
    tables = {names[0]: np.array([0.5, 0.5]), names[1]: np.eye(2)}
    if '"' in "".join(names):
        with pytest.raises(lb.InputError, match="cannot hold"):
            bif_text(states, parents, tables)
    else:
        assert parse_bif(bif_text(states, parents, tables))[:2] == (states, parents)


def test_damaged_files_give_a_valid_network_or_an_input_error():
    rng, tokens = np.random.default_rng(0), re.findall(r"[\w.]+|\s+|.", CLEAN)
    extras = [*tokens, *'"/*-e\\\0²٣', "/*", "//", "default", "property", "1e400", "inf", "1_0", "9" * 5000]
    read = 0
    for _ in range(5000):
        damaged = list(tokens)
        for place in rng.integers(len(tokens), size=rng.integers(1, 4)):
            damaged[place] = extras[rng.integers(len(extras))] * rng.integers(3) + damaged[
                place
            ] * rng.integers(2)
        try:
            states, parents, tables = parse_bif("".join(damaged))
        except lb.InputError:
            continue
        read += 1
        for node, table in tables.items():
            assert table.shape == tuple(len(states[member]) for member in (*parents[node], node))
            assert table.min() >= 0
            assert abs(table.sum(axis=-1) - 1).max() < 1e-12
    assert 100 < read < 4000


@pytest.mark.slow
def test_pyagrum_and_pgmpy_read_our_files_and_we_theirs(tmp_path):
    gum, pgmpy = pytest.importorskip("pyagrum"), pytest.importorskip("pgmpy.readwrite")
    network = lb.read_network(lb.example_data("pathway.bif"))
    lb.write_network(network, ours := str(tmp_path / "ours.bif"))
    gum.saveBN(gum.loadBN(ours), str(tmp_path / "gum.bif"))
    (tmp_path / "pgmpy.bif").write_text(str(pgmpy.BIFWriter(pgmpy.BIFReader(ours).get_model())))
    for name in ("gum.bif", "pgmpy.bif"):
        found = lb.read_network(tmp_path / name).joint(list(network.parents))
        np.testing.assert_allclose(
            found, network.joint(list(network.parents)), rtol=1e-6
        )  # pyAgrum reads float32
