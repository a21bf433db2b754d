"""Fused attention over listed entries. One vector holds a number for every head."""

from typing import Any

from torch import Tensor

from unimask.engine.cpu.launch import Kernel
from unimask.engine.cpu.primitives import exp, factor, given, if_above, lanes, prefetch, scratch, sums, weigh, zeros
from unimask.engine.cpu.products import gather
from unimask.engine.cpu.scores import activate, close_softmax, kept
from unimask.engine.memory import fresh
from unimask.engine.operands import EMPTY_ROW, Attended, Operands, Rule
from unimask.engine.patterns import Listed

AHEAD = 6  # entries between asking for a row and using it: past the cache, that wait is most of the cost
CHUNK = 16  # entries scored before their values are summed


@Kernel
def _forward(task: int, rows: Any, x: Any, rule: Any, seed: Any, y: Any) -> None:
    scores, heads = scratch(y.total, CHUNK, lanes(y.total)), lanes(y.total)
    final = rows.start[rows.cuts[task + 1]] - 1
    for u in range(rows.cuts[task], rows.cuts[task + 1]):
        y.out[u], total, norm, top = 0, zeros(y.total), zeros(y.total), zeros(y.total) + EMPTY_ROW
        reader = zeros(y.total) + x.reader[u]
        for first in range(rows.start[u], rows.start[u + 1], CHUNK):
            last, old_top = min(first + CHUNK, rows.start[u + 1]), top
            q = x.q[u]
            for e in range(first, last):
                v, later = rows.index[e], rows.index[min(e + AHEAD, final)]
                prefetch(x.k, later)
                prefetch(x.read, later)
                score = activate(rule, sums(q * x.k[v]) * rule.scale + reader + x.read[v] + x.entry[e])[0]
                scores[e - first], top = score, if_above(score, top, score, top)
            if given(y.lse) and first > rows.start[u]:
                decay = exp(old_top - top)
                y.out[u], total, norm = weigh(decay, y.out[u]), total * decay, norm * decay
            for e in range(first, last):
                v = rows.index[e]
                prefetch(x.v, rows.index[min(e + AHEAD, final)])
                a = exp(scores[e - first] - top) if given(y.lse) else scores[e - first]
                a *= factor(x.prior, v)
                w = a * kept(y.total, rule.dropout, seed, u * heads, v) * factor(x.weight, e)
                scores[e - first], total, norm = w, total + w, norm + a
            gather(y.out, u, scores, x.v, rows.index, (first, last))
        share = zeros(y.total) + 1
        if given(y.lse):
            share, y.lse[u] = close_softmax(top, norm)
        share *= factor(x.row_weight, u)
        y.out[u], y.total[u] = weigh(share, y.out[u]), share * total


@Kernel
def _backward_columns(
    task: int, columns: Any, x: Any, rule: Any, seed: Any, y: Any, mean: Any, d_y: Any, d: Any
) -> None:
    """d.v, d.k, d.read, and in d.entry the gradient of each raw score."""
    heads, final = lanes(y.total), columns.start[columns.cuts[task + 1]] - 1
    raws, d_weights = scratch(y.total, CHUNK, lanes(y.total)), scratch(y.total, CHUNK, lanes(y.total))
    for v in range(columns.cuts[task], columns.cuts[task + 1]):
        d.v[v], d.k[v], d_read = 0, 0, zeros(y.total)
        read, prior = zeros(y.total) + x.read[v], factor(x.prior, v)
        # Several short loops, since each has room for one row in the registers.
        for first in range(columns.start[v], columns.start[v + 1], CHUNK):
            last = min(first + CHUNK, columns.start[v + 1])
            k = x.k[v]
            for t in range(first, last):
                u, later = columns.index[t], min(t + AHEAD, final)
                prefetch(x.q, columns.index[later])
                prefetch(y.lse, columns.index[later])
                prefetch(mean, columns.index[later])
                prefetch(x.entry, columns.entry[later])
                prefetch(d.entry, columns.entry[later])
                raws[t - first] = sums(x.q[u] * k) * rule.scale + x.reader[u] + read + x.entry[columns.entry[t]]
            value = x.v[v]
            for t in range(first, last):
                u = columns.index[t]
                prefetch(d_y.out, columns.index[min(t + AHEAD, final)])
                d_weights[t - first] = sums(d_y.out[u] * value) + d_y.total[u]
            for t in range(first, last):
                u, e = columns.index[t], columns.entry[t]
                score, slope = activate(rule, raws[t - first])
                a = (exp(score - y.lse[u]) if given(y.lse) else score) * prior
                scaled = kept(y.total, rule.dropout, seed, u * heads, v) * (
                    factor(x.weight, e) * factor(x.row_weight, u)
                )
                d_a = d_weights[t - first] * scaled
                d.entry[e] = d_raw = (a * (d_a - mean[u]) if given(y.lse) else d_a * prior) * slope
                raws[t - first], d_weights[t - first], d_read = a * scaled, d_raw * rule.scale, d_read + d_raw
            gather(d.v, v, raws, d_y.out, columns.index, (first, last))
            gather(d.k, v, d_weights, x.q, columns.index, (first, last))
        d.read[v] = d_read


@Kernel
def _backward_rows(task: int, rows: Any, k: Any, scale: float, d_raw: Any, d_q: Any, d_reader: Any) -> None:
    final = rows.start[rows.cuts[task + 1]] - 1
    for u in range(rows.cuts[task], rows.cuts[task + 1]):
        along, total = zeros(d_q), zeros(d_raw)
        for e in range(rows.start[u], rows.start[u + 1]):
            prefetch(k, rows.index[min(e + AHEAD, final)])
            along, total = along + weigh(d_raw[e], k[rows.index[e]]), total + d_raw[e]
        d_q[u], d_reader[u] = along * scale, total


def forward(pattern: Listed, x: Operands, rule: Rule, seed: Tensor, y: Attended) -> None:
    _forward(pattern.by_row.tasks, pattern.by_row, x, rule, seed, y)


def backward(
    pattern: Listed, x: Operands, rule: Rule, seed: Tensor, y: Attended, mean: Tensor | None, d_y: Attended
) -> Operands:
    rows, columns, by_row = pattern.by_row, pattern.by_column, x.q is not None or x.reader is not None
    d = Operands(*(None if operand is None else fresh(operand) for operand in x[:5]))  # type: ignore[arg-type]
    if by_row or x.entry is not None:
        d = d._replace(entry=fresh(x.v, pattern.listed_entries, x.v.shape[1]))
    _backward_columns(columns.tasks, columns, x, rule, seed, y, mean, d_y, d)
    if by_row:
        _backward_rows(rows.tasks, rows, x.k, rule.scale, d.entry, d.q, d.reader)
    return d if x.entry is not None else d._replace(entry=None)
