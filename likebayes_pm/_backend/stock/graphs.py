"""A model's density as an ordinary PyTensor function, which calls kernels and is called through Python."""

import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numba
import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.link.vm import VMLinker


class CompiledDensity:
    """A compiled graph whose ``output`` holds a log density, a log-likelihood and then the density's gradient.

    The first ``parameters`` of the ``inputs`` are consecutive parts of the point, and the others are data.
    """

    def __init__(self, inputs: Sequence[Variable], output: Variable, parameters: int) -> None:
        self._function = pm.compile(inputs, output, mode="NUMBA", on_unused_input="ignore", trust_input=True)
        self._data_types = [variable.dtype for variable in inputs[parameters:]]
        self._lock = threading.Lock()  # the function keeps its inputs in storage of its own

    def bind(self, shapes: Sequence[tuple[int, ...]], data: Sequence[NDArray]) -> "BoundDensity":
        """The density as a function of the point alone, whose parts have these ``shapes``."""
        arrays = [np.require(a, dtype, ["C", "W"]) for a, dtype in zip(data, self._data_types, strict=True)]
        sizes = [math.prod(shape) for shape in shapes]
        parts = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]

        def evaluate(point: NDArray) -> NDArray:
            point = np.array(point, float)
            values = [point[part].reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
            with self._lock:
                return self._function(*values, *arrays)

        return BoundDensity(evaluate)


class BoundDensity:
    """A compiled density with its data."""

    def __init__(self, evaluate: Callable[[NDArray], NDArray]) -> None:
        self._evaluate = evaluate

    def __call__(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """For each row of ``points``, the two values and the gradient; NaN where the graph raises an error."""
        outputs = np.full((len(points), 2 + points.shape[1]), np.nan)
        for row, point in enumerate(points):
            with suppress(Exception):
                outputs[row] = self._evaluate(point)
        return outputs[:, :2].copy(), outputs[:, 2:].copy()

    def raise_errors(self, point: NDArray) -> None:
        """Evaluate at one point, letting any exception through."""
        self._evaluate(point)

    def callback(self, size: int, count: int) -> tuple[int, int, Any]:
        """For `addresses.call_density`: a function that hands back the first ``count`` numbers of the output.

        Returns its address, that of its table, and an object to keep as long as they are used. The point has
        ``size`` entries.
        """
        doubles = ctypes.POINTER(ctypes.c_double)

        @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, doubles, doubles, doubles, ctypes.c_void_p)
        def function(_size: int, point: Any, _gradient: Any, values: Any, _table: Any) -> int:
            with suppress(Exception):
                output = self._evaluate(np.ctypeslib.as_array(point, (size,)))
                np.ctypeslib.as_array(values, (count,))[:] = output[:count]
                return 0
            return 1

        return ctypes.cast(function, ctypes.c_void_p).value or 0, 0, function

    def for_nutpie(self, size: int, start: Callable[[int], NDArray]) -> tuple[Any, Callable[[], None]]:
        """A model for ``nutpie.sample`` that stores each draw as "point". ``start`` maps a seed to a first point.

        The function that comes with it makes every later evaluation fail at once, so that chains can be stopped.
        """
        from nutpie.compiled_pyfunc import from_pyfunc

        stopped = threading.Event()

        def log_density(point: NDArray) -> tuple[float, NDArray]:
            if not stopped.is_set():
                [values], [gradient] = self(point[None])
                if np.isfinite(gradient).all():
                    return values[0], gradient
            return np.nan, np.zeros(size)  # nutpie rejects the point

        def stored(point: NDArray) -> dict[str, NDArray]:
            return {"point": np.array(point)}

        model = from_pyfunc(
            size,
            make_logp_fn=lambda: log_density,
            make_expand_fn=lambda *seeds: stored,
            expanded_dtypes=[np.dtype(float)],
            expanded_shapes=[(size,)],
            expanded_names=["point"],
            make_initial_point_fn=start,
        )
        return model, stopped.set


def register_kernel_op(op_class: type) -> None:
    """Let PyTensor's Numba backend run the Ops of a class like `core.ops.KernelOp`."""
    numba_funcify.register(op_class, _call_through_python)


def _call_through_python(op: Any, **_: Any) -> Any:
    """No cached graph can hold a stale kernel, since none holds a kernel at all."""
    arrays = [
        numba.types.Array(numba.from_dtype(np.dtype(s.dtype)), len(s.axes), "C") for s in op.output_slots
    ]
    output_type = arrays[0] if len(arrays) == 1 else numba.types.Tuple(arrays)

    def run(inputs: tuple) -> Any:
        outputs = tuple(np.asarray(output, order="C") for output in op.run(*inputs))
        return outputs[0] if len(outputs) == 1 else outputs

    @numba.njit
    def run_kernel(*inputs: Any) -> Any:
        with numba.objmode(output=output_type):
            output = run(inputs)
        return output

    return run_kernel


def register_simulator(rv_class: type) -> None:
    """Let compiled graphs draw from a class like `SimulatedRV`. By itself, PyTensor does so with a warning."""


def caching_ops() -> AbstractContextManager:
    """The context in which we compile graphs. Here PyTensor's own cache keeps the compiled Ops."""
    return nullcontext()


def python_linker() -> Any:
    """A linker that runs each Op's ``perform`` method, and only the chosen branch of an ``ifelse``."""
    return VMLinker(use_cloop=False, c_thunks=False)


def rewriting_environment() -> str | None:
    """Text that changes whenever PyTensor might rewrite a graph differently; None if that cannot be told.

    Rewritten graphs are kept on disk only if it can.
    """
    return None
