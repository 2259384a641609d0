"""The command that puts many data sets through one catalogue entry."""

import inspect
from contextlib import ExitStack
from itertools import takewhile
from typing import Annotated

from cyclopts import Parameter

from likebayes_pm.cli.model_catalogue import factory_file, load_build
from likebayes_pm.cli.options import parse_options
from likebayes_pm.cli.process import importing_pymc
from likebayes_pm.cli.settings import BatchSettings
from likebayes_pm.core.errors import InputError

OWN_HELP = True


def command(*tokens: Annotated[str, Parameter(allow_leading_hyphen=True, show=False)]) -> None:
    """Fit the models of a catalogue entry to many data sets, and write one table."""
    given = list(takewhile(lambda token: not token.startswith("-"), tokens))
    options = tokens[len(given) :]
    wants_help = {"-h", "--help"}.intersection(options)
    if not given and wants_help:
        parse_options(_any_entry, ["--help"], "likebayes batch NAME|FILE.py DATA...", BatchSettings)
    if len(given) < 2 and not wants_help:
        raise InputError(
            "Name the models and then the data, before any options: likebayes batch NAME|FILE.py DATA... "
            "[OPTIONS], as in likebayes batch phylogeny genes/*.fasta --tree species.nwk."
        )
    name, *sources = given
    with importing_pymc():
        build = load_build(name)
    if (first := next(iter(inspect.signature(build).parameters), None)) is None:
        raise InputError(f"The build of {name} takes no data. Give it a first argument for each file.")
    arguments, settings = parse_options(
        build, options, f"likebayes batch {name} DATA...", BatchSettings, [first]
    )

    with importing_pymc():
        from likebayes_pm.cli.batching import run
        from likebayes_pm.io.text import without_pipes

    with ExitStack() as copies:
        sources, arguments = without_pipes(sources, copies), without_pipes(arguments, copies)
        run(factory_file(name).stem, build, first, sources, arguments, settings)


def _any_entry() -> None:
    """Fit the models of a catalogue entry or of your own file to many data sets, and write one table.

    DATA are files, folders or quoted patterns; each file becomes the entry's first argument. The entry's
    other options, which ``likebayes batch NAME --help`` shows, hold for all data sets, and ``{}`` in one
    stands for the data set's name, as in ``--tree 'trees/{}.nwk'``. A data set that fails is recorded in the
    table. An interrupted batch resumes when it is started again.
    """
