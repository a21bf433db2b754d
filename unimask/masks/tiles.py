"""The entries between one reading node set and one read node set, in local indices."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from unimask.masks import sparse
from unimask.masks.sparse import Shape

REAL = "real"
"""The name of the graph's own nodes, among the node sets."""

Index = np.ndarray | slice
Pair = tuple[str, str]
"""A reading node set and a read one."""


@dataclass(frozen=True, eq=False)
class Groups:
    """Full blocks that share no row and no column: u reads v when `row[u] == col[v] >= 0`."""

    row: np.ndarray
    """[rows], int32: the group of each row, or -1."""
    col: np.ndarray
    """[columns], int32."""
    count: int

    @staticmethod
    def of(row: np.ndarray, col: np.ndarray, count: int) -> "Groups | None":
        """The groups that have both rows and columns, numbered afresh; None if there are none."""
        alive = (_sizes(row, count) > 0) & (_sizes(col, count) > 0)
        if not alive.any():
            return None
        number = np.append(np.where(alive, np.cumsum(alive) - 1, -1), -1).astype(np.int32)
        return Groups(number[row], number[col], int(alive.sum()))

    @cached_property
    def heights(self) -> np.ndarray:
        return _sizes(self.row, self.count)

    @cached_property
    def widths(self) -> np.ndarray:
        return _sizes(self.col, self.count)

    @property
    def nnz(self) -> int:
        return int(self.heights @ self.widths)

    @property
    def T(self) -> "Groups":
        return Groups(self.col, self.row, self.count)

    def row_counts(self) -> np.ndarray:
        return np.append(self.widths, 0)[self.row]

    def left(self) -> csr_array:
        """[rows, groups]. The blocks are `left() @ right()`."""
        return sparse.indicator(self.row, self.count)

    def right(self) -> csr_array:
        """[groups, columns]."""
        return sparse.transpose(sparse.indicator(self.col, self.count))

    def covers(self, entries: csr_array) -> np.ndarray:
        """Whether each of these entries lies in a block."""
        row = np.repeat(self.row, np.diff(entries.indptr))
        return (row == self.col[entries.indices]) & (row >= 0)

    def to_csr(self) -> csr_array:
        sparse.check_size(self.nnz)
        indices = self.right()[self.row[self.row >= 0]].indices
        return sparse.from_sorted(sparse.offsets(self.row_counts()), indices, (len(self.row), len(self.col)))


