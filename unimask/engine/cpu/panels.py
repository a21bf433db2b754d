"""The inner loops of a matrix product whose sizes are known only when it runs, so that it compiles once.

A panel of the result, 6 rows of up to 4 vectors, stays in registers. That takes the 32 of AVX-512.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils

from unimask.engine.cpu.vectors import INDEX, LANE, Built, nothing, pick, primitive, spread

LANES = 16
MOST_VECTORS = 4
HEIGHT = 6
BLOCK = 128  # terms and columns at a time, so that the right factor stays in the cache
VECTOR = ir.VectorType(ir.FloatType(), LANES)
MASK = ir.VectorType(ir.IntType(1), LANES)


class _Matrix(NamedTuple):
    """Float32 numbers in memory: the first one's address, and the steps to the next row and column."""

    data: Value
    row_step: Value
    column_step: Value

    def number_at(self, builder: Builder, row: Value, column: Value) -> Value:
        offset = builder.add(builder.mul(row, self.row_step), builder.mul(column, self.column_step))
        return builder.gep(self.data, [offset])

    def vector_at(self, builder: Builder, row: Value, column: Value) -> Value:
        """For a matrix whose columns are next to each other."""
        first = builder.gep(self.data, [builder.add(builder.mul(row, self.row_step), column)])
        return builder.bitcast(first, VECTOR.as_pointer())


def _matrix(builder: Builder, parts: Value) -> _Matrix:
    return _Matrix(*cgutils.unpack_tuple(builder, parts))


def _call(builder: Builder, name: str, result: ir.Type, *values: Value) -> Value:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _load(builder: Builder, at: Value, mask: Value) -> Value:
    return _call(builder, "llvm.masked.load.v16f32.p0", VECTOR, at, LANE(4), mask, VECTOR(None))


def _store(builder: Builder, vector: Value, at: Value, mask: Value) -> None:
    _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), vector, at, LANE(4), mask)


def _prefetch(builder: Builder, at: Value) -> None:
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(at, cgutils.voidptr_t), LANE(0), LANE(3), LANE(1))


def _smaller(builder: Builder, a: Value, b: Value) -> Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _vectors_for(builder: Builder, numbers: Value) -> Value:
    return builder.udiv(builder.add(numbers, INDEX(LANES - 1)), INDEX(LANES))


def _run(builder: Builder, first: Value, count: int, step: int = 1) -> list[Value]:
    return [builder.add(first, INDEX(n * step)) for n in range(count)]


def _clamped(builder: Builder, rows: list[Value], end: Value) -> list[Value]:
    """Past the end, the last row is read again."""
    return [_smaller(builder, row, builder.sub(end, INDEX(1))) for row in rows]


def _lanes_before(builder: Builder, first: Value, end: Value) -> Value:
    inside = spread(builder, builder.trunc(builder.sub(end, first), LANE), LANES)
    return builder.icmp_signed("<", ir.VectorType(LANE, LANES)(list(range(LANES))), inside)


class _Product:
    """Writes the instructions for out[i] = the sum over k of left[i, k] * right[k], plus start[i] if it `adds`.

    `matrices` is (out, start, left, right), and `bounds` is (first i, end of i, first k, end of k, width).
    """

    height = HEIGHT

    def __init__(self, builder: Builder, matrices: list[_Matrix], bounds: list[Value], adds: Value) -> None:
        self.builder = builder
        self.out, self.start, self.left, self.right = matrices
        self.first_row, self.end_row, self.first_term, self.end_term, self.width = bounds
        self.adds = adds

    def write(self) -> None:
        builder = self.builder
        # A last panel of one vector would wait on its own sums, so five vectors go as three and two.
        is_five = builder.icmp_signed("==", _vectors_for(builder, self.width), INDEX(MOST_VECTORS + 1))
        step = builder.select(is_five, INDEX((MOST_VECTORS - 1) * LANES), INDEX(MOST_VECTORS * LANES))
        with (
            cgutils.for_range_slice(builder, self.first_row, self.end_row, INDEX(self.height)) as (row, _),
            cgutils.for_range_slice(builder, INDEX(0), self.width, step) as (column, _),
        ):
            rows = _run(builder, row, self.height)
            needed = _vectors_for(builder, _smaller(builder, builder.sub(self.width, column), step))
            for vectors in range(1, MOST_VECTORS + 1):
                with builder.if_then(builder.icmp_signed("==", needed, INDEX(vectors))):
                    self._panel(rows, _run(builder, column, vectors, step=LANES))

    def _panel(self, rows: list[Value], columns: list[Value]) -> None:
        builder = self.builder
        masks = [MASK([1] * LANES)] * (len(columns) - 1) + [_lanes_before(builder, columns[-1], self.width)]
        for row, sums in zip(rows, self._sums(rows, columns, masks), strict=True):
            with builder.if_then(builder.icmp_signed("<", row, self.end_row)):
                for column, mask, running in zip(columns, masks, sums, strict=True):
                    start_mask = builder.select(self.adds, mask, MASK(None))
                    start = _load(builder, self.start.vector_at(builder, row, column), start_mask)
                    total = builder.fadd(start, builder.load(running))
                    _store(builder, total, self.out.vector_at(builder, row, column), mask)

    def _sums(self, rows: list[Value], columns: list[Value], masks: list[Value]) -> list[list[Value]]:
        builder = self.builder
        rows = _clamped(builder, rows, self.end_row)
        sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in columns] for _ in rows]
        with cgutils.for_range(builder, self.end_term, self.first_term) as loop:
            for at in self.needed_soon(rows, columns, loop.index):
                _prefetch(builder, at)
            places = [self.right.vector_at(builder, loop.index, column) for column in columns]
            vectors = [_load(builder, at, mask) for at, mask in zip(places, masks, strict=True)]
            for row, of_row in zip(rows, sums, strict=True):
                number = spread(builder, builder.load(self.left.number_at(builder, row, loop.index)), LANES)
                for vector, running in zip(vectors, of_row, strict=True):
                    total = _call(builder, "llvm.fmuladd.v16f32", VECTOR, number, vector, builder.load(running))
                    builder.store(total, running)
        return sums

    def needed_soon(self, rows: list[Value], columns: list[Value], term: Value) -> list[Value]:
        """Addresses to ask for while a term is added. Past the cache, the wait for them would be half the time."""
        return []


