"""Gather and scatter along the first dimension, each in the form that adds in a fixed order on its device."""

from typing import NamedTuple

import torch
from torch import Tensor

from unimask.engine.backends import NARROW
from unimask.engine.memory import cache_on
from unimask.engine.patterns import Listed


class Ends(NamedTuple):
    """The two nodes of each entry, in row order."""

    row: Tensor
    column: Tensor


@cache_on
def ends_of(pattern: Listed) -> Ends:
    return Ends._make(torch.tensor(end, dtype=torch.int64, device=pattern.device) for end in pattern.entries())


def rows_at(x: Tensor, index: Tensor) -> Tensor:
    """x[index]."""
    return x.index_select(0, index) if x.is_cpu else x[index]


def add_at(values: Tensor, index: Tensor, count: int) -> Tensor:
    """`count` rows, each the sum of the values whose index names it."""
    if values.dtype in NARROW:  # a hub's sum would soon stop growing
        return add_at(values.float(), index, count).to(values.dtype)
    zeros = values.new_zeros(count, *values.shape[1:])
    return zeros.index_add(0, index, values) if values.is_cpu else zeros.index_put((index,), values, accumulate=True)
