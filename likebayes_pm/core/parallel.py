"""Independent tasks on local cores or on a Dask cluster.

The function is pickled once, with whatever it carries, and each worker unpickles it once. So a model or a
large array belongs in the function (a closure, a ``functools.partial`` or a callable object), which may
also keep what it compiles for the next task. Items should be small, such as seeds or paths.
"""

import os
import pickle
import shutil
import tempfile
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from itertools import starmap
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import threadpoolctl
from joblib.externals.loky.process_executor import TerminatedWorkerError

from likebayes_pm.core.checks import whole_number
from likebayes_pm.core.errors import InputError, LikebayesError, require, warn
from likebayes_pm.core.threads import exclusively, letting_others_run

type _Answers = Generator[tuple[int, bytes | None]]
"""Each task's position with its pickled result, or None if it was fatal."""

_SECONDS_WORTH_WORKERS = 10.0  # of work left; a new worker takes several to import PyMC and load a graph
_PARENT_CHECK_SECONDS = 0.5

_in_worker = ContextVar("in_worker", default=False)
_functions: dict[str, Callable] = {}
_payload_folders: set[Path] = set()


class WorkerDiedError(LikebayesError):
    """A task killed its worker, and did so again when retried."""


def usable_cores(cores: int | None = None) -> int:
    """How many cores to use when asked for ``cores``: by default all, but always one inside a worker."""
    asked = joblib.cpu_count() if cores is None else whole_number(cores, "cores")
    return 1 if _in_worker.get() else asked


def parallel_map[T, R](
    function: Callable[[T], R], items: Iterable[T], cores: int | None = None, client: Any = None
) -> list[R]:
    """``[function(item) for item in items]``, computed in parallel.

    Parameters
    ----------
    function, items
        Anything that cloudpickle can send, PyMC models included. For results that do not depend on the
        number of workers, each item must carry its own seed.
    cores
        The number of local processes; 1 computes in this process. By default work starts in this process,
        and spreads over all cores once enough remains to repay starting them.
    client
        A ``distributed.Client``, or the address of a Dask scheduler, to use instead of local cores.

    The first error is raised here, and warnings are repeated here.
    """
    results = dict(parallel_results(function, items, cores, client))
    return [results[position] for position in range(len(results))]


def parallel_results[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    cores: int | None = None,
    client: Any = None,
    *,
    if_fatal: Callable[[WorkerDiedError], R] | None = None,
) -> Generator[tuple[int, R]]:
    """Like `parallel_map`, but yield each ``(position, result)`` as soon as it is ready.

    The tasks of a worker that dies are run again. For a task that keeps killing its worker, ``if_fatal``
    supplies the result; without it `WorkerDiedError` is raised.
    """

    def receive(position: int, answer: bytes | None) -> tuple[int, R]:
        if answer is None:
            error = WorkerDiedError(
                f"Task {position + 1} killed each process that ran it, most likely by running out of memory. "
                "Use fewer workers, or give them more memory."
            )
            if if_fatal is None:
                raise error
            return position, if_fatal(error)
        result, caught = pickle.loads(answer)
        for message, category in caught:
            warn(message, category)
        return position, result

    tasks = list(enumerate(items))
    workers = usable_cores(cores)
    if client is not None:
        with connected(client) as connection:
            yield from starmap(receive, _on_cluster(function, tasks, connection))
        return
    started = time.monotonic()
    for done, item in tasks:
        left = len(tasks) - done
        if min(workers, left) > 1:
            # The first task pays for compiling, so it says little about the rest.
            seconds_left = (time.monotonic() - started) / max(done - 1, 1) * left
            if cores is not None or (done > 1 and seconds_left > _SECONDS_WORTH_WORKERS):
                with closing(_on_cores(function, tasks[done:], min(workers, left))) as answers:
                    yield from starmap(receive, answers)
                return
        with _confined(cores == 1):
            result = function(item)
        if done == 0:
            started = time.monotonic()
        yield done, result


