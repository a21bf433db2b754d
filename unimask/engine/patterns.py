"""Regions of a mask in the form that kernels walk: `Listed` for the sparse ones, `Blocks` for the dense ones."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.transforms import lasting

ROW_COST = 3  # starting and storing a row costs about as much as this many entries
TASK_COST = 2048  # in entries: a thread's turn, long enough to hide the hand-over and short enough to balance


class Direction(NamedTuple):
    """One direction of a listed pattern."""

    start: Tensor  # [nodes + 1]
    index: Tensor  # type: ignore[assignment]  # [entries], the far end of each entry
    cuts: Tensor  # [tasks + 1], runs of nodes that cost about the same
    entry: Tensor | None = None  # by column, each entry's place in row order

    @property
    def tasks(self) -> int:
        return self.cuts.shape[0] - 1


@lasting()
def _direction(
    start: np.ndarray, index: np.ndarray, device: torch.device, entry: np.ndarray | None = None
) -> Direction:
    def on_device(numbers: np.ndarray) -> Tensor:
        return torch.from_numpy(numbers.astype(np.int32, copy=False)).to(device)

    nodes = len(start) - 1
    cost = start + np.arange(0, ROW_COST * len(start), ROW_COST)
    firsts = cost.searchsorted(np.arange(0, cost[-1], TASK_COST))
    cuts = np.array(sorted({*firsts.tolist(), nodes}))  # a hub may span several turns
    return Direction(on_device(start), on_device(index), on_device(cuts), None if entry is None else on_device(entry))


@dataclass(frozen=True, eq=False)
class Listed:
    """Entries listed by row and by column, so that the backward pass needs no atomics."""

    matrix: csr_array
    device: torch.device

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @cached_property
    def listed_entries(self) -> int:
        return self.matrix.nnz

    @cached_property
    def is_identity(self) -> bool:
        """Whether it is square, and each row reads its own column alone."""
        count = self.listed_entries
        if self.shape != (count, count):
            return False
        numbers = np.arange(count + 1)
        return np.array_equal(self.matrix.indptr, numbers) and np.array_equal(self.matrix.indices, numbers[:-1])

    @cached_property
    def by_row(self) -> Direction:
        return _direction(self.matrix.indptr, self.matrix.indices, self.device)

    @cached_property
    def by_column(self) -> Direction:
        places = copy(self.matrix)  # it shares the arrays, and skips the checks that a new matrix gets
        places.data = np.arange(self.listed_entries, dtype=np.int32)
        flipped = places.tocsc()
        return _direction(flipped.indptr, flipped.indices, self.device, entry=flipped.data)

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each entry, in row order."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.matrix.indptr)), self.matrix.indices


class Members(NamedTuple):
    """One side of a set of blocks."""

    nodes: Tensor  # block after block, ascending within each
    start: np.ndarray  # [blocks + 1]
    on_host: np.ndarray  # `nodes` again, for planning


@dataclass(frozen=True, eq=False)
class Blocks:
    """u reads v when both are in the same block (-1 is none), except for the `listed` holes or, with `only`, just
    where it is listed. A full rectangle is one block.
    """

    row_block: np.ndarray
    column_block: np.ndarray
    count: int
    device: torch.device
    listed: Listed | None = None
    only: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_block), len(self.column_block)

    @cached_property
    def listed_entries(self) -> int:
        """How many entries can have a score or a weight of their own."""
        return self.listed.listed_entries if self.listed and self.only else 0

    @cached_property
    def rows(self) -> Members:
        return self._members(self.row_block)

    @cached_property
    def columns(self) -> Members:
        return self._members(self.column_block)

    @cached_property
    @lasting()
    def block_numbers(self) -> tuple[Tensor, ...]:
        """`row_block` and `column_block` on the device."""
        return tuple(
            torch.tensor(b, dtype=torch.int64, device=self.device) for b in (self.row_block, self.column_block)
        )

    @cached_property
    @lasting()
    def column_place(self) -> Tensor:
        """Where each column stands in `columns.nodes`."""
        nodes = self.columns.nodes
        place = nodes.new_full((self.shape[1],), -1)
        return place.index_put_((nodes,), torch.arange(len(nodes), dtype=nodes.dtype, device=self.device))

    @lasting()
    def _members(self, block: np.ndarray) -> Members:
        start = np.bincount(block + 1, minlength=self.count + 1).cumsum()
        nodes = block.argsort(kind="stable")[start[0] :]
        return Members(torch.as_tensor(nodes, dtype=torch.int32, device=self.device), start - start[0], nodes)


Pattern = Listed | Blocks
