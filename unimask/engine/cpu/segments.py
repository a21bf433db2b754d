"""From nodes to their entries, and back by a sum."""

from typing import Any

from torch import Tensor

from unimask.engine.cpu.launch import Kernel, inline
from unimask.engine.cpu.primitives import place, prefetch, zeros
from unimask.engine.cpu.sparse import AHEAD
from unimask.engine.memory import fresh
from unimask.engine.patterns import Direction


@inline
def nodes_of(direction: Any, task: int) -> range:
    return range(direction.cuts[task], direction.cuts[task + 1])


@inline
def entries_of(direction: Any, node: int) -> range:
    return range(direction.start[node], direction.start[node + 1])


@inline
def last_entry(direction: Any, task: int) -> int:
    """How far a task may look ahead."""
    return direction.start[direction.cuts[task + 1]] - 1


@Kernel
def _gather(task: int, rows: Any, of_rows: Any, of_columns: Any, out: Any) -> None:
    final = last_entry(rows, task)
    for u in nodes_of(rows, task):
        for e in entries_of(rows, u):
            prefetch(of_columns, rows.index[min(e + AHEAD, final)])
            out[e] = of_rows[u] + of_columns[rows.index[e]]


@Kernel
def _sum(task: int, direction: Any, values: Any, out: Any) -> None:
    final = last_entry(direction, task)
    for node in nodes_of(direction, task):
        running = zeros(out)
        for t in entries_of(direction, node):
            prefetch(values, place(direction.entry, min(t + AHEAD, final)))
            running += values[place(direction.entry, t)]
        out[node] = running


def gather(rows: Direction, x: Tensor, *, at_columns: bool) -> Tensor:
    """For each entry, what x holds for its row or for its column."""
    out = fresh(x, rows.index.shape[0], *x.shape[1:])
    if at_columns:
        _gather(rows.tasks, rows, None, _flat(x), _flat(out))
    else:
        _gather(rows.tasks, rows, _flat(x), None, _flat(out))
    return out


def sum_along(direction: Direction, values: Tensor) -> Tensor:
    """For each row or for each column, the sum of its entries' values."""
    out = fresh(values, direction.start.shape[0] - 1, *values.shape[1:])
    _sum(direction.tasks, direction, _flat(values), _flat(out))
    return out


def _flat(x: Tensor) -> Tensor:
    return x.contiguous().view(x.shape[0], -1)
