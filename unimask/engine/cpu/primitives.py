"""The functions that kernels call on `Vectors` and `Table`s. Each gives its result type and its instructions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils

from unimask.engine.cpu.vectors import (
    INDEX,
    LANE,
    REORDER,
    Built,
    Shaped,
    Table,
    Vectors,
    absent,
    address,
    by_head,
    nothing,
    pick,
    primitive,
    resized,
    spread,
)

CACHE_LINE = 16


def _constant(value: Any) -> Built:
    kind = types.literal(value)
    return kind, lambda context, *_: context.get_constant(kind.literal_type, value)


def _lanewise(like: Vectors, kinds: tuple[Any, ...], each: Callable[..., Value]) -> Built:
    def build(context: Any, builder: Builder, *values: Value) -> Value:
        heads = (by_head(context, builder, value, kind, like) for value, kind in zip(values, kinds, strict=True))
        return cgutils.pack_array(builder, [each(builder, *vectors) for vectors in zip(*heads, strict=True)])

    return like, build


def llvm(builder: Builder, name: str, kind: Shaped, result: ir.Type, *values: Value, **flags: Any) -> Value:
    signature = ir.FunctionType(result, [value.type for value in values])
    name = f"llvm.{name}.v{kind.padded}f{kind.dtype.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values, **flags)


def _all(kind: ir.VectorType, number: float) -> Value:
    return kind([number] * kind.count)


def from_column(builder: Builder, table: Value, column: Value) -> Value:
    return builder.insert_value(table, address(builder, table, INDEX(0), column), 0)


@primitive
def given(kind: Any) -> Built:
    return _constant(kind != absent)


@primitive
def lanes(kind: Any) -> Built:
    return _constant(kind.lanes)


@primitive
def factor(kind: Any, index: Any) -> Built:
    """numbers[index], or 1 if there are none."""
    if kind == absent:
        return types.float32, lambda *_: ir.FloatType()(1)
    return kind.dtype, lambda context, builder, numbers, at: builder.load(builder.gep(numbers, [at]))


@primitive
def place(kind: Any, index: Any) -> Built:
    """places[index], or the index itself if there are none."""

    def build(context: Any, builder: Builder, places: Value, at: Value) -> Value:
        if kind == absent:
            return context.cast(builder, at, index, types.int64)
        return context.cast(builder, builder.load(builder.gep(places, [at])), kind.dtype, types.int64)

    return types.int64, build


@primitive
def zeros(kind: Any) -> Built:
    """A row of zeros for this table."""
    if kind == absent:
        return absent, nothing
    return kind.row, lambda context, *_: context.get_constant_null(kind.row)


@primitive
def scratch(like: Any, rows: Any, width: Any) -> Built:
    """An unset [rows, width] table on the stack, with the number type of `like`; absent if that is."""
    if like == absent:
        return absent, nothing
    kind = Table(like.dtype, 1, width.literal_value)
    padded = -(-rows.literal_value // 8) * 8  # `multiply` writes up to 8 rows at a time

    def build(context: Any, builder: Builder, *_: Value) -> Value:
        memory = cgutils.alloca_once(builder, kind.number, size=padded * kind.lanes)
        memory.align = 64
        return cgutils.make_anonymous_struct(builder, [memory, INDEX(kind.lanes)])

    return kind, build


@primitive
def head(kind: Any, index: Any) -> Built:
    """One head of a table, as a table."""

    def build(context: Any, builder: Builder, table: Value, h: Value) -> Value:
        return from_column(builder, table, builder.mul(h, INDEX(kind.lanes)))

    return (absent, nothing) if kind == absent else (Table(kind.dtype, 1, kind.lanes), build)


@primitive
def prefetch(kind: Any, index: Any) -> Built:
    def build(context: Any, builder: Builder, table: Value, row: Value) -> Value:
        row = context.cast(builder, row, index, types.int64)
        for column in range(0, kind.heads * kind.lanes, CACHE_LINE):
            at = builder.bitcast(address(builder, table, row, INDEX(column)), cgutils.voidptr_t)
            signature = ir.FunctionType(ir.VoidType(), [at.type, LANE, LANE, LANE])
            call = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
            builder.call(call, [at, LANE(0), LANE(3), LANE(1)])
        return nothing(context)

    return types.none, nothing if kind == absent else build


def _total(builder: Builder, kind: Shaped, vector: Value) -> Value:
    return llvm(
        builder,
        "vector.reduce.fadd",
        kind,
        kind.number,
        kind.number(0),
        resized(builder, vector, kind.lanes, kind.padded),
        fastmath=REORDER,
    )


@primitive
def total(kind: Vectors) -> Built:
    """The sum of one head's lanes, as a number."""
    return kind.dtype, lambda context, builder, x: _total(builder, kind, builder.extract_value(x, 0))


