"""Helpers for ``numba.extending.intrinsic`` functions, written with llvmlite and Numba's extension interface."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import create_struct_proxy
from numba.extending import intrinsic


def call_symbol(builder: Any, name: str, result_type: Any, arguments: Sequence[Any]) -> Any:
    """Emit a call to a C function or an LLVM intrinsic."""
    callee = builder.module.globals.get(name)
    if callee is None:
        kind = ir.FunctionType(result_type, [argument.type for argument in arguments])
        callee = ir.Function(builder.module, kind, name)
    return builder.call(callee, arguments)


def array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit the pointer to an array's first element."""
    return create_struct_proxy(array_type)(context, builder, value=array).data


def local_variable(builder: Any, initial: Any) -> Any:
    """A slot in the calling function's frame, set to the constant ``initial`` when that function is entered."""
    with builder.goto_entry_block():
        slot = builder.alloca(initial.type)
        builder.store(initial, slot)
    return slot


def fold(builder: Any, stop: Any, step: int, initial: Sequence[Any], update: Callable) -> list[Any]:
    """Emit ``for index in range(0, stop, step): values = update(index, values)``; return the last values."""
    before = builder.block
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index, values = builder.phi(stop.type), [builder.phi(value.type) for value in initial]
    builder.cbranch(builder.icmp_signed("<", index, stop), body, after)
    builder.position_at_end(body)
    following = [builder.add(index, stop.type(step)), *update(index, values)]
    for variable, first, later in zip([index, *values], [stop.type(0), *initial], following, strict=True):
        variable.add_incoming(first, before)
        variable.add_incoming(later, builder.block)
    builder.branch(test)
    builder.position_at_end(after)
    return values


@intrinsic
def madvise(_: Any, address: Any, length: Any, advice: Any) -> Any:
    """In a kernel, the system call of this name. Its arguments are 64-bit integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        c_int = ir.IntType(32)
        call_symbol(builder, "madvise", c_int, [values[0], values[1], builder.trunc(values[2], c_int)])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


def second_has_changed(builder: Any) -> Any:
    """Emit a test, taking a few nanoseconds, of whether the clock has ticked since this place was last reached."""
    seconds = ir.IntType(64)
    now = call_symbol(builder, "time", seconds, [ir.IntType(8).as_pointer()(None)])
    last_seen = local_variable(builder, seconds(0))
    before = builder.load(last_seen)
    builder.store(now, last_seen)
    return builder.and_(builder.icmp_signed("!=", before, seconds(0)), builder.icmp_signed("!=", now, before))


WORDS = 8  # of 64 bits, which `count_bit_pairs` takes at once


@intrinsic
def count_bit_pairs(_: Any, data: Any, offset: Any, masks: Any, first: Any, words: Any) -> Any:
    """Over masked pairs of bits: how many have the low bit set, the high bit, and both.

    It reads ``words`` from ``data[offset]`` and from word ``first`` of ``masks``, rounded up to `WORDS`. The
    rows of a PLINK bed file are not aligned, and LLVM's own vectorised loop is slow on ones this short.
    """
    word = ir.IntType(64)
    vector = ir.VectorType(word, WORDS)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def load(argument: int, place: Any) -> Any:
            array = array_data(context, builder, signature.args[argument], values[argument])
            start = builder.bitcast(builder.gep(array, [values[argument + 1]]), word.as_pointer())
            return builder.load(builder.bitcast(builder.gep(start, [place]), vector.as_pointer()), align=1)

        def count(place: Any, sums: list[Any]) -> list[Any]:
            bits, mask = load(0, place), load(2, place)
            low, high = builder.and_(bits, mask), builder.and_(builder.lshr(bits, vector([1] * WORDS)), mask)
            return [
                builder.add(total, call_symbol(builder, f"llvm.ctpop.v{WORDS}i64", vector, [found]))
                for total, found in zip(sums, (low, high, builder.and_(low, high)), strict=True)
            ]

        sums = fold(builder, values[4], WORDS, [vector(None)] * 3, count)
        totals = [
            call_symbol(builder, f"llvm.vector.reduce.add.v{WORDS}i64", word, [total]) for total in sums
        ]
        return context.make_tuple(builder, signature.return_type, totals)

    return types.UniTuple(types.int64, 3)(data, types.int64, masks, types.int64, types.int64), generate
