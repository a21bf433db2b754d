"""Blocks of about one size, padded and stacked, so that one batched product serves them all."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unimask.engine.memory import cache_on
from unimask.engine.patterns import Blocks, Members


class Padded(NamedTuple):
    """The rows, or the columns, of a stack. A short block repeats its last node."""

    nodes: Tensor  # [blocks, size]
    places: Tensor  # [blocks, size], in the pattern's list of members
    padding: Tensor | None  # [blocks, size], true at the repeats; None if there are none


class Marks(NamedTuple):
    """A stack's listed pairs, in the order of their rows' positions."""

    block: Tensor
    row: Tensor
    column: Tensor
    entry: Tensor  # each pair's number in the pattern's list
    start: np.ndarray  # [rows' size + 1], the first pair at each position


class Stack(NamedTuple):
    """Blocks whose heights, and whose widths, are within a factor of two."""

    rows: Padded
    columns: Padded
    marks: Marks | None


class Stacked(NamedTuple):
    """All the blocks of a pattern."""

    stacks: list[Stack]
    slots: Tensor  # where each row is among the stacks' padded rows, end to end; past them if it reads nothing


@cache_on
def stacked(pattern: Blocks) -> Stacked:
    heights = np.diff(pattern.rows.start)
    widths = np.diff(pattern.columns.start)
    filled = np.flatnonzero((heights > 0) & (widths > 0))
    size_class = np.frexp(heights[filled] - 1)[1] * 64 + np.frexp(widths[filled] - 1)[1]
    slots = np.full(pattern.shape[0], -1)
    stacks = []
    used = 0
    for size in np.unique(size_class):
        blocks = filled[size_class == size]
        rows, row_at = _padded(pattern.rows, blocks, pattern.shape[0], pattern.device)
        columns, column_at = _padded(pattern.columns, blocks, pattern.shape[1], pattern.device)
        stacks.append(Stack(rows, columns, _marks(pattern, rows, row_at, columns, column_at)))
        slots = np.where(row_at < 0, slots, used + row_at)
        used += rows.nodes.numel()
    return Stacked(stacks, torch.tensor(np.where(slots < 0, used, slots), device=pattern.device))


def _padded(members: Members, blocks: np.ndarray, count: int, device: torch.device) -> tuple[Padded, np.ndarray]:
    """One side of these blocks, and for each of `count` nodes its flat position there, or -1."""
    first = members.start[blocks, None]
    last = members.start[blocks + 1, None] - 1
    places = first + np.arange((last - first).max() + 1)
    padding = places > last
    places = np.minimum(places, last)
    nodes = members.on_host[places].astype(np.int64)
    positions = np.full(count, -1)
    positions[nodes[~padding]] = np.flatnonzero(~padding)
    side = Padded(
        nodes=torch.tensor(nodes, device=device),
        places=torch.tensor(places, device=device),
        padding=torch.tensor(padding, device=device) if padding.any() else None,
    )
    return side, positions


def _marks(pattern: Blocks, rows: Padded, row_at: np.ndarray, columns: Padded, column_at: np.ndarray) -> Marks | None:
    if pattern.listed is None:
        return None
    readers, read = pattern.listed.entries()
    height = rows.nodes.shape[1]
    entry = np.flatnonzero(row_at[readers] >= 0)
    entry = entry[np.argsort(row_at[readers[entry]] % height, kind="stable")]
    block, row = np.divmod(row_at[readers[entry]], height)
    column = column_at[read[entry]] % columns.nodes.shape[1]
    tensors = [torch.tensor(array, device=pattern.device) for array in (block, row, column, entry)]
    return Marks._make([*tensors, row.searchsorted(np.arange(height + 1))])
