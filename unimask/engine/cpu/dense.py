"""Fused attention over dense blocks, a tile at a time, so that memory stays O(N) with dropout too.

A task is one head of a run of a block's rows. One vector holds a number for each row of the tile.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unimask.engine.cpu.launch import Kernel, inline
from unimask.engine.cpu.primitives import (
    exp,
    factor,
    given,
    head,
    if_above,
    lanes,
    scratch,
    total,
    zeros,
)
from unimask.engine.cpu.products import multiply, multiply_transposed
from unimask.engine.cpu.scores import activate, close_softmax, kept
from unimask.engine.memory import cache_on, fresh
from unimask.engine.operands import EMPTY_ROW, HEAD_STEP, LEARNED, Attended, Operands, Rule
from unimask.engine.patterns import Blocks

ROWS, COLUMNS = 32, 64  # of a tile
HIDDEN = 10 * EMPTY_ROW  # added to the score of a pair that is not an entry


class Runs(NamedTuple):
    """A pattern cut into runs of rows."""

    rows: Tensor  # block after block
    columns: Tensor
    first_row: Tensor  # per run, as places in `rows`
    last_row: Tensor
    first_column: Tensor
    last_column: Tensor
    copy: Tensor  # per run, which copy of the columns' gradients it adds to: a block's runs never share one
    start: Tensor  # of each row's listed pairs
    place: Tensor  # of each listed pair's column in `columns`
    marked: int  # whether pairs are listed
    only: int  # whether they are the entries rather than the holes
    number: int  # of runs. Tasks go head by head, or threads would write narrow heads into one cache line


@inline
def _across(target: Any, table: Any, offset: int, width: int, rows: Any, first: int, count: int) -> None:
    """target[j, i] = table[i-th row, offset + j], and zero past the last row."""
    for j in range(width):
        target[j] = 0
    for i in range(count):
        u = rows[first + i]
        for j in range(width):
            target[j, i] = table[u, offset + j]


@inline
def _listed_from(runs: Any, u: int, place: int) -> int:
    low, high = runs.start[u], runs.start[u + 1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if runs.place[middle] < place else (low, middle)
    return low


@inline
def _score_tile(runs: Any, x: Any, h: int, at: Any, queries: Any, reader: Any, tile: Any) -> None:
    """Fill the tile: its keys and values, raw scores, and what listed pairs hide or weigh."""
    (row, rows, column, columns), (keys, values, raw, veil, weights) = at, tile
    for j in range(columns):
        v = runs.columns[column + j]
        keys[j], values[j], raw[j] = head(x.k, h)[v], head(x.v, h)[v], reader + x.read[v, h]
        veil[j], weights[j] = HIDDEN * runs.only, 1 - runs.only
    for i in range(rows * runs.marked):
        u = runs.rows[row + i]
        for e in range(_listed_from(runs, u, column), runs.start[u + 1]):
            j = runs.place[e] - column
            if j >= columns:
                break
            veil[j, i], weights[j, i] = HIDDEN * (1 - runs.only), runs.only * factor(x.weight, e)
            raw[j, i] += x.entry[e, h]
    multiply(raw, keys, queries, columns, lanes(x.k))


@inline
def _new_tile(x: Any) -> Any:
    keys, values = scratch(x.k, COLUMNS, lanes(x.k)), scratch(x.v, COLUMNS, lanes(x.v))
    return keys, values, scratch(x.v, COLUMNS, ROWS), scratch(x.v, COLUMNS, ROWS), scratch(x.v, COLUMNS, ROWS)


@Kernel
def _forward(task: int, runs: Any, x: Any, rule: Any, seed: Any, y: Any) -> None:
    h, run = divmod(task, runs.number)
    tile = _, values, scores, veil, weights = _new_tile(x)
    queries, out, line = scratch(x.q, lanes(x.q), ROWS), scratch(x.v, ROWS, lanes(x.v)), scratch(x.v, 3, ROWS)
    for row in range(runs.first_row[run], runs.last_row[run], ROWS):
        rows = min(ROWS, runs.last_row[run] - row)
        _across(queries, x.q, h * lanes(x.q), lanes(x.q), runs.rows, row, rows)
        for j in range(lanes(x.q)):
            queries[j] *= rule.scale
        _across(line, x.reader, h, 1, runs.rows, row, rows)
        reader, totals, norm, top = line[0], zeros(line), zeros(line), zeros(line) + EMPTY_ROW
        for i in range(ROWS):
            out[i] = 0
        for column in range(runs.first_column[run], runs.last_column[run], COLUMNS):
            columns, old_top = min(COLUMNS, runs.last_column[run] - column), top
            _score_tile(runs, x, h, (row, rows, column, columns), queries, reader, tile)
            for j in range(columns):
                scores[j] = score = activate(rule, scores[j])[0] + (veil[j] if given(y.lse) else zeros(line))
                top = if_above(score, top, score, top)
            if given(y.lse):
                line[0] = decay = exp(old_top - top)
                totals, norm = totals * decay, norm * decay
                for i in range(rows):
                    out[i] *= line[0, i]
            for j in range(columns):
                a = (exp(scores[j] - top) if given(y.lse) else scores[j]) * factor(x.prior, runs.columns[column + j])
                scores[j] = w = a * weights[j] * kept(line, rule.dropout, seed, h * HEAD_STEP + row, column + j)
                totals, norm = totals + w, norm + a
            multiply_transposed(out, scores, values, rows, columns)
        line[0], line[1] = 1, totals
        if given(y.lse):
            line[0], line[2] = close_softmax(top, norm)
        for i in range(rows):
            u = runs.rows[row + i]
            share = line[0, i] * factor(x.row_weight, u)
            head(y.out, h)[u], y.total[u, h], y.lse[u, h] = out[i] * share, line[1, i] * share, line[2, i]


@Kernel
def _backward(
    task: int, runs: Any, x: Any, rule: Any, seed: Any, y: Any, mean: Any, d_y: Any, d: Any, size: int
) -> None:
    h, run = divmod(task, runs.number)
    tile = keys, values, scores, veil, weights = _new_tile(x)
    queries, queries_across = scratch(x.q, ROWS, lanes(x.q)), scratch(x.q, lanes(x.q), ROWS)
    d_out, d_out_across = scratch(x.v, ROWS, lanes(x.v)), scratch(x.v, lanes(x.v), ROWS)
    d_q, d_scores, line = scratch(x.q, ROWS, lanes(x.q)), scratch(x.v, COLUMNS, ROWS), scratch(x.v, 5, ROWS)
    for row in range(runs.first_row[run], runs.last_row[run], ROWS):
        rows = min(ROWS, runs.last_row[run] - row)
        _across(queries_across, x.q, h * lanes(x.q), lanes(x.q), runs.rows, row, rows)
        _across(d_out_across, d_y.out, h * lanes(x.v), lanes(x.v), runs.rows, row, rows)
        for j in range(lanes(x.q)):
            queries_across[j] *= rule.scale
        for n in range(5):
            line[n] = 0
        for i in range(rows):
            u = runs.rows[row + i]
            queries[i], d_out[i], d_q[i] = head(x.q, h)[u] * rule.scale, head(d_y.out, h)[u], 0
            line[0, i], line[1, i], line[2, i] = x.reader[u, h], y.lse[u, h], mean[u, h]
            line[3, i], line[4, i] = d_y.total[u, h], factor(x.row_weight, u)
        reader, lse, row_mean, d_total, row_weight, d_reader = line[0], line[1], line[2], line[3], line[4], zeros(line)
        for column in range(runs.first_column[run], runs.last_column[run], COLUMNS):
            columns = min(COLUMNS, runs.last_column[run] - column)
            _score_tile(runs, x, h, (row, rows, column, columns), queries_across, reader, tile)
            for j in range(columns):
                d_scores[j] = d_total
            multiply(d_scores, values, d_out_across, columns, lanes(x.v))
            for j in range(columns):
                v, (score, slope) = runs.columns[column + j], activate(rule, scores[j])
                a = (exp(score + veil[j] - lse) if given(y.lse) else score) * factor(x.prior, v)
                scaled = weights[j] * row_weight * kept(line, rule.dropout, seed, h * HEAD_STEP + row, column + j)
                d_a = d_scores[j] * scaled
                d_scores[j] = d_raw = (a * (d_a - row_mean) if given(y.lse) else d_a * factor(x.prior, v)) * slope
                scores[j], d_reader = a * scaled, d_reader + d_raw
                d.read[runs.copy[run] * size + v, h] += total(d_raw)
            for i in range(rows if given(x.entry) else 0):
                u = runs.rows[row + i]
                for e in range(_listed_from(runs, u, column), _listed_from(runs, u, column + columns)):
                    d.entry[e, h] = d_scores[runs.place[e] - column, i]
            multiply_transposed(d_q, d_scores, keys, rows, columns)
            for j in range(columns):  # the tile's keys and values are spent, so their gradients take their place
                v = runs.copy[run] * size + runs.columns[column + j]
                keys[j], values[j] = head(d.k, h)[v], head(d.v, h)[v]
            multiply(keys, d_scores, queries, columns, rows)
            multiply(values, scores, d_out, columns, rows)
            for j in range(columns):
                v = runs.copy[run] * size + runs.columns[column + j]
                head(d.k, h)[v], head(d.v, h)[v] = keys[j], values[j]
        line[0] = d_reader
        for i in range(rows):
            u = runs.rows[row + i]
            head(d.q, h)[u], d.reader[u, h] = d_q[i] * rule.scale, line[0, i]


@cache_on
def _runs(pattern: Blocks, wanted: int) -> Runs:
    """About `wanted` runs of equal area, or one for each block if there are more blocks."""
    rows, columns, listed = pattern.rows, pattern.columns, pattern.listed
    tiles = -(-np.diff(rows.start) // ROWS)
    area = tiles * np.diff(columns.start)
    count = np.clip(-(-area * wanted // max(area.sum(), 1)), 1, tiles)
    block = np.repeat(np.arange(pattern.count), count)
    copy = np.arange(len(block)) - (count.cumsum() - count)[block]
    first, last = (rows.start[block] + tiles[block] * n // count[block] * ROWS for n in (copy, copy + 1))
    bounds = first, np.minimum(last, rows.start[block + 1]), columns.start[block], columns.start[block + 1], copy
    pairs = (listed.by_row.start, pattern.column_place[listed.by_row.index]) if listed else (rows.nodes, rows.nodes)
    per_run = (torch.from_numpy(bound.astype(np.int64)) for bound in bounds)
    return Runs(rows.nodes, columns.nodes, *per_run, *pairs, int(listed is not None), int(pattern.only), len(block))  # type: ignore[call-arg, arg-type]


def _runs_for(pattern: Blocks, heads: int) -> Runs:
    return _runs(pattern, -(-2 * torch.get_num_threads() // heads))


def forward(pattern: Blocks, x: Operands, rule: Rule, seed: Tensor, y: Attended) -> None:
    runs = _runs_for(pattern, heads := x.v.shape[1])
    if len(runs.rows) < pattern.shape[0]:
        for result, empty in zip(y, (0, 0, EMPTY_ROW), strict=True):
            if result is not None:
                result.fill_(empty)
    _forward(len(runs.copy) * heads, runs, x, rule, seed, y)


def backward(
    pattern: Blocks, x: Operands, rule: Rule, seed: Tensor, y: Attended, mean: Tensor | None, d_y: Attended
) -> Operands:
    runs = _runs_for(pattern, heads := x.v.shape[1])
    copies = {name: int(runs.copy.numpy().max(initial=0)) + 1 for name in ("v", "k", "read")}
    learned = {name: g for name, g in zip(x._fields[:LEARNED], x, strict=False) if g is not None}
    d = {name: fresh(g, copies.get(name, 1) * len(g), *g.shape[1:]).zero_() for name, g in learned.items()}
    _backward(len(runs.copy) * heads, runs, x, rule, seed, y, mean, d_y, Operands(**d), pattern.shape[1])
    for name, operand in learned.items():
        if copies.get(name, 1) > 1:
            d[name] = d[name].view(-1, *operand.shape).sum(0)
    return Operands(**d)
