"""Graphs that the fast backend keeps on disk, so that a later process need not rewrite them."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile import optdb
from pytensor.conditional.op import ifelse
from pytensor.graph import Apply, Op, node_rewriter

import likebayes_pm as lb
from likebayes_pm._backend import cache_files
from likebayes_pm._backend.fast import rewriting
from likebayes_pm.core import reuse
from likebayes_pm.core.flat_graphs import flatten
from likebayes_pm.core.graphs import interpret
from likebayes_pm.inference.model import density


def keep_graphs_in(path, monkeypatch):
    usual = cache_files.cache_folder
    monkeypatch.setattr(cache_files, "cache_folder", lambda kind: path if kind == "graphs" else usual(kind))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty store, in a process that has built nothing and whose sources count as settled."""
    keep_graphs_in(tmp_path, monkeypatch)
    monkeypatch.setattr(rewriting, "_installed", lambda: "today")
    monkeypatch.setattr(reuse, "_in_memory", type(reuse._in_memory)())
    return tmp_path


def key(build):
    x = pt.dvector()
    return reuse.disk_key("test", flatten([x], [build(x)])[0])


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
    monkeypatch.setattr(rewriting, "_installed", lambda: "tomorrow")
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
    assert rewriting._installed.__wrapped__() is None


def rate_model(counts, shape=2.0):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", shape, 1.0), observed=pm.Data("counts", counts))
    return model


def test_a_stored_density_is_loaded_whole_and_a_damaged_one_is_rebuilt(folder, monkeypatch):
    def mode(counts, shape=2.0):
        reuse._in_memory.clear()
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
    keep_graphs_in(folder / "file", monkeypatch)
    x = pt.dscalar()
    assert interpret([x], [pt.log(1 + x)], stable=True)(1e-30) == [1e-30]


def test_a_stored_interpreter_keeps_its_rewrites_and_its_laziness(folder):
    x = pt.dvector()
    outputs = [pt.log(1 + x), ifelse(x.size > 5, x[5], x[0])]
    for _ in range(2):
        reuse._in_memory.clear()
        assert interpret([x], outputs, stable=True)([1e-30]) == [1e-30, 1e-30]
        assert len(list(folder.iterdir())) == 1