class _ManyRows(_Product):
    """`left` and `out` are long, and are read row after row."""

    def needed_soon(self, rows: list[Value], columns: list[Value], term: Value) -> list[Value]:
        builder = self.builder
        row = builder.add(rows[0], INDEX(2 * self.height))
        return [x.vector_at(builder, row, builder.mul(term, INDEX(self.height))) for x in (self.left, self.out)]


class _ManyTerms(_Product):
    """The sums are long, and the next block has their next terms."""

    def needed_soon(self, rows: list[Value], columns: list[Value], term: Value) -> list[Value]:
        builder = self.builder
        later = builder.add(term, builder.sub(self.end_term, self.first_term))
        turn = builder.urem(builder.udiv(rows[0], INDEX(self.height)), INDEX(MOST_VECTORS))
        column = builder.add(columns[0], builder.mul(turn, INDEX(LANES)))
        return [self.left.number_at(builder, rows[0], later), self.right.vector_at(builder, later, column)]


class _OneRow(_Product):
    """A result of one row."""

    height = 1


def _as_primitive(kind: type[_Product]) -> Any:
    def build(context: Any, builder: Builder, matrices: Value, bounds: Value, adds: Value) -> Value:
        parts = [_matrix(builder, part) for part in cgutils.unpack_tuple(builder, matrices)]
        kind(builder, parts, cgutils.unpack_tuple(builder, bounds), cgutils.as_bool_bit(builder, adds)).write()
        return nothing(context)

    return primitive(lambda matrices, bounds, adds: (types.none, build))


multiply_many_rows = _as_primitive(_ManyRows)
multiply_many_terms = _as_primitive(_ManyTerms)
multiply_one_row = _as_primitive(_OneRow)


@primitive
def corner(matrix: Any, row: Any, column: Any) -> Built:
    """The part of a matrix that starts at this row and column."""

    def build(context: Any, builder: Builder, parts: Value, *where: Value) -> Value:
        return builder.insert_value(parts, _matrix(builder, parts).number_at(builder, *where), 0)

    return matrix, build


@primitive
def laid_by_row(matrix: Any, rows: Any, columns: Any) -> Built:
    """A copy on the stack, of at most BLOCK x BLOCK numbers, of a matrix that is laid out by column."""

    def build(context: Any, builder: Builder, parts: Value, height: Value, width: Value) -> Value:
        source = _matrix(builder, parts)
        flipped = _Matrix(source.data, source.column_step, source.row_step)
        step = BLOCK + LANES  # rows that are a power of two apart would share few sets of the cache
        memory = cgutils.alloca_once(builder, ir.FloatType(), size=BLOCK * step)
        memory.align = 64
        copy = _Matrix(memory, INDEX(step), INDEX(1))
        with (
            cgutils.for_range_slice(builder, INDEX(0), width, INDEX(LANES)) as (column, _),
            cgutils.for_range_slice(builder, INDEX(0), height, INDEX(LANES)) as (row, _),
        ):
            inside = _lanes_before(builder, row, height)
            sources = _clamped(builder, _run(builder, column, LANES), width)
            square = [_load(builder, flipped.vector_at(builder, at, row), inside) for at in sources]
            for at, vector in zip(_run(builder, row, LANES), _transposed(builder, square), strict=True):
                builder.store(vector, copy.vector_at(builder, at, column))
        return context.make_tuple(builder, matrix, copy)

    return matrix, build


def _transposed(builder: Builder, square: list[Value]) -> list[Value]:
    """Four perfect shuffles transpose 16 vectors of 16."""
    half = LANES // 2
    lower = [lane for n in range(half) for lane in (n, LANES + n)]
    upper = [lane + half for lane in lower]
    for _ in range(4):
        square = [pick(builder, square[n], square[n + half], lanes) for n in range(half) for lanes in (lower, upper)]
    return square
