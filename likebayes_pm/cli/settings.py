"""The options of ``likebayes run`` that every catalogue entry shares."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number


def _whole(text: str, least: int) -> Parameter:
    return Parameter(help=text, validator=Number(gte=least))


@dataclass(frozen=True)
class Settings:
    out: Annotated[Path | None, Parameter(help="The folder to write to; by default NAME-results.")] = None
    overwrite: Annotated[bool, Parameter(help="Replace the results that the folder already holds.")] = False
    draws: Annotated[int, _whole("Posterior draws in each chain.", 10)] = 1000
    tune: Annotated[int | None, _whole("Warm-up steps in each chain.", 0)] = None
    chains: Annotated[int, _whole("The number of chains.", 1)] = 4
    seed: Annotated[int | None, _whole("The random seed; by default a new one, which is recorded.", 0)] = None
    cores: Annotated[int | None, _whole("The number of local processes; by default as many as help.", 1)] = (
        None
    )
    scheduler: Annotated[str | None, Parameter(help="The address of a Dask scheduler to fit on.")] = None
    quiet: Annotated[bool, Parameter(help="Show no progress.")] = False