@primitive
def sums(kind: Any) -> Built:
    """[heads, lanes] -> [1, heads]."""

    def fold(builder: Builder, a: Value, b: Value, first: Sequence[int], gap: int) -> Value:
        return builder.fadd(pick(builder, a, b, first), pick(builder, a, b, [n + gap for n in first]), flags=REORDER)

    def halved(builder: Builder, x: Value, lanes: int) -> Value:
        half = x.type.count // 2
        return x if half < lanes else halved(builder, fold(builder, x, x, range(half), half), lanes)

    def neighbours(builder: Builder, a: Value, b: Value) -> Value:
        """Adds pairs of lanes in two vectors at once, within each run of four, where shuffles are cheap."""
        size = a.type.count
        return fold(builder, a, b, [run + n for run in range(0, size, 4) for n in (0, 2, size, size + 2)], 1)

    def build(context: Any, builder: Builder, x: Value) -> Value:
        whole = (resized(builder, v, kind.lanes, max(kind.padded, 4)) for v in cgutils.unpack_tuple(builder, x))
        heads, size = [halved(builder, v, 8) for v in whole], Vectors(kind.dtype, 1, kind.heads).padded
        heads += [heads[0].type(None)] * (max(size, 4) - kind.heads)
        for _ in range(2):
            heads = [neighbours(builder, a, b) for a, b in zip(heads[::2], heads[1::2], strict=True)]
        fours = [halved(builder, v, 4) for v in heads]
        while len(fours) > 1:
            fours = [pick(builder, a, b, range(2 * a.type.count)) for a, b in zip(fours[::2], fours[1::2], strict=True)]
        return cgutils.pack_array(builder, [resized(builder, fours[0], size, size)])

    return (absent, nothing) if kind == absent else (Vectors(kind.dtype, 1, kind.heads), build)


@primitive
def weigh(weights: Vectors, kind: Any) -> Built:
    """[1, heads] x [heads, lanes]: each head times its own number."""

    def build(context: Any, builder: Builder, per_head: Value, x: Value) -> Value:
        numbers, products = builder.extract_value(per_head, 0), []
        for h, vector in enumerate(cgutils.unpack_tuple(builder, x, kind.heads)):
            number = builder.extract_element(numbers, LANE(h))
            products.append(builder.fmul(spread(builder, number, kind.padded), vector, flags=REORDER))
        return cgutils.pack_array(builder, products)

    return (absent, nothing) if kind == absent else (kind, build)


@primitive
def if_above(x: Vectors, bound: Any, then: Any, otherwise: Any) -> Built:
    """`then` in the lanes where x > bound, and `otherwise` elsewhere."""

    def each(builder: Builder, a: Value, b: Value, yes: Value, no: Value) -> Value:
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return _lanewise(x, (x, bound, then, otherwise), each)


@primitive
def if_equal(x: Vectors, other: Any, then: Any, otherwise: Any) -> Built:
    """`then` in the lanes where x equals the other, and `otherwise` elsewhere."""

    def each(builder: Builder, a: Value, b: Value, yes: Value, no: Value) -> Value:
        return builder.select(builder.fcmp_ordered("==", a, b), yes, no)

    return _lanewise(x, (x, other, then, otherwise), each)


