"""The command that takes a catalogue entry from data to a report."""

import inspect
import shlex
from typing import Annotated

from cyclopts import Parameter

from likebayes_pm.cli.compiling import compiling_ahead
from likebayes_pm.cli.model_catalogue import built_models, factory_file, load_build
from likebayes_pm.cli.options import naming_options, parse_options
from likebayes_pm.cli.process import importing_pymc
from likebayes_pm.cli.settings import Settings
from likebayes_pm.cli.terminal import waiting
from likebayes_pm.core.errors import InputError

OWN_HELP = True


def command(*tokens: Annotated[str, Parameter(allow_leading_hyphen=True, show=False)]) -> None:
    """Fit and compare the models of a catalogue entry or of your own file, and write a report."""
    if not tokens or tokens[0].startswith("-"):
        if {"-h", "--help"}.intersection(tokens):
            parse_options(_any_entry, ["--help"], "likebayes run NAME|FILE.py", Settings)
        raise InputError(
            "Name what to run, before any options: likebayes run NAME|FILE.py [OPTIONS]. "
            "`likebayes list` shows the names."
        )
    name, *options = tokens
    stem = factory_file(name).stem
    with waiting("Loading PyMC"), importing_pymc():
        build = load_build(name)
    arguments, settings = parse_options(build, options, f"likebayes run {name}", Settings)
    with waiting("Reading the data"), naming_options(build):
        models = built_models(build, arguments, stem)
        with importing_pymc():
            from likebayes_pm.cli.running import run

    def repeat(seed: int) -> str:
        if settings.seed is not None:
            return shlex.join(["likebayes", "run", *tokens])
        flag = "--run-seed" if "seed" in inspect.signature(build).parameters else "--seed"
        return shlex.join(["likebayes", "run", *tokens, flag, str(seed)])

    local = [] if settings.scheduler else list(models.values())
    with compiling_ahead(local, settings.cores):
        run(stem, models, settings, repeat)


def _any_entry() -> None:
    """Fit and compare the models of a catalogue entry or of your own file, and write a report.

    Each entry has options for its data too, which ``likebayes run NAME --help`` shows. An interrupted run
    resumes when it is started again.
    """
