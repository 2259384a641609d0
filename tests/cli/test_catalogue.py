"""The catalogue's files keep to one form, and `catalogue` runs them and users' own."""

import ast
import inspect
import sys

import pymc as pm
import pytest

import likebayes_pm as lb
from likebayes_pm.cli.model_catalogue import description, entries, load_build
from likebayes_pm.cli.options import parse_options
from likebayes_pm.cli.settings import Settings

LIBRARIES = {"likebayes_pm", "numpy", "pandas", "pymc", "pytensor", "scipy", "xarray"}


@pytest.mark.parametrize("name", entries())
def test_an_entry_has_a_typed_and_documented_build(name):
    build = load_build(name)
    parameters = inspect.signature(build).parameters
    assert description(entries()[name])
    assert build.__annotations__["return"] == dict[str, pm.Model]
    lines = inspect.getdoc(build).splitlines()
    documented = {word.strip() for line in lines if not line.startswith(" ") for word in line.split(",")}
    for parameter in parameters.values():
        assert parameter.annotation is not parameter.empty, f"{parameter.name} has no type"
        assert parameter.default is not parameter.empty, f"{parameter.name} has no default"
        assert parameter.name in documented, f"{parameter.name} is not documented"
    assert parse_options(build, ["--draws", "50"], name, Settings) == ({}, Settings(draws=50))


@pytest.mark.parametrize("name", entries())
def test_an_entry_uses_only_the_public_api(name):
    for node in ast.walk(ast.parse(entries()[name].read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
            assert {module.partition(".")[0] for module in modules} <= LIBRARIES | sys.stdlib_module_names
            if any("likebayes_pm" in module for module in modules):
                assert ast.unparse(node) == "import likebayes_pm as lb"
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "lb":
            assert node.attr in lb.__all__


def test_arguments_reach_the_build():
    models = lb.catalogue("Hardy-Weinberg", counts=(1, 2, 1))
    assert list(models) == ["Hardy-Weinberg", "inbreeding", "free multinomial"]
    # 4!/(1! 2! 1!) (1/4) (1/2)^2 (1/4) = 3/16
    found = lb.log_likelihood(models["Hardy-Weinberg"], allele_freq=[0.5, 0.5])
    assert found == pytest.approx(-1.6739764336)


def test_a_users_file_may_import_its_neighbours_and_return_one_model(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_own_counts.py").write_text("COUNTS = [3, 1, 4]")
    (tmp_path / "mine.py").write_text(
        "import likebayes_pm as lb\nfrom my_own_counts import COUNTS\ndef build(): return lb.poisson(COUNTS)\n"
        "if __name__ == '__main__': raise SystemExit('not run as a script')"
    )
    assert list(lb.catalogue(tmp_path / "mine.py")) == ["mine"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "has no function build"),
        ("def build(): pass", "returned NoneType, not a model"),
        ("def build(): return {'a': 3}", "returned int, not a model"),
        ("def build(): return {}", "returned no models"),
        ("def build(data): pass", "missing a required argument: 'data'"),
    ],
)
def test_a_file_of_another_form_is_refused(source, message, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(lb.InputError, match=message):
        lb.catalogue(tmp_path / "mine.py")


def test_unknown_names_and_arguments_are_refused_with_the_choices():
    with pytest.raises(lb.InputError, match="Did you mean 'phylogeny'"):
        lb.catalogue("phylogeni")
    with pytest.raises(lb.InputError, match=r"'count'.*Its arguments are 'genotypes', 'counts'"):
        lb.catalogue("hardy_weinberg", count=3)
    with pytest.raises(lb.InputError, match=r"There is no file absent\.py"):
        lb.catalogue("absent.py")