@primitive
def larger(x: Vectors, other: Any) -> Built:
    """The larger number in each lane, or NaN if either is."""

    def each(builder: Builder, a: Value, b: Value) -> Value:
        first = builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("uno", a, a))
        return builder.select(first, a, b)

    return _lanewise(x, (x, other), each)


@primitive
def signs(kind: Vectors) -> Built:
    """A bit for each of 32 lanes, set where it is above zero."""

    def build(context: Any, builder: Builder, x: Value) -> Value:
        return builder.bitcast(builder.fcmp_ordered(">", builder.extract_value(x, 0), kind.vector(None)), LANE)

    return types.int32, build


@primitive
def if_set(bits: Any, then: Vectors, otherwise: Vectors) -> Built:
    """`then` in the lanes whose bit is set, and `otherwise` elsewhere."""

    def build(context: Any, builder: Builder, word: Value, *choices: Value) -> Value:
        chosen = builder.bitcast(word, ir.VectorType(ir.IntType(1), then.lanes))
        return cgutils.pack_array(builder, [builder.select(chosen, *(builder.extract_value(c, 0) for c in choices))])

    return then, build


@primitive
def exp(kind: Vectors) -> Built:
    """In float32, a polynomial: libm's would be a call per lane. Exactly 0 far below zero, and never infinite."""

    def each(builder: Builder, x: Value) -> Value:
        floats, ints = kind.vector, ir.VectorType(LANE, kind.padded)
        x = builder.select(builder.fcmp_ordered(">", x, _all(floats, 80)), _all(floats, 80), x)
        if kind.dtype.bitwidth == 64:
            return llvm(builder, "exp", kind, floats, x)

        def fma(a: Value, b: Value, c: Value) -> Value:
            return llvm(builder, "fmuladd", kind, floats, a, b, c)

        shift = _all(floats, 1.5 * 2**23 + 127)  # rounds to a whole number, and leaves an exponent in the low bits
        shifted = fma(x, _all(floats, 1 / math.log(2)), shift)
        rest, series = fma(builder.fsub(shifted, shift), _all(floats, -math.log(2)), x), _all(floats, 1 / 720)
        for n in range(5, -1, -1):
            series = fma(series, rest, _all(floats, 1 / math.factorial(n)))
        power = builder.bitcast(builder.shl(builder.bitcast(shifted, ints), _all(ints, 23)), floats)
        # Cutting at -60 keeps denormal numbers, which are slow, out of the products that follow.
        return builder.select(
            builder.fcmp_ordered("<", x, _all(floats, -60)), floats(None), builder.fmul(series, power)
        )

    return _lanewise(kind, (kind,), each)


@primitive
def log(kind: Vectors) -> Built:
    return _lanewise(kind, (kind,), lambda builder, x: llvm(builder, "log", kind, kind.vector, x))


@primitive
def uniform(like: Table, seed: Any, first: Any, other: Any) -> Built:
    """Numbers in [0, 1) hashed from (seed, first + lane, other), so that the backward pass can draw them again."""
    ints = ir.VectorType(LANE, like.padded)

    def mix(builder: Builder, x: Value) -> Value:
        for shift, prime in (16, 0x21F0AAAD), (15, 0x735A2D97):
            x = builder.mul(builder.xor(x, builder.lshr(x, _all(ints, shift))), _all(ints, prime))
        return x

    def build(context: Any, builder: Builder, _: Value, *values: Value) -> Value:
        words = (context.cast(builder, *pair, types.int32) for pair in zip(values, (seed, first, other), strict=True))
        key, start, far = (spread(builder, word, like.padded) for word in words)
        near = mix(builder, builder.xor(builder.add(start, ints(list(range(like.padded)))), key))
        bits = builder.lshr(mix(builder, builder.add(near, far)), _all(ints, 8))
        return cgutils.pack_array(builder, [builder.fmul(builder.sitofp(bits, like.vector), _all(like.vector, 2**-24))])

    return like.row, build
