"""The sum, max or min of each row's messages. A message is made in registers, and made again for its gradient."""

import math
from typing import Any, NamedTuple

from torch import Tensor

from unimask.engine.cpu.launch import Kernel, inline
from unimask.engine.cpu.primitives import factor, given, if_above, if_equal, larger, place, prefetch, total, zeros
from unimask.engine.cpu.segments import entries_of, last_entry, nodes_of
from unimask.engine.cpu.sparse import AHEAD
from unimask.engine.memory import fresh
from unimask.engine.patterns import Listed

SIGNS = {"max": 1.0, "min": -1.0}  # a min is the max of the negated messages


class Messages(NamedTuple):
    """What the messages are made of, or the gradients of those parts."""

    v: Any  # [columns, width]
    entry: Any  # [entries, width], or None
    weight: Any  # [entries], or None
    order: Any = None  # [entries]: each one's row of `entry`, if that is not its own place


@inline
def _rectified(inner: Any, relu: int) -> Any:
    return larger(inner, 0) if relu else inner


@inline
def _inner(rows: Any, x: Any, e: int, final: int) -> Any:
    later = min(e + AHEAD, final)
    prefetch(x.v, rows.index[later])
    if given(x.order):
        prefetch(x.entry, place(x.order, later))
    return x.v[rows.index[e]] + x.entry[place(x.order, e)]


@Kernel
def _sum(task: int, rows: Any, x: Any, relu: int, out: Any) -> None:
    final = last_entry(rows, task)
    for u in nodes_of(rows, task):
        running = zeros(out)
        for e in entries_of(rows, u):
            running += _rectified(_inner(rows, x, e, final), relu) * factor(x.weight, e)
        out[u] = running


@Kernel
def _extreme(task: int, rows: Any, x: Any, relu: int, sign: float, out: Any, ties: Any) -> None:
    final = last_entry(rows, task)
    for u in nodes_of(rows, task):
        top = zeros(out)
        if rows.start[u] < rows.start[u + 1]:
            top -= math.inf
        count = zeros(out)
        for e in entries_of(rows, u):
            message = _rectified(_inner(rows, x, e, final), relu) * (factor(x.weight, e) * sign)
            count = if_above(message, top, 1, if_equal(message, top, count + 1, count))
            top = larger(top, message)
        out[u] = top * sign
        ties[u] = larger(count, 1)


@Kernel
def _backward(task: int, columns: Any, x: Any, relu: int, extremes: Any, d_out: Any, d: Any) -> None:
    """With `extremes`, only the messages that equal their row's get a gradient."""
    final = last_entry(columns, task)
    for v in nodes_of(columns, task):
        value = x.v[v]
        running = zeros(d_out)
        for t in entries_of(columns, v):
            later = min(t + AHEAD, final)
            prefetch(d_out, columns.index[later])
            prefetch(extremes, columns.index[later])
            prefetch(x.entry, place(x.order, columns.entry[later]))
            prefetch(d.entry, place(x.order, columns.entry[later]))
            u = columns.index[t]
            e = columns.entry[t]
            inner = value + x.entry[place(x.order, e)]
            unweighted = _rectified(inner, relu)
            d_message = d_out[u]
            if given(extremes):
                d_message = if_equal(unweighted * factor(x.weight, e), zeros(d_out) + extremes[u], d_message, 0)
            d.weight[e] = total(d_message * unweighted)
            d_inner = d_message * factor(x.weight, e)
            if relu:
                d_inner = if_above(inner, 0, d_inner, 0)
            d.entry[place(x.order, e)] = d_inner
            running += d_inner
        d.v[v] = running


def sums(pattern: Listed, x: Messages, relu: bool) -> Tensor:
    out = fresh(x.v, pattern.shape[0], x.v.shape[1])
    _sum(pattern.by_row.tasks, pattern.by_row, x, relu, out)
    return out


def extremes(pattern: Listed, x: Messages, relu: bool, reduce: str) -> tuple[Tensor, Tensor]:
    """Each row's max or min by channel, and how many messages tie for it."""
    out = fresh(x.v, pattern.shape[0], x.v.shape[1])
    ties = fresh(out)
    _extreme(pattern.by_row.tasks, pattern.by_row, x, relu, SIGNS[reduce], out, ties)
    return out, ties


def gradients(pattern: Listed, x: Messages, relu: bool, found: Tensor | None, d_out: Tensor, d: Messages) -> None:
    """Fills the parts of `d` that are given. After a max or a min, `found` is the result and `d_out` a tie's share."""
    _backward(pattern.by_column.tasks, pattern.by_column, x, relu, found, d_out, d)
