"""The work of ``likebayes batch``."""

import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from likebayes_pm.cli.model_catalogue import Build, named_models
from likebayes_pm.cli.settings import BatchSettings
from likebayes_pm.cli.terminal import say
from likebayes_pm.core.errors import InputError, counted
from likebayes_pm.io.tables.columns import find_column
from likebayes_pm.io.tables.reading import read_table
from likebayes_pm.io.tables.writing import write_table
from likebayes_pm.io.text import check_output, format_suffix
from likebayes_pm.results.batch.run import absolute, matching_files, named_datasets, run_batch
from likebayes_pm.results.storage.files import save


def run(
    entry: str,
    build: Build,
    first: str,
    sources: Sequence[str],
    arguments: Mapping[str, Any],
    settings: BatchSettings,
) -> None:
    """Give each data set to ``build`` as its argument ``first``, beside ``arguments``."""
    out = check_output(settings.out or f"{entry}-batch.csv", settings.overwrite)
    if format_suffix(out) not in (".csv", ".tsv", ".nc"):
        raise InputError(f"--out is {str(out)!r}. Give the name of a .csv, .tsv or .nc file.")
    if settings.draws is not None and settings.method != "compare":
        raise InputError("--draws is for posteriors. Add --method compare, or leave it out.")
    files = [file for source in sources for file in _files(source) if file.resolve() != out.resolve()]
    data = named_datasets(files) if settings.split is None else _split(files, settings.split)
    datasets = {
        name: {first: value} | {key: _filled_in(option, name) for key, option in arguments.items()}
        for name, value in data.items()
    }
    checkpoint = out.with_name(f"{out.name}.checkpoints")
    try:
        with warnings.catch_warnings(record=True) as caught:
            table = run_batch(
                partial(_models, entry, build),
                datasets,
                method=settings.method,
                checkpoint=checkpoint,
                random_seed=settings.seed,
                cores=settings.cores,
                client=settings.scheduler,
                progressbar=not settings.quiet,
                **({} if settings.draws is None else {"draws": settings.draws}),
            )
    except KeyboardInterrupt as stop:
        stop.add_note(f"Finished data sets are kept in {checkpoint}; the same command resumes.")
        raise
    if table["error"].notna().all():
        raise InputError(f"Every data set failed. For {next(iter(datasets))!r}: {table['error'].iloc[0]}")
    write = save if format_suffix(out) == ".nc" else write_table
    write(table, out, overwrite=settings.overwrite)
    for warning in caught:
        say("Warning: ", warning.message, "yellow")
    resumed = f" ({table.attrs['resumed']} of them done before)" if table.attrs["resumed"] else ""
    print(f"Wrote {counted(len(table), 'row')} for {counted(len(datasets), 'data set')}{resumed} to {out}.")


def _models(entry: str, build: Build, arguments: Mapping[str, Any]) -> Any:
    return named_models(build(**arguments), entry)


def _files(source: str) -> list[Path]:
    """A named file that is missing is one more bad data set; a pattern must match."""
    return matching_files(source) if os.path.exists(source) or set(source) & set("*?[") else [Path(source)]


def _split(files: Sequence[Path], column: str) -> dict[Hashable, Any]:
    if len(files) != 1:
        raise InputError(f"--split divides one table, but {len(files)} files were given. Give one.")
    table = read_table(files[0])
    column = find_column(table, column, str(files[0]))
    if unassigned := int(table[column].isna().sum()):
        raise InputError(
            f"{files[0]} has {counted(unassigned, 'row')} without {column!r}. Fill that column in."
        )
    return {name: rows.drop(columns=column) for name, rows in table.groupby(column, sort=False)}


def _filled_in(option: Any, name: Hashable) -> Any:
    """``option`` with the data set's name in place of ``{}``."""
    if type(option) in (list, tuple):
        return type(option)(_filled_in(item, name) for item in option)
    if isinstance(option, str | Path):
        return absolute(type(option)(str(option).replace("{}", str(name))))
    return option
