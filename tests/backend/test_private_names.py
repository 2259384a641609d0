"""Outside the fast backend and `pymc_names`, the package uses no library's private name.

import-linter cannot check this: it sees neither the submodules of other packages nor attributes.
"""

import ast
from pathlib import Path

import pytest

import likebayes_pm as lb

PACKAGE = Path(lb.__file__).parent
COMPILERS = ("numba", "llvmlite", "nutpie", "pytensor.link")
"""Of these, a name counts as private unless it is listed below. Of other libraries, if it has an underscore."""
PUBLIC = (
    "llvmlite.ir",
    "numba.core.cgutils.create_struct_proxy",
    "numba.core.event",
    "numba.extending",
    "numba.types",
    "nutpie.compiled_pyfunc.from_pyfunc",
    "pytensor.link.jax.dispatch.jax_funcify",
    "pytensor.link.numba.dispatch.numba_funcify",
    "pytensor.link.vm.VMLinker",
)
PRIVATE_OPTIONS = {"_nrt", "no_cpython_wrapper", "no_cfunc_wrapper"}
DOCUMENTED_UNDERSCORES = {
    *("_asdict", "_fields", "_make", "_replace", "_exit", "_thread"),  # Python
    *("_repr_html_", "_repr_png_", "_repr_mimebundle_"),  # IPython
    "_getvalue",  # Numba, beside `create_struct_proxy` in its manual's example of an interval type
}


def is_within(name, packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def has_underscore(word):
    return word.startswith("_") and not word.endswith("__") and word not in DOCUMENTED_UNDERSCORES


def is_private(dotted):
    if is_within(dotted, ["likebayes_pm"]) or dotted in COMPILERS:
        return False
    unlisted = is_within(dotted, COMPILERS) and not is_within(dotted, PUBLIC)
    return unlisted or any(map(has_underscore, dotted.split(".")))


def names_defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_on_self(node):
            yield node.attr


def is_on_self(attribute):
    return ast.unparse(attribute.value) in ("self", "cls")


def private_uses(tree, ours=()):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from filter(is_private, (alias.name for alias in node.names))
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from filter(is_private, (f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.keyword) and node.arg in PRIVATE_OPTIONS:
            yield node.arg
        elif isinstance(node, ast.Attribute):
            foreign = has_underscore(node.attr) and node.attr not in ours and not is_on_self(node)
            if foreign or node.attr == "ExternalFunction" or ast.unparse(node) == "numba.core":
                yield ast.unparse(node)


def test_private_names_stay_in_the_backend():
    trees = {
        path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
        for path in PACKAGE.rglob("*.py")
    }
    checked = {
        path: tree
        for path, tree in trees.items()
        if not path.startswith(("_backend/fast/", "_backend/pymc_names.py"))
    }
    ours = {name for tree in checked.values() for name in names_defined(tree)}
    assert "_backend/stock/graphs.py" in checked
    assert [f"{path}: {use}" for path, tree in checked.items() for use in private_uses(tree, ours)] == []


@pytest.mark.parametrize(
    "line",
    [
        "from numba.core import cgutils",
        "import llvmlite.binding",
        "from nutpie.compile_pymc import CompiledPyMCModel",
        "from pytensor.link.vm import Loop",
        "from pymc.logprob.abstract import _logprob as density",
        "numba.core.registry.cpu_target",
        "model._coords.update(labels)",
        "kernel(_nrt=False)",
    ],
)
def test_each_kind_of_private_use_is_seen(line):
    assert list(private_uses(ast.parse(line)))
