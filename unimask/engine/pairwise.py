"""Operations on the entries of a listed pattern, which come in row order. In an entry (u, v), u reads v.

Each is differentiable in every tensor. It is fused where a device has a kernel that fits, and else runs in torch.
"""

import math
from typing import Any, Literal, get_args

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from unimask.engine.backends import fused_for
from unimask.engine.memory import cache_on
from unimask.engine.patterns import Listed
from unimask.engine.rowwise import WIDEST
from unimask.engine.torch import pairwise as plain
from unimask.engine.transforms import uncompiled
from unimask.errors import InputError, suggest

Reduce = Literal["sum", "max", "min"]


@uncompiled
def at_rows(pattern: Listed, x: Tensor) -> Tensor:
    """x[u] for each entry: [rows, ...] to [entries, ...]."""
    _require_shape("x", x, pattern.shape[0], *x.shape[1:])
    return _back_end(pattern, x).at_rows(pattern, x)


@uncompiled
def at_columns(pattern: Listed, x: Tensor) -> Tensor:
    """x[v] for each entry: [columns, ...] to [entries, ...]."""
    _require_shape("x", x, pattern.shape[1], *x.shape[1:])
    return _back_end(pattern, x).at_columns(pattern, x)


@uncompiled
def sum_by_row(pattern: Listed, values: Tensor) -> Tensor:
    """The sum over each row's entries: [entries, ...] to [rows, ...]."""
    _require_shape("values", values, pattern.listed_entries, *values.shape[1:])
    return _back_end(pattern, values).sum_by_row(pattern, values)


@uncompiled
def aggregate(
    pattern: Listed,
    v: Tensor,
    *,
    entry: Tensor | None = None,
    relu: bool = False,
    reduce: Reduce = "sum",
    weight: Tensor | None = None,
    order: Tensor | None = None,
) -> Tensor:
    """Each row's sum, or its max or min by channel, of weight[e] * f(v[column] + entry[e]). f is ReLU or nothing.

    v is [columns, width], entry [entries, width], weight [entries] and the result [rows, width]. A row without
    entries gives 0. Entries that tie for a max or a min share its gradient equally. With `order`, which must be a
    permutation, entry[order[e]] stands for entry[e].
    """
    if reduce not in get_args(Reduce):
        raise InputError(f"unknown reduction '{reduce}'. {suggest(str(reduce), get_args(Reduce))}")
    _require_shape("v", v, pattern.shape[1], v.shape[-1])
    _require_shape("entry", entry, pattern.listed_entries, v.shape[-1])
    _require_shape("weight", weight, pattern.listed_entries)
    _require_shape("order", order, pattern.listed_entries)
    return _back_end(pattern, v, entry, weight).aggregate(pattern, v, entry, weight, order, relu=relu, reduce=reduce)


@uncompiled
def additive_scores(
    pattern: Listed, q: Tensor, k: Tensor, a: Tensor, *, slope: float, entry: Tensor | None = None
) -> Tensor:
    """A score with a hidden layer: for each entry and head, a . leaky_relu(q[u] + k[v] + entry[e]).

    q is [rows, heads, dim], k [columns, heads, dim], a [heads, dim], entry [entries, heads, dim] and the result
    [entries, heads].
    """
    heads, dim = q.shape[-2:]
    _require_shape("q", q, pattern.shape[0], heads, dim)
    _require_shape("k", k, pattern.shape[1], heads, dim)
    _require_shape("a", a, heads, dim)
    _require_shape("entry", entry, pattern.listed_entries, heads, dim)
    return _back_end(pattern, q, k, a, entry).additive_scores(pattern, q, k, a, entry, slope=slope)


@uncompiled
@cache_on
def by_entry(pattern: Listed) -> Listed:
    """The [rows, entries] pattern in which each entry is a column of its own, for weighing a message per entry."""
    count = pattern.listed_entries
    start = pattern.matrix.indptr
    columns = np.arange(count, dtype=start.dtype)
    return Listed(csr_array((np.ones(count, bool), columns, start), (pattern.shape[0], count)), pattern.device)


def has_kernels(pattern: Listed, x: Tensor) -> bool:
    """Whether these operations are fused for such an x, so that they hold no vector for each entry."""
    return _back_end(pattern, x) is not plain


def _back_end(pattern: Listed, x: Tensor, *others: Tensor | None) -> Any:
    """The module with the kernels, if the device has some that take these tensors, and else the one in torch."""
    if x.dtype not in (torch.float32, torch.float64):
        return plain
    if any(other is not None and (other.dtype != x.dtype or other.device != x.device) for other in others):
        return plain
    if not pattern.listed_entries or not 0 < math.prod(x.shape[1:]) <= WIDEST:
        return plain
    fused = fused_for(x.device)
    return plain if fused is None or fused.pairwise is None else fused.pairwise


def _require_shape(name: str, x: Tensor | None, *shape: int) -> None:
    """Kernels trust their shapes, and a plug-in may get them wrong."""
    if x is not None and x.shape != shape:
        raise InputError(f"a function of pairs gave '{name}' the shape {list(x.shape)}. It must be {list(shape)}.")
