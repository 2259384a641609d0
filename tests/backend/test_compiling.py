"""The lean compiler, and the caches that let a later process skip its work."""

import os
import subprocess
import sys

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile import optdb
from pytensor.conditional.op import ifelse
from pytensor.graph import Apply, Op, node_rewriter

import likebayes_pm as lb
from likebayes_pm.core import graph_keys, reuse, store
from likebayes_pm.core.codegen import lean_compiler
from likebayes_pm.core.flat_graphs import flatten
from likebayes_pm.core.graphs import interpret
from likebayes_pm.core.machine_code import compile_graph
from likebayes_pm.inference.model import density
from likebayes_pm.inference.native import NativeFunction


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty store, in a process that has built nothing and whose sources count as settled."""
    monkeypatch.setattr(store, "_folder", lambda: tmp_path)
    monkeypatch.setattr(graph_keys, "_installed", lambda: "today")
    monkeypatch.setattr(reuse, "_kept", type(reuse._kept)())
    return tmp_path


def key(build):
    x = pt.dvector()
    return graph_keys.lasting_key("test", flatten([x], [build(x)])[0])


def test_a_function_left_without_machine_code_still_serves_later_callers():
    inner = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(lambda x: np.full(2, x).sum())

    @numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def printing(x):  # reaches Python through its environment
        print("seen", inner(x))

    with lean_compiler():
        printing.compile((numba.float64,))
    assert inner.overloads[numba.float64,].library._deferred
    assert not printing.overloads[numba.float64,].library._deferred

    @numba.njit
    def outer(x):
        printing(x)
        return inner(x) + 1

    assert outer(2.0) == 5


def test_a_key_follows_ops_constants_types_and_settings(folder, monkeypatch):
    graphs = [
        pt.exp,
        pt.log,
        lambda x: x + 1.0,
        lambda x: x + 2.0,
        lambda x: x * 0.0,
        lambda x: x * -0.0,
        lambda x: x - pt.exp(x),
        lambda x: pt.exp(x) - x,
        lambda x: x.astype("int32"),
        lambda x: x.astype("int64"),
        lambda x: x[1:],
        lambda x: x[:1],
        lambda x: pytensor.OpFromGraph([x], [pt.exp(x)])(x),
        lambda x: pytensor.OpFromGraph([x], [pt.log(x)])(x),
    ]
    keys = [key(graph) for graph in graphs]
    assert None not in keys
    assert len(set(keys)) == len(keys)
    assert keys == [key(graph) for graph in graphs]
    with pytensor.config.change_flags(numba__fastmath=False):
        assert key(pt.exp) != keys[0]
    monkeypatch.setattr(graph_keys, "_installed", lambda: "tomorrow")
    assert key(pt.exp) != keys[0]


class Doubled(Op):
    __props__ = ()

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = 2 * inputs[0]


@pytensor.wrap_py([pt.dvector], [pt.dvector])
def doubled(x):
    return 2 * x


def test_users_code_and_data_get_no_key(folder):
    assert key(doubled) is None
    assert key(Doubled()) is None
    assert key(lambda x: pytensor.OpFromGraph([x], [Doubled()(x)])(x)) is None
    assert key(lambda x: x + np.arange(2000.0)) is None
    rewrites = optdb["specialize"]
    rewrites.register("users_own", node_rewriter([Doubled])(lambda graph, node: None))
    try:
        assert key(pt.exp) is None
    finally:
        rewrites._names.remove("users_own")


def test_a_source_edited_under_a_running_process_turns_the_store_off(monkeypatch):
    monkeypatch.setattr(lb, "_IMPORTED_AT", 0)
    assert graph_keys._installed.__wrapped__() is None


def rate_model(counts, shape=2.0):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", shape, 1.0), observed=pm.Data("counts", counts))
    return model


def test_a_stored_density_is_loaded_whole_and_a_damaged_one_is_rebuilt(folder, monkeypatch):
    def mode(counts, shape=2.0):
        reuse._kept.clear()
        return float(lb.fit_map(rate_model(counts, shape)).estimates["rate"])

    assert mode([3, 5]) == pytest.approx(9 / 3)
    with monkeypatch.context() as patch:
        patch.setattr(density, "rewrite_pregrad", lambda _: pytest.fail("rewritten again"))
        assert mode([1, 2, 4]) == pytest.approx(8 / 4)
    assert mode([1, 2, 4], shape=6.0) == pytest.approx(12 / 4)
    max(folder.iterdir(), key=lambda path: path.stat().st_size).unlink()  # machine code
    for path in list(folder.iterdir())[::2]:
        path.write_bytes(path.read_bytes()[:-9])
    assert (mode([3, 5]), mode([3, 5], shape=6.0)) == pytest.approx((9 / 3, 13 / 3))


def test_an_unwritable_store_is_no_error(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setattr(store, "_folder", lambda: folder / "file")
    x = pt.dscalar()
    assert interpret([x], [pt.log(1 + x)], stable=True)(1e-30) == [1e-30]


def test_a_stored_interpreter_keeps_its_rewrites_and_its_laziness(folder):
    x = pt.dvector()
    outputs = [pt.log(1 + x), ifelse(x.size > 5, x[5], x[0])]
    for _ in range(2):
        reuse._kept.clear()
        assert interpret([x], outputs, stable=True)([1e-30]) == [1e-30, 1e-30]
        assert len(list(folder.iterdir())) == 1


def test_terse_ops_give_the_values_and_still_check():
    x, sizes = pt.dvector(), pt.lvector()
    first, second = pt.split(pt.specify_shape(x, 3), sizes, n_splits=2)
    output = pt.concatenate([pt.stack([first.sum(), second.sum()]), x])
    native = NativeFunction(compile_graph([x, sizes], [output]), 1)
    point = np.array([1.0, 2.0, 4.0])
    assert native.bind([(3,)], [np.array([1, 2])])(point[None])[0].tolist() == [[1, 6]]
    with pytest.raises(ValueError, match="do not add up"):
        native.bind([(3,)], [np.array([1, 1])]).raise_errors(point)
    with pytest.raises(AssertionError, match="wrong length"):
        native.bind([(2,)], [np.array([1, 1])]).raise_errors(point[:2])


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_neither_leaves_temporary_files(tmp_path):
    script = """