@dataclass(frozen=True, eq=False)
class Tile:
    """(`groups` minus `holes`) plus `listed`. The holes lie inside the groups, and the listed entries outside.

    Tiles share their arrays, so never write to one.
    """

    shape: Shape
    listed: csr_array
    groups: Groups | None
    holes: csr_array

    @staticmethod
    def of(listed: csr_array) -> "Tile":
        """The tile that lists a canonical Boolean array."""
        return Tile(listed.shape, listed, None, sparse.empty(listed.shape))

    @staticmethod
    def of_any(given: Any) -> "Tile":
        """A tile as it is, or the non-zero entries of a dense or sparse matrix."""
        return given if isinstance(given, Tile) else Tile.of(sparse.pattern(given))

    @staticmethod
    def blocks(groups: Groups | None, shape: Shape) -> "Tile":
        return Tile(shape, sparse.empty(shape), groups, sparse.empty(shape))

    @staticmethod
    def full(shape: Shape) -> "Tile":
        return Tile.blocks(Groups.of(np.zeros(shape[0], np.int32), np.zeros(shape[1], np.int32), 1), shape)

    @staticmethod
    def assemble(groups: Groups | None, holes: csr_array, extra: csr_array) -> "Tile":
        """(groups minus holes) plus extra, wherever the holes and the extra entries lie."""
        if groups is not None and holes.nnz:
            holes = sparse.without(sparse.keep(holes, groups.covers(holes)), extra)
            # A row or a column that is all holes leaves its group.
            row = np.where(sparse.row_counts(holes) == groups.row_counts(), -1, groups.row)
            col = np.where(sparse.col_counts(holes) == groups.T.row_counts(), -1, groups.col)
            groups = Groups.of(row, col, groups.count)
        if groups is None:
            return Tile.of(extra)
        holes = sparse.keep(holes, groups.covers(holes))
        return Tile(extra.shape, sparse.keep(extra, ~groups.covers(extra)), groups, holes)

    @property
    def nnz(self) -> int:
        return (self.groups.nnz if self.groups else 0) - int(self.holes.nnz) + int(self.listed.nnz)

    @property
    def T(self) -> "Tile":
        groups = self.groups.T if self.groups else None
        return Tile(self.shape[::-1], sparse.transpose(self.listed), groups, sparse.transpose(self.holes))

    def row_counts(self) -> np.ndarray:
        counts = sparse.row_counts(self.listed)
        return counts + self.groups.row_counts() - sparse.row_counts(self.holes) if self.groups else counts

    def col_counts(self) -> np.ndarray:
        counts = sparse.col_counts(self.listed)
        return counts + self.groups.T.row_counts() - sparse.col_counts(self.holes) if self.groups else counts

    def to_csr(self) -> csr_array:
        """Every entry, listed. Refused past the limit."""
        if self.groups is None:
            return self.listed
        sparse.check_size(self.nnz)
        return sparse.either(sparse.without(self.groups.to_csr(), self.holes), self.listed)

    def take(self, rows: Index, cols: Index) -> "Tile":
        """The tile cut to these rows and columns, each a sorted array without repeats, or a slice."""
        all_rows, all_cols = _is_all(rows, self.shape[0]), _is_all(cols, self.shape[1])
        if all_rows and all_cols:
            return self

        def cut(entries: csr_array) -> csr_array:
            entries = entries if all_rows else entries[rows]
            entries = entries if all_cols else entries[:, cols]
            return sparse.from_sorted(entries.indptr, entries.indices, entries.shape)

        listed = cut(self.listed)
        if self.groups is None:
            return Tile.of(listed)
        groups = Groups.of(self.groups.row[rows], self.groups.col[cols], self.groups.count)
        return Tile(listed.shape, listed, groups, cut(self.holes))

    def select(self, entries: csr_array) -> csr_array:
        """Those of the given entries that this tile has."""
        found = sparse.both(entries, self.listed)
        if self.groups is None:
            return found
        return sparse.either(found, sparse.without(sparse.keep(entries, self.groups.covers(entries)), self.holes))

    def columns_at(self, rows: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """`to_csr()[rows[i]].indices[ranks[i]]` for each i, without listing the groups."""
        if self.groups is None:
            return self.listed.indices[self.listed.indptr[rows] + ranks]
        group, members = self.groups.row, self.groups.right()

        def in_group_before(entries: csr_array) -> np.ndarray:
            """For each entry, how many entries of its row's block, holes apart, lie to its left."""
            u, v = sparse.entry_rows(entries), entries.indices
            columns = _below(members, members.indices, np.maximum(group[u], 0), v) * (group[u] >= 0)
            return columns - _below(self.holes, self.holes.indices, u, v)

        listed_rows = sparse.entry_rows(self.listed)
        listed_ranks = np.arange(self.listed.nnz) - self.listed.indptr[listed_rows] + in_group_before(self.listed)
        passed = _below(self.listed, listed_ranks, rows, ranks)
        is_listed = _below(self.listed, listed_ranks, rows, ranks + 1) > passed
        columns = np.empty(len(rows), np.int32)
        columns[is_listed] = self.listed.indices[(self.listed.indptr[rows] + passed)[is_listed]]
        rows, ranks = rows[~is_listed], (ranks - passed)[~is_listed]
        ranks = ranks + _below(self.holes, in_group_before(self.holes), rows, ranks + 1)
        columns[~is_listed] = members.indices[members.indptr[group[rows]] + ranks]
        return columns


Tiles = dict[Pair, Tile]


def _below(entries: csr_array, values: np.ndarray, rows: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """How many entries of row `rows[i]` have a value below `bounds[i]`. The values rise along each row."""
    stride = np.int64(entries.shape[1] + 1)
    return np.searchsorted(sparse.entry_rows(entries) * stride + values, rows * stride + bounds) - entries.indptr[rows]


def _sizes(group: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(group + 1, minlength=count + 1)[1:]


def _is_all(index: Index, size: int) -> bool:
    return len(range(size)[index] if isinstance(index, slice) else index) == size
