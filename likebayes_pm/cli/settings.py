"""The options of ``likebayes run`` and ``likebayes batch`` that every catalogue entry shares."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number


def _whole(text: str, minimum: int) -> Parameter:
    return Parameter(help=text, validator=Number(gte=minimum))


_Cores = Annotated[int | None, _whole("The number of local processes; by default as many as help.", 1)]
_Scheduler = Annotated[str | None, Parameter(help="The address of a Dask scheduler to fit on.")]
_Quiet = Annotated[bool, Parameter(help="Show no progress.")]


@dataclass(frozen=True)
class Settings:
    out: Annotated[Path | None, Parameter(help="The folder to write to; by default NAME-results.")] = None
    overwrite: Annotated[bool, Parameter(help="Replace the results that the folder already holds.")] = False
    draws: Annotated[int, _whole("Posterior draws in each chain.", 10)] = 1000
    tune: Annotated[int | None, _whole("Warm-up steps in each chain.", 0)] = None
    chains: Annotated[int, _whole("The number of chains.", 1)] = 4
    skip_evidence: Annotated[bool, Parameter(help="Leave out the evidence, and so the Bayes factors.")] = (
        False
    )
    seed: Annotated[int | None, _whole("The random seed; by default a new one, which is recorded.", 0)] = None
    cores: _Cores = None
    scheduler: _Scheduler = None
    quiet: _Quiet = False


@dataclass(frozen=True)
class BatchSettings:
    out: Annotated[
        Path | None, Parameter(help="The table to write: .csv, .tsv or .nc; by default NAME-batch.csv.")
    ] = None
    overwrite: Annotated[bool, Parameter(help="Replace that table if it exists.")] = False
    method: Annotated[
        Literal["ml", "map", "compare"],
        Parameter(help="Estimates by ML or MAP, or a comparison by evidence and LOO."),
    ] = "ml"
    split: Annotated[
        str | None, Parameter(help="A column, such as population, that splits one table into data sets.")
    ] = None
    draws: Annotated[int | None, _whole("Posterior draws in each chain, to compare.", 10)] = None
    seed: Annotated[int | None, _whole("The random seed.", 0)] = None
    cores: _Cores = None
    scheduler: _Scheduler = None
    quiet: _Quiet = False
