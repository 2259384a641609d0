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

from likebayes_pm.results.checkpoints import Checkpoints, files_read
from likebayes_pm.results.fingerprints import fingerprint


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
        "from tests.results.test_checkpoints import *; import likebayes_pm as lb;"
        "print(fingerprint([f() for f in FAMILIES.values()], set('abcdef'), lb.hardy_weinberg([81, 18, 1])))"
    )
    runs = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    assert len({subprocess.check_output([sys.executable, "-c", code], env=env) for env in runs}) == 1


def test_a_result_is_computed_once_unless_its_file_is_damaged(tmp_path):
    calls = []

    def resume():
        return Checkpoints(tmp_path).resume("key", lambda: calls.append(1) or len(calls))

    assert (resume(), resume()) == (1, 1)
    (tmp_path / "key.nc").write_bytes(b"half")
    assert (resume(), resume()) == (2, 2)


def test_a_result_lapses_when_a_file_that_it_read_changes(tmp_path):
    (path := tmp_path / "data.csv").write_text("x\n1\n")
    with files_read() as files:
        total = pd.read_csv(path).x.sum()
    store = Checkpoints(tmp_path / "kept")
    store.put("key", total, files)
    assert (list(files), store.get("key")) == ([str(path)], 1)
    path.write_text("x\n2\n")
    assert store.get("key") is None


def test_a_result_lapses_when_its_folder_gains_a_file_or_a_file_changed_under_it(tmp_path):
    (folder := tmp_path / "genes").mkdir()
    store = Checkpoints(tmp_path / "kept")
    with files_read() as files:
        count = len(list(folder.glob("*.fasta")))
    store.put("count", count, files)
    assert store.get("count") == 0
    (path := folder / "a.fasta").write_text("old")
    assert store.get("count") is None

    with files_read() as files:
        text = path.read_text()
        path.write_text("newer")
    store.put("text", text, files)
    assert store.get("text") is None


def test_a_module_imported_inside_a_function_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    function = script("def f(x):\n  import numpy, absent\n  from my_rates import rate\n  return rate * x")
    found = []
    for rate in ("1", "1", "2.5"):
        (tmp_path / "my_rates.py").write_text(f"rate = {rate}")
        importlib.invalidate_caches()
        found.append(fingerprint(function))
        del sys.modules["my_rates"]
    assert found[0] == found[1] != found[2]
