"""A batch equals its single analyses, wherever it runs and however often it is interrupted."""

import os
import signal

import numpy as np
import pandas as pd
import pytest

import likebayes_pm as lb
from likebayes_pm.results.batch.model_pool import ModelPool
from likebayes_pm.results.batch.run import run_batch
from tests.cluster import dask_cluster

pytestmark = pytest.mark.filterwarnings("ignore:.* data sets (failed|gave|from)")

LOCI = {"MN": [81, 18, 1], "=1+1": [30, 20, 30], "typo": [12, -3, 5], "fixed": [100, 0, 0]}


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "genes").mkdir()
    for name, content in {"a.csv": "n\n1\n2\n", "b.csv": "n\n5\n", "c.csv": "n\n"}.items():
        (folder / name).write_text(content)
    return folder


def total(path):
    return {"total": lb.read_table(path).n.sum(), "ok": True}


def test_models_are_fitted_and_a_failure_is_recorded():
    with pytest.warns(lb.ReliabilityWarning, match="1 of 4 data sets failed.*'typo'.*-3"):
        table = run_batch(lambda counts: {"HW": lb.hardy_weinberg(counts)}, LOCI, cores=1)
    assert table.index.names == ["dataset", "model"]
    table = table.droplevel("model")
    assert table.index.tolist() == list(LOCI)
    np.testing.assert_allclose(table["allele_freq[A]"], [0.9, 0.5, np.nan, 1])
    assert table.error.notna().tolist() == [False, False, True, False]
    assert "allele_freq" in table.at_boundary["fixed"]
    assert table.n_parameters.dtype == "Int64"


@pytest.mark.parametrize(
    "form", [str, lambda folder: folder / "*.csv", lambda folder: sorted(folder.iterdir())]
)
def test_files_by_folder_pattern_or_list(files, form):
    table = run_batch(total, form(files), cores=1)
    assert table.total.fillna(-1).to_dict() == {"a": 3, "b": 5, "c": -1}
    assert table.ok.dtype == "boolean"
    assert "no rows" in table.error["c"]


def test_groups_and_returned_tables():
    data = pd.DataFrame({"population": list("aab"), "sex": list("fmf"), "n": [1, 2, 4]})
    table = run_batch(lambda rows: rows.set_index("sex")[["n"]], data.groupby("population"), cores=1)
    assert table.n.to_dict() == {("a", "f"): 1, ("a", "m"): 2, ("b", "f"): 4}


def test_a_seed_depends_on_the_name_alone():
    def seeds(names, seed=1):
        table = run_batch(lambda _, random_seed: random_seed, names, random_seed=seed, cores=1)
        assert table.value.tolist() == table.random_seed.tolist()
        return table.value

    assert seeds(["a", "b"])["b"] == seeds(["b"])["b"]
    assert len({*seeds(["a", "b"]), *seeds(["a", "b"], seed=2)}) == 4
    assert seeds(["a"], np.random.default_rng(1)).equals(seeds(["a"], np.random.default_rng(1)))


def test_an_interrupted_batch_resumes_and_a_changed_one_does_not(files, tmp_path, monkeypatch):
    def analysis(name):  # reads a file that the batch is not told of
        if os.environ["INTERRUPT_AT"] == name:
            raise KeyboardInterrupt
        return total(files / f"{name}.csv")

    def run(function=analysis, **options):
        table = run_batch(function, ["a", "b", "c"], checkpoint=tmp_path / "kept", cores=1, **options)
        return table.attrs["resumed"], table.total.fillna(-1).tolist()

    monkeypatch.setenv("INTERRUPT_AT", "b")
    with pytest.raises(KeyboardInterrupt):
        run()
    monkeypatch.setenv("INTERRUPT_AT", "")
    with pytest.warns(UserWarning, match="Reusing 1 of 3 data sets from .* opens by itself"):
        assert run() == (1, [3, 5, -1])
    assert run() == (2, [3, 5, -1])
    (files / "a.csv").write_text("n\n1\n3\n")
    assert run() == (1, [4, 5, -1])
    assert run(random_seed=5) == (0, [4, 5, -1])
    assert run(lambda name: {"total": 2 * analysis(name)["total"]}) == (0, [8, 10, -1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"datasets": []}, "empty"),
        ({"datasets": "no/such/*.csv"}, "No file matches"),
        ({"datasets": ["a", "a"]}, "more than once"),
        ({"datasets": pd.DataFrame({"a": [1]})}, "groupby"),
        ({"analysis": "phylogeny"}, "Give a function"),
        ({"method": "bayes"}, "Choose one of"),
        ({"checkpoint": __file__}, "Cannot make the folder"),
    ],
)
def test_bad_arguments_stop_before_any_work(arguments, message):
    with pytest.raises(lb.InputError, match=message):
        run_batch(**{"analysis": pytest.fail, "datasets": [1]} | arguments)


def test_models_of_one_structure_share_a_copy_and_are_left_alone():
    pool = ModelPool()
    first, second = lb.multinomial({"a": 1, "b": 3}), lb.multinomial({"x": 5, "y": 2})
    copy = pool.equivalent("m", first)
    assert pool.equivalent("m", second) is copy
    assert lb.fit_ml(copy).estimates.identical(lb.fit_ml(second).estimates)
    assert lb.fit_ml(first).estimates["probs"].values.tolist() == [0.25, 0.75]
    assert pool.equivalent("m", lb.hardy_weinberg([1, 2, 3])) is not copy


def counts(seed):
    return np.random.default_rng(seed).negative_binomial(3, 0.3, 40 + seed)


def rivals(data):
    return {"Poisson": lb.poisson(data), "negative binomial": lb.negative_binomial(data)}


@pytest.mark.slow
def test_local_cores_and_a_cluster_that_loses_a_worker_give_the_same_results(tmp_path):
    datasets = {f"gene{i}": counts(i) for i in range(4)} | {"bad": [1.5]}
    here, marker = os.getpid(), tmp_path / "killed"

    def analysis(data):  # defined here so that it travels whole; the workers cannot import this file
        if len(data) == 42 and os.getpid() != here and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"Poisson": lb.poisson(data), "negative binomial": lb.negative_binomial(data)}

    def results(**where):
        marker.unlink(missing_ok=True)
        fit = lb.fit_ml(lb.negative_binomial(counts(0)), random_seed=1)
        return (
            lb.bootstrap(fit, replicates=40, random_seed=1, **where).interval("alpha"),
            lb.compare(rivals(counts(0)), random_seed=1, progressbar=False, **where).table,
            run_batch(analysis, datasets, method="compare", random_seed=1, **where),
        )

    def check(found):
        assert marker.exists()
        assert found[0].identical(expected[0])
        for table, other in zip(found[1:], expected[1:], strict=True):
            pd.testing.assert_frame_equal(table, other, check_exact=True)

    expected = results(cores=1)
    assert expected[2].error.notna().sum() == 1
    assert (expected[2].xs("Poisson", level="model").log_bayes_factor < -5).all()
    check(results(cores=2))
    with dask_cluster(tmp_path) as cluster:
        check(results(client=cluster.client))
        assert sum(worker.poll() is not None for worker in cluster.workers) == 1
