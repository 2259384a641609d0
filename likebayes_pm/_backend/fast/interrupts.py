"""Ctrl-C in compiled code.

Python runs a signal's handler only between bytecodes, or when C code calls ``PyErr_CheckSignals``.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from likebayes_pm._backend.intrinsics import call_symbol, second_has_changed


def handler_raised(builder: Any) -> Any:
    """Emit code that runs the handlers of pending signals, and is true if one raised. It needs the GIL."""
    return cgutils.is_not_null(builder, call_symbol(builder, "PyErr_CheckSignals", ir.IntType(32), []))


@intrinsic
def check_signals(_: Any) -> Any:
    """As `stock.kernels.check_signals`, without object mode, which kernels that count no references lack."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        with cgutils.if_unlikely(builder, second_has_changed(builder)):
            python = context.get_python_api(builder)
            gil = python.gil_ensure()
            raised = handler_raised(builder)
            python.gil_release(gil)
            with cgutils.if_unlikely(builder, raised):
                context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(), generate
