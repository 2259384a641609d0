"""Arrays and functions that a kernel is given by their addresses. Whoever gives one must keep it alive."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import create_struct_proxy
from numba.extending import intrinsic


@intrinsic
def vector_at(_: Any, address: Any, length: Any, dtype: Any) -> Any:
    """The vector at an address, which owns no memory. Unlike ``numba.carray`` it suits any kernel."""
    vector = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array = create_struct_proxy(vector)(context, builder)
        size = values[1].type(context.get_abi_sizeof(context.get_data_type(vector.dtype)))
        array.data, array.nitems, array.itemsize = (
            builder.inttoptr(values[0], array.data.type),
            values[1],
            size,
        )
        array.shape = builder.insert_value(array.shape, values[1], 0)
        array.strides = builder.insert_value(array.strides, size, 0)
        return array._getvalue()

    return vector(types.int64, types.int64, dtype), generate


@intrinsic
def call_density(_: Any, function: Any, point: Any, values: Any, table: Any) -> Any:
    """Run a ``BoundDensity.callback`` on the doubles at ``point``, into ``values``. Returns 0 for success."""

    def generate(context: Any, builder: Any, _: Any, words: Any) -> Any:
        word, pointer = ir.IntType(64), ir.IntType(8).as_pointer()
        callee = builder.inttoptr(words[0], ir.FunctionType(word, [word, *[pointer] * 4]).as_pointer())
        point, values, table = (builder.inttoptr(address, pointer) for address in words[1:])
        return builder.call(callee, [word(0), point, values, values, table])  # a gradient of no entries

    return types.int64(*[types.int64] * 4), generate
