"""The ``likebayes`` command. Each module of ``commands`` adds its function ``command`` under its own name.

Nothing heavy is imported until a command runs.
"""

import gc
import importlib
import os
import pkgutil
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from cyclopts import App, Parameter

from likebayes_pm import __version__
from likebayes_pm.cli import commands
from likebayes_pm.cli.compiling import on_first_compiling
from likebayes_pm.cli.options import convert_exactly
from likebayes_pm.cli.process import stopping_like_ctrl_c
from likebayes_pm.cli.terminal import say
from likebayes_pm.core.errors import LikebayesError
from likebayes_pm.core.progress import status_line

_FIRST = ("list", "run", "report", "batch")


def application() -> App:
    app = App(
        name="likebayes",
        help="Fit and compare the textbook models of evolutionary genomics. Try: likebayes run phylogeny",
        version=__version__,
        default_parameter=Parameter(converter=convert_exactly),
        suppress_keyboard_interrupt=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        found = importlib.import_module(f"{commands.__name__}.{module.name}")
        # Such a command answers --help itself, with the options of the entry that it was given.
        flags: dict[str, Any] = {"help_flags": ()} if getattr(found, "OWN_HELP", False) else {}
        place = _FIRST.index(module.name) if module.name in _FIRST else len(_FIRST)
        name = module.name.replace("_", "-")
        app.command(found.command, name=name, sort_key=place, version_flags=(), **flags)
    return app


def _compiling_notice(tokens: list[str]) -> AbstractContextManager:
    """On a terminal, explain the pause of a first run. Help and the list must not wait for Numba's import."""
    if len(tokens) < 2 or {"-h", "--help", "--quiet"}.intersection(tokens) or not sys.stderr.isatty():
        return nullcontext()
    return on_first_compiling(lambda: say("First run: ", "compiling for this machine. Later runs skip that."))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line. The exit status is 1 for bad input, 2 for a bad option and 130 after Ctrl-C."""
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    if tokens and not tokens[0].startswith("-"):
        tokens[0] = tokens[0].replace("_", "-")
    received: list[int] = []
    try:
        with (
            stopping_like_ctrl_c() as received,
            warnings.catch_warnings(),
            _compiling_notice(tokens),
            status_line("likebayes", wanted=False),  # the commands show progress of their own
        ):
            warnings.showwarning = lambda message, *_, **__: say("Warning: ", message, "yellow")
            status = application()(tokens, result_action="return_value")
        sys.stdout.flush()
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        return stop.code
    except KeyboardInterrupt as stop:
        with suppress(OSError):  # the terminal may be gone
            say("Interrupted. ", " ".join(getattr(stop, "__notes__", ())), "yellow")
        return 128 + (received[0] if received else signal.SIGINT)
    except MemoryError as error:
        advice = "Use less data or fewer draws, or a larger machine."
        say("Error: ", f"Out of memory. {advice} {error}", "bold red")
        return 1
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # as after SIGPIPE
    except (LikebayesError, OSError) as error:
        say("Error: ", " ".join([str(error), *getattr(error, "__notes__", ())]), "bold red")
        return 1
    finally:
        gc.unfreeze()  # after `importing_pymc`, since a caller's process goes on
    if arguments is None:
        gc.freeze()  # the process is about to end, and a last collection would take a third of a second
    return status or 0
