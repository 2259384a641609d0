"""The examples in the docstrings run, each by itself, and print what they show."""

import ast
import doctest
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "likebayes_pm"


def examples():
    """Read from the source, so that collecting the tests imports nothing."""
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
