"""Models with discrete parameters, which have no gradient: PyMC's own steps sample them."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import pymc as pm
from numpy.typing import NDArray
from pymc.exceptions import SamplingError

from likebayes_pm._backend.graphs import compiling
from likebayes_pm.core.draws import parameter_draws
from likebayes_pm.core.errors import ModelError
from likebayes_pm.core.notebooks import notebook
from likebayes_pm.core.parallel import usable_cores
from likebayes_pm.core.progress import other_bars
from likebayes_pm.core.protocols import Point
from likebayes_pm.inference.optimise.starts import given_values
from likebayes_pm.inference.sampling.options import for_pymc


@contextmanager
def quiet_pymc() -> Iterator[None]:
    """PyMC without its log lines or temporary files."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with compiling():
            yield
    finally:
        logger.setLevel(level)


def compound_steps(
    model: pm.Model,
    seed: int,
    *,
    draws: int,
    tune: int | None,
    chains: int,
    cores: int | None,
    progressbar: bool,
    initvals: Any = None,
    **settings: Any,
) -> tuple[Point, dict[str, NDArray]]:
    """Metropolis or Gibbs steps for the discrete variables, and PyMC's NUTS for the rest."""
    if isinstance(initvals, Mapping):
        initvals = given_values(model, initvals, "initvals")
    if notebook() is not None and find_spec("ipywidgets") is None:
        progressbar = False  # PyMC's bars would print a warning at each redraw, so the status line stays
    try:
        with quiet_pymc(), other_bars(progressbar):
            tree = pm.sample(
                draws,
                tune=tune,
                chains=chains,
                cores=1 if cores is None else usable_cores(cores),  # worker processes take seconds to start
                random_seed=seed,
                progressbar=progressbar,
                initvals=initvals,
                model=model,
                nuts_sampler="pymc",
                compute_convergence_checks=False,
                **for_pymc(settings, model),
            )
    except SamplingError as error:
        raise ModelError(
            "The data are impossible where the chains start. Give initvals= at which they are possible; "
            "model.debug() shows which term is to blame."
        ) from error
    statistics = {str(name): array.values for name, array in tree["sample_stats"].items() if array.ndim == 2}
    return parameter_draws(model, tree), statistics
