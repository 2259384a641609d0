"""Explicit SIMD vectors for kernels whose loops LLVM cannot vectorise by itself.

A vector holds a number of floats fixed at compile time; LLVM splits it to suit the processor. Vectors take
``+ - * /`` and comparisons, with each other and with scalars. Offsets count elements from the start of a
C-contiguous array of any shape, and are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from likebayes_pm._backend.intrinsics import array_data, call_symbol

_INDEX = ir.IntType(32)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


class Vector(types.Type):
    """The Numba type of ``width`` floats, or of the booleans from comparing them."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), vector.width))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    """The address of ``array[offset]``, the first two of ``arguments``."""
    start = array_data(context, builder, signature[0], arguments[0])
    offset = context.cast(builder, arguments[1], signature[1], types.intp)
    return builder.bitcast(builder.gep(start, [offset]), pointee.as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


def _widen(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """``value`` itself if it is a vector, else a copy of it in every lane."""
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, vector.dtype)
    first = builder.insert_element(context.get_value_type(vector)(ir.Undefined), scalar, _INDEX(0))
    return _shuffle(builder, first, [0] * vector.width)


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    name = f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}"
    return call_symbol(builder, name, a.type, [a, b, c])


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _lanewise(operands: tuple, emit: Callable, *, mask: bool = False) -> Any:
    """The typing of ``emit(builder, *vectors)``, where scalars may stand for all but one vector."""
    vectors = [v for v in operands if isinstance(v, Vector) and v.dtype != types.boolean]
    if not vectors:
        return None
    vector = vectors[0]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_widen(context, builder, value, given, vector) for value, given in pairs))

    return (Vector(types.boolean, vector.width) if mask else vector)(*operands), generate


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """``width`` consecutive floats of ``array``."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature.args, arguments, context.get_value_type(vector))
        return builder.load(pointer, align=array.dtype.bitwidth // 8)

    return vector(array, offset, width), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write every lane to ``array``, which has the vector's dtype or an integer one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[2]
        if isinstance(array.dtype, types.Integer):
            value = builder.fptosi(value, ir.VectorType(_INDEX, vector.width))
            resize = builder.trunc if array.dtype.bitwidth < 32 else builder.sext
            if array.dtype.bitwidth != 32:
                value = resize(value, ir.VectorType(ir.IntType(array.dtype.bitwidth), vector.width))
        pointer = _pointer(context, builder, signature.args, arguments, value.type)
        builder.store(value, pointer, align=array.dtype.bitwidth // 8)
        return context.get_dummy_value()

    if array.dtype != vector.dtype and not isinstance(array.dtype, types.Integer):
        return None
    return types.none(array, offset, vector), generate


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, width: Any) -> Any:
    """``value`` in each of ``width`` lanes: float32 for a float32, else float64."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = Vector(types.float32 if value == types.float32 else types.float64, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _widen(context, builder, arguments[0], signature.args[0], vector)

    return vector(value, width), generate


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    """One lane's value."""
    return vector.dtype(vector, index), lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``."""
    return _lanewise((a, b, c), _fused)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger in each lane; ``b`` if either is NaN."""
    return _lanewise((a, b), _larger)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """The smaller in each lane; ``b`` if either is NaN."""
    return _lanewise((a, b), _smaller)


@intrinsic
def select(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """``a`` in the lanes where ``mask`` holds, else ``b``."""
    return _lanewise((mask, a, b), lambda builder, *values: builder.select(*values))


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    """Whether a comparison holds in some lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = ir.IntType(mask.width)
        return builder.icmp_unsigned("!=", builder.bitcast(arguments[0], bits), bits(0))

    return types.boolean(mask), generate


def _reduction(combine: Callable) -> Any:
    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = arguments[0]
            while (half := value.type.count // 2) > 0:
                low, high = (_shuffle(builder, value, list(range(i, i + half))) for i in (0, half))
                value = combine(builder, low, high)
            return builder.extract_element(value, _INDEX(0))

        return (vector.dtype(vector), generate) if vector.width.bit_count() == 1 else None

    return reduce


lane_sum = _reduction(lambda builder, a, b: builder.fadd(a, b))
lane_max = _reduction(_larger)
lane_min = _reduction(_smaller)


def _define_operator(python: Callable, emit: Callable, *, mask: bool = False) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise((a, b), emit, mask=mask)

    @overload(python, jit_options={"forceinline": True})
    def implementation(a, b):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: apply(a, b)


def _comparison(symbol: str) -> Callable:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), getattr(ir.IRBuilder, _instruction))
    _define_operator(getattr(operator, f"i{_name}"), getattr(ir.IRBuilder, _instruction))  # in place
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_operator(getattr(operator, _name), _comparison(_symbol), mask=True)


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """The exponential of float64 lanes to about one ulp. Arguments must lie between -708 and 709."""

    def emit(builder: Any, x: Any) -> Any:
        def full(value: float, like: Any = x.type) -> Any:
            return ir.Constant(like, [value] * like.count)

        # x = n log 2 + r. Adding 1.5 * 2**52 rounds to n, and leaves n in the low bits.
        shifted = _fused(builder, x, full(1 / math.log(2)), full(1.5 * 2.0**52))
        n = builder.fsub(shifted, full(1.5 * 2.0**52))
        r = _fused(builder, n, full(-0.693147180369123816490), x)  # log 2 in two parts; n times this is exact
        r = _fused(builder, n, full(-1.90821492927058770002e-10), r)
        # The Taylor series, with terms combined in pairs so that few operations wait for each other.
        terms, power = [full(1 / math.factorial(i)) for i in range(14)], r
        while len(terms) > 1:
            pairs = [_fused(builder, b, power, a) for a, b in zip(terms[::2], terms[1::2], strict=False)]
            terms, power = pairs + terms[2 * len(pairs) :], builder.fmul(power, power)
        whole = ir.VectorType(ir.IntType(64), x.type.count)
        exponent = builder.shl(builder.bitcast(shifted, whole), full(52, whole))
        return builder.bitcast(builder.add(builder.bitcast(terms[0], whole), exponent), x.type)

    return _lanewise((vector,), emit) if vector.dtype == types.float64 else None


@intrinsic
def weighted_rows(_: Any, weights: Any, matrix: Any, offset: Any) -> Any:
    """``weights @ M`` for the square matrix M, as wide as the vector, that starts at ``offset``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, width = arguments[0], weights.width
        rows = _pointer(context, builder, signature.args[1:], arguments[1:], vector.type)
        sums: list[Any] = []
        chains = {4: 2, 8: 4, 16: 2}.get(width, 1)  # separate sums, so that few additions wait for each other
        for i in range(width):
            row = builder.load(builder.gep(rows, [_INDEX(i)]), align=matrix.dtype.bitwidth // 8)
            weight = _shuffle(builder, vector, [i] * width)
            if i < chains:
                sums.append(builder.fmul(weight, row))
            else:
                sums[i % chains] = _fused(builder, weight, row, sums[i % chains])
        while len(sums) > 1:
            sums = [builder.fadd(a, b) for a, b in zip(sums[::2], sums[1::2], strict=True)]
        return sums[0]

    return weights(weights, matrix, offset), generate


@intrinsic(prefer_literal=True)
def shift(_: Any, vector: Any, places: Any) -> Any:
    """Each lane moved up by a constant number of ``places``, with zeros coming in at lane 0."""
    if not isinstance(places, types.IntegerLiteral):
        return None
    width = vector.width
    lanes = [i - places.literal_value if i >= places.literal_value else width for i in range(width)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros, order = ir.Constant(arguments[0].type, None), ir.Constant(ir.VectorType(_INDEX, width), lanes)
        return builder.shuffle_vector(arguments[0], zeros, order)

    return vector(vector, places), generate


@intrinsic(prefer_literal=True)
def spread(_: Any, vector: Any, index: Any, group: Any) -> Any:
    """Within each run of ``group`` lanes, a copy of its lane ``index`` in every lane. Both are constants."""
    if not (isinstance(index, types.IntegerLiteral) and isinstance(group, types.IntegerLiteral)):
        return None
    lanes = [i - i % group.literal_value + index.literal_value for i in range(vector.width)]
    return vector(vector, index, group), lambda _, builder, __, values: _shuffle(builder, values[0], lanes)


@intrinsic
def element(_: Any, array: Any, offset: Any) -> Any:
    """One entry of ``array``, without the test for a negative index. Integers come as int64."""
    result = types.int64 if isinstance(array.dtype, types.Integer) else array.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature.args, arguments, context.get_value_type(array.dtype))
        return context.cast(builder, builder.load(pointer), array.dtype, result)

    return result(array, offset), generate


@intrinsic
def log(_: Any, vector: Any) -> Any:
    """The logarithm of finite float64 lanes to about two ulps; ``-inf`` below the least normal number."""

    def emit(builder: Any, x: Any) -> Any:
        def full(value: float, like: Any = x.type) -> Any:
            return ir.Constant(like, [value] * like.count)

        # x = 2**n m, with m between sqrt(1/2) and sqrt(2); then log m = 2 atanh((m - 1) / (m + 1)).
        whole = ir.VectorType(ir.IntType(64), x.type.count)
        bits = builder.bitcast(x, whole)
        n = builder.ashr(builder.sub(bits, full(_SQRT_HALF_BITS, whole)), full(52, whole))
        m = builder.bitcast(builder.sub(bits, builder.shl(n, full(52, whole))), x.type)
        s = builder.fdiv(builder.fsub(m, full(1.0)), builder.fadd(m, full(1.0)))
        square, series = builder.fmul(s, s), full(2 / 21)
        for odd in range(19, 0, -2):
            series = _fused(builder, series, square, full(2 / odd))
        n = builder.sitofp(builder.trunc(n, ir.VectorType(_INDEX, x.type.count)), x.type)
        result = _fused(builder, n, full(math.log(2)), builder.fmul(s, series))
        return builder.select(builder.fcmp_ordered("<", x, full(2.0**-1022)), full(-math.inf), result)

    return _lanewise((vector,), emit) if vector.dtype == types.float64 else None
