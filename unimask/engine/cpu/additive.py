"""The score with a hidden layer. That vector is made in registers, and made again for each side's gradient."""

from typing import Any, NamedTuple

from torch import Tensor

from unimask.engine.cpu.launch import Kernel
from unimask.engine.cpu.primitives import if_above, place, prefetch, sums, weigh, zeros
from unimask.engine.cpu.segments import entries_of, last_entry, nodes_of, sum_along
from unimask.engine.cpu.sparse import AHEAD
from unimask.engine.memory import fresh
from unimask.engine.patterns import Listed


class Terms(NamedTuple):
    """The terms of a . leaky_relu(near + far + entry), or their gradients. By row, q is near and k is far."""

    near: Any  # [nodes, heads, dim]
    far: Any  # [nodes at the other end, heads, dim]
    a: Any  # [1, heads, dim]; its gradient has a row for each task
    entry: Any  # [entries, heads, dim], or None


@Kernel
def _scores(task: int, rows: Any, x: Any, slope: float, out: Any) -> None:
    final = last_entry(rows, task)
    above = x.a[0]
    below = above * slope
    for u in nodes_of(rows, task):
        near = x.near[u]
        for e in entries_of(rows, u):
            prefetch(x.far, rows.index[min(e + AHEAD, final)])
            inner = near + x.far[rows.index[e]] + x.entry[e]
            out[e] = sums(inner * if_above(inner, 0, above, below))


@Kernel
def _backward(task: int, direction: Any, x: Any, slope: float, d_out: Any, d: Any) -> None:
    final = last_entry(direction, task)
    d_a = zeros(x.a)
    for node in nodes_of(direction, task):
        near = x.near[node]
        running = zeros(x.a)
        for t in entries_of(direction, node):
            later = min(t + AHEAD, final)
            prefetch(x.far, direction.index[later])
            prefetch(x.entry, place(direction.entry, later))
            prefetch(d_out, place(direction.entry, later))
            e = place(direction.entry, t)
            inner = near + x.far[direction.index[t]] + x.entry[e]
            through = weigh(d_out[e], if_above(inner, 0, 1, slope))
            d.entry[e] = through * x.a[0]
            d_a += through * inner
            running += through
        d.near[node] = running * x.a[0]
    d.a[task] = d_a


@Kernel
def _add_up(task: int, count: int, shares: Any, out: Any) -> None:
    """In one order, whatever the number of threads."""
    running = zeros(out)
    for n in range(count):
        running += shares[n]
    out[0] = running


def scores(pattern: Listed, x: Terms, slope: float) -> Tensor:
    out = fresh(x.near, pattern.listed_entries, x.near.shape[1])
    _scores(pattern.by_row.tasks, pattern.by_row, x, slope, out)
    return out


def gradients(pattern: Listed, x: Terms, slope: float, d_out: Tensor, *, of_entry: bool) -> Terms:
    rows = pattern.by_row
    columns = pattern.by_column
    d_q = fresh(x.near)
    d_entry = fresh(x.entry) if of_entry else None
    d_a_by_task = fresh(x.a, rows.tasks, *x.a.shape[1:])
    _backward(rows.tasks, rows, x, slope, d_out, Terms(near=d_q, far=None, a=d_a_by_task, entry=d_entry))
    d_a = fresh(x.a)
    _add_up(1, rows.tasks, d_a_by_task, d_a)
    if d_entry is None:
        d_k = fresh(x.far)
        flipped = x._replace(near=x.far, far=x.near)
        _backward(columns.tasks, columns, flipped, slope, d_out, Terms(near=d_k, far=None, a=None, entry=None))
    else:
        d_k = sum_along(columns, d_entry)
    return Terms(near=d_q, far=d_k, a=d_a, entry=d_entry)
