"""A build function's arguments as options."""

from pathlib import Path
from typing import Literal

import pytest

import likebayes_pm as lb
from likebayes_pm.cli.options import parse_options
from likebayes_pm.cli.settings import Settings


def build(
    table: Path | None = None,
    states: tuple[int, ...] = (1, 2),
    shift: float = 0.0,
    kind: Literal["a", "b"] = "a",
    start_flat: bool = True,
):
    """Rival models.

    Parameters
    ----------
    table
        The file of counts.
    """


def parse(function, line):
    return parse_options(function, line.split(), "likebayes run mine", Settings)


def test_options_are_typed_and_may_be_mixed_with_the_commands_own():
    line = "--states 2 3 4 --seed 7 --table x.csv --shift -1.5 --overwrite --no-start-flat --kind=b"
    assert parse(build, line) == (
        {"states": (2, 3, 4), "table": Path("x.csv"), "shift": -1.5, "start_flat": False, "kind": "b"},
        Settings(seed=7, overwrite=True),
    )


def test_untyped_arguments_take_the_type_of_their_default():
    def untyped(file, n=3, sizes=(1.5,), label=None, **more): ...

    arguments, _ = parse(untyped, "--file a --n 4 --sizes 1 2.5 --label 7")
    assert arguments == {"file": "a", "n": 4, "sizes": [1.0, 2.5], "label": "7"}


def test_a_builds_own_seed_keeps_its_name():
    def simulated(seed: int = 0): ...

    assert parse(simulated, "--seed 3 --run-seed 4") == ({"seed": 3}, Settings(seed=4))


def test_skipped_arguments_are_not_required():
    def of_data(data: Path, n: int = 1): ...

    assert parse_options(of_data, ["--n", "2"], "likebayes batch mine", skip=["data"]) == ({"n": 2}, None)


@pytest.mark.parametrize(
    ("line", "message"),
    [("--states two", "two"), ("--kind c", "--kind"), ("--draw 5", "--draws"), ("--chains 0", "--chains")],
)
def test_a_mistake_names_the_option(line, message, capsys):
    with pytest.raises(SystemExit) as stop:
        parse(build, line)
    assert stop.value.code == 2
    assert message in capsys.readouterr().err


def test_help_shows_both_kinds_of_option(capsys):
    with pytest.raises(SystemExit) as stop:
        parse(build, "--help")
    shown = capsys.readouterr().out
    assert stop.value.code == 0
    assert all(text in shown for text in ("Rival models.", "The file of counts.", "--scheduler"))


@pytest.mark.parametrize(
    "line",
    ["--states 2 2.5", "--draws 100.5", "--seed 1e-1", "--seed 1 --seed 2", "--overwrite=maybe", "--kind c"],
)
def test_a_value_is_never_rounded_dropped_or_guessed(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(build, line)
    assert line.replace("=", " ").split()[0] in capsys.readouterr().err


def test_a_whole_number_may_have_an_exponent():
    assert parse(build, "--draws 1e3 --states 2.0") == ({"states": (2,)}, Settings(draws=1000))


def test_the_catalogue_takes_only_a_boolean_for_a_flag():
    with pytest.raises(lb.InputError, match="stationary='no' is not a flag"):
        lb.catalogue("hidden_markov", stationary="no")
