"""A finished result is reused exactly when nothing that it rests on has changed."""

import functools
import importlib
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import likebayes_pm as lb
from likebayes_pm.cli.model_catalogue import load_build
from likebayes_pm.results.checkpoints import Checkpoints, files_used
from likebayes_pm.results.fingerprints import fingerprint, holds_user_code


def script(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["f"]


def model(mean=0.0, data=(1.0, 2.0), labels="ab", prior=pm.Normal, power=2):
    with pm.Model(coords={"row": list(labels)}) as built:
        x = pm.Truncated("x", prior.dist(mean, 1), lower=0)
        pm.CustomDist(
            "y", x, logp=lambda y, x: -((y - x) ** power), observed=pm.Data("data", data), dims="row"
        )
    return built


FAMILIES = {
    "values": lambda: [1, 1.0, True, "1", [1], (1,), {1}, {1: 2}, {2: 1}, None, [[1], 2], [1, [2]], b"1"],
    "arrays": lambda: [np.zeros(2), np.zeros(2, int), np.zeros((1, 2)), np.ma.array([0.0, 0], mask=[0, 1])],
    "labelled": lambda: [
        *(pd.DataFrame({name: [value]}, [row]) for name, value, row in ("axi", "bxi", "ayi", "axj")),
        *(pd.Series([value], [row]) for value, row in ("xi", "yi", "xj")),
        *(xr.DataArray([value], {"d": [row]}) for value, row in ("xi", "yi", "xj")),
    ],
    "code": lambda: [
        *(script(f"def f(x): return x + {n}") for n in (1, 2)),
        *(script(f"N = {n}\ndef f(x): return [x + N for _ in x]") for n in (1, 2)),
        *(script(f"def g(n={n}): return n\ndef f(x): return g() + f(x)") for n in (1, 2)),
        *(script(f"class A:\n  @staticmethod\n  def g(): return {n}\nf = A()") for n in (1, 2)),
        *(script(f"import functools\n@functools.cache\ndef f(): return {n}") for n in (1, 2)),
        *(
            script(f"import functools, json\n@functools.wraps(json.loads)\ndef f(): return {n}")
            for n in (1, 2)
        ),
        *(functools.partial(np.add, n) for n in (1, 2)),
    ],
    "models": lambda: [
        *(model(), model(mean=1.0), model(data=(1.0, 3.0)), model(labels="ac")),
        *(model(prior=pm.Laplace), model(power=4)),
    ],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_fingerprints_differ_exactly_when_things_do(family):
    first, second = ([fingerprint(value) for value in FAMILIES[family]()] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(first)


def test_new_data_in_a_model_changes_its_fingerprint():
    built = model()
    pm.set_data({"data": [1.0, 3.0]}, built)
    assert fingerprint(built) == fingerprint(model(data=(1.0, 3.0))) != fingerprint(model())


def test_a_path_counts_with_its_content(tmp_path):
    path, seen = tmp_path / "data.csv", set()
    for content in "ab":
        path.write_text(content)
        seen |= {fingerprint(path), fingerprint({"file": str(path)})}
    assert len(seen) == 4


def test_what_cannot_be_read_never_matches():
    lock = threading.Lock()
    assert fingerprint(lock) != fingerprint(lock)


@pytest.mark.slow
def test_fingerprints_agree_between_processes():
    code = (
        "from tests.results.test_checkpoints import *;"
        "print(fingerprint([f() for f in FAMILIES.values()], set('abcdef'), lb.hardy_weinberg([81, 18, 1])))"
    )
    runs = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    assert len({subprocess.check_output([sys.executable, "-c", code], env=env) for env in runs}) == 1


def test_a_result_is_kept_unless_its_file_is_damaged(tmp_path):
    assert Checkpoints(tmp_path).get("key") is None
    Checkpoints(tmp_path).put("key", 1)
    assert Checkpoints(tmp_path).get("key") == 1
    (tmp_path / "key.nc").write_bytes(b"half")
    assert Checkpoints(tmp_path).get("key") is None


@pytest.fixture
def store(tmp_path):
    return Checkpoints(tmp_path / "kept")


def test_a_result_lapses_when_a_file_that_our_readers_opened_changes(tmp_path, store):
    (path := tmp_path / "data.csv").write_text("x\n1\n")
    with files_used() as files:
        total = lb.read_table(path).x.sum()
        lb.write_table(pd.DataFrame({"x": [total]}), temporary := tmp_path / "temporary.csv")
        lb.read_table(temporary)
        temporary.unlink()
    store.put("key", total, files)
    assert store.get("key") == 1
    path.write_text("x\n2\n")
    assert store.get("key") is None


def test_a_result_lapses_if_a_file_changed_while_it_was_computed(tmp_path, store):
    (path := tmp_path / "a.fasta").write_text(">old\nA")
    with files_used() as files:
        sequences = lb.read_fasta(path)
        path.write_text(">new\nA")
    store.put("key", sequences, files)
    assert store.get("key") is None


def test_a_file_that_a_function_names_counts_whatever_reads_it(tmp_path):
    path, seen = tmp_path / "rates.csv", set()
    for content in "ab":
        path.write_text(content)
        seen.add(fingerprint(script(f"def f(x): return open({str(path)!r}).read()")))
        seen.add(fingerprint(script(f"RATES = {str(path)!r}\ndef f(x): return open(RATES).read()")))
    assert len(seen) == 4


def test_a_result_lapses_when_a_module_imported_inside_a_function_changes(tmp_path, store, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (source := tmp_path / "my_rates.py").write_text("rate = 1")
    importlib.invalidate_caches()
    with files_used() as files:
        value = script("def f(x):\n  from my_rates import rate\n  return rate * x")(2)
    del sys.modules["my_rates"]
    store.put("key", value, files)
    assert store.get("key") == 2
    source.write_text("rate = 2.5")
    assert store.get("key") is None


def test_user_code_is_told_from_a_library_and_the_catalogue():
    assert holds_user_code(functools.partial(map, script("def f(x): return x")))
    assert not holds_user_code(functools.partial(lb.hardy_weinberg, inbreeding="free"))
    assert not holds_user_code(load_build("hardy_weinberg"))
