"""Attention over listed entries, by gather and scatter."""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from unimask.engine.memory import cache_on
from unimask.engine.operands import EMPTY_ROW, Attended, Operands, Rule
from unimask.engine.patterns import Listed
from unimask.engine.torch import pieces
from unimask.engine.torch.dropout import DropoutDraw
from unimask.engine.torch.indexing import ends_of


def attend(pattern: Listed, x: Operands, rule: Rule, draw: DropoutDraw | None) -> Attended:
    widest = max(x.v.shape[2], 0 if x.k is None else x.k.shape[2])
    runs = _runs_of_rows(pattern, max(1, pieces.PIECE // (x.v.shape[1] * widest)))
    return pieces.in_pieces(partial(_attend_rows, pattern, x, rule, draw), runs, dim=0)


@cache_on
def _runs_of_rows(pattern: Listed, entries: int) -> list[range]:
    """Consecutive rows with about this many entries together."""
    cuts = pattern.matrix.indptr.searchsorted(np.arange(entries, pattern.matrix.nnz, entries))
    bounds = np.unique([0, *cuts, pattern.shape[0]]).tolist()
    return [range(first, last) for first, last in pairwise(bounds)] or [range(0)]


def _attend_rows(pattern: Listed, x: Operands, rule: Rule, draw: DropoutDraw | None, rows: range) -> Attended:
    entries = slice(pattern.matrix.indptr[rows.start], pattern.matrix.indptr[rows.stop])
    row, column = (end[entries] for end in ends_of(pattern))
    place = row - rows.start
    heads = x.v.shape[1]

    def sum_by_row(terms: Tensor) -> Tensor:
        return terms.new_zeros(len(rows), *terms.shape[1:]).index_add(0, place, terms)

    raw = x.v.new_zeros(len(row), heads)
    if x.q is not None and x.k is not None:
        raw = rule.scale * (x.q.index_select(0, row) * x.k.index_select(0, column)).sum(2)
    if x.reader is not None:
        raw = raw + x.reader.index_select(0, row)
    if x.read is not None:
        raw = raw + x.read.index_select(0, column)
    if x.entry is not None:
        raw = raw + x.entry[entries]
    a = pieces.activated(raw, rule)
    if rule.softmax:
        top = a.new_full((len(rows), heads), EMPTY_ROW)
        top = top.scatter_reduce(0, place[:, None].expand(-1, heads), a.detach(), "amax")
        a = (a - top.index_select(0, place)).exp()
    if x.prior is not None:
        a = a * x.prior.index_select(0, column)[:, None]

    w = a
    if draw:
        w = w * draw.of_pairs(row[:, None], column[:, None], head=torch.arange(heads, device=row.device))
    if x.row_weight is not None:
        w = w * x.row_weight.index_select(0, row)[:, None]
    if x.weight is not None:
        w = w * x.weight[entries, None]
    out = sum_by_row(w[..., None] * x.v.index_select(0, column))
    if rule.softmax:
        return pieces.close_softmax(out, sum_by_row(w), norm=sum_by_row(a), top=top)
    return Attended(out, sum_by_row(w), None)
