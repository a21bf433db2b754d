"""The operations of `engine/pairwise.py`, in ordinary torch."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unimask.engine.patterns import Listed
from unimask.engine.torch.indexing import add_at, ends_of, rows_at


def at_rows(pattern: Listed, x: Tensor) -> Tensor:
    return rows_at(x, ends_of(pattern).row)


def at_columns(pattern: Listed, x: Tensor) -> Tensor:
    return rows_at(x, ends_of(pattern).column)


def sum_by_row(pattern: Listed, values: Tensor) -> Tensor:
    return add_at(values, ends_of(pattern).row, count=pattern.shape[0])


def sum_by_column(pattern: Listed, values: Tensor) -> Tensor:
    return add_at(values, ends_of(pattern).column, count=pattern.shape[1])


def aggregate(
    pattern: Listed,
    v: Tensor,
    entry: Tensor | None,
    weight: Tensor | None,
    order: Tensor | None,
    *,
    relu: bool,
    reduce: str,
) -> Tensor:
    messages = at_columns(pattern, v)
    if entry is not None:
        messages = messages + (entry if order is None else rows_at(entry, order))
    if relu:
        messages = messages.relu()
    if weight is not None:
        messages = messages * weight[:, None]
    if reduce == "sum":
        return sum_by_row(pattern, messages)
    return _extreme_by_row(pattern, messages, reduce)


def _extreme_by_row(pattern: Listed, messages: Tensor, reduce: str) -> Tensor:
    row = ends_of(pattern).row
    # Not zeros: torch counts the starting value among the ties, even where it is left out of the result.
    start = messages.new_full((pattern.shape[0], messages.shape[1]), math.nan)
    found = start.scatter_reduce(0, row[:, None].expand_as(messages), messages, f"a{reduce}", include_self=False)
    has_entries = pattern.by_row.start.diff() > 0
    return torch.where(has_entries[:, None], found, 0)


def additive_scores(pattern: Listed, q: Tensor, k: Tensor, a: Tensor, entry: Tensor | None, *, slope: float) -> Tensor:
    inner = at_rows(pattern, q) + at_columns(pattern, k)
    if entry is not None:
        inner = inner + entry
    return (F.leaky_relu(inner, slope) * a).sum(2)
