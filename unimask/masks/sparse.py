"""Listed entries: canonical Boolean CSR arrays, and the limit on their size."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from unimask.errors import InputError

MAX_ENTRIES = 500_000_000
_INT32_MAX = 2**31 - 1
_PROBES = 512  # rows that are multiplied out to estimate a product
_SMALL = 200_000  # SciPy is done with this many paths before a kernel has loaded

_BLANK = vars(csr_array((1, 1), dtype=bool))

_tighter_limit: ContextVar[int | None] = ContextVar("limit", default=None)

Shape = tuple[int, int]


class TooLarge(InputError):
    """A refusal to list so many entries."""

    def __init__(self, entries: float, expression: str | None = None) -> None:
        self.entries = int(entries)
        self.expression = expression
        super().__init__(
            f"{f'mask {expression}' if expression else 'this mask'} is too large to list: an estimated "
            f"{self.entries:,} entries, and the limit is {limit():,}. Keep a few entries of each row with "
            "sample(MASK, 20), go through supernodes as M_c4 does, or raise UNIMASK_MAX_ENTRIES."
        )

    def __reduce__(self) -> tuple[type, tuple[int, str | None]]:
        return TooLarge, (self.entries, self.expression)


def limit() -> int:
    """The most entries that one tile may list."""
    given = os.environ.get("UNIMASK_MAX_ENTRIES") or str(MAX_ENTRIES)
    if not (given.isdecimal() and int(given) <= _INT32_MAX):
        raise InputError(f"UNIMASK_MAX_ENTRIES is '{given}'. Set it to a whole number up to {_INT32_MAX}.")
    return min(int(given), _tighter_limit.get() or _INT32_MAX)


@contextmanager
def limited_to(entries: int) -> Iterator[None]:
    token = _tighter_limit.set(entries)
    try:
        yield
    finally:
        _tighter_limit.reset(token)


def check_size(entries: float) -> None:
    if entries > limit():
        raise TooLarge(entries)


def surely_at_least(draws: np.ndarray) -> float:
    """A low bound on the mean that these draws estimate: less four standard errors, and less the rare case unseen."""
    count = len(draws)
    return float(draws.mean() - 4 * draws.std() / np.sqrt(count)) * count / (count + 16)


def empty(shape: Shape) -> csr_array:
    return from_sorted(np.zeros(shape[0] + 1, np.int32), np.zeros(0, np.int32), shape)


def from_sorted(indptr: np.ndarray, indices: np.ndarray, shape: Shape, values: np.ndarray | None = None) -> csr_array:
    """From rows that are already sorted and free of repeats.

    It fills in a blank array, since on a batch of small graphs SciPy's checks take longer than the work itself.
    """
    matrix = csr_array.__new__(csr_array)
    vars(matrix).update(_BLANK, _shape=(int(shape[0]), int(shape[1])))
    matrix.indptr = np.ascontiguousarray(indptr, np.int32)
    matrix.indices = np.ascontiguousarray(indices, np.int32)
    matrix.data = np.ones(len(indices), bool) if values is None else values
    matrix.has_canonical_format = True
    return matrix


def from_pairs(rows: np.ndarray, cols: np.ndarray, shape: Shape) -> csr_array:
    """From pairs in any order, which may repeat."""
    if len(rows) > _SMALL:
        pairs = rows.astype(np.int32, copy=False), cols.astype(np.int32, copy=False)
        return csr_array((np.ones(len(rows), bool), pairs), shape=shape)
    if len(rows) and (rows.max() >= shape[0] or cols.max() >= shape[1]):  # `bincount` refuses those below 0
        raise ValueError(f"a pair lies outside the shape {shape}")
    keys = np.sort(rows.astype(np.int64, copy=False) << 32 | cols)
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    keys = keys[is_first]
    return from_sorted(offsets(np.bincount(keys >> 32, minlength=shape[0])), keys & _INT32_MAX, shape)


def undirected(sources: np.ndarray, targets: np.ndarray, nodes: int) -> csr_array:
    """These pairs both ways, and every self-loop."""
    if 2 * len(sources) + nodes > _SMALL:  # in less memory
        edges = from_pairs(targets, sources, (nodes, nodes))
        return edges + identity(nodes) + transpose(edges)
    loops = np.arange(nodes)
    rows = np.concatenate([targets, sources, loops])
    return from_pairs(rows, np.concatenate([sources, targets, loops]), (nodes, nodes))


def stack(matrices: list[csr_array]) -> csr_array:
    """One below the other."""
    return matrices[0] if len(matrices) == 1 else vstack(matrices, format="csr")


def pattern(matrix: Any) -> csr_array:
    """The non-zero entries of any dense or sparse matrix."""
    copy = csr_array(matrix).astype(bool)
    copy.sum_duplicates()
    copy.eliminate_zeros()
    return from_sorted(copy.indptr, copy.indices, copy.shape)


def identity(size: int) -> csr_array:
    return from_sorted(np.arange(size + 1), np.arange(size), (size, size))


def indicator(group: np.ndarray, count: int) -> csr_array:
    """[items, groups], from the group of each item, or -1."""
    return from_sorted(offsets(group >= 0), group[group >= 0], (len(group), count))


def offsets(counts: np.ndarray) -> np.ndarray:
    """[len(counts) + 1]: where each run of so many items starts, and then where the last one ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(dtype=np.int64, out=starts[1:])
    return starts


