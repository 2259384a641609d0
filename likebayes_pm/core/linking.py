"""Calls from one compiled function to another by symbol, without copying the callee's code.

Numba links a callee into each caller and optimises it again there. PyTensor wraps an Op several times over,
so a large kernel would be recompiled several times for every model. Called by symbol, it is compiled once,
and a cached graph always runs the kernel that is installed now.
"""

from collections.abc import Sequence
from typing import Any

import llvmlite.binding
from numba.core import cgutils
from numba.extending import intrinsic

from likebayes_pm.core.kernels import short_hash


def compiled(dispatcher: Any, argument_types: Sequence[Any]) -> tuple[int, Any]:
    """Compile or load one overload; return its address and its Numba signature."""
    dispatcher.compile(tuple(argument_types))
    result = dispatcher.overloads[tuple(argument_types)]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name), result.signature


def function_type(context: Any, signature: Any) -> Any:
    """The LLVM type of a Numba function with this signature."""
    return context.call_conv.get_function_type(signature.return_type, signature.args)


def external_call(dispatcher: Any, argument_types: Sequence[Any]) -> tuple[Any, str]:
    """An intrinsic that calls ``dispatcher`` with a tuple of arguments, and the symbol that it calls.

    The arguments must be laid out as ``argument_types``; a read-only array may stand for a writable one.
    """
    address, signature = compiled(dispatcher, argument_types)
    name = f"{dispatcher.__module__}.{dispatcher.__qualname__}{signature}"
    symbol = f"likebayes_{short_hash(name)}"
    llvmlite.binding.add_symbol(symbol, address)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        callee = cgutils.get_or_insert_function(builder.module, function_type(context, signature), symbol)
        arguments = cgutils.unpack_tuple(builder, values[0])
        status, result = context.call_conv.call_function(
            builder, callee, signature.return_type, signature.args, arguments
        )
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    @intrinsic
    def call(_: Any, arguments: Any) -> Any:
        return signature.return_type(arguments), generate

    return call, symbol