import likebayes_pm as lb
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    fit = lb.fit_ml(lb.negative_binomial([0, 9, 2, 14, 1]))
print(repr(fit.log_likelihood), bool(compiled.buffer))
"""
    (tmp_path / "tmp").mkdir()
    places = {
        "LIKEBAYES_CACHE_DIR": str(tmp_path / "ours"),
        "PYTENSOR_FLAGS": f"base_compiledir={tmp_path}",
        "TMPDIR": str(tmp_path / "tmp"),
    }
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | places, text=True).split()
        for _ in range(2)
    )
    assert (first[1], second) == ("True", [first[0], "False"])
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.slow
def test_cached_ops_that_call_python_serve_a_new_model_and_stay_out_of_pytensors_way(tmp_path):
    """PyTensor finds LAPACK's routines in object mode."""
    script = """
import sys, numpy as np, pytensor.tensor as pt
from likebayes_pm.core.machine_code import compile_graph
from likebayes_pm.inference.native import NativeFunction
x = pt.dmatrix()
output = pt.concatenate([pt.linalg.cholesky(x)[1] + float(sys.argv[1]), x.ravel()])
call = NativeFunction(compile_graph([x], [output]), 1).bind([(2, 2)], [])
print(*call(np.array([[4.0, 2.0, 2.0, 10.0]]))[0][0])
"""
    places = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    places["LIKEBAYES_CACHE_DIR"] = str(tmp_path / "ours")
    for shift in (1, 2):
        printed = subprocess.check_output([sys.executable, "-c", script, str(shift)], env=places, text=True)
        assert list(map(float, printed.split())) == [1 + shift, 3 + shift]
    assert not list((tmp_path / "numba").iterdir())