def row_counts(matrix: csr_array) -> np.ndarray:
    return np.diff(matrix.indptr).astype(np.int64)


def col_counts(matrix: csr_array) -> np.ndarray:
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def entry_rows(matrix: csr_array) -> np.ndarray:
    """The row of each entry, as `indices` is its column."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def values_at(matrix: csr_array, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    return matrix[rows, cols] if len(rows) else np.zeros(0, matrix.dtype)


def keep(matrix: csr_array, chosen: np.ndarray) -> csr_array:
    """The entries for which `chosen` is true."""
    if chosen.all():
        return from_sorted(matrix.indptr, matrix.indices, matrix.shape)
    places = np.flatnonzero(chosen)
    return from_sorted(np.searchsorted(places, matrix.indptr), matrix.indices[places], matrix.shape)


def transpose(matrix: csr_array) -> csr_array:
    if not matrix.nnz and matrix.dtype == bool:
        return empty(matrix.shape[::-1])
    columns = matrix.tocsc()
    return from_sorted(columns.indptr, columns.indices, matrix.shape[::-1], columns.data)


def either(a: csr_array, b: csr_array) -> csr_array:
    if not (a.nnz and b.nnz):
        return a if a.nnz else b
    if a.nnz + b.nnz > limit():
        check_size(a.nnz + b.nnz - both(a, b).nnz)
    return a + b


def both(a: csr_array, b: csr_array) -> csr_array:
    return a.multiply(b) if a.nnz and b.nnz else empty(a.shape)


def without(a: csr_array, b: csr_array) -> csr_array:
    return a > b if a.nnz and b.nnz else a


def product(a: csr_array, b: csr_array) -> csr_array:
    """The Boolean product, sized before it is built."""
    if a.nnz * int(np.diff(b.indptr).max(initial=0)) <= min(_SMALL, limit()):
        return _multiply_in_scipy(a, b)
    paths = paths_from(a, b)
    _check_product(a, b, paths)
    return _multiply(a, b, paths)


def path_counts(a: csr_array, b: csr_array, dtype: type = np.int32) -> csr_array:
    """The ordinary product, sized before it is built."""
    _check_product(a, b, paths_from(a, b))
    counts = a.astype(dtype, copy=False) @ b.astype(dtype, copy=False)
    check_size(counts.nnz)
    counts.sort_indices()
    return counts


def paths_from(a: csr_array, b: csr_array) -> np.ndarray:
    """How many paths leave each row of the product: a bound on its entries."""
    paths = np.zeros(a.shape[0], np.int64)
    filled = np.flatnonzero(np.diff(a.indptr))
    paths[filled] = np.add.reduceat(np.diff(b.indptr)[a.indices], a.indptr[filled], dtype=np.int64)
    return paths


def _check_product(a: csr_array, b: csr_array, paths: np.ndarray) -> None:
    """Where the bound is past the limit, multiply out some rows, drawn by their bound, to see how loose it is."""
    bounds = np.minimum(paths, b.shape[1])
    total = int(bounds.sum())
    if total <= limit():
        return
    probes = max(1, min(_PROBES, len(paths) // 32, limit() // b.shape[1]))
    marks = (np.arange(probes) + np.random.default_rng(0).random(probes)) * (total / probes)
    rows = np.searchsorted(np.cumsum(bounds), marks, side="right")
    estimates = total * (row_counts(_multiply(a[rows], b, paths[rows])) / bounds[rows])
    if surely_at_least(estimates) > limit():  # a closer call is settled by building it
        raise TooLarge(estimates.mean())


def _multiply_in_scipy(a: csr_array, b: csr_array) -> csr_array:
    found = a.astype(bool, copy=False) @ b.astype(bool, copy=False)
    found.sort_indices()
    return from_sorted(found.indptr, found.indices, found.shape)


def _multiply(a: csr_array, b: csr_array, paths: np.ndarray) -> csr_array:
    if paths.sum() <= max(_SMALL, a.shape[0] * (b.shape[1] >> 14)):  # or so sparse that bit sets only cost
        return _multiply_in_scipy(a, b)
    from unimask.masks import kernels

    bounds = np.minimum(paths, b.shape[1])
    # Pages that are never written cost nothing, so one pass into a roomy array beats counting first.
    indices = np.empty(min(bounds.sum(), limit() + b.shape[1]), np.int32)
    indptr = np.zeros(a.shape[0] + 1, np.int64)
    done = kernels.multiply(a.indptr, a.indices, b.indptr, b.indices, b.shape[1], paths, limit(), indptr, indices)
    if done < a.shape[0]:
        raise TooLarge(int(indptr[done]) * int(bounds.sum()) / bounds[:done].sum())
    indices.resize(indptr[-1], refcheck=False)
    return from_sorted(indptr, indices, (a.shape[0], b.shape[1]))
