"""Every factory and main route has a full docstring, whose examples run by themselves and print what they show."""

import ast
import doctest
import inspect
import re
from pathlib import Path

import pymc as pm
import pytest

import likebayes_pm as lb

PACKAGE = Path(__file__).parents[1] / "likebayes_pm"
MAIN_ROUTES = """
    fit_ml fit_map sample evidence analyse compare loo predict score predictive_check prior_sensitivity bootstrap
    likelihood_ratio_test score_test log_likelihood summary diagnose save load write_report run_batch catalogue
    state_probabilities viterbi state_segments posterior_decoding sample_paths forecast compare_states cpg_islands
    fitted_chain fixation hardy_weinberg_test hardy_weinberg_scan f_statistics
    align_pair build_profile train_profile search_profile align_to_profile pssm
    fitted_tree search_tree unknown_tree consensus_tree ancestral_states compare_topologies simulate_alignment
    state_track breakpoints site_omegas node_ages root_to_tip
    learn_network graph_posterior fitted_network query_posterior
"""


def examples():
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>> " not in (source := path.read_text(encoding="utf-8")):
            continue
        for node in ast.walk(ast.parse(source)):
            documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            if documented and ">>> " in (text := ast.get_docstring(node, clean=False) or ""):
                name = f"{path.relative_to(PACKAGE).as_posix()}:{getattr(node, 'name', 'module')}"
                test = doctest.DocTestParser().get_doctest(text, {}, name, str(path), node.body[0].lineno - 1)
                yield pytest.param(test, id=name)


@pytest.mark.manual
@pytest.mark.parametrize("example", list(examples()))
def test_an_example_prints_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failures = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    runner.run(example, out=failures.append)
    if failures:
        pytest.fail("".join(failures), pytrace=False)


def gaps(function):
    """The sections that a NumPy-style docstring lacks, and the parameters that it leaves out."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(function), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    entries = re.findall(r"^[\w*][\w*, ]*", sections.get("Parameters", ""), flags=re.MULTILINE)
    described = re.findall(r"\w+", " ".join(entries))
    return [
        *(name for name in ("Parameters", "Returns", "Examples") if name not in sections),
        *(name for name in inspect.signature(function).parameters if name not in described),
    ]


def test_every_factory_and_main_route_has_parameters_returns_and_an_example():
    functions = {name: found for name in lb.__all__ if inspect.isfunction(found := getattr(lb, name))}
    factories = [name for name, found in functions.items() if found.__annotations__.get("return") is pm.Model]
    assert len(factories) > 25
    found = {name: gaps(functions[name]) for name in [*factories, *MAIN_ROUTES.split()]}
    assert {name: missing for name, missing in found.items() if missing} == {}
