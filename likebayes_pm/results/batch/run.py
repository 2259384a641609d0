"""One analysis over many data sets, into one table."""

import glob
import hashlib
import inspect
import os
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from likebayes_pm import inference
from likebayes_pm.core.errors import InputError, LikebayesError, ReliabilityWarning, listing, warn
from likebayes_pm.core.options import checked
from likebayes_pm.core.parallel import parallel_results, usable_cores
from likebayes_pm.core.progress import progress_bars
from likebayes_pm.core.seeds import RandomSeed, resolve_seed
from likebayes_pm.io.tables.columns import is_default_index
from likebayes_pm.io.text import FilePath, as_path, compression, without_pipes
from likebayes_pm.results.batch.model_pool import ModelPool
from likebayes_pm.results.batch.rows import as_rows, is_model
from likebayes_pm.results.checkpoints import Checkpoints, FileDigests, files_used
from likebayes_pm.results.fingerprints import fingerprint, holds_user_code


@checked
def run_batch(
    analysis: Callable[..., Any],
    datasets: Any,
    *,
    method: Literal["ml", "map", "compare"] = "ml",
    checkpoint: FilePath | None = None,
    random_seed: RandomSeed = None,
    cores: int | None = None,
    client: Any = None,
    progressbar: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Apply ``analysis`` to each data set, and gather the answers in one table.

    Parameters
    ----------
    analysis
        A function of one data set, such as a factory. It returns a model or ``{name: model}``, which
        ``method`` then fits, or else a result, a posterior, a table or a dict of numbers. If it has a
        parameter ``random_seed``, it is given the data set's seed.
    datasets
        ``{name: data}``, a list of paths, a folder, a pattern such as ``"genes/*.fasta"``, or
        ``table.groupby(column)``.
    method
        ``"ml"`` or ``"map"`` for estimates; ``"compare"`` for evidences, Bayes factors and LOO.
    checkpoint
        A folder that keeps each data set's rows once they are finished. A later call computes only what is
        missing, failed, or rests on changed data, code or settings. A file that ``analysis`` finds and opens
        by itself, and not through likebayes_pm, is not checked.
    random_seed
        With a data set's name, this decides its seed; so its rows depend neither on the other data sets nor
        on the number of workers.
    cores
        The number of local processes. By default all cores are used, if the work is long enough to gain.
    client
        A ``distributed.Client`` or a Dask scheduler's address, to use in place of local processes.
    progressbar
        Whether to show progress on a terminal.
    **options
        For the route that ``method`` names, such as ``starts`` or ``draws``.

    Returns
    -------
    DataFrame
        Indexed by ``dataset``, and by ``model`` where there are several. A data set that failed has one row
        with its message under ``error``; any warnings are under ``warnings``.

    Examples
    --------
    >>> import likebayes_pm as lb
    >>> table = lb.run_batch(lb.poisson, {"north": [3, 5, 4], "south": [9, 11]}, cores=1)
    >>> table["rate"].round(1).to_dict()
    {'north': 4.0, 'south': 10.0}
    """
    if not callable(analysis):
        raise InputError(
            f"analysis is {analysis!r}. Give a function of one data set, and then the data sets."
        )
    usable_cores(cores)
    seed = resolve_seed(random_seed)
    chosen_seed = None if random_seed is None else seed  # without one, rows under any seed can be reused
    with ExitStack() as copies:
        # A worker cannot open this process's pipes, and an analysis may read its data once for each model.
        named = without_pipes(named_datasets(datasets), copies)
        outcomes: dict[Hashable, _Outcome] = {}
        store = None if checkpoint is None else Checkpoints(checkpoint)
        if store is not None:
            settings = fingerprint(analysis, method, options, chosen_seed)
            keys = {name: fingerprint(settings, name, data) for name, data in named.items()}
            outcomes = {name: _Outcome(**kept) for name, key in keys.items() if (kept := store.get(key))}
        resumed = len(outcomes)
        if resumed and holds_user_code(analysis):
            warn(
                f"Reusing {resumed} of {len(named)} data sets from {checkpoint}. A file that your function finds "
                "and opens by itself is not checked, so delete that folder if such a file has changed."
            )

        waiting = [(name, data, _seed_of(name, seed)) for name, data in named.items() if name not in outcomes]
        task = _Task(analysis, method, options, watch_files=store is not None)
        finished = parallel_results(task, waiting, cores, client, if_fatal=_failure)
        with progress_bars(progressbar) as progress, closing(finished):
            bar = progress.add_task(
                f"{resumed} of {len(named)} data sets", total=len(named), completed=resumed
            )
            for position, outcome in finished:
                name = waiting[position][0]
                outcomes[name] = outcome
                if store is not None and outcome.error is None:
                    kept = {"rows": outcome.rows, "warnings": outcome.warnings, "seed": outcome.seed}
                    store.put(keys[name], kept, outcome.files)
                progress.update(bar, advance=1, description=f"{len(outcomes)} of {len(named)} data sets")

    table = _gather({name: outcomes[name] for name in named})
    table.attrs = {"method": method, "random_seed": chosen_seed, "resumed": resumed}
    _warn_of_trouble(outcomes)
    return table


def named_datasets(datasets: Any) -> dict[Hashable, Any]:
    """The data sets by name. Files get absolute paths, as a worker may run in another folder."""
    pairs: list[tuple[Hashable, Any]]
    if isinstance(datasets, str | os.PathLike):
        datasets = matching_files(datasets)
    if isinstance(datasets, Mapping | pd.Series):
        pairs = list(datasets.items())
    elif isinstance(datasets, DataFrameGroupBy | SeriesGroupBy):
        pairs = [
            (key[0] if isinstance(key, tuple) and len(key) == 1 else key, rows) for key, rows in datasets
        ]
    elif isinstance(datasets, Iterable) and not isinstance(datasets, pd.DataFrame):
        items = list(datasets)
        pairs = list(zip(_default_names(items), items, strict=True))
    else:
        raise InputError(
            f"datasets is a {type(datasets).__name__}. "
            "Give {name: data}, a list of paths, a folder, a pattern, or table.groupby(column)."
        )
    if not pairs:
        raise InputError("datasets is empty. Give at least one data set.")
    if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
        raise InputError(f"The data sets {listing(repeated)} are given more than once. Give each once.")
    return {name: absolute(data) for name, data in pairs}


def matching_files(where: FilePath) -> list[Path]:
    """The visible files in a folder, or those that match a pattern."""
    path = as_path(where)
    pattern = os.path.join(glob.escape(str(path)), "*") if path.is_dir() else str(path)
    found = [path] if path.is_file() else sorted(map(Path, glob.glob(pattern, recursive=True)))
    if not (files := [file for file in found if not file.is_dir()]):
        raise InputError(
            f"No file matches {str(where)!r}. Give a folder or a pattern such as 'genes/*.fasta'."
        )
    return files


def absolute(data: Any) -> Any:
    """``data`` as an absolute path if it names a file, and else as it is. A bare word stays a label."""
    if isinstance(data, os.PathLike):
        return as_path(data).absolute()
    return os.path.abspath(data) if isinstance(data, str) and "." in data and os.path.isfile(data) else data


def _default_names(items: list[Any]) -> list[Any]:
    """Files are named by their stems if those differ, labels by themselves, and other data by number."""
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return list(range(len(items)))
    names = [os.fspath(item) for item in items]
    if all(isinstance(item, str) and not os.path.isfile(item) and os.sep not in item for item in items):
        return names
    stems = [Path(Path(name).stem if compression(name) else name).stem for name in names]
    return stems if len(set(stems)) == len(stems) else names


def _seed_of(name: Hashable, seed: int) -> int:
    """A seed of 31 bits for one data set, which does not depend on the others."""
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode(errors="replace")).digest()[:4]) // 2


@dataclass
class _Outcome:
    rows: pd.DataFrame | None = None
    warnings: str | None = None
    seed: int | None = None
    error: str | None = None
    files: FileDigests = field(default_factory=dict)


def _failure(error: Exception) -> _Outcome:
    return _Outcome(
        error=str(error) if isinstance(error, LikebayesError) else f"{type(error).__name__}: {error}"
    )


def _raise_if_interrupted(error: BaseException | None) -> None:
    """Compiled code, such as a user's Numba function, can turn a Ctrl-C into another exception."""
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            raise error from None
        error = error.__cause__


@dataclass
class _Task:
    analysis: Callable[..., Any]
    method: str
    options: Mapping[str, Any]
    watch_files: bool
    pool: ModelPool = field(default_factory=ModelPool)

    def __call__(self, item: tuple[Hashable, Any, int]) -> _Outcome:
        _, data, seed = item
        watch: Any = files_used() if self.watch_files else nullcontext({})
        try:
            with warnings.catch_warnings(record=True) as caught, watch as files:
                warnings.simplefilter("always", UserWarning)
                seeded = _takes_seed(self.analysis)
                answer = self.analysis(data, **({"random_seed": seed} if seeded else {}))
                fitted = self._fitted(answer, seed)
                rows = as_rows(fitted)
            if taken := {"error", "warnings"}.intersection(rows.columns):
                raise InputError(f"The analysis returned {listing(taken)}, a column of run_batch. Rename it.")
        except Exception as error:
            _raise_if_interrupted(error)
            return _failure(error)
        notes = dict.fromkeys(str(w.message) for w in caught if issubclass(w.category, UserWarning))
        used_seed = seeded or fitted is not answer
        return _Outcome(rows, " ".join(notes) or None, seed if used_seed else None, files=files)

    def _fitted(self, answer: Any, seed: int) -> Any:
        several = isinstance(answer, Mapping) and answer and all(map(is_model, answer.values()))
        if not several and not is_model(answer):
            if self.options:
                raise InputError(
                    f"{listing(self.options)} is for fitting models, and the analysis gave none."
                )
            return answer
        if several:
            answer = {name: self.pool.equivalent(name, model) for name, model in answer.items()}
        else:
            answer = self.pool.equivalent(None, answer)
        if self.method == "compare":
            route = inference.compare if several else inference.analyse
            return route(answer, random_seed=seed, progressbar=False, **self.options)
        fit = inference.fit_ml if self.method == "ml" else inference.fit_map
        if several:
            return {name: fit(model, random_seed=seed, **self.options) for name, model in answer.items()}
        return fit(answer, random_seed=seed, **self.options)


def _takes_seed(function: Callable[..., Any]) -> bool:
    try:
        return "random_seed" in inspect.signature(function).parameters
    except ValueError:  # some built-in functions have no signature
        return False


def _gather(outcomes: Mapping[Hashable, _Outcome]) -> pd.DataFrame:
    levels: dict[Any, None] = {}
    parts = []
    for outcome in outcomes.values():
        rows = outcome.rows
        if rows is None or not len(rows):
            rows = pd.DataFrame(index=range(1))
        elif not is_default_index(rows.index):
            names = [name or f"row{i or ''}" for i, name in enumerate(rows.index.names)]
            rows = rows.drop(columns=names, errors="ignore").reset_index(names=names)
            levels |= dict.fromkeys(names)
        parts.append(rows)
    table = pd.concat(parts, ignore_index=True)
    for column in table.select_dtypes(exclude=["bool", "integer"]):
        # Flags and whole numbers would otherwise turn into objects and floats beside a failure's blanks.
        kinds = {part[column].dtype.kind for part in parts if column in part}
        if kinds in ({"b"}, {"i"}):
            table[column] = table[column].astype("boolean" if kinds == {"b"} else "Int64")

    repeats = [len(part) for part in parts]
    if any(outcome.seed is not None for outcome in outcomes.values()):
        table["random_seed"] = pd.array([o.seed for o in outcomes.values()], dtype="Int64").repeat(repeats)
    for name in ("warnings", "error"):
        table[name] = pd.array([getattr(o, name) for o in outcomes.values()], dtype="str").repeat(repeats)
    datasets = pd.Index(list(outcomes), name="dataset", tupleize_cols=False).repeat(repeats)
    return table.set_index([datasets, *levels])


def _warn_of_trouble(outcomes: Mapping[Hashable, _Outcome]) -> None:
    for column, verb in (("error", "failed"), ("warnings", "gave warnings")):
        if found := {name: text for name, outcome in outcomes.items() if (text := getattr(outcome, column))}:
            name, text = next(iter(found.items()))
            warn(
                f"{len(found)} of {len(outcomes)} data sets {verb}; see the column {column!r}. "
                f"For {name!r}: {text}",
                ReliabilityWarning,
            )