@contextmanager
def connected(client: Any) -> Iterator[Any]:
    """A Dask client, given one or a scheduler's address. A connection made here is closed afterwards."""
    if not isinstance(client, str):
        if not hasattr(client, "submit"):
            raise InputError(f"client is {client!r}. Give a distributed.Client or a scheduler's address.")
        yield client
        return
    distributed = require("distributed", extra="cluster", purpose="Running on a Dask cluster")
    try:
        connection = distributed.Client(client, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {client!r} ({error}). Give the address that it printed."
        ) from None
    with connection:
        yield connection


@contextmanager
def _confined(to_one_core: bool) -> Iterator[None]:
    token = _in_worker.set(to_one_core or _in_worker.get())
    try:
        yield
    finally:
        _in_worker.reset(token)


def _on_cores(function: Callable, tasks: list[tuple[int, Any]], workers: int) -> _Answers:
    waiting, key = dict(tasks), uuid.uuid4().hex

    def run(positions: list[int]) -> _Answers:
        with joblib.parallel_config(
            "loky", inner_max_num_threads=1, initializer=_end_with_parent, initargs=(os.getpid(),)
        ):
            pool = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
        jobs = (joblib.delayed(_work)(i, cloudpickle.dumps(waiting[i]), key, file) for i in positions)
        answers = pool(jobs)
        try:
            for position, answer in answers:
                del waiting[position]
                yield position, answer
        finally:
            with warnings.catch_warnings(action="ignore"):  # joblib would report the tasks that it cancels
                answers.close()

    with tempfile.TemporaryDirectory(prefix="likebayes-") as folder:
        file = Path(folder, "function.pickle")
        file.write_bytes(cloudpickle.dumps(function))
        while waiting:
            with suppress(TerminatedWorkerError):
                yield from run(list(waiting))
            # Tasks are left only if a worker died. Those under way then now run alone, to tell which it was.
            for position in list(waiting)[:workers]:
                try:
                    yield from run([position])
                except TerminatedWorkerError:
                    del waiting[position]
                    yield position, None


def _end_with_parent(parent: int) -> None:
    """In a local worker: if the parent is killed, clear up after it and stop."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_SECONDS)
        for folder in list(_payload_folders):
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    if os.name == "posix":  # elsewhere an orphan keeps its parent's number
        threading.Thread(target=watch, daemon=True).start()


def _on_cluster(function: Callable, tasks: list[tuple[int, Any]], client: Any) -> _Answers:
    distributed = require("distributed", extra="cluster", purpose="Running on a Dask cluster")
    key = uuid.uuid4().hex
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # A task, unlike scattered data, is computed again if the workers that hold it die.
        payload = client.submit(bytes, cloudpickle.dumps(function), key=f"likebayes_function-{key}")
        waiting = {
            client.submit(_work, i, cloudpickle.dumps(item), key, payload, key=(f"likebayes-{key}", i)): i
            for i, item in tasks
        }
    try:
        finished = distributed.as_completed(list(waiting), loop=client.loop)
        while waiting:
            with letting_others_run():
                future = next(finished)
            try:
                yield future.result()
            except distributed.KilledWorker:
                yield waiting[future], None
            del waiting[future]
            future.release()
    finally:
        client.cancel([payload, *waiting])


def _work(position: int, item: bytes, key: str, payload: bytes | Path) -> tuple[int, bytes]:
    with exclusively(), _confined(True):  # a Dask worker may have threads
        if key not in _functions:
            _functions.clear()
            if isinstance(payload, Path):
                _payload_folders.add(payload.parent)
            _functions[key] = pickle.loads(payload.read_bytes() if isinstance(payload, Path) else payload)
            threadpoolctl.threadpool_limits(1)  # after unpickling, which loads the libraries to limit
        with warnings.catch_warnings(record=True) as caught:
            result = _functions[key](pickle.loads(item))
        return position, cloudpickle.dumps((result, [(str(w.message), w.category) for w in caught]))
