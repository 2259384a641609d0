"""Tasks give the same results in this process, on local workers and on a real Dask cluster."""

import os
import signal
import time
import warnings

import numpy as np
import pytest
import threadpoolctl

from likebayes_pm import InputError, ReliabilityWarning
from likebayes_pm.core import parallel
from likebayes_pm.core.parallel import WorkerDiedError, parallel_map, parallel_results, usable_cores
from tests.cluster import dask_cluster


@pytest.fixture(scope="module", params=["cores", "cluster"])
def where(request, tmp_path_factory):
    if request.param == "cores":
        yield {"cores": 2}
    else:
        with dask_cluster(tmp_path_factory.mktemp("dask")) as cluster:
            yield {"client": cluster.address}


def test_one_core_means_this_process():
    assert parallel_map(lambda i: (i, os.getpid(), usable_cores(4)), "ab", cores=1) == [
        ("a", os.getpid(), 1),
        ("b", os.getpid(), 1),
    ]
    assert usable_cores(4) == 4


def test_by_default_only_long_work_leaves_this_process(monkeypatch):
    monkeypatch.setattr(parallel.joblib, "cpu_count", lambda: 2)
    monkeypatch.setattr(parallel, "_SECONDS_WORTH_WORKERS", float("inf"))
    assert set(parallel_map(lambda _: os.getpid(), range(5))) == {os.getpid()}
    monkeypatch.setattr(parallel, "_SECONDS_WORTH_WORKERS", 0)
    here = [pid == os.getpid() for pid in parallel_map(lambda _: os.getpid(), range(5))]
    assert here == [True, True, False, False, False]


def test_results_keep_their_order_and_the_function_arrives_once(where):
    seen, large = [], np.arange(10**6)

    def task(i):
        seen.append(i)  # in this worker's copy of the function
        time.sleep(0.02 * (i % 2))
        threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return large[i], os.getpid(), len(seen), threads | {usable_cores()}

    values, pids, counts, threads = zip(*parallel_map(task, range(12), **where), strict=True)
    assert values == tuple(range(12))
    assert os.getpid() not in pids
    assert counts.count(1) == len(set(pids))
    assert set().union(*threads) == {1}
    assert parallel_map(task, [], **where) == []


def test_errors_and_warnings_come_back(where):
    def task(i):
        if i == 2:
            raise InputError("bad two")
        warnings.warn(f"doubtful {i}", ReliabilityWarning, stacklevel=1)

    with pytest.warns(ReliabilityWarning) as caught:
        parallel_map(task, [0, 1], **where)
    assert {"doubtful 0", "doubtful 1"} <= {str(warning.message) for warning in caught}
    with pytest.raises(InputError, match="bad two"):
        parallel_map(task, [2, 2], **where)


def test_a_task_that_always_kills_its_worker_is_named():
    def task(i):
        if i == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return i

    found = dict(parallel_results(task, range(4), cores=2, if_fatal=lambda error: error))
    assert isinstance(found.pop(1), WorkerDiedError)
    assert found == {0: 0, 2: 2, 3: 3}


def test_killing_a_worker_loses_nothing(where, tmp_path):  # last, as it leaves the cluster one worker short
    def task(i):
        if i == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return i * i

    assert parallel_map(task, range(10), **where) == [i * i for i in range(10)]
    assert (tmp_path / "killed").exists()


@pytest.mark.parametrize(
    ("options", "message"), [({"cores": 0}, "cores is 0"), ({"client": 3}, "client is 3")]
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        parallel_map(abs, [1], **options)
