"""What the command does about a first run's compiling: it says so, and puts a second core to work."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from likebayes_pm.core.progress import on_compiling

if TYPE_CHECKING:
    import pymc as pm

_LARGEST_DATA = 10**7  # bytes; more is not worth holding twice
_AHEAD = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from likebayes_pm.cli.compiling import compile_all
compile_all(pickle.load(sys.stdin.buffer))
"""


@contextmanager
def on_first_compiling(act: Callable[[], Any]) -> Iterator[None]:
    waiting = [act]
    with on_compiling(lambda _: waiting and waiting.pop()()):
        yield


@contextmanager
def compiling_ahead(models: Sequence["pm.Model"], cores: int | None) -> Iterator[None]:
    """If the block has to compile, a second process fills the caches for the later models, last first.

    Nothing waits for it, and nothing is lost if it fails.
    """
    import cloudpickle

    from likebayes_pm.core.parallel import usable_cores

    def start() -> None:
        if len(models) < 2 or usable_cores(cores) < 2:
            return
        # Pickling a user's objects can raise anything.
        with suppress(Exception), tempfile.TemporaryFile() as file:
            held = [v for model in models for v in model.data_vars if hasattr(v, "get_value")]
            if sum(v.get_value(borrow=True).nbytes for v in held) > _LARGEST_DATA:
                return
            pickle.dump(sys.path, file)
            cloudpickle.dump(models[:0:-1], file)
            file.seek(0)
            silent = subprocess.DEVNULL
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _AHEAD], stdin=file, stdout=silent, stderr=silent
            )
            stack.callback(process.wait)
            stack.callback(process.kill)

    with ExitStack() as stack, on_first_compiling(start):
        yield


def compile_all(models: Sequence["pm.Model"]) -> None:
    from likebayes_pm.inference.model.closed_forms import own_route
    from likebayes_pm.inference.model.pointwise import pointwise_terms
    from likebayes_pm.inference.model.workspace import workspace

    for model in models:
        work = workspace(model)
        if model.free_RVs and not work.discrete and own_route(model, "sample") is None:
            # The other process starts with the density, so this one starts with what that needs afterwards.
            layout = work.space().layout()
            pointwise_terms(model, layout.constrain(layout.centre[None]))
            work.target()
