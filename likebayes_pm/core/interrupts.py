"""Ctrl-C in compiled code.

Python runs a signal's handler only between bytecodes, or when C code calls ``PyErr_CheckSignals``. A kernel
does neither unless it calls `check_signals`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_TIME = ir.IntType(64)


def handler_raised(builder: Any) -> Any:
    """Emit code that runs the handlers of pending signals, and is true if one raised. It needs the GIL."""
    kind = ir.FunctionType(ir.IntType(32), [])
    check = cgutils.get_or_insert_function(builder.module, kind, "PyErr_CheckSignals")
    return cgutils.is_not_null(builder, builder.call(check, []))


@intrinsic
def check_signals(_: Any) -> Any:
    """In a kernel, raise the `KeyboardInterrupt` of a Ctrl-C. Call it in each loop that can run for seconds.

    It reads the clock, in a few nanoseconds, and takes the GIL only when the second has changed. The last
    second is kept in the caller's frame, so the call belongs in the function that holds the long loop. Signals
    reach only the main thread. As after any exception, Numba does not free the arrays that the kernel made.
    """

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        clock = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_TIME, [cgutils.voidptr_t]), "time"
        )
        now = builder.call(clock, [cgutils.voidptr_t(None)])
        last_seen = cgutils.alloca_once(builder, _TIME)  # zero when the function is entered
        before = builder.load(last_seen)
        builder.store(now, last_seen)
        due = builder.and_(cgutils.is_not_null(builder, before), builder.icmp_signed("!=", now, before))
        with cgutils.if_unlikely(builder, due):
            python = context.get_python_api(builder)
            gil = python.gil_ensure()
            raised = handler_raised(builder)
            python.gil_release(gil)
            with cgutils.if_unlikely(builder, raised):
                context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.none(), generate
