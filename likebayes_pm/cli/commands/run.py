"""The command that takes a catalogue entry from data to a report."""

from typing import Annotated

from cyclopts import Parameter

from likebayes_pm.cli.factories import factory_file, load_build, named_models
from likebayes_pm.cli.options import parse_options
from likebayes_pm.cli.settings import Settings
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
    path, build = factory_file(name), load_build(name)
    arguments, settings = parse_options(build, options, f"likebayes run {name}", Settings)

    from likebayes_pm.cli.running import run

    run(path, lambda: named_models(build(**arguments), path.stem), settings, tokens)


def _any_entry() -> None:
    """Fit and compare the models of a catalogue entry or of your own file, and write a report.

    Each entry has options for its data too, which ``likebayes run NAME --help`` shows. An interrupted run
    resumes when it is started again.
    """
